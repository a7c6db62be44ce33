"""An acoustic model, loaded and ready on its device."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Self

import numpy as np
import torch

from antiphon.errors import StartupError
from antiphon.speech.arrays import LogProbs, Samples
from antiphon.speech.description import Description, cannot_load, describe
from antiphon.speech.networks import Network, load_network
from antiphon.speech.runtimes import Runtime, TorchRuntime, open_cpu_runtime
from antiphon.speech.schedule import BatchLimits
from antiphon.speech.types import SpeechSpec
from antiphon.speech.windows import Splicer, Windower, Windowing

if TYPE_CHECKING:
    from antiphon.speech.ctc.gpu_runtime import GpuRuntime

# A CPU is kept busy by a few seconds of audio, and pays in full for padding.
_CPU_BATCHES = BatchLimits(rows=8, padded_seconds=16.0, waste=0.08)
_GPU_BATCHES = BatchLimits(rows=32, padded_seconds=320.0, waste=0.6)
_NO_BATCHES = BatchLimits(rows=1, padded_seconds=0.0, waste=0.0)
_IMPOSSIBLE = -30.0  # the log-probability of a letter in digital silence


class AcousticModel:
    """Turns samples into log-probabilities. Synchronous, and for one thread at a time."""

    def __init__(
        self, network: Network, description: Description, spec: SpeechSpec, device: str = "cpu"
    ) -> None:
        self.vocab = description.vocab
        self.sample_rate = description.sample_rate
        self.languages = spec.languages or description.languages
        self.device = device
        self.hop = network.hop
        self.frame_seconds = network.hop / description.sample_rate
        self.min_samples = network.min_samples
        self.windowing = Windowing()
        self.gpu: GpuRuntime | None = None  # set if the decoder can run beside the model
        self.runtime: Runtime
        self._notes: list[str] = []
        self.batch_limits = _CPU_BATCHES if device == "cpu" else _GPU_BATCHES
        if not network.pads_exactly:
            self.batch_limits = _NO_BATCHES
            self._notes.append("clips run one at a time: padding would change this architecture")

        if device == "cpu":
            self.runtime, notes = open_cpu_runtime(network, spec.runtime)
            self._notes += notes
        elif spec.runtime == "torch":
            self.runtime = TorchRuntime(network, device)
        else:
            from antiphon.speech.ctc import gpu_runtime

            self.runtime = self.gpu = gpu_runtime.GpuRuntime(network, self.vocab, device)
            if spec.runtime != "auto":
                self._notes.append(f"{spec.runtime} is not used: it is a runtime for the CPU")

    @classmethod
    def load(cls, spec: SpeechSpec, device: str = "auto") -> Self:
        """Load a model, or raise `StartupError`. "auto" is CUDA where there is one."""
        device = _checked_device(device)
        if spec.threads:
            torch.set_num_threads(spec.threads)
        description = describe(spec.model, spec.trust_remote_code)
        try:
            return cls(load_network(spec.model, spec.trust_remote_code), description, spec, device)
        except Exception as error:
            raise cannot_load(spec.model, error) from error

    @property
    def notes(self) -> tuple[str, ...]:
        """Why a faster way of running was passed over."""
        return (*self._notes, *(self.gpu.notes if self.gpu else ()))

    def is_audible(self, clip: Samples) -> bool:
        """Whether a clip is long enough for the network, and more than digital silence."""
        return len(clip) >= self.min_samples and bool(clip.min() < clip.max())

    def silence(self, clip: Samples) -> LogProbs:
        """The frames of a clip that is not audible."""
        frames = np.full((len(clip) // self.hop, len(self.vocab)), _IMPOSSIBLE, np.float32)
        frames[:, self.vocab.blank] = 0.0
        return frames

    def run(self, clips: Sequence[Samples]) -> list[LogProbs]:
        """Run one batch of audible clips, within `batch_limits`."""
        return self.runtime.log_probs(clips)

    def log_probs(self, samples: Samples) -> LogProbs:
        """The frames of a recording of any length, as the service would decode them."""
        windower, splicer = (
            Windower(self.windowing, self.sample_rate, self.hop),
            Splicer(self.vocab),
        )
        frames = []
        for window in [*windower.feed(np.asarray(samples, np.float32)), windower.finish()]:
            clip = window.samples
            heard = self.run([clip])[0] if self.is_audible(clip) else self.silence(clip)
            frames.append(splicer.feed(heard, window.stride))
        return np.concatenate(frames)


def _checked_device(name: str) -> str:
    if name == "auto":
        return "cuda:0" if torch.cuda.is_available() else "cpu"
    kind, _, index = name.partition(":")
    if kind == "cpu":
        return "cpu"
    if kind != "cuda" or not (index or "0").isdecimal():
        raise StartupError(f"a speech model's device is auto, cpu or cuda:N, not {name!r}")
    if int(index or 0) >= (count := torch.cuda.device_count()):
        raise StartupError(f"there is no device {name}: torch finds {count} CUDA devices here")
    return f"cuda:{int(index or 0)}"
