"""A CTC model as a `Recognizer`. A window's encoding is its log-probabilities."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from antiphon.speech.arrays import LogProbs, Samples
from antiphon.speech.ctc.preview import CtcPreviewer
from antiphon.speech.ctc.window_decoder import CtcWindowDecoder
from antiphon.speech.ctc.windows import FrameGrid, OverlappingWindower, WindowLengths
from antiphon.speech.networks import Network
from antiphon.speech.recognizer import BatchLimits, DecodeConfig, ModelDescription
from antiphon.speech.runtimes import Runtime, TorchRuntime, open_cpu_runtime
from antiphon.speech.runtimes.base import probe_clips
from antiphon.speech.speech_detection import Vad, has_speech
from antiphon.speech.types import DecodeOptions, SpeechSpec
from antiphon_kernels import CtcDecoder, NGramLM, Result

if TYPE_CHECKING:
    from antiphon.speech.ctc.gpu_runtime import GpuRuntime

# A CPU is kept busy by a few seconds of audio, and pays in full for padding.
_CPU_BATCHES = BatchLimits(rows=8, padded_seconds=16.0, waste=0.08)
_GPU_BATCHES = BatchLimits(rows=32, padded_seconds=320.0, waste=0.6)
_NO_BATCHES = BatchLimits(rows=1, padded_seconds=0.0, waste=0.0)


class CtcRecognizer:
    def __init__(
        self,
        network: Network,
        description: ModelDescription,
        spec: SpeechSpec,
        device: str = "cpu",
        vad: Vad | None = None,
    ) -> None:
        """With no `vad`, everything but digital silence is transcribed."""
        self.description, self.device, self._vad = description, device, vad
        self.window_lengths = WindowLengths()
        self._grid = FrameGrid(
            description.vocab, description.sample_rate, network.hop, network.min_samples
        )
        self._gpu: GpuRuntime | None = None  # set if the decoder can run beside the model
        self._runtime: Runtime
        self._notes: list[str] = []
        self.batch_limits = _CPU_BATCHES if device == "cpu" else _GPU_BATCHES
        if not network.pads_exactly:
            self.batch_limits = _NO_BATCHES
            self._notes.append("clips run one at a time: padding would change this architecture")

        if device == "cpu":
            self._runtime, notes = open_cpu_runtime(network, spec.runtime)
            self._notes += notes
        elif spec.runtime == "torch":
            self._runtime = TorchRuntime(network, device)
        else:
            from antiphon.speech.ctc import gpu_runtime

            self._runtime = self._gpu = gpu_runtime.GpuRuntime(network, description.vocab, device)
            if spec.runtime != "auto":
                self._notes.append(f"{spec.runtime} is not used: it is a runtime for the CPU")
        self.decodes_on_device = self._gpu is not None
        self.windows_ahead = max(1, int(self.batch_limits.padded_seconds / WindowLengths.size) // 2)

    @property
    def paths(self) -> dict[str, str]:
        return {"decoder": "cpu", **self._runtime.paths}

    @property
    def notes(self) -> tuple[str, ...]:
        return (*self._notes, *(self._gpu.notes if self._gpu else ()))

    def make_decoder(self, lm: NGramLM | None, options: DecodeOptions) -> CtcDecoder:
        return CtcDecoder(
            self.description.vocab,
            lm,
            lm_weight=options.lm_weight,
            word_bonus=options.word_bonus,
            beam_size=options.beam_size,
            backend="cpu",
        )

    def encode(
        self, clips: Sequence[Samples], configs: Sequence[DecodeConfig] = ()
    ) -> Sequence[LogProbs | Result]:
        if configs and self._gpu:
            results = self._gpu.decode(
                clips,
                configs[0].decoder,
                keywords=[config.keywords for config in configs],
                lm_weight=[config.decoder.lm_weight for config in configs],
                word_bonus=[config.decoder.word_bonus for config in configs],
                n_best=configs[0].options.n_best,
            )
            if results is not None:
                return results
        log_probs = self._runtime.run(clips)
        if any(np.isnan(frames).any() for frames in log_probs):
            raise FloatingPointError("its output holds NaN")
        return log_probs

    def has_speech(self, clip: Samples) -> bool:
        return self._vad is None or has_speech(self._vad, self._grid.sample_rate, clip)

    def probe_clip(self) -> Samples:
        return probe_clips(self._grid.hop)[0]

    def windower(self, lead_in: Samples) -> OverlappingWindower:
        return OverlappingWindower(self.window_lengths, self._grid, lead_in, self.has_speech)

    def window_decoder(self, offset: float) -> CtcWindowDecoder:
        return CtcWindowDecoder(self._grid, offset)

    def previewer(self, offset: float) -> CtcPreviewer:
        return CtcPreviewer(self._grid, offset)
