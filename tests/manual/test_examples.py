"""Runs the manual's shell and Python blocks as they are written, but for the service's address.

Each page has a folder of its own, with the files that the examples name. Its blocks run in order,
and later ones see the variables of earlier ones.
"""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from antiphon.clips import JARGON, JARGON_KEYWORDS, MEDICINES, NAME, QUESTION, WALK
from tests.manual.pages import PAGES, ROOT, blocks_of, name_of
from tests.service.chat.models import save_random_lora, save_tiny_llama
from tests.service.running import Process, Server
from tests.service.speech.speaker_models import save_band_model
from tests.service.speech.tiny import save_transducer

pytestmark = pytest.mark.slow

CONFIG = """
[speech.english]

[speech.whisper]
model = "openai/whisper-tiny"
aliases = ["openai/whisper-small"]
load = "on_demand"

[chat.assistant]

[chat.tuned]
model = "{samples}/base"
adapter_dir = "{samples}/lora"
load = "on_demand"

[voice.linda]

[speakers.bands]
model = "{samples}/bands.onnx"
"""

RECORDINGS = {
    **dict.fromkeys(("call.mp3", "call.wav", "talk.mp4", "recordings/one.flac"), JARGON),
    **{"meeting.mp4": WALK, "ruiz.wav": MEDICINES, "okafor.wav": NAME, "question.wav": QUESTION},
}
CLIP = json.dumps({"audio_filepath": "call.wav", "text": JARGON.text})
RATING = {"type": "object", "properties": {"stars": {"enum": [1, 2, 3]}}, "required": ["stars"]}
TEXTS = {
    "clips.jsonl": CLIP,
    "check.jsonl": CLIP,
    "terms.txt": "\n".join(JARGON_KEYWORDS),
    "script.txt": JARGON.text,
    "notes.txt": f"{JARGON.text}\n{WALK.text}",
    "held-out.txt": MEDICINES.text,
    "questions.jsonl": json.dumps({"id": 7, "prompt": "Hi"}),
    "reviews.csv": "id,review\n1,A fine kettle.",
    "rating.json": json.dumps(RATING | {"additionalProperties": False}),
}

# The names that a page's Python takes as given.
CTC_OUTPUT = """
import torch, transformers
from antiphon.audio import read_audio
from antiphon_kernels.lm import build_lm
build_lm(["notes.txt"]).save("4gram.arpa")
source = "facebook/wav2vec2-base-960h"
feature_extractor = transformers.AutoFeatureExtractor.from_pretrained(source)
tokenizer = transformers.AutoTokenizer.from_pretrained(source)
labels = tokenizer.convert_ids_to_tokens(range(len(tokenizer)))
samples = read_audio("call.wav", 16_000)
torch.set_grad_enabled(False)
features = feature_extractor(samples, sampling_rate=16_000, return_tensors="pt")
log_probs = transformers.AutoModelForCTC.from_pretrained(source)(**features).logits.log_softmax(-1)
logits = log_probs[0].numpy()
"""
TRANSDUCER = """
model = transformers.ParakeetForTDT.from_pretrained("transducer")
tokenizer = transformers.AutoTokenizer.from_pretrained("transducer")
feature_extractor = transformers.AutoFeatureExtractor.from_pretrained("transducer")
inputs = feature_extractor(samples, sampling_rate=16_000, return_tensors="pt")
"""
GIVEN = {
    "docs/from-pyctcdecode.md": CTC_OUTPUT,
    "docs/reference/decoder.md": CTC_OUTPUT + TRANSDUCER,
    "docs/live.md": """
from antiphon.audio import read_audio
pieces = [(read_audio("call.wav", 16_000) * 32767).astype("<i2").tobytes()]
""",
}

