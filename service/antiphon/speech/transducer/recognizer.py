"""A transducer as a `Recognizer`. A window's encoding is its encoder's output."""

from collections.abc import Sequence

from antiphon.speech.arrays import Samples
from antiphon.speech.pause_windows import PauseRules, PauseWindower
from antiphon.speech.recognizer import DecodeConfig, Encoding, ModelDescription
from antiphon.speech.redecoding_previewer import RedecodingPreviewer
from antiphon.speech.runtimes.base import probe_clips
from antiphon.speech.speech_detection import Vad, has_speech
from antiphon.speech.transducer.device_decoding import DeviceDecoding
from antiphon.speech.transducer.encoder import Encoder
from antiphon.speech.transducer.latin_script import are_written_in_latin, is_latin, latin_only
from antiphon.speech.transducer.noise_floor import with_noise_floor
from antiphon.speech.transducer.window_decoder import TransducerWindowDecoder
from antiphon.speech.types import DecodeOptions
from antiphon_kernels import NGramLM, TransducerDecoder, TransducerNetwork
from antiphon_kernels.transducer.defaults import DEFAULT_BEAM_SIZE


class TransducerRecognizer:
    def __init__(
        self,
        encoder: Encoder,
        network: TransducerNetwork,
        description: ModelDescription,
        vad: Vad,
        vad_filter: bool = True,
        device: str = "cpu",
        decode_on_device: bool = False,
    ) -> None:
        """`vad` finds the pauses to cut at and, with `vad_filter`, the audio to leave out."""
        self.description, self.device = description, device
        self.batch_limits = encoder.batch_limits
        self.windows_ahead = max(1, int(self.batch_limits.padded_seconds) // 60)
        self._plain = TransducerDecoder(description.vocab, network)
        self._gpu = DeviceDecoding(device, self._plain) if decode_on_device else None
        self.decodes_on_device = self._gpu is not None and self._gpu.path != "cpu"
        self.pause_rules = PauseRules(keeps_all=not vad_filter)
        self._encoder, self._network, self._vad = encoder, network, vad
        self._latin_network = latin_only(network, description.vocab)
        self._rate = description.sample_rate

    @property
    def paths(self) -> dict[str, str]:
        decoder = self._gpu.path if self._gpu else self._plain.host_backend
        return {"decoder": decoder, **self._encoder.paths}

    @property
    def notes(self) -> tuple[str, ...]:
        return (*self._encoder.notes, *self._plain.notes, *(self._gpu.notes if self._gpu else ()))

    def make_decoder(self, lm: NGramLM | None, options: DecodeOptions) -> TransducerDecoder:
        stays_latin = are_written_in_latin(options.languages or self.description.languages)
        stays_latin = stays_latin and is_latin([*options.keywords, *options.keyword_weights])
        # Even with nothing to fuse, a beam skips less speech. An n-best list sizes its own.
        beam_size = options.beam_size or (DEFAULT_BEAM_SIZE if options.n_best == 1 else None)
        return TransducerDecoder(
            self.description.vocab,
            self._latin_network if stays_latin else self._network,
            lm,
            lm_weight=options.lm_weight,
            word_bonus=options.word_bonus,
            beam_size=beam_size,
        )

    def encode(
        self, clips: Sequence[Samples], configs: Sequence[DecodeConfig] = ()
    ) -> Sequence[Encoding]:
        clips = [with_noise_floor(clip) for clip in clips]
        if configs and self._gpu:
            return self._gpu.decode(*self._encoder.encode_on_device(clips), configs)
        return self._encoder.encode(clips)

    def has_speech(self, clip: Samples) -> bool:
        if len(clip) < self._encoder.min_samples:
            return False
        return self.pause_rules.keeps_all or has_speech(self._vad, self._rate, clip)

    def probe_clip(self) -> Samples:
        return probe_clips(self._encoder.hop)[0]

    def windower(self, lead_in: Samples) -> PauseWindower:
        return PauseWindower(self._vad, self._rate, self._encoder.min_samples, self.pause_rules)

    def window_decoder(self, offset: float) -> TransducerWindowDecoder:
        return TransducerWindowDecoder(self._rate, self._encoder.hop, offset)

    def previewer(self, offset: float) -> RedecodingPreviewer:
        return RedecodingPreviewer(self.window_decoder, self._rate, offset)
