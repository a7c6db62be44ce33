"""`antiphon serve` from HTTP to the card and back: three speech families and chat on one device.

The models are trained here. `make test-slow` runs the same tests on the CPU.
"""

import os
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec

import numpy as np
import pytest
import torch
import transformers

_PACKAGES = ["av", "babel", "fastapi", "msgspec", "onnxruntime", "pydantic_settings", "silero_vad"]
_PACKAGES += ["soundfile", "soxr", "typer", "uvicorn", "websockets", "zmq"]
if missing := [name for name in _PACKAGES if not find_spec(name)]:
    pytest.skip(f"the service needs {', '.join(missing)}", allow_module_level=True)

from antiphon.audio import read_audio  # noqa: E402
from antiphon.clips import NAME, QUESTION  # noqa: E402
from antiphon_client import Client  # noqa: E402
from antiphon_client.types.live import Completed  # noqa: E402
from tests.gpu import trained  # noqa: E402
from tests.gpu.trained import ANSWERS, HEARD, RATE, SAID  # noqa: E402
from tests.service.running import ANTIPHON, Process, Server, wait_for  # noqa: E402

ENV = {"PYTHONPATH": os.pathsep.join(sys.path)}  # Antiphon may not be installed
FAMILIES = ["ctc", "transducer", "whisper"]
GPU_PATHS = {
    "ctc": {"acoustic": "torch-fp16+graph", "decoder": "triton+graph", "graph": "acoustic+decoder"},
    "transducer": {"acoustic": "torch-fp16+graph", "decoder": "triton+while"},
    "whisper": {"acoustic": "torch-fp16+graph", "decoder": "cpu"},
    "chat": {"model": "triton+graph"},
}
CPU_PATHS = {
    "ctc": {"acoustic": "torch-fp32", "decoder": "cpu"},
    "transducer": {"acoustic": "torch-fp32", "decoder": "cpu"},
    "whisper": {"acoustic": "torch-fp32", "decoder": "cpu"},
    "chat": {"model": "numba"},
}
CONFIG = """
[speech.ctc]
model = "{ctc}"
{speech}
[speech.transducer]
model = "{transducer}"
{speech}
[speech.whisper]
model = "{whisper}"
load = "on_demand"
{speech}
[chat.chat]
model = "{chat}"
devices = ["{device}"]
"""


@pytest.fixture(
    scope="module",
    params=[
        pytest.param("cuda:0", marks=pytest.mark.gpu),
        pytest.param("cpu", marks=pytest.mark.slow),
    ],
)
def device(request):
    if request.param != "cpu" and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")
    return request.param


@pytest.fixture(scope="module")
def config(device, tmp_path_factory):
    try:
        transformers.ParakeetFeatureExtractor()
    except ImportError as error:  # some versions of it need librosa
        pytest.skip(str(error))
    new_folder = tmp_path_factory.mktemp
    folders = {
        "ctc": trained.train_ctc(new_folder("ctc"), device),
        "transducer": trained.train_transducer(new_folder("transducer"), device),
        "whisper": trained.train_whisper(new_folder("whisper"), device),
        # On a card, with a context so long that its cache takes all that it may.
        "chat": trained.train_chat(new_folder("chat"), device, 2048 if device == "cpu" else 2**20),
    }
    torch.cuda.empty_cache()
    runtime = "torch" if device == "cpu" else "auto"  # the CPU's own depend on the processor
    speech = f'devices = ["{device}"]\nruntime = "{runtime}"\nlanguages = ["en"]'
    return CONFIG.format(device=device, speech=speech, **folders)


@pytest.fixture(scope="module")
def server(config):
    with Server(config, env=ENV) as server:
        yield server
        print(server.log)
        assert "Traceback" not in server.log


@pytest.fixture(scope="module")
def client(server):
    with Client(server.url, retries=0) as client:
        yield client


@pytest.fixture(scope="module")
def lm(client):
    text = "\n".join(SAID.values()).encode()
    return client.put_lm("said", text, unit="word", order=2).name


def status_of(client, name):
    return next(model for model in client.status().models if model.name == name)


def heard(client, clip, family, **options):
    return client.transcribe(clip.path, model=family, **options).text.lower()


def answer(client, question):
    return client.chat(question, temperature=0, max_tokens=40).text


@pytest.mark.parametrize("beam_size", [1, 8])
@pytest.mark.parametrize("family", FAMILIES)
def test_files_are_transcribed(client, family, beam_size):
    assert {clip: heard(client, clip, family, beam_size=beam_size) for clip in HEARD} == HEARD


