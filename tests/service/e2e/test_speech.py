import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from openai.types.audio import TranscriptionVerbose

from antiphon.audio import read_audio
from antiphon.clips import JARGON, JARGON_KEYWORDS, QUESTION, WALK
from antiphon.evaluation.wer import count_errors
from antiphon_client import ApiError
from tests.service.gateway.media import sndfile


def errors(reference, heard):
    return count_errors([reference], [heard]).errors


def test_the_sdk_gets_the_words_with_their_times(sdk):
    answer = sdk.audio.transcriptions.create(
        model="whisper-1",
        file=QUESTION.path,
        response_format="verbose_json",
        timestamp_granularities=["word"],
    )
    result = TranscriptionVerbose.model_validate(answer.to_dict())
    assert result.text == "What is the capital of france"
    times = [time for word in result.words for time in (word.start, word.end)]
    assert times == sorted(times)
    assert times[-1] <= result.duration < times[-1] + 0.6


def test_the_lm_and_then_keywords_each_mend_errors(client):
    plain = client.transcribe(JARGON.path, lm="none", beam_size=1).text
    fused = client.transcribe(JARGON.path).text
    steered = client.transcribe(JARGON.path, keywords=[*JARGON_KEYWORDS, "東京"])
    assert (
        errors(JARGON.text, plain) > errors(JARGON.text, fused) > errors(JARGON.text, steered.text)
    )
    assert "Wednesday" in steered.text
    assert steered.unspellable_keywords == ["東京"]


def test_alternatives_come_best_first(client):
    result = client.transcribe(QUESTION.path, n_best=3)
    assert result.alternatives[0].text == result.text
    assert len({entry.text for entry in result.alternatives}) == len(result.alternatives) > 1


def test_silence_is_an_empty_transcript(client):
    result = client.transcribe(sndfile(np.zeros(32_000, np.float32)))
    assert (result.text, result.segments, result.duration) == ("", [], 2)


def test_bad_files_harm_none_of_the_requests_beside_them(client):
    def heard(audio):
        try:
            return client.transcribe(audio).text
        except ApiError as error:
            return error.status

    alone = heard(QUESTION.path)
    not_numbers = sndfile(np.full(16_000, np.nan, np.float32), subtype="FLOAT")
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(heard, [not_numbers, QUESTION.path, b"junk", QUESTION.path]))
    assert together == ["", alone, 400, alone]


def test_each_side_of_a_call_is_heard_on_its_own(client):
    left, right = (read_audio(clip.path, 16_000) for clip in (WALK, QUESTION))
    right = np.pad(right, (24_000, len(left) - len(right) - 24_000))
    result = client.transcribe(sndfile(np.stack([left, right], axis=1)), channels="separate")
    said = [" ".join(w.word for w in result.words if w.channel == side) for side in (0, 1)]
    assert errors(WALK.text, said[0]) <= 1
    assert errors(QUESTION.text, said[1]) == 0


def test_every_encoding_of_one_utterance_gives_its_sentence(client, test_data):
    folder = test_data / "audio-formats" / "same-utterance"
    sentence = (folder / "transcript.txt").read_text()
    files = [path for path in sorted(folder.iterdir()) if path.suffix != ".txt"]
    assert len(files) == 30
    for path in files:
        allowed = 3 if re.search(r"-8k\.", path.name) else 1
        assert errors(sentence, client.transcribe(path.read_bytes()).text) <= allowed, path.name


def test_status_says_which_code_runs(client):
    status = client.status()
    assert status.ready
    (rank,) = status.models[0].replicas[0].ranks
    assert {"acoustic", "decoder"} <= rank.paths.keys()
    names = [model.id for model in client.models()]
    assert names[:3] == ["english", "assistant", "tiny"]
    assert "whisper-1" in names
