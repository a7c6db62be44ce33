"""`POST /v1/completions`."""

from typing import Literal

from pydantic import BaseModel, Field

from antiphon_client.types.fields import Many, is_none
from antiphon_client.types.generation import (
    FinishReason,
    GenerationFields,
    PromptLogprobs,
    TokenId,
    Usage,
)


class CompletionRequest(GenerationFields):
    prompt: str | Many[str] | Many[TokenId] | Many[Many[TokenId]]
    logprobs: int | None = Field(default=None, ge=0, le=20)
    max_tokens: int | None = Field(default=None, ge=0, lt=2**31)  # 0 needs echo
    echo: bool | None = None
    add_special_tokens: bool | None = None  # whether a text gets the tokenizer's BOS


class CompletionLogprobs(BaseModel):
    tokens: list[str]
    token_logprobs: list[float | None]  # this and the next: None for an echoed first token
    top_logprobs: list[dict[str, float] | None]
    text_offset: list[int]


class CompletionChoice(BaseModel):
    index: int
    text: str
    logprobs: CompletionLogprobs | None = None
    finish_reason: FinishReason | None = None
    prompt_logprobs: PromptLogprobs | None = Field(default=None, exclude_if=is_none)


class Completion(BaseModel):
    """A whole answer, or one chunk of a stream."""

    id: str
    object: Literal["text_completion"] = "text_completion"
    created: int
    model: str
    choices: list[CompletionChoice]
    usage: Usage | None = None
