"""Calls every method of whichever `antiphon_client` is on the path, and prints where that is.

client_program.py URL CLIP LM_FILE Client|AsyncClient      with the keys in their variables
"""

import asyncio
import inspect
import sys
import wave
from contextlib import AsyncExitStack
from pathlib import Path

import antiphon_client
from antiphon_client.types.live import Completed, SpeechStarted, SpeechStopped, Updated
from antiphon_client.types.realtime import ServerVad

QUESTION = "What is the capital of France?"
SPEECH = {"model": "english", "keywords": ["France"], "lm": "none"}
CHAT = {"model": "assistant", "max_tokens": 9, "temperature": 0}


def is_the_question(text):
    return text.lower().rstrip("?.") == QUESTION.lower().rstrip("?")


async def result(value):
    return await value if inspect.isawaitable(value) else value


async def items(stream):
    return [item async for item in stream] if hasattr(stream, "__aiter__") else list(stream)


async def enter(stack, manager):
    if hasattr(manager, "__aenter__"):
        return await stack.enter_async_context(manager)
    return stack.enter_context(manager)


async def raised(kind, call):
    try:
        await result(call())
    except kind as error:
        return error
    raise AssertionError(f"no {kind.__name__} was raised")


async def files(client, clip):
    options = {"language": "en", "prompt": "Paris, Lyon", "keyword_weights": {"France": 2}}
    options |= {"lm_weight": 0.1, "word_bonus": 0, "beam_size": 4, "n_best": 2, "channels": "mix"}
    whole = await result(client.transcribe(clip, **SPEECH | options | {"lm": "harbour"}))
    assert is_the_question(whole.text) and is_the_question(whole.alternatives[0].text), whole
    assert "France" in whole.words[-1].word and whole.segments[0].end <= whole.duration, whole

    *deltas, done = await items(client.transcribe_stream(clip.read_bytes(), **SPEECH))
    assert "".join(each.delta for each in deltas) == done.text == done.result.text, deltas
    with clip.open("rb") as file:
        subtitles = await result(client.subtitles(file, "vtt", **SPEECH))
    assert subtitles.startswith("WEBVTT") and done.text in subtitles, subtitles


async def live_streams(client, clip):
    with wave.open(str(clip)) as file:
        speech = file.readframes(file.getnframes())

    async def pieces():
        yield speech + bytes(48000)

    source = pieces() if type(client).__name__ == "AsyncClient" else [speech + bytes(48000)]
    options = {"sample_rate": 16000, "format": "audio/pcm", **SPEECH}
    async with AsyncExitStack() as stack:
        vad = ServerVad(silence_duration_ms=700)
        live = await enter(stack, client.live(source, partials=True, turn_detection=vad, **options))
        events = await items(live)
    assert {Updated, SpeechStarted, SpeechStopped, Completed} <= {*map(type, events)}, events

    async with AsyncExitStack() as stack:
        live = await enter(stack, client.live(turn_detection=None, **options))
        await result(live.update(keywords=["Capital", "東京"]))
        await result(live.send(speech))
        await result(live.commit())
        await result(live.finish())
        events = await items(live)
    [completed] = [each for each in events if isinstance(each, Completed)]
    assert is_the_question(completed.transcript) and completed.words[3].word == "Capital", events
    assert ["東京"] in [each.unspellable_keywords for each in events if isinstance(each, Updated)]


async def chats(client, clip):
    answer = await result(client.chat(QUESTION, logprobs=True, top_logprobs=1, **CHAT))
    assert "Paris" in answer.text and answer.choices[0].logprobs.content, answer
    for socket in (False, True):
        messages = [antiphon_client.user_message(QUESTION)]
        chunks = await items(client.chat_stream(messages, socket=socket, **CHAT))
        assert "".join(chunk.text for chunk in chunks) == answer.text, chunks

    chat = client.conversation("Be brief.", transcription={"model": "english"}, **CHAT)
    assert await result(chat.ask(audio=clip)) and is_the_question(chat.heard), chat.messages
    assert "".join(await items(chat.stream("And of Italy?"))) == chat.messages[4].content
    chat.reset()
    assert len(chat.messages) == 1


async def lms(client, source):
    stored = await result(client.put_lm("mine", source, weight=0.5, model="english"))
    assert (stored.source, stored.unit, stored.weight) == ("upload", "word", 0.5), stored
    changed = await result(client.set_lm_defaults("mine", word_bonus=1))
    assert (changed.weight, changed.word_bonus) == (0.5, 1), changed
    assert changed in await result(client.lms())
    assert (await result(client.delete_lm("mine"))).name == "mine"
    error = await raised(antiphon_client.NotFound, lambda: client.delete_lm("mine"))
    assert error.status == 404


async def overview(client):
    kinds = {model.id: model.kind for model in await result(client.models())}
    assert (kinds["english"], kinds["assistant"]) == ("speech", "chat"), kinds
    status = await result(client.status())
    assert status.ready and all(model.replicas[0].ranks[0].pid for model in status.models), status

    error = await raised(antiphon_client.ApiError, lambda: client.chat("Hi", model="missing"))
    assert (error.status, error.param, error.code) == (404, "model", "model_not_found")
    stranger = type(client)(client.url, api_key="wrong", timeout=60, retries=0)
    assert (await raised(antiphon_client.AccessDenied, stranger.models)).status == 401
    await result(stranger.close())


async def main(url, clip, lm_file, name):
    async with AsyncExitStack() as stack:
        client = await enter(stack, getattr(antiphon_client, name)(url))
        await overview(client)
        await files(client, Path(clip))
        await live_streams(client, Path(clip))
        await chats(client, Path(clip))
        await lms(client, lm_file)
    print(antiphon_client.__file__)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
