import pydoc_data.topics
import re

import pytest
import tokenizers

from antiphon_kernels import Vocabulary
from antiphon_kernels.lm.estimation.word_pieces import WordPieceSplitter
from tests.kernels.lm.plain import LETTERS

WORDS = re.findall("[a-z]+", " ".join(pydoc_data.topics.topics.values()).lower())[:20_000]


@pytest.mark.parametrize(("kind", "agreement"), [("BPE", 1.0), ("Unigram", 0.95)])
def test_splits_are_those_of_the_tokenizer_that_made_the_vocabulary(kind, agreement):
    tokenizer = tokenizers.Tokenizer(getattr(tokenizers.models, kind)())
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace()
    trainer = getattr(tokenizers.trainers, f"{kind.title()}Trainer")
    tokenizer.train_from_iterator(WORDS, trainer(vocab_size=400, show_progress=False))
    tokens = [tokenizer.id_to_token(index) for index in range(tokenizer.get_vocab_size())]
    segmenter = WordPieceSplitter(Vocabulary(tokens, blank=len(tokens)))
    same = [segmenter.split(word) == tokenizer.encode(word).ids for word in WORDS[::10]]
    assert sum(same) >= agreement * len(same)


def test_characters_follow_a_boundary():
    assert [LETTERS.tokens[token] for token in WordPieceSplitter(LETTERS).split("IT'S")] == list(
        "|IT'S"
    )
    assert WordPieceSplitter(LETTERS).split("É") is None
    assert WordPieceSplitter(Vocabulary("_你好")).split("好你") == [2, 1]
