"""Whisper as a `Recognizer`. A window's encoding is its transcript, or its encoder's output."""

from collections.abc import Sequence

from antiphon.speech.arrays import Samples
from antiphon.speech.pause_windows import PauseRules, PauseWindower
from antiphon.speech.recognizer import BatchLimits, DecodeConfig, Encoding, ModelDescription
from antiphon.speech.runtimes.base import probe_clips
from antiphon.speech.speech_detection import CHUNK_SECONDS, Vad, has_speech
from antiphon.speech.types import DecodeOptions
from antiphon.speech.whisper.decoder import WhisperDecoder
from antiphon.speech.whisper.transcriber import Transcriber
from antiphon.speech.whisper.window_decoder import WhisperWindowDecoder
from antiphon_kernels import NGramLM

# Each step of the decoder reads all its weights, for however many clips. Padding costs nothing.
_CPU_BATCHES = BatchLimits(rows=4, padded_seconds=120.0, waste=1.0)
_GPU_BATCHES = BatchLimits(rows=16, padded_seconds=480.0, waste=1.0)
_SHORTEST_SECONDS = 0.1


class WhisperRecognizer:
    decodes_on_device = False

    def __init__(
        self,
        transcriber: Transcriber,
        description: ModelDescription,
        vad: Vad,
        vad_filter: bool = True,
        device: str = "cpu",
        notes: Sequence[str] = (),
    ) -> None:
        """`vad` finds the pauses to cut at and, with `vad_filter`, the audio to leave out."""
        self.description, self.device, self.notes = description, device, tuple(notes)
        backend = transcriber.backend
        self.paths = {"decoder": "cpu", "acoustic": backend.name}
        self.batch_limits = _CPU_BATCHES if device == "cpu" else _GPU_BATCHES
        self.windows_ahead = self.batch_limits.rows
        self.transcriber, self._vad, self._hop = transcriber, vad, backend.hop
        self._rate = description.sample_rate
        seconds = backend.dimensions.frames * backend.hop / self._rate
        longest = int(seconds / CHUNK_SECONDS)
        self.pause_rules = PauseRules(longest, shortest=longest // 3, keeps_all=not vad_filter)

    def make_decoder(self, lm: NGramLM | None, options: DecodeOptions) -> WhisperDecoder:
        weights = options.lm_weight, options.word_bonus
        return WhisperDecoder(
            self.description.vocab, lm, *weights, options.beam_size, options.n_best
        )

    def encode(
        self, clips: Sequence[Samples], configs: Sequence[DecodeConfig] = ()
    ) -> Sequence[Encoding]:
        if configs:
            return self.transcriber.transcribe(clips, configs)
        return [self.transcriber.encode(clip) for clip in clips]

    def has_speech(self, clip: Samples) -> bool:
        return self.pause_rules.keeps_all or has_speech(self._vad, self._rate, clip)

    def probe_clip(self) -> Samples:
        return probe_clips(self._hop)[0]

    def windower(self, lead_in: Samples) -> PauseWindower:
        shortest = round(_SHORTEST_SECONDS * self._rate)
        return PauseWindower(self._vad, self._rate, shortest, self.pause_rules)

    def window_decoder(self, offset: float) -> WhisperWindowDecoder:
        return WhisperWindowDecoder(self.transcriber, self._rate, offset)

    def previewer(self, offset: float) -> None:
        """Each preview would cost as much as a whole utterance."""
