"""`POST /tokenize`, `POST /detokenize` and `GET /tokenizer_info`, as vLLM has them."""

from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field

from antiphon_client.types.chat import Message, ReasoningEffort, Tool
from antiphon_client.types.fields import Many
from antiphon_client.types.generation import TokenId


class TokenizeRequest(BaseModel):
    """Give `prompt`, or `messages` with any of the fields after it."""

    model_config = ConfigDict(extra="forbid")

    model: str = "default"
    return_token_strs: bool | None = None
    prompt: str | None = None
    add_special_tokens: bool | None = None  # whether `prompt` gets the tokenizer's BOS
    messages: Annotated[Many[Message], Field(min_length=1)] | None = None
    add_generation_prompt: bool | None = None
    continue_final_message: bool | None = None
    chat_template_kwargs: dict[str, Any] | None = None
    reasoning_effort: ReasoningEffort | None = None
    tools: Annotated[Many[Tool], Field(max_length=128)] | None = None


class Tokens(BaseModel):
    count: int
    max_model_len: int
    tokens: list[int]
    token_strs: list[str] | None = None  # as the vocabulary spells them


class DetokenizeRequest(BaseModel):
    model_config = ConfigDict(extra="forbid")

    model: str = "default"
    tokens: Many[TokenId]


class Text(BaseModel):
    prompt: str


class TokenizerInfo(BaseModel):
    model_config = ConfigDict(protected_namespaces=())

    tokenizer_class: str
    model_max_length: int  # the context that is served
    bos_token: str | None
    eos_token: str | None
    pad_token: str | None
    unk_token: str | None
    chat_template: str | None  # None if the template has xtuner's fields
