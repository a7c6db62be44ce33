"""What chat completions and plain completions share."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

from antiphon_client.types.fields import Many

FinishReason = Literal["stop", "length", "tool_calls"]
Penalty = Annotated[float, Field(ge=-2, le=2)]
Bias = Annotated[float, Field(ge=-100, le=100)]
Count = Annotated[int, Field(ge=1, lt=2**31)]
TokenId = Annotated[int, Field(ge=0, lt=2**31)]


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


class PromptTokensDetails(BaseModel):
    cached_tokens: int


class Usage(BaseModel):
    prompt_tokens: int
    completion_tokens: int
    total_tokens: int
    prompt_tokens_details: PromptTokensDetails