@pytest.mark.parametrize("family", FAMILIES)
def test_a_keyword_mends_a_name(client, family):
    assert heard(client, NAME, family, keywords=[trained.RIGHT_NAME]) == SAID[NAME]
    assert heard(client, QUESTION, family, keywords=[trained.RIGHT_NAME]) == SAID[QUESTION]


@pytest.mark.parametrize("family", FAMILIES)
def test_an_uploaded_lm_mends_a_name(client, lm, family):
    assert heard(client, NAME, family, lm=lm, lm_weight=0.5) == SAID[NAME]


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("clip", [QUESTION, NAME], ids=["question", "name"])
def test_a_live_stream_ends_its_utterance_at_the_pause(client, family, clip):
    samples = np.pad(read_audio(clip.path, RATE), (0, RATE))
    pcm = (samples * 32_767).astype("<i2").tobytes()
    pieces = [pcm[at : at + RATE // 5] for at in range(0, len(pcm), RATE // 5)]
    options = {"model": family, "keywords": [trained.RIGHT_NAME], "partials": True}
    with client.live(pieces, sample_rate=RATE, **options) as live:
        texts = [event.transcript.lower() for event in live if isinstance(event, Completed)]
    assert texts == [SAID[clip], ""]  # the second is the silence after it


def test_chat_answers_whole_and_as_a_stream(client):
    assert {question: answer(client, question) for question in ANSWERS} == ANSWERS
    chunks = client.chat_stream(NAME.text, temperature=0, max_tokens=40)
    assert "".join(chunk.text for chunk in chunks) == ANSWERS[NAME.text]


def test_speech_and_chat_at_once_each_get_their_own_answer(client, lm):
    fusions = [({}, HEARD), ({"keywords": [trained.RIGHT_NAME]}, SAID)]
    fusions.append(({"lm": lm, "lm_weight": 0.5}, SAID))
    expected = {}
    with ThreadPoolExecutor(32) as pool:
        for options, texts in fusions * 2:
            for family in FAMILIES:
                for clip, text in texts.items():
                    expected[pool.submit(heard, client, clip, family, **options)] = text
                for question, text in ANSWERS.items():
                    expected[pool.submit(answer, client, question)] = text
    assert [future.result() for future in expected] == list(expected.values())


@pytest.mark.parametrize("name", GPU_PATHS)
def test_the_status_names_the_fastest_paths_and_nothing_fell_back(client, lm, device, name):
    def rank():
        return status_of(client, name).replicas[0].ranks[0]

    if name == "chat":
        answer(client, NAME.text)
    else:
        heard(client, NAME, name, lm=lm, keywords=[trained.RIGHT_NAME])
    before = rank().batches
    if name != "chat":  # a status is as old as its worker's last heartbeat
        heard(client, NAME, name)
        wait_for(lambda: rank().batches > before)
    paths = (CPU_PATHS if device == "cpu" else GPU_PATHS)[name]
    assert (rank().device, rank().paths, rank().notes) == (device, paths, [])


def test_an_on_demand_model_fits_beside_the_chat_cache(client, device):
    heard(client, QUESTION, "whisper")
    held = {name: status_of(client, name).memory_bytes[device] for name in GPU_PATHS}
    assert all(held.values())
    if device != "cpu":
        free, total = torch.cuda.mem_get_info(device)
        print(f"{held} of {total} bytes, and {free} are free")
        assert held["chat"] > total / 4 and free > total / 16
        assert sum(held.values()) < total - free + (1 << 30)  # nothing is counted twice


def test_doctor_foresees_the_paths_of_models_that_are_not_loaded(config, device, tmp_path):
    on_demand = config.replace('load = "on_demand"\n', "").replace(
        "model =", 'load = "on_demand"\nmodel ='
    )
    (tmp_path / "antiphon.toml").write_text(on_demand)
    flags = ("--config", tmp_path / "antiphon.toml", "--data-dir", tmp_path / "data")
    with Process(*ANTIPHON, "doctor", *flags, env=ENV) as doctor:
        assert doctor.process.wait(300) == 0, doctor.log
    print(doctor.log)
    reports = dict(zip(GPU_PATHS, re.split(r"\n\n(?=\w+ model )", doctor.log)[1:], strict=True))
    for name, report in reports.items():
        lines = [line.split() for line in report.splitlines()]
        assert f"{name}: loads at its next request" in report
        assert ["will", "run", "on", f"{device}:"] in [line[:4] for line in lines]
        for part, path in (CPU_PATHS if device == "cpu" else GPU_PATHS)[name].items():
            assert part == "graph" or [part, path] in lines
