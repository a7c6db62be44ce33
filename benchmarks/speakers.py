"""Who spoke when, through the service, beside senko with the same embedding model.

The diarisation error is pyannote.metrics's, with overlapping speech scored. Read speech is clips
of several readers, joined so that they take turns.
"""

import argparse
import io
import json
import random
import subprocess
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import numpy as np
import soundfile
from scipy.optimize import linear_sum_assignment

from antiphon.audio import read_audio
from antiphon_client import Client
from benchmarks.books_lms import PEERS
from benchmarks.manifests import manifest_path
from benchmarks.served import DEFAULT_MODEL
from tests.service.running import Server
from tests.service.speech.speaker_models import campplus

RATE = 16_000


def choose_voices(speech: Path, count: int, rng: random.Random) -> list[list[Path]]:
    """Each one's clips. Past the readers of books come those of FLEURS, who have one clip each."""
    readers = defaultdict(list)
    for path in sorted(speech.glob("librispeech/*.flac")):
        readers[path.name.partition("-")[0]].append(path)
    voices = [*readers.values(), sorted(speech.glob("ljspeech/*.flac"))]
    voices = rng.sample(voices, min(count, len(voices)))
    for language in rng.sample(["de", "es", "fr", "pt"], count - len(voices)):
        voices.append([rng.choice(sorted(speech.glob(f"fleurs/{language}-*")))])
    return voices


def taking_turns(voices: list[list[Path]], rng: random.Random):
    """A WAV file of three rounds, and each turn's end and speaker."""
    chosen = [rng.sample(clips, min(3, len(clips))) for clips in voices]
    order = [(n, each[turn]) for turn in range(3) for n, each in enumerate(chosen) if each[turn:]]
    clips = [np.append(read_audio(path, RATE), np.zeros(RATE // 5)) for _, path in order]
    soundfile.write(file := io.BytesIO(), np.concatenate(clips), RATE, format="WAV")
    ends = np.cumsum([len(clip) / RATE for clip in clips])
    return file.getvalue(), [(end, speaker) for end, (speaker, _) in zip(ends, order, strict=True)]


def score_words(words, turns: list[tuple[float, int]]) -> tuple[int, int]:
    """How many speakers were found, and how many words have the right one."""
    names = sorted({word.speaker for word in words})
    table = np.zeros((len(names), len(turns)), int)
    for word in words:
        middle = (word.start + word.end) / 2
        speaker = next((speaker for end, speaker in turns if middle <= end), turns[-1][1])
        table[names.index(word.speaker), speaker] += 1
    return len(names), int(table[linear_sum_assignment(table, maximize=True)].sum())


def read_speech(client: Client, speech: Path, recordings: int, seed: int) -> None:
    rng, extra = random.Random(seed), []
    print("speakers  right count  words right  worst")
    for count in (1, 2, 3, 6):
        right_counts, shares, right, total = 0, [], 0, 0
        for number in range(recordings):
            audio, turns = taking_turns(choose_voices(speech, count, rng), rng)
            began = time.perf_counter()
            words = client.transcribe(audio, speakers="auto").words
            between = time.perf_counter()
            if number == 0:
                client.transcribe(audio)
                extra.append((between - began, time.perf_counter() - between))
            found, correct = score_words(words, turns)
            right_counts += found == count
            right, total = right + correct, total + len(words)
            shares.append(correct / len(words))
        counted = f"{right_counts} of {recordings}"
        print(f"{count:8}  {counted:>11}  {right / total:11.1%}  {min(shares):.1%}", flush=True)
    with_speakers, plain = map(sum, zip(*extra, strict=True))
    print(f"speakers add {with_speakers / plain - 1:.0%} to a request's time")


def conversations(server: Server, folder: Path, python: Path) -> None:
    turns = {}
    for path in sorted(folder.glob("*.flac")):
        form = {"model": "gpt-4o-transcribe-diarize", "response_format": "diarized_json"}
        response = server.http.post(
            "/v1/audio/transcriptions", files={"file": path.read_bytes()}, data=form
        )
        turns[str(path)] = response.raise_for_status().json()["segments"]
    with tempfile.NamedTemporaryFile("w", suffix=".json") as file:
        json.dump(turns, file)
        file.flush()
        subprocess.run(
            [python, Path(__file__).with_name("speakers_peer.py"), file.name], check=True
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--speaker-model", type=Path)
    parser.add_argument("--recordings", type=int, default=5, help="for each number of speakers")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--peer-python", type=Path, default=PEERS / "python")
    arguments = parser.parse_args()
    speech = manifest_path("librispeech").parent.parent
    flags = ("--speech-model", arguments.model, "--chat-model", "none")
    with (
        Server("", *flags, "--speaker-model", arguments.speaker_model or campplus()) as server,
        Client(server.url) as client,
    ):
        conversations(server, speech / "conversations", arguments.peer_python)
        read_speech(client, speech, arguments.recordings, arguments.seed)


if __name__ == "__main__":
    main()
