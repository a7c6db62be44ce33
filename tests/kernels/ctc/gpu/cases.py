"""Seeded random vocabularies, LMs, keywords and scores."""

import string
from typing import NamedTuple

import numpy as np
import torch

from antiphon_kernels import NGramLM, Vocabulary
from antiphon_kernels.ctc.backend import RowOptions
from antiphon_kernels.fusion.keywords import Keywords
from antiphon_kernels.fusion.models import FusionModels, prepare_fusion
from antiphon_kernels.lm.formats.detection import compile_ngrams
from antiphon_kernels.lm.ngrams import LN_10, NGramTable, link_ngrams

UNSEEN = ("A", "▁B", ",", "-", "'")  # tokens that no random LM has


class Case(NamedTuple):
    models: FusionModels
    log_probs: torch.Tensor  # [batch, frames, vocab], NaN past each row's length
    lengths: np.ndarray
    rows: list[RowOptions]


def random_case(seed, unit, lengths, *, pieces=0, dtype=torch.float32, keywords=True):
    """Noisy sentences over a few letters, with other weights and keywords in each row."""
    rng = np.random.default_rng(seed)
    letters = list(string.ascii_lowercase[: 3 + pieces // 20])
    words = sorted({"".join(rng.choice(letters, rng.integers(1, 4))) for _ in range(30)})
    vocab = random_vocabulary(rng, letters, pieces)
    models = prepare_fusion(vocab, unit and random_lm(rng, vocab, words, unit))

    logits = torch.tensor(rng.normal(0, 1.5, (len(lengths), max(1, *lengths), len(vocab))))
    for row, length in enumerate(lengths):
        sentence = "|".join(rng.choice(words, length + 1))
        spoken = [vocab.tokens.index(letter) for letter in sentence]
        labels = [each for token in spoken for each in (token, token, vocab.blank, vocab.blank)]
        labels = [label for label in labels if rng.random() < 0.45][:length]
        logits[row, range(len(labels)), labels] += np.log(len(vocab)) + 1.5
        logits[row, length:] = torch.nan

    def random_row(index):
        phrases = [" ".join(rng.choice(words, rng.integers(1, 3))) for _ in range(6)]
        weights = {phrase: rng.choice([-1.0, 0.3, 1.0]) for phrase in [*phrases, "cabca"]}
        listed = Keywords(models, weights) if keywords and index % 3 != 1 else None
        bonus = 0.0 if index % 2 else rng.uniform(-1, 2)
        return RowOptions(rng.uniform(0, 1), bonus, listed, rng.uniform(2, 7), rng.uniform(4, 14))

    rows = [random_row(index) for index in range(len(lengths))]
    return Case(models, logits.log_softmax(-1).to(dtype), np.array(lengths), rows)


def random_vocabulary(rng, letters, pieces):
    """Letters and `|`; word pieces, some with a boundary at either end; and a blank anywhere."""
    tokens = dict.fromkeys(["|", *letters, "<unk>"])
    while len(tokens) < len(letters) + 2 + pieces:
        piece = "".join(rng.choice(letters, rng.integers(1, 4)))
        tokens[rng.choice([piece, f"▁{piece}", f"{piece}▁"], p=[0.5, 0.4, 0.1]).item()] = None
    tokens = rng.permutation(list(tokens)).tolist()
    blank = int(rng.integers(len(tokens) + 1))
    return Vocabulary([*tokens[:blank], "<blank>", *tokens[blank:]], blank)


def random_lm(rng, vocab, words, unit):
    """An LM of order 1 to 5 that lacks some labels, and has back-off weights of both signs."""
    if unit == "token":
        seen = [index for index, token in enumerate(vocab.tokens) if token not in UNSEEN]
        words = [chr(index + 100) for index in seen if index != vocab.blank]
    words = [word for word in words if rng.random() < 0.9]
    orders = [[(word,) for word in ["<unk>", "<s>", "</s>", *words]]]
    for _ in range(rng.integers(5)):
        contexts = [gram for gram in orders[-1] if gram[-1] not in ("</s>", "<unk>")]
        following = {}
        for gram in orders[-1]:
            if gram[-1] not in ("<s>", "<unk>"):
                following.setdefault(gram[:-1], []).append(gram[-1])
        share = min(0.8, 3000 / (1 + sum(len(following.get(each[1:], ())) for each in contexts)))
        grams = [
            (*context, word)
            for context in contexts
            for word in following.get(context[1:], ())
            if rng.random() < share
        ]
        orders += [grams] if grams else []

    # With no file in between, since a GPU machine may lack the libraries that read one.
    ids, tables = {word: index for index, (word,) in enumerate(orders[0])}, []
    for n, grams in enumerate(orders, 1):
        weights = [
            (rng.uniform(-1, 0.2) if n < len(orders) else 0, rng.uniform(-2.5, -0.05))
            for _ in grams
        ]
        backoffs, log_probs = (np.array(weights).round(5).T * LN_10).astype(np.float32, order="C")
        rows = np.array([[ids[word] for word in gram] for gram in grams], np.int32)
        tables.append(NGramTable(rows, log_probs, backoffs))
    return NGramLM(compile_ngrams(link_ngrams(list(ids), tables), vocab, unit, "random"))
