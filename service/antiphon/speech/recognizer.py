"""What a family of speech models provides, so that the rest can turn audio into timed words.

A recording is cut into windows, each window is encoded in a batch with those of other requests,
and the encodings are decoded in order. An encoding means something only to its own family.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Protocol, Self, TypeAlias, runtime_checkable

from antiphon.speech.arrays import Samples
from antiphon.speech.types import DecodeOptions, TextFormat, Word
from antiphon_kernels import Keywords, NGramLM, Vocabulary

Encoding: TypeAlias = Any  # an array, unless the window was decoded on the device as well


@dataclass(frozen=True)
class ModelDescription:
    """What a model's small files say about it."""

    vocab: Vocabulary
    sample_rate: int
    languages: tuple[str, ...]  # ISO 639-1; empty if the model does not say
    family: str = ""  # its `NAME`
    language_adapter: str | None = None  # to load in place of the checkpoint's own
    text_format: TextFormat = "verbatim"  # for requests that name none
    translates: bool = False  # into English
    # Its search runs the model, so `encode` is given every window's config, and decodes it too.
    is_autoregressive: bool = False
    tokenizer: Any = field(default=None, compare=False, repr=False)  # transformers'


@dataclass(frozen=True, eq=False)
class DecodeConfig:
    """A request's options, compiled. It keeps its version of the LM alive."""

    options: DecodeOptions
    decoder: Any  # from `Recognizer.make_decoder`
    lm: NGramLM | None
    keywords: Keywords | None

    @property
    def unspellable(self) -> tuple[str, ...]:
        return () if self.keywords is None else self.keywords.unspellable

    def in_language(self, code: str | None) -> Self:
        return replace(self, options=replace(self.options, languages=(code,))) if code else self


@dataclass(frozen=True)
class BatchLimits:
    rows: int
    padded_seconds: float  # for the whole batch; one clip may exceed it alone
    waste: float  # the share of a batch that may be padding


class Window(NamedTuple):
    """A stretch of a recording. Its places count samples, and are negative in a lead-in."""

    samples: Samples  # what there is to encode, from `start` on: perhaps nothing
    start: int
    end: int
    next_start: int | None  # no later window starts before this; None if this is the last
    speech: Sequence[tuple[int, int]] = ()  # where words are expected, if the model may skip some


class Hypothesis(NamedTuple):
    words: Sequence[Word]
    score: float


class DecodedWords(NamedTuple):
    final: list[Word]  # in the model's own letter case
    # After the last window, the n best ways to end. The first is how `final` does end.
    endings: Sequence[Hypothesis] = ()


@runtime_checkable
class Multilingual(Protocol):
    """The encoding of a model that has chosen a language for the window, and written in it."""

    @property
    def languages(self) -> Mapping[str, float]:
        """The log-probability of each that it considered. Empty if it found no speech."""


class Windower(Protocol):
    """Fed samples, then finished. How the samples are split into pieces changes nothing."""

    def feed(self, samples: Samples) -> list[Window]: ...

    def finish(self) -> list[Window]:
        """The remaining windows: at least one. The last ends where the recording does."""


class WindowDecoder(Protocol):
    """One search, and so one LM context, from a recording's first window to its last."""

    def decode(self, window: Window, encoding: Encoding, config: DecodeConfig) -> DecodedWords:
        """`encoding` is None for a window with no samples. `config` may change between calls."""


class Previewer(Protocol):
    """Early words for an utterance that is still being spoken."""

    @property
    def is_due(self) -> bool:
        """Whether enough new audio has come for another preview."""

    def feed(self, samples: Samples) -> None:
        """May be called while `decode` runs on another thread."""

    def next_clip(self) -> tuple[Samples, float | None]:
        """The audio to encode and, if some was skipped, the second at which previews resume."""

    def decode(
        self, encoding: Encoding, config: DecodeConfig, with_tentative: bool
    ) -> tuple[list[Word], list[Word]]:
        """The words that have become stable with that clip, and the tentative ones after them."""


class Recognizer(Protocol):
    """A speech model, loaded on its device. `encode` is for the thread that loaded it."""

    description: ModelDescription
    device: str
    batch_limits: BatchLimits
    windows_ahead: int  # of one recording, that are worth encoding while an earlier is decoded
    decodes_on_device: bool  # whether `encode` can search a whole recording there too

    @property
    def paths(self) -> dict[str, str]:
        """The code that runs each part, for the status page."""

    @property
    def notes(self) -> tuple[str, ...]:
        """Why a faster way of running was passed over."""

    def make_decoder(self, lm: NGramLM | None, options: DecodeOptions) -> Any:
        """The kernels' decoder for this family. Quick, except the first time with an LM."""

    def encode(
        self, clips: Sequence[Samples], configs: Sequence[DecodeConfig] = ()
    ) -> Sequence[Encoding]:
        """Run one batch. With `configs`, its clips may be decoded too.

        Each is then a whole recording, unless the model is autoregressive.
        """

    def has_speech(self, clip: Samples) -> bool:
        """Whether a preview's clip is worth encoding. For any thread."""

    def probe_clip(self) -> Samples:
        """A short clip, to check that the model runs."""

    def windower(self, lead_in: Samples) -> Windower:
        """`lead_in` came just before the recording: it is context, and is not transcribed."""

    def window_decoder(self, offset: float) -> WindowDecoder:
        """`offset` is added to the times of the words, in seconds."""

    def previewer(self, offset: float) -> Previewer | None:
        """None if an utterance's words come only when it has ended."""


def encode_takes_config(recognizer: Recognizer, is_whole: bool) -> bool:
    """Whether `encode` also decodes a window. `is_whole` if that is all of its recording."""
    return recognizer.description.is_autoregressive or (is_whole and recognizer.decodes_on_device)
