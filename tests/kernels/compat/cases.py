"""A small LM, labels that spell its words, and pyctcdecode's score as a formula."""

import math

from antiphon_kernels import Vocabulary
from tests.kernels.ctc import speaking
from tests.kernels.lm import kenlm_files
from tests.kernels.lm.plain import plain_score

MODEL, ORDER = kenlm_files.model(), kenlm_files.ORDER
LABELS = ["<pad>", "<s>", "<unk>", "|", *"acefhtéx,"]


def say(script, labels=LABELS, **options):
    """[frames, labels]; see `speaking.say`."""
    return speaking.say(script, Vocabulary(labels), **options)[0]


def lm_score(text, alpha=0.5, beta=1.5, unk_score_offset=-10.0, lm_score_boundary=True, **more):
    history, total = ["<s>"] * lm_score_boundary, 0.0
    for word in text.split():
        known = word if (word,) in MODEL else "<unk>"
        total += plain_score(MODEL, ORDER, history, known)
        if known != word or word not in (more.get("unigrams") or [word]):
            total += unk_score_offset * math.log(10)
        history.append(known)
    if lm_score_boundary:
        total += plain_score(MODEL, ORDER, history, "</s>")
    return alpha * total + beta * len(text.split())
