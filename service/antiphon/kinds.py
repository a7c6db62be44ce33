"""The kinds of model that a worker can serve. A new kind is an entry here, and its own folder.

Its table, its flag, loading on demand and the link follow from the entry. Its routes get a loaded
model from `catalog.serving`. Released clients know only `speech` and `chat`, so the status lists
other kinds under `other_models`.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from types import ModuleType
from typing import Any, ClassVar, Literal, Protocol, Self

from antiphon.chat import messages as chat_messages
from antiphon.chat.types import ChatSpec
from antiphon.speech import messages as speech_messages
from antiphon.speech.speakers import messages as speaker_messages
from antiphon.speech.speakers.types import SpeakerSpec
from antiphon.speech.types import SpeechSpec
from antiphon.synthesis import messages as voice_messages
from antiphon.synthesis.types import VoiceSpec
from antiphon.system.checkpoints import CheckpointSize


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
    @property
    def load(self) -> Literal["at_start", "on_demand"]: ...
    @property
    def unload_after_seconds(self) -> float | None: ...

    def replicas(self) -> Sequence[Self]:
        """This table once for each replica, with `devices` cut to that replica's."""


@dataclass(frozen=True)
class ModelKind:
    description: str  # of what its flag takes
    spec: type[Any]  # a `ModelSpec`: its `[KIND.NAME]` table
    messages: ModuleType  # with the unions `Job`, `Input` and `Event`
    # A module that only workers import. Rank 0 calls its `open_service(name, spec, fetch_lm)`
    # for a `WorkerService`, and any other rank its `follow(spec)`.
    service: str
    # A module whose `describe(name, spec)` gives a `ModelInfo` from the model's small files,
    # and whose `forecast(spec, device)` tells `antiphon doctor` which paths it would take.
    describer: str
    # What is served if no model is named. Each stands in for those before it that cannot load.
    defaults: tuple[Any, ...] = ()
    flag: str | None = None  # the word before `-model` in it, if that is not the kind's name
    # If given, its defaults come only with a model of one of these kinds, and may be missing.
    comes_with: tuple[str, ...] = ()
    model_bound_keys: tuple[str, ...] = ()  # given with no model, these mean that of `spec()`
    openai_names: tuple[str, ...] = ()  # these mean its default model, unless a model claims one
    openai_families: str = ""  # and so do names that match this, unless an earlier kind's does
    # The bytes that a replica's weights and caches are likely to take, given those of its
    # checkpoint and whether it is on a GPU.
    memory: Callable[[Any, CheckpointSize, bool], int] = lambda spec, size, on_gpu: size.nbytes
    # Whether its cache takes all that a card has free, less its table's `gpu_reserve_bytes`.
    fills_card: Callable[[Any], bool] = lambda spec: False
    adapters: Callable[[Any], Iterable[str]] = lambda spec: ()  # further names that it serves
    ranks: Callable[[Any], int] = lambda spec: 1  # of one replica
    starts_own_ranks: Callable[[Any], bool] = lambda spec: False

    def defaults_with(self, keys: Mapping[str, Any]) -> list[Any]:
        """The defaults, with these keys set. There are none if the keys are for one model."""
        if keys.keys().isdisjoint({"model", *self.model_bound_keys}):
            return [replace(spec, **keys) for spec in self.defaults]
        return []


def _speech_memory(spec: SpeechSpec, checkpoint: CheckpointSize, on_gpu: bool) -> int:
    """On a CPU, `auto` keeps a large model's weights in 8 bits.

    A small one is loaded whole before its runtime makes a copy.
    """
    in_fp32 = checkpoint.at(32, usually=32)
    if on_gpu:
        return in_fp32 // (1 if spec.runtime == "torch" else 2)
    share = {"torch": 1, "onnx": 1, "bf16": 2, "int16": 2}.get(spec.runtime, 3)
    return max(in_fp32 // share, min(2 * in_fp32, 800_000_000))


def _chat_memory(spec: ChatSpec, checkpoint: CheckpointSize, on_gpu: bool) -> int:
    """A KV cache of no stated size fits itself into the memory that is free."""
    bits = 32 if spec.dtype == "float32" else 16
    weights = checkpoint.at(bits, usually=16) if on_gpu else checkpoint.nbytes
    if spec.quantization:
        weights = checkpoint.at(9, usually=16)  # with their scales
    return weights + spec.tp * spec.pp * (spec.kv_cache_bytes or 0)


KINDS = {
    "speech": ModelKind(
        "A speech model's id or folder.",
        SpeechSpec,
        speech_messages,
        "antiphon.speech.service",
        "antiphon.speech.describe",
        defaults=(
            SpeechSpec("nvidia/parakeet-tdt-0.6b-v3"),
            SpeechSpec("facebook/wav2vec2-base-960h", load="on_demand"),
            SpeechSpec("openai/whisper-small", load="on_demand"),
            SpeechSpec("openai/whisper-large-v3-turbo", load="on_demand"),
        ),
        memory=_speech_memory,
        openai_names=(
            "whisper-1",
            "gpt-4o-transcribe",
            "gpt-4o-mini-transcribe",
            "gpt-4o-transcribe-diarize",
            "gpt-transcribe",
            "gpt-live-transcribe",
            "gpt-realtime-whisper",
        ),
        openai_families=r"whisper-1|gpt-.*(transcribe|whisper).*",
    ),
    "chat": ModelKind(
        "A chat model's id or folder.",
        ChatSpec,
        chat_messages,
        "antiphon.chat.service",
        "antiphon.chat.describe",
        defaults=(
            ChatSpec("HuggingFaceTB/SmolLM2-360M-Instruct"),
            ChatSpec("HuggingFaceTB/SmolLM2-135M-Instruct", load="on_demand"),
        ),
        model_bound_keys=("adapter", "llava", "visual_encoder", "visual_select_layer"),
        openai_families=r"(gpt|chatgpt|codex)-(?!.*tts).*|o\d+(-.*)?|(babbage|davinci)-002",
        memory=_chat_memory,
        fills_card=lambda spec: not (spec.kv_cache_bytes or spec.gpu_memory_fraction),
        adapters=lambda spec: spec.adapters,
        ranks=lambda spec: spec.tp * spec.pp,
        starts_own_ranks=lambda spec: spec.engine != "hf",
    ),
    "voice": ModelKind(
        "A Piper voice's name, such as en_US-john-medium, or its file.",
        VoiceSpec,
        voice_messages,
        "antiphon.synthesis.service",
        "antiphon.synthesis.describe",
        defaults=(VoiceSpec(),),
        comes_with=("speech", "chat"),
        openai_names=("tts-1", "tts-1-hd", "gpt-4o-mini-tts"),
        openai_families=r"tts-.*|gpt-.*tts.*",
    ),
    "speakers": ModelKind(
        "A speaker embedding model's ONNX file, folder or id.",
        SpeakerSpec,
        speaker_messages,
        "antiphon.speech.speakers.service",
        "antiphon.speech.speakers.describe",
        defaults=(
            SpeakerSpec(file="voxceleb_CAM++.onnx"),
            SpeakerSpec("Wespeaker/wespeaker-voxceleb-resnet34-LM", "voxceleb_resnet34_LM.onnx"),
        ),
        flag="speaker",
        comes_with=("speech",),
    ),
}


def model_flag(kind: str) -> str:
    """The parameter that names a model of this kind on the command line."""
    return f"{KINDS[kind].flag or kind}_model"
