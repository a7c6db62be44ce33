"""Plugins and images in `antiphon chat`."""

import io

import pytest

from antiphon.chat import Chat
from antiphon.chat.types import ChatDelta, PluginStep, Usage
from antiphon.cli.chat.terminal import Terminal
from antiphon.cli.flags.chat_model import chat_settings
from antiphon.errors import AntiphonError
from tests.service.cli.chat.in_process import run_chat
from tests.service.pictures import RED


class Calculating:
    def stream(self, request):
        self.question = request.messages[-1]
        yield ChatDelta(reasoning="I will add.")
        yield ChatDelta(plugin_steps=(PluginStep("calculate", '{"expression": "1+1"}', "2"),))
        yield ChatDelta(content="Two.", finish_reason="stop", usage=Usage(1, 1))


def test_each_step_is_shown_apart_from_the_answer(monkeypatch, capsys, tmp_path):
    (image := tmp_path / "My Photo.png").write_bytes(RED)
    typed = f"/image '{image}'\nHow many?\n"
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(typed.encode())))
    Terminal(Chat(model := Calculating()), {}, "Bot").run()
    answers, notes = capsys.readouterr()
    assert answers == "Two.\n"
    assert notes.endswith('I will add.\ncalculate({"expression": "1+1"}) => 2\n')
    assert model.question.images[0].data == RED


def test_plugins_may_be_listed_or_repeated():
    given = {"with_plugins": ("calculate, solve", "search"), "lagent": True}
    expected = {"plugins": ("calculate", "solve", "search"), "plugin_dialect": "react"}
    assert chat_settings(given) == expected


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--with-plugins", "calculator"], "Did you mean `calculate`"),
        (["--with-plugins", "search"], "--search-url"),
        (["--lagent"], "--with-plugins"),
        (["--lagent", "--plugin-dialect", "moss"], "cannot go with moss"),
        (["--tool-format", "xml"], "takes one of"),
        (["--image", "none.png"], "Cannot read the image"),
        (["--image", __file__], "not an image"),
    ],
)
def test_a_wrong_flag_is_reported_before_any_model_loads(flags, cause):
    with pytest.raises(AntiphonError, match=cause):
        run_chat("./no-such-model", *flags)
