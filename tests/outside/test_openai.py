"""The official SDK. It does not validate what it gets unless it is told to, as it is here."""

import asyncio
import base64

import openai
import pytest

from antiphon.clips import JARGON, NAME, WALK
from tests.outside.speech import pieces

pytestmark = pytest.mark.outside

FRANCE = {
    "model": "default",
    "messages": [{"role": "user", "content": "What is the capital of France?"}],
    "temperature": 0,
    "max_completion_tokens": 16,
}


@pytest.fixture
def sdk(url, key):
    with openai.OpenAI(base_url=f"{url}/v1", api_key=key, _strict_response_validation=True) as sdk:
        yield sdk


def test_the_documented_set_up_hears_its_keyword(documented):
    assert "metoprolol" in documented("The openai SDK")["transcript"].text


def test_a_streamed_transcript_is_the_plain_one(sdk):
    request = {"model": "gpt-4o-transcribe", "file": WALK.path, "include": ["logprobs"]}
    plain = sdk.audio.transcriptions.create(**request)
    *deltas, done = sdk.audio.transcriptions.create(**request, stream=True)
    assert "along the river" in plain.text
    assert "".join(event.delta for event in deltas) == done.text == plain.text
    assert [entry.token for entry in done.logprobs] == plain.text.split()


def test_raw_bytes_give_timed_words_and_subtitles(sdk):
    request = {"model": "whisper-1", "file": WALK.path.read_bytes()}
    verbose = sdk.audio.transcriptions.create(
        **request, response_format="verbose_json", timestamp_granularities=["word"]
    )
    assert [word.word for word in verbose.words] == verbose.text.split()
    assert verbose.words[0].start < verbose.words[-1].end <= verbose.duration
    assert " --> " in sdk.audio.transcriptions.create(**request, response_format="srt")


def test_a_live_stream_takes_keywords(url, key):
    async def hear(**transcription):
        async with (
            openai.AsyncOpenAI(base_url=f"{url}/v1", api_key=key) as sdk,
            sdk.realtime.connect(extra_query={"intent": "transcription"}) as connection,
        ):
            audio = {"input": {"transcription": {"model": "gpt-transcribe", **transcription}}}
            await connection.session.update(session={"type": "transcription", "audio": audio})
            for piece in pieces(NAME, 24_000):
                await connection.input_audio_buffer.append(audio=base64.b64encode(piece).decode())
            while not (event := await connection.recv()).type.endswith(".completed"):
                assert event.type != "error"
            return event.transcript

    assert "Okafor" not in asyncio.run(hear())
    assert "Okafor" in asyncio.run(hear(keywords=["Okafor"]))


def test_the_stream_helper_assembles_the_plain_answer(sdk):
    plain = sdk.chat.completions.create(**FRANCE)
    with sdk.chat.completions.stream(**FRANCE, stream_options={"include_usage": True}) as stream:
        streamed = stream.get_final_completion()
    assert "Paris" in plain.choices[0].message.content
    assert streamed.choices[0].message.content == plain.choices[0].message.content
    assert streamed.usage.total_tokens == plain.usage.total_tokens


def test_each_listed_model_can_be_retrieved(sdk):
    names = [model.id for model in sdk.models.list()]
    assert "facebook/wav2vec2-base-960h" in names
    assert [sdk.models.retrieve(name).id for name in names] == names


def test_each_mistake_raises_its_own_exception(sdk):
    with pytest.raises(openai.AuthenticationError, match="API key"):
        sdk.with_options(api_key="wrong").models.list()
    with pytest.raises(openai.NotFoundError, match="no chat model named 'nobody'"):
        sdk.chat.completions.create(**FRANCE | {"model": "nobody"}, stream=True)
    with pytest.raises(openai.NotFoundError, match="no route POST /v1/embeddings"):
        sdk.embeddings.create(model="default", input="Hello")
    with pytest.raises(openai.BadRequestError) as refusal:
        sdk.audio.transcriptions.create(model="default", file=JARGON.path, language="de")
    assert (refusal.value.param, refusal.value.code) == ("language", "unsupported_language")


def test_the_documented_differences_of_transcription(sdk):
    request = {"model": "gpt-4o-transcribe", "file": NAME.path}
    idle = {"temperature": 1, "chunking_strategy": "auto", "extra_body": {"colour": "red"}}
    verbose = sdk.audio.transcriptions.create(**request, **idle, response_format="verbose_json")
    assert verbose.text == sdk.audio.transcriptions.create(**request).text
    assert verbose.words and verbose.segments
    assert ["`colour`" in warning for warning in verbose.warnings] == [True]
    with pytest.raises(openai.BadRequestError, match="--speaker-model"):
        sdk.audio.transcriptions.create(**request, response_format="diarized_json")


def test_the_documented_differences_of_realtime(sdk):
    with sdk.realtime.connect(extra_query={"intent": "transcription"}) as connection:

        def update(**settings):
            connection.session.update(
                session={"type": "transcription", "audio": {"input": settings}}
            )
            return connection.recv()

        created = connection.recv()
        ignored = update(noise_reduction={"type": "far_field"}, transcription={"delay": "low"})
        assert ignored.session == created.session
        assert "server_vad" in update(turn_detection={"type": "semantic_vad"}).error.message
