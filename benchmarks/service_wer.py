"""WER through the official SDK and a real server, with a character 10-gram from `lm build`.

python -m benchmarks.service_wer [MANIFEST] [--text FILE]
"""

import argparse
import os
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from openai import OpenAI

from antiphon.evaluation.wer import count_errors
from antiphon.speech.types import DEFAULT_SPEECH_MODEL
from benchmarks.manifests import read_rows
from tests.service.running import ANTIPHON, Server

CONFIG = "[speech.english]\n[chat.assistant]"  # wav2vec2-base and SmolLM2-135M
SETTINGS = {
    "no LM": {"lm": "none", "beam_size": 1},
    "10-gram, greedy": {"lm": "characters", "beam_size": 1},
}


def main():
    data = Path(os.environ.get("ANTIPHON_TEST_DATA", "."))
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument(
        "manifest", nargs="?", type=Path, default=data / "speech/librispeech/manifest.jsonl"
    )
    parser.add_argument("--text", type=Path, default=data / "books.txt.xz")
    parser.add_argument("--lm", type=Path, help="a 10-gram that is already built")
    options = parser.parse_args()
    clips = read_rows(options.manifest)

    with tempfile.TemporaryDirectory() as folder:
        lm = options.lm or Path(folder, "characters.lm")
        if not options.lm:
            build = ("lm", "build", options.text, "--order", "10", "--unit", "token", "-o", lm)
            pruning = ("--prune", "0,0,0,0,1,2,3,4,5,6", "--model", DEFAULT_SPEECH_MODEL)
            subprocess.run([*ANTIPHON, *build, *pruning], check=True)
        with Server(CONFIG, "--lm", f"characters={lm}") as server, ThreadPoolExecutor(4) as pool:
            sdk = OpenAI(base_url=f"{server.url}/v1", api_key="unused", timeout=900)

            def transcribe(clip, fields):
                audio = options.manifest.parent / clip["audio_filepath"]
                return sdk.audio.transcriptions.create(
                    model="whisper-1", file=audio, extra_body=fields
                ).text

            for label, fields in SETTINGS.items():
                texts = list(pool.map(transcribe, clips, [fields] * len(clips)))
                errors = count_errors([clip["text"] for clip in clips], texts)
                print(f"{label:<28}WER {errors.wer:.2f}", flush=True)
            messages = [{"role": "user", "content": "What is the capital of France?"}]
            stream = sdk.chat.completions.create(
                model="default", messages=messages, stream=True, temperature=0
            )
            print("chat deltas:", [chunk.choices[0].delta.content for chunk in stream])


if __name__ == "__main__":
    main()
