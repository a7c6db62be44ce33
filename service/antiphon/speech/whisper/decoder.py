"""One request's settings for Whisper's search.

The defaults were tuned with whisper-base, except a token LM's. The weights are low because Whisper
is a strong LM itself.
"""

import math

from antiphon.speech.whisper.backends.base import MAX_BEAM_SIZE
from antiphon_kernels import DecodeError, Keywords, NGramLM, Vocabulary
from antiphon_kernels.decoding.decoder import DecoderSettings
from antiphon_kernels.fusion.cpu.scorer import CpuFusion
from antiphon_kernels.fusion.keyword_automaton import KeywordBoosts
from antiphon_kernels.fusion.models import prepare_fusion
from antiphon_kernels.fusion.options import FusionOptions

DEFAULT_BEAM_SIZE = 5

KEYWORD_BOOSTS = KeywordBoosts(
    base=0.0,
    per_letter=1.7,
    max_letters=7,
    pending_per_letter=2.0,
    max_pending=math.inf,
    heavy_power=1 / 3,
)


def default_weights(lm: NGramLM | None) -> tuple[float, float]:
    """The LM's weight and the word bonus."""
    if lm is None:
        return 0.0, 0.0
    return (0.03, 0.1) if lm.unit == "token" else (0.08, 0.3)


class WhisperDecoder(DecoderSettings):
    def __init__(
        self,
        vocab: Vocabulary,
        lm: NGramLM | None = None,
        lm_weight: float | None = None,
        word_bonus: float | None = None,
        beam_size: int | None = None,
        n_best: int = 1,
    ) -> None:
        for name, count in (("n_best", n_best), ("beam_size", beam_size or 1)):
            if count > MAX_BEAM_SIZE:
                raise DecodeError(f"with Whisper, {name} is at most {MAX_BEAM_SIZE}, not {count}")
        fusion = prepare_fusion(vocab, lm, KEYWORD_BOOSTS, fold_case=True)
        beam_size = beam_size or min(max(DEFAULT_BEAM_SIZE, 2 * n_best), MAX_BEAM_SIZE)
        super().__init__(fusion, default_weights(lm), lm_weight, word_bonus, beam_size)
        self.beam_size = self._choose_beam_size(self._defaults, n_best, DEFAULT_BEAM_SIZE)
        self.tables = CpuFusion(fusion)

    def options(self, keywords: Keywords | None) -> FusionOptions:
        return FusionOptions(self.lm_weight, self.word_bonus, keywords or None)

    def warm_up(self) -> None:
        """Nothing runs apart from the model, so the first clip compiles all there is."""
