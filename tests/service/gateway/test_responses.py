"""`/v1/responses` on a scripted worker: what it is asked, and answers that are hard to get."""

import asyncio
import threading
from dataclasses import replace

import openai
import pytest
from openai.types.responses import Response, ResponseItemList
from websockets.sync.client import connect

from antiphon.chat import messages as m
from antiphon.chat.types import ChatDelta, Image, Message, Tool, ToolCall, ToolCallDelta, Usage
from antiphon.errors import Unavailable
from antiphon_client import ApiError, Client, NotFound
from tests.client.twins import BlockingTwin
from tests.service.pictures import RED, data_url
from tests.service.response_checks import create, kinds, received, streamed
from tests.service.running import wait_for
from tests.service.scripted import ScriptedWorker, start_gateway

STOP = ChatDelta(finish_reason="stop", usage=Usage(9, 5, 4, 2))
ANSWERS = {
    "all kinds": [
        ChatDelta(reasoning="Hm"),
        ChatDelta(reasoning="m.", content="I will look."),
        ChatDelta(tool_calls=(ToolCallDelta(0, '{"a"', "call_1", "f"),)),
        ChatDelta(
            content="\n",
            tool_calls=(ToolCallDelta(0, ": 1}"), ToolCallDelta(1, "{}", "call_2", "g")),
        ),
        replace(STOP, finish_reason="tool_calls"),
    ],
    "cut": [
        ChatDelta(tool_calls=(ToolCallDelta(0, '{"a', "call_1", "f"),)),
        replace(STOP, finish_reason="length"),
    ],
    "nothing": [STOP],
}
PICTURE = {"type": "input_image", "image_url": data_url(RED)}
CALL = {"type": "function_call", "call_id": "c", "name": "f", "arguments": "{}"}
NO_PICTURE = PICTURE | {"image_url": "a.png"}
OUTPUT = {"type": "function_call_output", "call_id": "c", "output": "1"}
go_on = threading.Event()


async def script(job, inputs):
    asked = job.request.messages[-1].content
    for delta in ANSWERS.get(asked) or [ChatDelta(content=f"Re: {asked}"), STOP]:
        yield m.Generated(delta)
        if asked == "fail":
            raise Unavailable("the card fell out")
        while asked == "wait" and not go_on.is_set():  # noqa: ASYNC110
            await asyncio.sleep(0.01)


@pytest.fixture(scope="module")
def worker(gateway):
    with ScriptedWorker(gateway, "responder", "chat", script, images=True) as joined:
        yield joined


@pytest.fixture
def post(gateway, worker):
    return lambda **body: gateway.http.post("/v1/responses", json=body).json()


@pytest.fixture
def socket(gateway, worker):
    go_on.clear()
    with connect(f"{gateway.socket_url}/v1/responses", proxy=None) as opened:
        yield opened


@pytest.fixture
def sdk(gateway, worker):
    return openai.OpenAI(base_url=f"{gateway.url}/v1", api_key="unused", max_retries=0)


def user(content):
    return {"role": "user", "content": content}


def said(worker):
    return [message.content for message in worker.jobs[-1].request.messages]


def test_each_kind_of_item_has_its_events_in_order_over_sse_and_a_socket(gateway, socket):
    def item(*body):
        return ["output_item.added", *body, "output_item.done"]

    def part(kind, deltas):
        return item(
            "content_part.added", *[f"{kind}.delta"] * deltas, f"{kind}.done", "content_part.done"
        )

    delta, done = "function_call_arguments.delta", "function_call_arguments.done"
    items = [
        *part("reasoning_text", 2),
        *part("output_text", 1),
        *item(delta, delta, done),
        *item(delta, done),
    ]
    create(socket, input="all kinds")
    for events in (received(socket), streamed(gateway, input="all kinds")):
        assert kinds(events) == ["created", "in_progress", *items, "completed"]
        ended = [event["item"] for event in events if event["type"].endswith("item.done")]
        assert (events[0]["response"]["output"], events[-1]["response"]["output"]) == ([], ended)
    response = Response.model_validate(events[-1]["response"])
    thought, _, first, second = response.output
    assert (thought.content[0].text, response.output_text) == ("Hmm.", "I will look.")
    assert (first.arguments, second.call_id, second.status) == ('{"a": 1}', "call_2", "completed")
    usage = response.usage
    assert (usage.total_tokens, usage.input_tokens_details.cached_tokens) == (14, 4)
    assert usage.output_tokens_details.reasoning_tokens == 2