# Patterns that a page's examples must print, or write to a file.
EXPECTED = {
    "docs/alignment.md": ['"word":"metoprolol"'],
    "docs/chat.md": ["Paris", '"stars"'],
    "docs/fine-tunes.md": ["support"],
    "docs/from-faster-whisper.md": ["metoprolol"],
    "docs/from-pyctcdecode.md": ["METOPROLOL"],
    "docs/images-and-audio.md": ["You said: What is the capital"],
    "docs/jargon.md": ["company", "pharmacist"],
    "docs/languages.md": ["whisper"],
    "docs/live.md": ["irregular heartbeat"],
    "docs/quick-start.md": ["metoprolol"],
    "docs/reference/decoder.md": ["metoprolol"],
    "docs/sharding.md": [re.escape("[4, 5, 6, 7] [2, 6] [3, 4]")],
    "docs/speakers.md": [r"\[A\]", r"\[Agent\]"],
    "docs/subtitles.md": ["WEBVTT", "Good morning"],
    "docs/tools.md": ["age=36"],
    "docs/transcribe.md": ["irregular heartbeat"],
    "examples/README.md": ["along the river"],
}


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    folder = tmp_path_factory.mktemp("samples")
    (folder / "recordings").mkdir()
    for name, clip in RECORDINGS.items():
        shutil.copy(clip.path, folder / name)  # a file is judged by its content, not its name
    for name, text in TEXTS.items():
        (folder / name).write_text(f"{text}\n")
    save_tiny_llama(folder / "base")
    (folder / "lora/support").mkdir(parents=True)
    save_random_lora(folder / "lora/support", str(folder / "base"), seed=1)
    save_transducer(folder / "transducer")
    save_band_model(folder / "bands.onnx")
    (folder / "antiphon.toml").write_text(CONFIG.format(samples=folder))
    (folder / ".curlrc").write_text("fail-with-body\nsilent\nshow-error\nnoproxy = *\n")
    return folder


@pytest.fixture(scope="module")
def service(samples):
    with Server(CONFIG.format(samples=samples)) as server:
        yield server
        assert "Traceback" not in server.log


class Reader:
    """Someone who types a page's examples into one shell and one Python."""

    def __init__(self, folder, url):
        self._folder, self._address = folder, url.removeprefix("http://")
        self._variables = ""
        self._env = {
            "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
            "CURL_HOME": str(folder),
            "ANTIPHON_DATA_DIR": str(folder / "data"),
            "ANTIPHON_HTTP_PORT": "0",
        }

    def python(self, code):
        (self._folder / "shop.py").write_text(self._addressed(code))
        return self._run(sys.executable, "shop.py")

    def shell(self, code):
        """A last line that starts a service is run until that is ready."""
        script = self._variables + self._addressed(code)
        self._variables += "".join(re.findall(r"^\w+=\S+\n", self._addressed(code), re.MULTILINE))
        script, _, flags = script.partition("antiphon serve")
        output = self._run("bash", "-e", "-o", "pipefail", "-c", script)
        if flags:
            command = f"exec antiphon serve{flags}"
            with Process("bash", "-c", command, env=self._env, cwd=self._folder) as serve:
                serve.wait_for_line("ready at")
        return output

    def _addressed(self, code):
        return re.sub(r"(localhost|127\.0\.0\.1):8000", self._address, code)

    def _run(self, *command):
        env = os.environ | self._env
        done = subprocess.run(
            command,
            cwd=self._folder,
            env=env,
            input="",
            text=True,
            capture_output=True,
            timeout=900,
        )
        assert done.returncode == 0, f"{command}\n{done.stdout}\n{done.stderr}"
        return done.stdout


def runnable(page, language):
    return [b.code for b in blocks_of(page) if b.is_runnable and b.language == language]


@pytest.mark.parametrize(
    "page", [page for page in PAGES if any(b.is_runnable for b in blocks_of(page))], ids=name_of
)
def test_a_pages_examples_run(page, samples, service, tmp_path):
    folder = shutil.copytree(samples, tmp_path / "reader")
    for name in ("examples", "service"):
        (folder / name).symlink_to(ROOT / name)
    reader, output = Reader(folder, service.url), ""
    if program := runnable(page, "python"):
        output += reader.python("\n".join([GIVEN.get(name_of(page), ""), *program]))
    for script in runnable(page, "sh"):
        output += reader.shell(script)
    output += "".join(path.read_text() for path in folder.glob("*.answers.*"))
    missing = [each for each in EXPECTED.get(name_of(page), ()) if not re.search(each, output)]
    assert missing == [], output
