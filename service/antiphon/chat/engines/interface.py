"""The contract between chat and its engines: token ids in, token ids out.

Templates, text, stop strings, tool calls and `n` live above this line, once for all engines.

A grammar holds from the first new token. An answer that thinks first, or that has markers around
its JSON, is several requests, each continuing the last.

A new engine is a folder here with `open_engine(spec)`, and a name in `EngineName`. It implements
`Engine`, or `ExternalBackend` to wrap another project's, and its `Capabilities` say what is to be
refused. It must pass tests/service/chat/engines/test_contract.py with `ANTIPHON_TEST_ENGINE=NAME`.
"""

import importlib
from collections.abc import AsyncGenerator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Protocol

from antiphon.chat.types import ChatSpec, FinishReason, Generation, Grammar
from antiphon.system.rank_status import RankStatus

if TYPE_CHECKING:
    import PIL.Image

    from antiphon.chat.model_files.lora_adapters import LoraAdapter

XTUNER_IMAGE_TOKEN = -200  # no vocabulary has a token for the image of xtuner's LLaVA


@dataclass(frozen=True)
class Sampling(Generation):
    """A `Generation` with nothing left to the model's defaults. Its own are greedy decoding.

    An engine pays no heed to `n`, `stop`, `stop_token_ids`, `ignore_eos` and what concerns text.
    """

    max_tokens: int = field()
    temperature: float = 0.0
    top_p: float = 1.0
    top_k: int = 0
    repetition_penalty: float = 1.0
    stop_ids: frozenset[int] = frozenset()  # the only ids that end an answer, EOS included


@dataclass(frozen=True)
class DecodedImage:
    pixels: "PIL.Image.Image"  # upright, in RGB, at its full size
    digest: bytes  # the same for the same file, and so a key for caches


@dataclass(frozen=True)
class EngineRequest:
    """`prompt_ids` holds `Capabilities.image_token` once for each of `images`, in order.

    The engine expands those, so with images it is the engine that applies `room_for_answer`.

    Under `grammar` the new tokens spell one instance: JSON with little or no white space to spare.
    No stop id or special token comes before its end, and nothing after it: the reason is `stop`.
    A grammar that cannot be compiled raises `InvalidRequest` before the first output.
    """

    prompt_ids: tuple[int, ...]
    sampling: Sampling
    # A key of ChatSpec.adapters or a name given to `load_adapter`. None means ChatSpec.adapter.
    adapter: str | None = None
    grammar: Grammar | None = None
    images: tuple[DecodedImage, ...] = ()


@dataclass(frozen=True)
class Logprobs:
    """The model's log-probabilities at one step, before penalties and temperature."""

    chosen: float
    top: tuple[tuple[int, float], ...] = ()  # (id, log-probability), best first
    rank: int | None = None  # of a prompt's token, from 1, if the engine says


@dataclass(frozen=True)
class EngineOutput:
    """New tokens. A stop id is never among them: it shows as the reason `stop`."""

    token_ids: tuple[int, ...]
    logprobs: tuple[Logprobs, ...] = ()  # one for each token, if asked for
    finish_reason: FinishReason | None = None
    cached_tokens: int = 0  # of the prompt; on the first output too, as a stop may cut the rest
    prompt_tokens: int | None = None  # with its images expanded; likewise on the first output
    prompt_logprobs: tuple[Logprobs, ...] = ()  # likewise; for each of its tokens but the first
    stop_token: tuple[int, Logprobs] | None = None  # that ended it, if logprobs are asked for


@dataclass(frozen=True)
class Capabilities:
    name: str
    context_length: int
    vocab_size: int
    unsupported: frozenset[str] = frozenset()  # fields of Sampling to refuse unless at default
    json_schema: bool = False  # whether it can enforce one, or any other grammar
    image_token: int | None = None  # what stands for one image in a prompt; None: it takes none


class Engine(Protocol):
    @property
    def capabilities(self) -> Capabilities: ...

    def generate(self, request: EngineRequest) -> AsyncGenerator[EngineOutput, None]:
        """Stream an answer. Closing or cancelling the generator frees its slot."""

    async def load_adapter(self, name: str, adapter: "LoraAdapter") -> None:
        """Put a LoRA in one of the spec's `adapter_slots`, or raise `StartupError`.

        A slot must be free. Cached prefixes go by the name, so it must never mean other weights.
        """

    async def unload_adapter(self, name: str) -> None:
        """Free its slot. Its requests must have ended."""

    def ranks(self) -> list[RankStatus]: ...

    def check(self) -> None:
        """Raise `Unavailable` if a rank has died or hangs. Never blocks."""

    async def close(self) -> None: ...


async def open_engine(spec: ChatSpec) -> Engine:
    """Load `spec.model`, or raise `StartupError`. Only the chosen engine is imported."""
    module = importlib.import_module(f"antiphon.chat.engines.{spec.engine}")
    engine: Engine = await module.open_engine(spec)
    return engine
