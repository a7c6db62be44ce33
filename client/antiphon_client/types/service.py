"""What the service says about itself: models, LMs, status and errors."""

from typing import Literal

from pydantic import BaseModel, ConfigDict

from antiphon_client.types.transcription import LmWeight, Weight

ModelKindName = Literal["speech", "chat", "voice"]  # the kinds that a request can name


class ErrorDetail(BaseModel):
    message: str
    type: str
    param: str | None = None
    code: str | None = None


class ErrorBody(BaseModel):
    error: ErrorDetail


class Model(BaseModel):
    id: str
    object: Literal["model"] = "model"
    created: int
    owned_by: str = "antiphon"
    kind: ModelKindName
    parent: str | None = None  # the model that an alias or an adapter belongs to
    context_length: int | None = None
    images: bool = False  # whether a chat model takes them
    default_lm: str | None = None  # of a speech model
    languages: list[str] = []  # of a speech model, as ISO 639-1; empty if they are not known
    state: str | None = None  # this and the next: as in `ModelStatus`
    error: str | None = None
    default_keyword_list: str | None = None
    translates: bool = False  # whether a speech model is known to


class ModelList(BaseModel):
    object: Literal["list"] = "list"
    data: list[Model]
    voices: list[Model] = []  # which older clients would refuse in `data`


class LmDefaults(BaseModel):
    """The weights for requests that name this LM and give none."""

    model_config = ConfigDict(extra="forbid")

    weight: LmWeight | None = None
    word_bonus: Weight | None = None
    model: str | None = None  # the speech model that they are for; None: the default one


class LmDefaultsChange(LmDefaults):
    sha256: str | None = None  # if given, the change is refused unless this is the LM's hash


class ModelWeights(BaseModel):
    """An LM's default weights with one speech model."""

    weight: float | None = None
    word_bonus: float | None = None


class Lm(BaseModel):
    name: str
    object: Literal["lm"] = "lm"
    source: Literal["builtin", "config", "upload"]
    sha256: str | None = None
    unit: Literal["word", "token"] | None = None  # this and the next two: once it has loaded
    order: int | None = None
    ngrams: int | None = None
    weight: float | None = None  # this and the next: for `weights_model`, or else for CTC models
    word_bonus: float | None = None
    weights_model: str | None = None
    model_weights: dict[str, ModelWeights] = {}  # by the speech model's id or folder


class LmList(BaseModel):
    object: Literal["list"] = "list"
    data: list[Lm]


class Rank(BaseModel):
    rank: int
    pid: int
    host: str
    device: str
    paths: dict[str, str]
    shard: dict[str, str]
    weight_bytes: int | None
    notes: list[str]
    batches: int
    batch_items: int
    threads: int | None = None  # that a speech model runs on at present


class Replica(BaseModel):
    requests: int
    live_streams: int
    ranks: list[Rank]


class ModelStatus(BaseModel):
    name: str
    kind: str  # speech or chat, or in `Status.other_models` another
    source: str | None  # None until a worker has joined, on a gateway that starts none
    replicas: list[Replica]
    state: str | None = None  # unloaded, loading, loaded or failed
    error: str | None = None  # why its latest load failed, or why it is being started again
    load: str | None = None  # at_start or on_demand; None if the gateway does not load it
    memory_bytes: dict[str, int] = {}  # that its workers hold, by device


class Status(BaseModel):
    version: str
    ready: bool
    models: list[ModelStatus]
    other_models: list[ModelStatus] = []  # of the kinds that older clients do not know
