"""Each framework with its own defaults, and only the address of docs/responses.md."""

import asyncio
from typing import Literal

import agents
import pytest
from livekit.agents import APIConnectOptions, ChatContext, function_tool, utils
from livekit.agents.llm import FunctionCall, FunctionCallOutput
from openai.types.responses import ResponseStreamEvent
from pipecat.adapters.schemas.function_schema import FunctionSchema
from pipecat.adapters.schemas.tools_schema import ToolsSchema
from pipecat.frames.frames import (
    ErrorFrame,
    FunctionCallResultFrame,
    LLMContextFrame,
    LLMFullResponseEndFrame,
    LLMTextFrame,
)
from pipecat.pipeline.pipeline import Pipeline
from pipecat.pipeline.worker import PipelineWorker
from pipecat.processors.aggregators.llm_context import LLMContext
from pipecat.processors.frame_processor import FrameDirection
from pipecat.tests.utils import QueuedFrameProcessor
from pipecat.workers.runner import WorkerRunner
from pydantic import BaseModel, TypeAdapter

from tests.service.response_checks import received

pytestmark = pytest.mark.outside

FRANCE, ITALY = "What is the capital of France?", "And of Italy?"
WEATHER, FORECAST = "What is the weather in Oslo?", "It is sunny in Oslo."


@pytest.fixture
def set_up(documented):
    return lambda heading: documented(heading, "responses.md")


def test_the_sdk_follows_a_response_and_has_a_socket(set_up):
    names = set_up("The openai SDK")
    assert "Paris" in names["first"].output_text
    assert "Rome" in names["second"].output_text
    with names["client"].responses.connect() as connection:
        connection.response.create(model="gpt-6.2-sol", input=FRANCE)
        connection.recv = lambda seconds: connection.recv_bytes()
        assert "Paris" in received(connection)[-1]["response"]["output"][0]["content"][0]["text"]


@pytest.mark.parametrize("way", ["plain", "streamed", "socket"])
def test_an_agent_calls_a_tool(set_up, way):
    asked = []

    @agents.function_tool
    def get_weather(city: Literal["Lima", "Oslo"]) -> str:
        """The weather in a city."""
        asked.append(city)
        return FORECAST

    # A model of this size seldom calls by choice. The SDK lifts this after the first call.
    settings = agents.ModelSettings(tool_choice="required", parallel_tool_calls=False)
    agent = agents.Agent("Forecaster", instructions="Be brief.", tools=[get_weather])
    config = agents.RunConfig(
        model_provider=agents.OpenAIProvider(use_responses_websocket=way == "socket")
    )
    agent.model_settings = agent.model_settings.resolve(settings)

    async def run():
        set_up("The Agents SDK")
        if way == "plain":
            return await agents.Runner.run(agent, WEATHER, run_config=config)
        result = agents.Runner.run_streamed(agent, WEATHER, run_config=config)
        events = [e.data async for e in result.stream_events() if e.type == "raw_response_event"]
        check = TypeAdapter(ResponseStreamEvent).validate_python
        kinds = {check(event.to_dict()).type for event in events}
        assert {"response.function_call_arguments.delta", "response.output_text.delta"} <= kinds
        await config.model_provider.aclose()
        return result

    assert "sunny" in asyncio.run(run()).final_output
    assert asked == ["Oslo"]


def test_an_agent_gives_a_typed_output_under_a_name_for_which_it_sends_an_effort(set_up):
    class Capital(BaseModel):
        city: Literal["Lyon", "Paris"]

    set_up("The Agents SDK")
    agent = agents.Agent("Geographer", model="gpt-5", output_type=Capital)
    assert agent.model_settings.reasoning.effort == "low"
    assert asyncio.run(agents.Runner.run(agent, FRANCE)).final_output == Capital(city="Paris")


def test_livekit_calls_a_tool_and_follows_its_responses_over_a_socket(set_up):
    @function_tool
    async def get_weather(city: Literal["Lima", "Oslo"]) -> str:
        """The weather in a city."""
        return FORECAST

    async def run():
        context, once = ChatContext(), APIConnectOptions(max_retry=0)
        context.add_message(role="user", content=WEATHER)
        async with utils.http_context.open(), set_up("LiveKit")["llm"] as llm:
            forced = {"type": "function", "function": {"name": "get_weather"}}
            asking = {"chat_ctx": context, "tools": [get_weather], "conn_options": once}
            (call,) = (await llm.chat(**asking, tool_choice=forced).collect()).tool_calls
            named = {"call_id": call.call_id, "name": call.name}
            context.insert(FunctionCall(**named, arguments=call.arguments))
            context.insert(FunctionCallOutput(**named, output=FORECAST, is_error=False))
            stream = llm.chat(**asking)
            assert stream._extra_kwargs["previous_response_id"]
            return call, await stream.collect(), llm._prev_resp_id

    call, answer, last_id = asyncio.run(run())
    assert (call.name, "sunny" in answer.text) == ("get_weather", True)
    listed = set_up("The openai SDK")["client"].responses.input_items.list(last_id, order="asc")
    assert [item.type for item in listed] == ["message", "function_call", "function_call_output"]


def test_pipecat_follows_unstored_responses_and_calls_a_tool_over_a_socket(set_up):
    llm, sent = set_up("pipecat")["llm"], []
    send = llm._ws_send

    async def noting(message):
        sent.append(message)
        await send(message)

    async def get_weather(params):
        await params.result_callback(FORECAST)

    async def run():
        queue = asyncio.Queue()
        before = QueuedFrameProcessor(queue=queue, queue_direction=FrameDirection.UPSTREAM)
        after = QueuedFrameProcessor(queue=queue, queue_direction=FrameDirection.DOWNSTREAM)
        worker = PipelineWorker(Pipeline([before, llm, after]), enable_rtvi=False)
        runner = WorkerRunner(handle_sigint=False)
        await runner.add_workers(worker)
        running = asyncio.create_task(runner.run())

        async def turn(context, text, until=LLMFullResponseEndFrame):
            context.add_message({"role": "user", "content": text})
            await worker.queue_frame(LLMContextFrame(context))
            answer = ""
            while not isinstance(frame := await queue.get(), until):
                assert not isinstance(frame, ErrorFrame), frame.error
                answer += frame.text if isinstance(frame, LLMTextFrame) else ""
            context.add_message({"role": "assistant", "content": answer})
            return answer or frame

        async with asyncio.timeout(120):
            context = LLMContext()
            answers = [await turn(context, FRANCE), await turn(context, ITALY)]
            llm._settings.extra = {"tool_choice": {"type": "function", "name": "get_weather"}}
            city = {"city": {"enum": ["Lima", "Oslo"]}}
            tools = ToolsSchema([FunctionSchema("get_weather", "The weather.", city, ["city"])])
            answers.append(await turn(LLMContext(tools=tools), WEATHER, FunctionCallResultFrame))
        await worker.cancel()
        await running
        return answers

    llm._ws_send = noting
    llm.register_function("get_weather", get_weather)
    france, italy, call = asyncio.run(run())
    assert ("Paris" in france, "Rome" in italy) == (True, True)
    assert (call.arguments, call.result) == ({"city": "Oslo"}, FORECAST)
    assert (len(sent), sent[1]["store"], len(sent[1]["input"])) == (3, False, 1)
