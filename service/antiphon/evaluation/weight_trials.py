"""Decodes the same clips again and again, as the service would, under different LM weights."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from antiphon.evaluation.encoder_cache import EncodedClip
from antiphon.evaluation.manifest import ManifestClip
from antiphon.evaluation.scorer import TranscriptScorer
from antiphon.evaluation.weight_search import TrialWeights
from antiphon.speech.recognizer import DecodeConfig, Recognizer
from antiphon.speech.types import DecodeOptions, join_words
from antiphon.system.resources import usable_cores
from antiphon_kernels import NGramLM


class WeightTrials:
    def __init__(
        self,
        recognizer: Recognizer,
        lm: NGramLM,
        options: DecodeOptions,
        clips: Sequence[tuple[ManifestClip, EncodedClip]],
        keyword_weight: float,
    ) -> None:
        self._recognizer, self._lm, self._options, self._clips = recognizer, lm, options, clips
        self._scorer = TranscriptScorer([clip for clip, _ in clips])
        decoder = recognizer.make_decoder(lm, options)
        self._keywords = {
            own: decoder.compile_keywords(weights)
            for own, clip in {
                (clip.own_keywords, clip.own_weights): clip for clip, _ in clips
            }.items()
            if keyword_weight and (weights := clip.keyword_weights(keyword_weight))
        }
        self.starting_weights = TrialWeights(decoder.lm_weight, decoder.word_bonus)
        unweighted = replace(options, lm_weight=None, word_bonus=None)
        self.usual_weight: float = recognizer.make_decoder(lm, unweighted).lm_weight
        self.words = sum(self._scorer.length(clip) for clip, _ in clips)

    def errors(self, weights: TrialWeights) -> list[int]:
        """Each clip's word errors."""
        options = replace(self._options, lm_weight=weights.weight, word_bonus=weights.word_bonus)
        decoder = self._recognizer.make_decoder(self._lm, options)

        def errors_in(clip: ManifestClip, encoded: EncodedClip) -> int:
            keywords = self._keywords.get((clip.own_keywords, clip.own_weights))
            config = DecodeConfig(options, decoder, self._lm, keywords)
            decode = self._recognizer.window_decoder(0.0).decode
            words = (word for each in encoded for word in decode(*each, config).final)
            return self._scorer.count(clip, join_words(words))

        with ThreadPoolExecutor(usable_cores()) as pool:
            return list(pool.map(errors_in, *zip(*self._clips, strict=True)))