def test_an_answer_that_is_cut_off_is_incomplete_and_an_empty_one_has_a_message(gateway, post):
    last = streamed(gateway, input="cut")[-1]
    response = last["response"]
    assert (last["type"], response["output"][0]["status"]) == ("response.incomplete", "incomplete")
    assert response["incomplete_details"] == {"reason": "max_output_tokens"}
    assert post(input="nothing")["output"][0]["content"][0]["text"] == ""


def test_a_failure_in_mid_answer_is_raised_by_every_client(gateway, sdk, socket, post):
    *_, failed, error = streamed(gateway, input="fail")
    assert (failed["type"], error["status"]) == ("response.failed", 503)
    assert failed["response"]["output"][0]["content"][0]["text"] == "Re: fail"
    assert post(input="fail")["error"]["message"] == "the card fell out"
    with pytest.raises(openai.APIError, match="the card fell out"):
        list(sdk.responses.create(model="default", input="fail", stream=True))
    with Client(gateway.url) as client, pytest.raises(ApiError, match="the card fell out"):
        list(client.respond_stream("fail", socket=True))
    for text, last in (("fail", "failed"), ("next", "completed")):
        create(socket, input=text)
        assert kinds(received(socket))[-1] == last


def test_items_and_settings_become_one_chat_request(post, worker):
    schema = {"type": "object", "properties": {}}
    shown = OUTPUT | {"call_id": "d", "output": [{"type": "input_text", "text": "2"}, PICTURE]}
    response = post(
        instructions="Be brief.",
        input=[
            {"role": "developer", "content": "Use French."},
            user([{"type": "input_text", "text": "See"}, PICTURE]),
            {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "x"},
            {"role": "assistant", "content": [{"type": "output_text", "text": "Un moment."}]},
            *(CALL, CALL | {"call_id": "d"}, shown, OUTPUT),
        ],
        tools=[{"type": "function", "name": "f", "parameters": schema, "strict": True}],
        tool_choice={"type": "function", "name": "f"},
        text={"format": {"type": "json_schema", "name": "n", "schema": schema}, "verbosity": "low"},
        reasoning={"effort": "low"},
        **{"truncation": "auto", "max_output_tokens": 7, "seed": 3, "metadata": {"k": "v"}},
        **{
            "include": ["reasoning.encrypted_content"],
            "prompt_cache_key": "k",
            "background": False,
        },
    )
    assert Response.model_validate(response).metadata == {"k": "v"}
    request = worker.jobs[-1].request
    calls = (ToolCall("c", "f", "{}"), ToolCall("d", "f", "{}"))
    assert request.messages == (
        Message("system", "Be brief.\nUse French."),
        Message("user", "See", (Image(RED, 3),)),
        Message("assistant", "Un moment.", tool_calls=calls),
        Message("tool", "2", tool_call_id="d"),
        Message("tool", "1", tool_call_id="c"),
        Message("user", "", (Image(RED),)),
    )
    assert (request.tools, request.allowed_tools) == ((Tool("f", "", schema, True),), ("f",))
    assert (request.json_schema, request.truncation) == (schema, "auto")
    assert (request.generation.max_tokens, request.generation.seed) == (7, 3)


