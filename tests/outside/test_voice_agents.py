"""Other people's voice clients, each through a whole spoken turn with only its address changed."""

import asyncio
import base64

import pytest
from agents import function_tool
from agents.realtime import RealtimeAgent, RealtimeRunner
from agents.voice import OpenAIVoiceModelProvider, TTSModelSettings
from livekit import rtc
from livekit.agents import APIConnectOptions, utils
from livekit.plugins import openai as livekit_openai
from openai import AsyncOpenAI, OpenAI
from openai.types.realtime import RealtimeServerEvent
from pipecat.frames import frames
from pipecat.pipeline.pipeline import Pipeline
from pipecat.pipeline.worker import PipelineWorker
from pipecat.processors.aggregators.llm_context import LLMContext
from pipecat.processors.aggregators.llm_response_universal import LLMContextAggregatorPair
from pipecat.processors.frame_processor import FrameDirection
from pipecat.services.openai.realtime.llm import OpenAIRealtimeLLMService
from pipecat.tests.utils import QueuedFrameProcessor
from pipecat.workers.runner import WorkerRunner
from pydantic import TypeAdapter

from antiphon.clips import QUESTION
from tests.outside.speech import QUESTION_HEARD, pieces

pytestmark = pytest.mark.outside

RATE = 24_000
A_SECOND = 2 * RATE
BRIEF = "Answer in one short sentence."


@pytest.fixture
def service(url, key):
    return {"base_url": f"{url}/v1", "api_key": key}


@pytest.fixture
def socket_url(url):
    return f"{url.replace('http', 'ws', 1)}/v1/realtime"


def run(coroutine):
    return asyncio.run(asyncio.wait_for(coroutine, 90))


def test_the_sdk_converses(service):
    with OpenAI(**service).realtime.connect(model="gpt-realtime-2.1") as connection:
        connection.session.update(session={"type": "realtime", "max_output_tokens": 30})
        for piece in pieces(QUESTION, RATE):
            connection.input_audio_buffer.append(audio=base64.b64encode(piece).decode())
        audio = b""
        for event in connection:
            TypeAdapter(RealtimeServerEvent).validate_python(event.to_dict())
            assert event.type != "error"
            if event.type == "response.output_audio.delta":
                audio += base64.b64decode(event.delta)
            elif event.type == "response.done":
                break
    assert len(audio) > A_SECOND / 2 and event.response.output[0].content[0].transcript


def test_an_agent_hears_answers_and_is_interrupted(socket_url, key):
    async def converse():
        runner = RealtimeRunner(RealtimeAgent(name="Guide", instructions=BRIEF))
        kinds = []
        async with await runner.run(model_config={"url": socket_url, "api_key": key}) as session:
            await session.send_audio(b"".join(pieces(QUESTION, RATE)))
            async for event in session:
                assert event.type != "error", event.error
                kinds.append(event.type)
                if event.type == "audio" and kinds.count("audio") == 1:
                    await session.send_audio(b"".join(pieces(QUESTION, RATE)))
                if kinds.count("agent_end") == 2:
                    break
        return kinds, session._history

    kinds, history = run(converse())
    assert "audio_interrupted" in kinds
    assert [item.role for item in history] == ["user", "assistant", "user", "assistant"]
    assert history[0].content[0].transcript.lower() == QUESTION_HEARD


def test_an_agent_runs_its_function_once(socket_url, key):
    calls = []

    @function_tool
    def tell_the_time() -> str:
        calls.append(1)
        return "Noon"

    async def converse():
        agent = RealtimeAgent(name="Clock", instructions=BRIEF, tools=[tell_the_time])
        config = {"url": socket_url, "api_key": key}
        config["initial_model_settings"] = {"tool_choice": "required", "parallel_tool_calls": False}
        async with await RealtimeRunner(agent).run(model_config=config) as session:
            await session.send_message("What time is it?")
            async for event in session:
                assert event.type != "error", event.error
                if event.type == "tool_end":
                    break
        return event.output

    assert (run(converse()), calls) == ("Noon", [1])


@pytest.mark.parametrize("model", [None, "gpt-4o-mini-tts"])
def test_the_agents_voice_pipeline_speaks(service, model):
    async def speak():
        tts = OpenAIVoiceModelProvider(openai_client=AsyncOpenAI(**service)).get_tts_model(model)
        return b"".join([piece async for piece in tts.run("Why is it so?", TTSModelSettings())])

    assert A_SECOND / 2 < len(run(speak())) < 2 * A_SECOND  # and no answer to it


def test_livekit_speaks(service):
    async def speak():
        async with livekit_openai.TTS(**service) as tts:
            once = APIConnectOptions(max_retry=0)
            return await tts.synthesize("Good morning. Sit down.", conn_options=once).collect()

    assert 1 < run(speak()).duration < 4


def test_livekit_takes_a_turn_and_then_asks_for_a_reply(service):
    async def heard(generation):
        message = await anext(aiter(generation.message_stream))
        seconds = sum([frame.duration async for frame in message.audio_stream])
        return "".join([text async for text in message.text_stream]), seconds

    async def converse():
        async with utils.http_context.open():
            session = livekit_openai.realtime.RealtimeModel(**service).session()
            generations, errors = asyncio.Queue(), []
            session.on("generation_created", generations.put_nowait)
            session.on("error", errors.append)
            await session.update_instructions(BRIEF)
            for piece in pieces(QUESTION, RATE):
                session.push_audio(rtc.AudioFrame(piece, RATE, 1, len(piece) // 2))
            answers = [await heard(await generations.get())]
            context = session.chat_ctx.copy()
            context.add_message(role="user", content="Say hello.")
            await session.update_chat_ctx(context)
            answers.append(await heard(await session.generate_reply()))
            roles = [item.role for item in session.chat_ctx.items]
            await session.aclose()
            return answers, roles, errors

    answers, roles, errors = run(converse())
    assert all(text and seconds > 0.3 for text, seconds in answers)
    assert (roles, errors) == (["user", "assistant", "user", "assistant"], [])


def test_pipecat_greets_and_takes_a_turn(socket_url, key):
    async def converse():
        llm = OpenAIRealtimeLLMService(base_url=socket_url, api_key=key)
        queue, seen = asyncio.Queue(), []
        before = QueuedFrameProcessor(queue=queue, queue_direction=FrameDirection.UPSTREAM)
        after = QueuedFrameProcessor(queue=queue, queue_direction=FrameDirection.DOWNSTREAM)
        user, assistant = LLMContextAggregatorPair(
            LLMContext([{"role": "system", "content": BRIEF}])
        )
        worker = PipelineWorker(Pipeline([user, before, llm, after, assistant]), enable_rtvi=False)
        runner = WorkerRunner(handle_sigint=False)
        await runner.add_workers(worker)
        running = asyncio.create_task(runner.run())
        spoken = [frames.InputAudioRawFrame(piece, RATE, 1) for piece in pieces(QUESTION, RATE)]
        for turn in ([frames.LLMRunFrame()], spoken):
            await worker.queue_frames(turn)
            seen.append(await queue.get())
            while not isinstance(seen[-1], frames.LLMFullResponseEndFrame | frames.ErrorFrame):
                seen.append(await queue.get())
        await worker.cancel()
        await running
        return seen

    seen = run(converse())
    assert not [frame.error for frame in seen if isinstance(frame, frames.ErrorFrame)]
    (question,) = [frame for frame in seen if isinstance(frame, frames.TranscriptionFrame)]
    assert question.text.lower() == QUESTION_HEARD
    answer = seen[seen.index(question) :]
    assert any(isinstance(frame, frames.TTSAudioRawFrame) for frame in answer)
