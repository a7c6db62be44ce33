"""What chat completions and plain completions share."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from antiphon_client.types.fields import Many

FinishReason = Literal["stop", "length", "tool_calls"]
Penalty = Annotated[float, Field(ge=-2, le=2)]
Bias = Annotated[float, Field(ge=-100, le=100)]
Count = Annotated[int, Field(ge=1, lt=2**31)]
TokenId = Annotated[int, Field(ge=0, lt=2**31)]


# As text, it is parsed apart from its body, and so needs a limit of its own.
Schema = dict[str, Any] | Annotated[str, Field(max_length=1_000_000)]
Choices = Annotated[Many[str], Field(min_length=1)]


class StructuredOutputs(BaseModel):
    """vLLM's form. Give one of the first five."""

    model_config = ConfigDict(extra="allow", populate_by_name=True, serialize_by_alias=True)

    json_: Schema | None = Field(default=None, alias="json")
    json_object: bool | None = None
    regex: str | None = None
    choice: Choices | None = None
    grammar: str | None = None  # GBNF or Lark
    disable_any_whitespace: bool | None = None  # JSON always has one fixed layout


class StreamOptions(BaseModel):
    include_usage: bool = False


class GenerationFields(BaseModel):
    """Other fields are kept, for the server to judge."""

    model_config = ConfigDict(extra="allow", allow_inf_nan=False)

    model: str = "default"
    max_tokens: Count | None = None
    temperature: float | None = Field(default=None, ge=0, le=2)
    top_p: float | None = Field(default=None, ge=0, le=1)
    top_k: int | None = Field(default=None, ge=-1, lt=2**31)  # 0 and -1 are off
    repetition_penalty: float | None = Field(default=None, gt=0, le=100)
    presence_penalty: Penalty | None = None
    frequency_penalty: Penalty | None = None
    logit_bias: Annotated[dict[TokenId, Bias], Field(fail_fast=True)] | None = None
    seed: int | None = None
    n: int | None = Field(default=None, ge=1, le=128)
    stop: str | Annotated[Many[str], Field(max_length=64)] | None = None
    ignore_eos: bool | None = None
    stream: bool | None = None
    stream_options: StreamOptions | None = None
    # The rest are vLLM's.
    min_p: float | None = Field(default=None, ge=0, le=1)
    min_tokens: int | None = Field(default=None, ge=0, lt=2**31)
    stop_token_ids: Annotated[Many[TokenId], Field(max_length=64)] | None = None
    include_stop_str_in_output: bool | None = None
    skip_special_tokens: bool | None = None
    prompt_logprobs: int | None = Field(default=None, ge=0, le=20)
    structured_outputs: StructuredOutputs | None = None
    guided_json: Schema | None = None  # this and the rest: older names for its fields
    guided_regex: str | None = None
    guided_choice: Choices | None = None
    guided_grammar: str | None = None


class PromptLogprob(BaseModel):
    logprob: float
    rank: int | None  # 1 is the likeliest
    decoded_token: str


# For each token of a prompt but the first, by id: that token, and then the likeliest ones.
PromptLogprobs = list[dict[int, PromptLogprob] | None]


class PromptTokensDetails(BaseModel):
    cached_tokens: int


class Usage(BaseModel):
    prompt_tokens: int
    completion_tokens: int
    total_tokens: int
    prompt_tokens_details: PromptTokensDetails
