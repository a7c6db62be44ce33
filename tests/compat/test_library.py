"""Every release's Python names and compiled LMs, and programs in the style of its manual."""

import dataclasses
import pkgutil
from contextlib import suppress
from threading import Thread

import numpy as np
import pytest

from tests.compat import samples, signatures, stored
from tests.compat.samples import TOKENS, spoken
from tests.compat.snapshots import CHAT_MODEL, RELEASES, read

TEXT = RELEASES[0] / "harbour.txt"


def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


@pytest.fixture(scope="module")
def model():
    from antiphon.chat import ChatModel

    with ChatModel(CHAT_MODEL, engine="hf", dtype="float32", context_length=512) as model:
        yield model


def test_every_public_name_binds_as_it_did(release):
    recorded, public = read(release, "names.json"), {}
    for name in recorded:
        with suppress(ImportError, AttributeError):
            public[name] = pkgutil.resolve_name(name)
    lost = [f"{name} is gone" for name in recorded if name not in public]
    for name, value in public.items():
        lost += signatures.losses(recorded[name], signatures.describe(value, public), name)
    assert lost == []


def test_every_object_has_the_members_that_it_had(release, model):
    made, lost = samples.all_samples(TEXT, model), []
    for name, old in read(release, "objects.json").items():
        lost += signatures.losses(old, signatures.describe_instance(made[name]), name)
    assert lost == []


def test_stored_lms_open_whole(release, tmp_path):
    from antiphon_kernels import NGramLM

    text, scores = (release / "harbour.txt").read_text(), np.load(release / "lm-scores.npz")
    for index, (path, fields) in enumerate(read(release, "lms.json").items()):
        opened = NGramLM.load(release / path, cache=False)
        opened.save(tmp_path / f"{index}.alm")
        for lm in (opened, NGramLM.load(tmp_path / f"{index}.alm")):
            assert stored.lm_fields(lm) == fields, path
            found = stored.lm_scores(lm, text)
            np.testing.assert_allclose(found, scores[f"arr_{index}"], atol=1e-5, err_msg=path)


def test_variables_place_the_cache(release, tmp_path, monkeypatch):
    from antiphon_kernels import NGramLM

    monkeypatch.delenv("ANTIPHON_CACHE_DIR", raising=False)
    for variable, inner in (("XDG_CACHE_HOME", "antiphon"), ("ANTIPHON_CACHE_DIR", "")):
        monkeypatch.setenv(variable, str(tmp_path / variable))
        NGramLM.load(release / "words.arpa")
        assert any((tmp_path / variable / inner / "compiled-lms").iterdir())


def test_the_gpu_decoders_variable_is_read(monkeypatch):
    import torch

    from antiphon_kernels import CtcDecoder, DecodeError, Vocabulary

    class SaysItIsOnAGpu(torch.Tensor):
        is_cuda = True

    scores = torch.from_numpy(spoken("NOON")[None])
    scores = scores.cuda() if torch.cuda.is_available() else scores.as_subclass(SaysItIsOnAGpu)
    monkeypatch.setenv("ANTIPHON_GPU_DECODER", "abacus")
    with pytest.raises(DecodeError, match="ANTIPHON_GPU_DECODER"):
        CtcDecoder(Vocabulary(TOKENS)).decode(scores)


def test_the_chat_variables_are_read(monkeypatch):
    from antiphon.chat import ChatModel
    from antiphon.errors import StartupError

    monkeypatch.delenv("SERPER_API_KEY", raising=False)
    with pytest.raises(StartupError, match="SERPER_API_KEY"):
        ChatModel(CHAT_MODEL, plugins=["search"], search_api="serper")
    monkeypatch.setenv("SERPER_API_KEY", "never-sent")
    monkeypatch.setenv("ANTIPHON_RANK_TIMEOUT", "soon")
    with pytest.raises(StartupError, match="ANTIPHON_RANK_TIMEOUT"):
        ChatModel(CHAT_MODEL, plugins=["search"], search_api="serper")


def test_a_program_decodes_with_an_lm_and_keywords(tmp_path):
    from antiphon_kernels import CtcDecoder, DecodeError, NGramLM, Vocabulary
    from antiphon_kernels.lm import build_lm

    vocab = Vocabulary(TOKENS, blank=0)
    build_lm([TEXT], vocab=vocab).save(tmp_path / "harbour.arpa.gz")
    decoder = CtcDecoder(vocab, NGramLM.load(tmp_path / "harbour.arpa.gz", vocab, cache=False))
    scores = np.stack([spoken("THE FARRY", {5: "E"}), spoken("TO RISTON", {6: "D"})])

    assert [each.text for each in CtcDecoder(vocab).decode(scores)] == ["THE FARRY", "TO RISTON"]
    first, second = decoder.decode(scores, [18, 18], keywords=["Risdon", "東京"], n_best=2)
    assert (first.text, second.text, second.unspellable) == ("THE FERRY", "TO Risdon", ("東京",))
    assert [(word.text, word.start, word.end, word.is_keyword) for word in second.words] == [
        ("TO", 0, 3, False),
        ("Risdon", 6, 17, True),
    ]
    assert vocab.text(first.tokens) == first.alternatives[0].text == "THE FERRY"
    assert len(first.frame_labels) == 18

    keywords = decoder.compile_keywords(["Risdon"], weights={"Risdon": 2})
    assert keywords
    assert decoder.decode(scores, keywords=[None, keywords])[1].text == "TO Risdon"
    with pytest.raises(DecodeError):
        decoder.decode(scores[:, :, :5])