@pytest.mark.parametrize(
    ("body", "param", "cause"),
    [
        ({"tools": [{"type": "web_search"}]}, "tools[0]", "'web_search' is not supported"),
        ({"tools": [{"type": "custom", "name": "f"}]}, "tools[0]", "'custom' is not supported"),
        ({"tool_choice": {"type": "file_search"}}, "tool_choice", "'file_search' is not"),
        ({"input": [{"type": "mcp_call"}]}, "input[0]", "'mcp_call' is not supported"),
        ({"input": [user([{"type": "input_file"}])]}, "input[0].content[0]", "'input_file' is not"),
        ({"background": True}, "background", "not supported"),
        ({"conversation": "conv_1"}, "conversation", "not supported"),
        ({"instruction": "x"}, "instruction", "Did you mean `instructions`"),
        ({"max_tokens": 5}, "max_tokens", "Here it is `max_output_tokens`"),
        ({"input": []}, "input", "nothing to answer"),
        ({"input": 5}, "input", "list"),
        ({"top_k": "many"}, "top_k", "integer"),
        ({"text": {"format": {"type": "json_schema"}}}, "text.format.schema", "required"),
        ({"input": [OUTPUT | {"call_id": "z"}]}, "input[0].call_id", "'z'"),
        ({"instructions": "x", "input": [user([NO_PICTURE])]}, "input[0].content[0]", "input[0]"),
        ({"input": [user([PICTURE] * 9)]}, "input", "limits.images"),
        ({"input": [{"type": "item_reference", "id": "msg_../x"}]}, "input[0].id", "no stored"),
        ({"previous_response_id": "../usage"}, "previous_response_id", "no response"),
    ],
)  # fmt: skip
def test_a_refusal_names_its_field_and_its_cause(post, body, param, cause):
    error = post(**{"input": "Hi", "stream": True} | body)["error"]
    assert (error["param"], cause in error["message"]) == (param, True), error
    assert (error["code"] == "unsupported_parameter") == ("not" in cause.split())


def test_a_chain_has_its_items_but_not_its_instructions_and_outlasts_its_start(sdk, worker):
    first = sdk.responses.create(model="gpt-4.1", input="one", instructions="Old.")
    second = sdk.responses.create(model="default", input="two", previous_response_id=first.id)
    assert sdk.responses.retrieve(first.id) == first
    sdk.responses.delete(first.id)
    for gone in (sdk.responses.retrieve, sdk.responses.delete, sdk.responses.input_items.list):
        with pytest.raises(openai.NotFoundError):
            gone(first.id)
    third = sdk.responses.create(model="default", input="three", previous_response_id=second.id)
    assert said(worker) == ["one", "Re: one", "two", "Re: two", "three"]

    page = sdk.responses.input_items.with_raw_response.list(third.id, limit=2)
    assert ResponseItemList.model_validate_json(page.text).has_more
    assert [item.content[0].text for item in page.parse()] == said(worker)[::-1]
    reference = {"type": "item_reference", "id": second.output[0].id}
    unstored = sdk.responses.create(model="default", input=[reference, user("So?")], store=False)
    assert said(worker) == ["Re: two", "So?"]
    with pytest.raises(openai.NotFoundError):
        sdk.responses.retrieve(unstored.id)


def test_an_answer_that_is_sent_again_with_its_id_counts_once(post, worker):
    earlier = post(input="all kinds")["id"]
    heard = {"role": "assistant", "content": "I will "}
    outputs = [OUTPUT | {"call_id": f"call_{n}"} for n in (1, 2)]
    calls = [CALL | {"call_id": f"call_{n}"} for n in (1, 2)]
    for again, text in (
        ([], "I will look."),
        (calls, "I will look."),
        ([heard, *calls], "I will "),
    ):
        post(previous_response_id=earlier, input=[*again, *outputs])
        assert said(worker) == ["all kinds", text, "1", "1"]
        assert len(worker.jobs[-1].request.messages[1].tool_calls) == 2


def test_a_chain_that_outgrows_a_limit_goes_on_with_truncation(post, worker):
    rules = {"role": "developer", "content": "Rules."}
    turns = [user([{"type": "input_text", "text": str(n)}, PICTURE]) for n in range(9)]
    following = {"previous_response_id": post(input=[rules, *turns[:8]])["id"], "input": turns[8:]}
    assert 'with truncation "auto"' in post(**following)["error"]["message"]
    post(**following, truncation="auto")
    assert said(worker) == ["Rules.", *"1234567", "Re: 7", "8"]


