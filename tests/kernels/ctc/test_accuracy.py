"""The default settings on real speech. The first run computes the acoustic model's scores."""

import pytest

from antiphon.evaluation.wer import count_errors
from antiphon_kernels import CtcDecoder, Vocabulary
from antiphon_kernels.lm import load_builtin
from benchmarks.logits import load_clips, pad

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("name", "share"), [("earnings", 0.817), ("librispeech", 1), ("ljspeech", 1)]
)
def test_the_built_in_lm_helps_and_a_prompt_does_no_harm(test_data, name, share):
    clips = load_clips(str(test_data / "speech" / name / "manifest.jsonl"))
    vocab = Vocabulary(clips.tokens, clips.blank)

    def wer(decoder, keywords=None):
        results = decoder.decode(*pad(clips.log_probs), keywords=keywords)
        return count_errors(clips.texts, [result.text for result in results]).wer

    decoder = CtcDecoder(vocab, load_builtin())
    assert wer(decoder) <= share * wer(CtcDecoder(vocab))
    prompts = [decoder.compile_keywords(prompt=text) for text in ["", *clips.texts[:-1]]]
    assert wer(decoder, prompts) <= wer(decoder)
