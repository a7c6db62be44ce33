import random

import pytest
from transformers import AutoTokenizer

from antiphon.chat.parsing.detokenizer import Detokenizer
from antiphon.chat.tokenizer import Tokenizer
from antiphon.chat.types import DEFAULT_CHAT_MODEL
from tests.service.chat.models import byte_tokenizer, sentencepiece_tokenizer

KINDS = {
    "bytes": byte_tokenizer,
    "sentencepiece": sentencepiece_tokenizer,
    "real": lambda: AutoTokenizer.from_pretrained(DEFAULT_CHAT_MODEL),
}
TEXTS = [
    "龜🫠é",
    "hi 你好,  hi . I 'm\n\n\tdone ",
    "👩‍👩‍👧 🇯🇵",
    "a real \ufffd stays",
    "Ġ Ċ <0x41>",
]


@pytest.fixture(scope="module", params=KINDS)
def tokenizer(request):
    return Tokenizer(KINDS[request.param]())


def pieces(tokenizer, ids, continues_text=False):
    return [*map(Detokenizer(tokenizer, continues_text=continues_text).feed, ids)]


@pytest.mark.parametrize("text", TEXTS)
def test_text_streams_in_whole_characters_wherever_it_is_cut(tokenizer, text):
    streamed = pieces(tokenizer, tokenizer.encode(text))
    assert "".join(streamed) == text


def test_a_character_comes_out_with_its_last_byte():
    tokenizer = Tokenizer(byte_tokenizer())
    assert pieces(tokenizer, tokenizer.encode("龜🫠é")) == ["", "", "龜", "", "", "", "🫠", "", "é"]


def test_joined_pieces_equal_the_tokenizers_own_decoding(tokenizer):
    known = range(len(tokenizer.pretrained))
    rng = random.Random(0)
    whole = [i for i in rng.sample(known, 260) if "\ufffd" not in tokenizer.pretrained.decode([i])]
    for _ in range(50):
        ids = rng.choices(whole, k=12)
        expected = tokenizer.pretrained.decode(ids, skip_special_tokens=True)
        assert "".join(pieces(tokenizer, ids)) == expected


def test_a_continuation_keeps_the_space_that_an_answer_drops():
    tokenizer = Tokenizer(sentencepiece_tokenizer())
    ids = tokenizer.encode("hi hi")
    assert pieces(tokenizer, ids) == ["hi", " hi"]
    assert pieces(tokenizer, ids, continues_text=True) == [" hi", " hi"]


def test_special_tokens_and_ids_past_the_vocabulary_give_no_text(tokenizer):
    first, *rest = tokenizer.encode("龜")
    ids = [first, tokenizer.added_ids["<|im_start|>"], len(tokenizer.pretrained) + 5, *rest]
    assert "".join(pieces(tokenizer, ids)) == "龜"


def test_a_byte_that_begins_nothing_spoils_only_itself():
    tokenizer = Tokenizer(sentencepiece_tokenizer())
    stray = tokenizer.pretrained.convert_tokens_to_ids("<0xFF>")
    assert "".join(pieces(tokenizer, [stray, *tokenizer.encode("龜")[1:]])) == "\ufffd龜"