def test_a_program_decodes_a_stream():
    from antiphon_kernels import CtcDecoder, Vocabulary

    decoder = CtcDecoder(Vocabulary(TOKENS, blank=0))
    stream = decoder.stream(keywords=["Risdon"], forget=True, max_undecided=10)
    pieces = np.array_split(spoken("TO RISTON BY THE NOON FERRY", {6: "D"}), 7)
    final = [word.text for piece in pieces for word in stream.feed(piece)]

    assert final[:2] == ["TO", "Risdon"]
    assert stream.peek().text.endswith("FERRY")
    assert " ".join([*final, stream.finish().text]) == "TO Risdon BY THE NOON FERRY"


def test_a_program_builds_and_queries_an_lm(tmp_path):
    from antiphon_kernels import LmError, NGramLM, Vocabulary
    from antiphon_kernels.lm import build_lm, is_lm_file, load_builtin, score_text

    vocab = Vocabulary(TOKENS, blank=0)
    build_lm([TEXT], vocab=vocab, unit="token", order=3).save(tmp_path / "letters.alm")
    lm = NGramLM.load(tmp_path / "letters.alm", vocab)
    scores, states = lm.advance([lm.start])

    assert (lm.unit, lm.order, scores.shape) == ("token", 3, (1, len(TOKENS)))
    assert TOKENS[scores.argmax()] == "T"
    assert lm.final(states[:, 5])[0] < 0
    assert 1 < score_text(lm, [TEXT]).perplexity < 10
    assert (is_lm_file(tmp_path / "letters.alm"), is_lm_file(TEXT)) == (True, False)
    assert (load_builtin().name, load_builtin().unit) == ("en-us", "word")
    with pytest.raises(LmError):
        NGramLM.load(TEXT)


def test_a_program_lays_out_ranks():
    from antiphon.parallel import Mapping

    m = Mapping(world_size=8, rank=6, gpus_per_node=4, tp_size=4, pp_size=2)
    assert m.tp_groups == [[0, 1, 2, 3], [4, 5, 6, 7]]
    assert m.pp_groups == [[0, 4], [1, 5], [2, 6], [3, 7]]
    assert (m.pp_layers(5), m.node_rank, m.local_rank, m.prev_pp_rank()) == ([3, 4], 1, 2, 2)
    assert tuple(m.tp_heads(8, 4)) == (range(4, 6), range(2, 3))


def test_a_program_chats(model):
    from antiphon.chat import Chat
    from antiphon.errors import AntiphonError

    chat = Chat(model, system_prompt="Be brief.", max_tokens=10, temperature=0)
    answer = chat.chat("What is the capital of France?")
    streamer = chat.create_streamer(iterable=True)
    thread = Thread(target=chat.chat, args=("And of Italy?", streamer))
    thread.start()
    streamed = "".join(streamer)
    thread.join()

    assert "Paris" in answer
    assert [turn.role for turn in chat.history] == ["user", "assistant"] * 2
    assert chat.history[-1].content == streamed
    chat.reset_history()
    assert "Paris" in chat.predict(["What is the capital of France?"], batch_size=8)[0]
    with pytest.raises(AntiphonError):
        chat.chat("Hello", top_p=7)


def test_chat_takes_every_generation_setting(model):
    from antiphon.chat import Chat

    settings = {
        **{"max_tokens": 2, "temperature": 3.0, "top_p": 0.9, "top_k": 5, "seed": 1, "n": 1},
        **{"repetition_penalty": 1.1, "presence_penalty": 0.1, "frequency_penalty": 0.1},
        **{"logit_bias": {100: -5.0}, "logprobs": 2, "stop": "###", "ignore_eos": True},
    }
    pieces = list(Chat(model, **settings).stream("Hello", **settings))
    assert (pieces[-1].finish_reason, pieces[-1].usage.completion_tokens) == ("length", 2)
    assert [len(step.top) for piece in pieces for step in piece.logprobs] == [2, 2]


def test_chat_model_takes_every_setting_a_template_and_a_function():
    from antiphon.chat import TEMPLATES, Chat, ChatModel

    settings = {
        **{"engine": "hf", "python": None, "devices": ("cpu",), "dtype": "float32", "tp": 1},
        **{"pp": 1, "threads": 1, "context_length": 1024, "max_batch_size": 2},
        **{"kv_cache_bytes": 2**27, "gpu_memory_fraction": None, "system_prompt": "Be brief."},
        **{"bot_name": "Pilot", "adapter": None, "adapters": {}, "rope_scaling_factor": None},
        **{"dynamic_ntk": False, "logn_attn": False, "engine_args": {}, "aliases": ()},
        **{"trust_remote_code": False, "llava": None, "visual_encoder": None},
        **{"visual_select_layer": -2, "tool_format": "auto", "plugin_dialect": "react"},
        **{"plugin_rounds": 2, "plugin_seconds": 5, "search_api": "searxng", "search_url": None},
    }
    template = dataclasses.replace(TEMPLATES["qwen_chat"], stop_words=("<|im_end|>",))
    with ChatModel(CHAT_MODEL, prompt_template=template, plugins=[add], **settings) as model:
        assert (model.context_length, model.bot_name) == (1024, "Pilot")
        assert list(Chat(model).stream("Hello", max_tokens=1))[-1].usage.prompt_tokens > 50
