"""A refusal of a field names its real cause."""

import pytest

from antiphon.chat.sampling import choice_seed
from tests.service.gateway.chat_scripts import QUESTION, says
from tests.service.scripted import ScriptedWorker

CHAT = "/v1/chat/completions"


@pytest.mark.parametrize(
    ("stop", "cause"),
    [(["a"] * 65, "stop: List should have at most 64 items, not 65"), (["a", 1], "stop[1]: ")],
)
def test_a_field_of_several_types_is_judged_as_the_type_that_was_sent(gateway, stop, cause):
    response = gateway.http.post(CHAT, json=QUESTION | {"stop": stop})
    assert response.json()["error"]["message"].startswith(cause)


@pytest.mark.parametrize("seed", [10**39, -(10**39)])
def test_any_integer_is_a_seed(gateway, seed):
    with ScriptedWorker(gateway, "seeded", "chat", says("Hi")) as worker:
        assert gateway.http.post(CHAT, json=QUESTION | {"model": "seeded", "seed": seed}).is_success
    assert f"seed={choice_seed(seed, 0)}," in repr(worker.jobs)
