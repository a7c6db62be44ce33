"""The kinds of model that a worker can serve. A new kind is an entry here, and its own folder."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from types import ModuleType
from typing import Any, ClassVar, Protocol, Self

from antiphon.chat import messages as chat_messages
from antiphon.chat.types import ChatSpec
from antiphon.speech import messages as speech_messages
from antiphon.speech.types import SpeechSpec


class ModelSpec(Protocol):
    """What the tables of every kind have. Each kind's is a frozen dataclass."""

    __dataclass_fields__: ClassVar[dict[str, Any]]

    @property
    def model(self) -> str: ...
    @property
    def aliases(self) -> tuple[str, ...]: ...
    @property
    def devices(self) -> tuple[str, ...]: ...
    @property
    def threads(self) -> int | None: ...
    @property
    def python(self) -> str | None: ...

    def replicas(self) -> Sequence[Self]:
        """This table once for each replica, with `devices` cut to that replica's."""


@dataclass(frozen=True)
class ModelKind:
    description: str  # of what its `--KIND-model` flag takes
    spec: type[Any]  # a `ModelSpec`: its `[KIND.NAME]` table
    messages: ModuleType  # with the unions `Job`, `Input` and `Event`
    # A module that only workers import. Rank 0 calls its `open_service(name, spec, fetch_lm)`
    # for a `WorkerService`, and any other rank its `follow(spec)`.
    service: str
    openai_names: tuple[str, ...] = ()  # these mean its default model, unless a model claims one
    adapters: Callable[[Any], Iterable[str]] = lambda spec: ()  # further names that it serves
    ranks: Callable[[Any], int] = lambda spec: 1  # of one replica
    starts_own_ranks: Callable[[Any], bool] = lambda spec: False


KINDS = {
    "speech": ModelKind(
        "A speech model's id or folder.",
        SpeechSpec,
        speech_messages,
        "antiphon.speech.service",
        openai_names=(
            "whisper-1",
            "gpt-4o-transcribe",
            "gpt-4o-mini-transcribe",
            "gpt-transcribe",
            "gpt-live-transcribe",
            "gpt-realtime-whisper",
        ),
    ),
    "chat": ModelKind(
        "A chat model's id or folder.",
        ChatSpec,
        chat_messages,
        "antiphon.chat.service",
        adapters=lambda spec: spec.adapters,
        ranks=lambda spec: spec.tp * spec.pp,
        starts_own_ranks=lambda spec: spec.engine != "hf",
    ),
}