def test_a_socket_remembers_what_is_not_stored_and_outlives_mistakes(socket, worker, post):
    create(socket, input="one", store=False, generate=False, stream_id="a")
    warm = received(socket)
    assert kinds(warm) == ["created", "in_progress", "completed"]
    following = {"previous_response_id": warm[-1]["response"]["id"], "input": "two"}
    assert post(**following)["error"]["code"] == "previous_response_not_found"
    for frame in ("{", '{"type": "response.steer"}', '{"type": "response.create", "input": 5}'):
        socket.send(frame)
        assert [event["status"] for event in received(socket)] == [400]
    create(socket, **following, store=False, stream_id="b")
    assert {event["stream_id"] for event in received(socket)} == {"b"}
    assert said(worker) == ["one", "two"]
    create(socket, previous_response_id="resp_0", input="x", stream_id="c")
    (error,) = received(socket)
    assert (error["error"]["code"], error["stream_id"]) == ("previous_response_not_found", "c")


def test_a_lane_waits_its_turn_while_others_pass_it(socket):
    for text, lane in (("wait", "a"), ("behind", "a"), ("beside", "b")):
        create(socket, input=text, stream_id=lane)
    ends = [received(socket)[-1]]
    go_on.set()
    ends += [received(socket)[-1], received(socket)[-1]]
    texts = [Response.model_validate(end["response"]).output_text for end in ends]
    assert texts == ["Re: beside", "Re: wait", "Re: behind"]


def test_a_caller_who_leaves_takes_its_work_along(socket, worker):
    create(socket, input="wait")
    socket.recv(60)
    assert worker.running == 1
    socket.close()
    wait_for(lambda: not worker.running, what="the job to be aborted")


@pytest.mark.parametrize("kind", [Client, BlockingTwin])
def test_the_typed_client_has_it_all(gateway, worker, kind):
    with kind(gateway.url) as client:
        first = client.respond([user(str(n)) for n in range(120)])
        assert client.response(first.id) == first
        for socket in (False, True):
            *_, last = client.respond_stream([*first.output, user("all kinds")], socket=socket)
            assert (last.response.output_text, said(worker)[0]) == ("I will look.", "Re: 119")
        assert [item.content[0].text for item in client.input_items(first.id)] == [
            *map(str, range(120))
        ]
        client.delete_response(first.id)
        with pytest.raises(NotFound):
            client.respond("Hi", previous_response_id=first.id)


def test_a_chain_survives_a_restart_for_its_own_key_alone(tmp_path):
    def serving(keys):
        config = f'api_key = "{keys}"\n[limits]\nstored_response_bytes = "100KiB"'
        server = start_gateway(config, folder=tmp_path)
        server.http.headers["Authorization"] = "Bearer ann"
        return server

    with serving("ann,bob") as server, ScriptedWorker(server, "m", "chat", script):
        first = Client(server.url, api_key="ann").respond("one")
    with serving("bob,ann") as server, ScriptedWorker(server, "m", "chat", script) as worker:
        ann, bob = (Client(server.url, api_key=key) for key in ("ann", "bob"))
        for attempt in (
            bob.response,
            bob.input_items,
            bob.delete_response,
            lambda earlier: bob.respond("two", previous_response_id=earlier),
            lambda earlier: bob.respond([{"type": "item_reference", "id": first.output[0].id}]),
        ):
            with pytest.raises(NotFound):
                attempt(first.id)
        ann.respond("two", previous_response_id=first.id)
        assert said(worker) == ["one", "Re: one", "two"]

        too_large = ann.respond("x" * 20_000)
        assert (too_large.store, len(too_large.output_text)) == (False, 20_004)
        assert "antiphon_unstored_responses_total 1" in server.http.get("/metrics").text
        (file,) = tmp_path.glob(f"data/responses/v1/*/{first.id}.json")
        file.write_text(file.read_text()[:50])
        with pytest.raises(ApiError, match="damaged"):
            ann.response(first.id)
