import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from antiphon.chat import TEMPLATES, Chat, ChatModel
from antiphon.chat.types import Message
from antiphon.errors import InvalidRequest, StartupError, Unavailable
from tests.service.chat.models import byte_tokenizer, generate, load_reference, save_random_lora

SHORT = {"max_tokens": 12, "ignore_eos": True}


@pytest.fixture(scope="module")
def model(tiny_llama):
    with ChatModel(Path(tiny_llama), prompt_template=TEMPLATES["zephyr"], bot_name="Ada") as model:
        yield model


def test_each_turn_sees_the_system_prompt_and_the_history(model, tiny_llama):
    tokenizer, reference = byte_tokenizer(), load_reference(tiny_llama)
    letters = dict.fromkeys(tokenizer.encode("abcdefgh", add_special_tokens=False)[1:], 100.0)

    def expected(prompt):
        bias = [[[id_], bias] for id_, bias in letters.items()]
        return tokenizer.decode(
            generate(reference, tokenizer.encode(prompt), 8, sequence_bias=bias)
        )

    chat = Chat(model, system_prompt="I am {bot_name}", max_tokens=8, logit_bias=letters)
    opening = "<|system|>\nI am Ada\n<|user|>\none\n<|assistant|>\n"
    first = chat.chat("one")
    assert first == expected(opening)
    assert chat.chat("two") == expected(f"{opening}{first}</s>\n<s><|user|>\ntwo\n<|assistant|>\n")
    assert [message.role for message in chat.history] == ["user", "assistant"] * 2

    chat.reset_history()
    assert chat.chat("one") == first


def test_conversations_on_many_threads_do_not_disturb_each_other(model):
    def converse(name):
        chat = Chat(model, **SHORT)
        return chat.chat(f"I am {name}"), chat.chat("And you?")

    alone = [*map(converse, range(6))]
    with ThreadPoolExecutor(6) as pool:
        assert [*pool.map(converse, range(6))] == alone
    assert len(set(alone)) > 1


def test_a_streamer_prints_the_answer(model, capsys):
    chat = Chat(model, **SHORT)
    answer = chat.chat("hi", streamer=chat.create_streamer())
    assert capsys.readouterr().out == answer + "\n"


def test_another_thread_can_iterate_over_each_answer(model):
    chat = Chat(model, **SHORT)
    streamer = chat.create_streamer(iterable=True)
    with ThreadPoolExecutor(1) as pool:
        for text in ("hi", "again"):
            answer = pool.submit(chat.chat, text, streamer=streamer)
            pieces = list(streamer)
            assert len(pieces) > 1
            assert "".join(pieces) == answer.result()


def test_a_failure_reaches_the_reader_and_leaves_the_history_alone(model):
    chat = Chat(model)
    streamer = chat.create_streamer(iterable=True)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(chat.chat, "x" * 3000, streamer)
        with pytest.raises(InvalidRequest, match="context length"):
            list(streamer)
    assert chat.history == []


def test_a_reader_that_leaves_stops_the_answer_and_keeps_its_start(model):
    (letter,) = byte_tokenizer().encode("x", add_special_tokens=False)
    chat = Chat(model, logit_bias={letter: 100})
    streamer = chat.create_streamer(iterable=True)
    writer = threading.Thread(target=chat.chat, args=("hi", streamer))
    writer.start()
    for _ in streamer:
        break
    writer.join()
    assert 0 < len(chat.history[1].content) < 1500


def test_a_reset_during_an_answer_is_not_undone_by_it(model):
    chat = Chat(model, **SHORT)
    for _ in chat.stream("hi"):
        chat.reset_history()
    assert chat.history == []


def test_predict_answers_in_order_and_apart_from_the_history(model):
    texts = [f"{n} " * (20 - n) for n in range(11)]
    chat = Chat(model, **SHORT)
    chat.history = [Message("user", "a"), Message("assistant", "b")]
    assert chat.predict(texts, batch_size=2) == [Chat(model, **SHORT).chat(t) for t in texts]
    assert len(chat.history) == 2
    with pytest.raises(InvalidRequest, match="index 1"):
        chat.predict(["a", "x" * 3000])


def test_a_single_stop_string_is_not_read_letter_by_letter(model):
    (letter,) = byte_tokenizer().encode("x", add_special_tokens=False)
    chat = Chat(model, logit_bias={letter: 100}, max_tokens=4)
    assert (chat.chat("hi", stop="xy"), chat.chat("hi", stop="xx")) == ("xxxx", "")


def test_mistakes_are_reported_where_they_are_made(model, tiny_llama, tmp_path):
    with pytest.raises(TypeError, match="ChatModel"):
        Chat(tiny_llama)
    with pytest.raises(TypeError, match="temprature"):
        Chat(model, temprature=1)
    with pytest.raises(InvalidRequest, match="top_p"):
        Chat(model, top_p=2)
    with pytest.raises(StartupError, match="no engine 'tgi'"):
        ChatModel(tiny_llama, engine="tgi")
    with pytest.raises(StartupError, match="no such folder"):
        ChatModel(tmp_path / "missing")
    with pytest.raises(StartupError, match="the folder has none"):
        ChatModel(tmp_path)
    (tmp_path / "adapter_config.json").write_text("{}")
    with pytest.raises(StartupError, match="give this folder as --adapter"):
        ChatModel(tmp_path)


def test_closing_a_model_ends_its_answers(tiny_llama):
    with ChatModel(tiny_llama) as model:
        deltas = Chat(model, ignore_eos=True).stream("hi")
        next(deltas)
    with pytest.raises(Unavailable, match="closed"):
        list(deltas)
    with pytest.raises(Unavailable, match="closed"):
        Chat(model).chat("hi")


def test_a_chat_worker_imports_no_speech_or_web_stack_and_types_stay_light():
    program = """
import sys
from antiphon.chat import TEMPLATES, types
import antiphon.chat.service
heavy = {"torch", "transformers", "numba", "pydantic", "fastapi", "onnxruntime"}
heavy |= {"antiphon.speech", "antiphon_kernels.ctc", "antiphon_kernels.lm"}
print(sorted(heavy & sys.modules.keys()))
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert result.stdout == "[]\n", result.stderr


def test_a_path_may_begin_at_home_and_an_adapter_there_brings_its_template(
    tiny_llama, tmp_path, monkeypatch
):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "base").symlink_to(tiny_llama)
    byte_tokenizer("{{ messages[0].content }}").save_pretrained(tmp_path / "tuned")
    save_random_lora(tmp_path / "tuned", tiny_llama, seed=1)
    with ChatModel("~/base", adapters={"tuned": "~/tuned"}) as model:
        *_, last = Chat(model, adapter="tuned").stream("hi", max_tokens=1)
    assert last.usage.prompt_tokens == 2
