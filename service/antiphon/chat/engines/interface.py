"""The contract between chat and its engines: token ids in, token ids out.

Templates, text, stop strings, tool calls and `n` live above this line, once for all engines.

The only grammar is a JSON schema that holds from the first new token. An answer that thinks
first, or that has markers around its JSON, is several requests, each continuing the last.
"""

import importlib
from collections.abc import AsyncGenerator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Protocol

from antiphon.chat.types import ChatSpec, FinishReason, Generation
from antiphon.system.rank_status import RankStatus

if TYPE_CHECKING:
    import PIL.Image

XTUNER_IMAGE_TOKEN = -200  # no vocabulary has a token for the image of xtuner's LLaVA


@dataclass(frozen=True)
class Sampling(Generation):
    """A `Generation` with nothing left to the model's defaults. Its own are greedy decoding.

    An engine pays no heed to `n`, `stop` and `ignore_eos`.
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

    Under `json_schema` the new tokens spell one instance, with little or no white space to spare.
    No stop id or special token comes before its end, and nothing after it: the reason is `stop`.
    A schema that cannot be compiled raises `InvalidRequest` before the first output.
    """

    prompt_ids: tuple[int, ...]
    sampling: Sampling
    adapter: str | None = None  # a key of ChatSpec.adapters; None means ChatSpec.adapter, if set
    json_schema: str | None = None  # as JSON text
    images: tuple[DecodedImage, ...] = ()


@dataclass(frozen=True)
class Logprobs:
    """The model's log-probabilities at one step, before penalties and temperature."""

    chosen: float
    top: tuple[tuple[int, float], ...] = ()  # (id, log-probability), best first


@dataclass(frozen=True)
class EngineOutput:
    """New tokens. A stop id is never among them: it shows as the reason `stop`."""

    token_ids: tuple[int, ...]
    logprobs: tuple[Logprobs, ...] = ()  # one for each token, if asked for
    finish_reason: FinishReason | None = None
    cached_tokens: int = 0  # of the prompt; on the first output too, as a stop may cut the rest
    prompt_tokens: int | None = None  # with its images expanded; likewise on the first output


@dataclass(frozen=True)
class Capabilities:
    name: str
    context_length: int
    vocab_size: int
    unsupported: frozenset[str] = frozenset()  # fields of Sampling to refuse unless at default
    json_schema: bool = False  # whether it can enforce one
    image_token: int | None = None  # what stands for one image in a prompt; None: it takes none


class Engine(Protocol):
    @property
    def capabilities(self) -> Capabilities: ...

    def generate(self, request: EngineRequest) -> AsyncGenerator[EngineOutput, None]:
        """Stream an answer. Closing or cancelling the generator frees its slot."""

    def ranks(self) -> list[RankStatus]: ...

    def check(self) -> None:
        """Raise `Unavailable` if a rank has died or hangs. Never blocks."""

    async def close(self) -> None: ...


async def open_engine(spec: ChatSpec) -> Engine:
    """Load `spec.model`, or raise `StartupError`. Only the chosen engine is imported."""
    module = importlib.import_module(f"antiphon.chat.engines.{spec.engine}")
    engine: Engine = await module.open_engine(spec)
    return engine
