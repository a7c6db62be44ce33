"""Phrases, voices' files and the player, without a service."""

import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from antiphon.cli.talk.player import Player
from antiphon.errors import StartupError
from antiphon.synthesis.phrases import LONGEST_PHRASE, PhraseSplitter, split_phrases
from antiphon.synthesis.piper_voice import Voice
from antiphon.synthesis.types import VoiceSpec


def test_sentences_end_where_a_reader_would_stop():
    text = 'Dr. J. Okafor paid $3.50, e.g. in cash. "Really?" Yes!\n1. Tea\n好。是'
    assert split_phrases(text) == [
        "Dr. J. Okafor paid $3.50, e.g. in cash. ", '"Really?" ', "Yes!\n", "1. Tea\n",
        "好。", "是",
    ]  # fmt: skip


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_line_ends_a_phrase_unless_it_was_only_wrapped(newline):
    phrases = ["News\n", "The train is\nlate today\n", "\nagain"]
    phrases = [phrase.replace("\n", newline) for phrase in phrases]
    assert split_phrases("".join(phrases)) == phrases


def test_in_a_hurry_only_the_first_phrase_is_a_clause():
    splitter = PhraseSplitter(hurried=True)
    assert splitter.feed("About 1,000 people,") == []
    assert splitter.feed(" I think, came. And") == ["About 1,000 people, ", "I think, came. "]


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(["a" * 70, "word ", ". ", ",", "\n", "。", " "]), max_size=30))
def test_phrases_join_to_the_text_and_are_short(pieces):
    splitter = PhraseSplitter(hurried=True)
    phrases = [phrase for piece in pieces for phrase in splitter.feed(piece)] + splitter.flush()
    assert "".join(phrases) == "".join(pieces)
    assert all(0 < len(phrase) <= LONGEST_PHRASE for phrase in phrases)


def test_a_voice_that_cannot_be_had_says_why(tmp_path, monkeypatch):
    (tmp_path / "voice.onnx").write_bytes(b"none")
    with pytest.raises(StartupError, match=r"not a Piper voice.*voice.onnx.json"):
        Voice(VoiceSpec(str(tmp_path)), 1)
    monkeypatch.setitem(sys.modules, "piper", None)
    with pytest.raises(StartupError, match=r"GPL.*antiphon\[voice\]"):
        Voice(VoiceSpec(), 1)


def test_the_player_says_how_much_of_an_answer_was_played():
    player = Player(1000)
    player.play("first", b"\1" * 100)
    player.play("second", b"\2" * 2000)
    assert player.take(700) == b"\1" * 100 + b"\2" * 600
    assert (player.stop(), player.stop(), player.take(4)) == (("second", 300), None, bytes(4))
