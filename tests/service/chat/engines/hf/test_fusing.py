from antiphon.chat.engines.hf.backends.cpu import backend
from tests.service.chat.engines.hf.driving import request, serving
from tests.service.chat.engines.hf.models import assert_matches, prompt


def test_fused_layers_change_no_bit_of_an_answer(llama):
    questions = [request(prompt(length), prompt_logprobs=1) for length in (1, 9, 31)]
    with serving(llama.folder) as served:
        assert served.decoder.fused_layers
        fused = served.together(questions)
        served.decoder.fused_layers = None
        assert served.together(questions) == fused


def test_a_wrong_fused_layer_is_not_used_and_the_status_says_so(llama, monkeypatch):
    monkeypatch.setattr(backend, "run_layer", lambda hidden, *rest: None)
    with serving(llama.folder) as served:
        (note,) = served.engine.ranks()[0].notes
        assert "the fused layers failed their check (the first layer is off by" in note
        assert_matches(served.ask(prompt(9)), llama.model, prompt(9))
