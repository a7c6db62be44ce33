"""`POST /v1/load_lora_adapter` and `/v1/unload_lora_adapter`, as vLLM has them."""

from pydantic import BaseModel, ConfigDict, Field


class LoadAdapter(BaseModel):
    model_config = ConfigDict(extra="forbid")

    lora_name: str
    lora_path: str = Field(min_length=1, max_length=4096)  # absolute, or from `adapter_dir`
    load_inplace: bool = False  # whether it may replace one of that name
    model: str | None = None  # needed only if several models' folders hold the path


class UnloadAdapter(BaseModel):
    lora_name: str
