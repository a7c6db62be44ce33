"""Live streams through the official openai SDK at real-time pace: accuracy, delays and capacity.

    python -m benchmarks.live [MANIFEST] [--streams 1 4 8 16] [--seconds 30] [--no-accuracy]

For the accuracy, each recording is streamed whole, all at once, and also sent as a file. For the
capacity, each stream plays its own stretch of them. A word's delay runs from the end of the word
in the audio to the first event that shows it as the final text has it.
"""

import argparse
import asyncio
import base64
import time
from collections import defaultdict
from dataclasses import dataclass, field
from difflib import SequenceMatcher
from typing import Any

import numpy as np
import openai

from antiphon.audio import read_audio
from antiphon.speech.arrays import Samples
from benchmarks.served import (
    DEFAULT_MODEL,
    MODEL_NAME,
    acoustic_path,
    read_recordings,
    speech_server,
    transcribe,
)
from benchmarks.transcript_scores import word_error_rate
from tests.service.running import Server

RATE = 24_000
PIECE = RATE // 10
TRANSCRIPTION = "conversation.item.input_audio_transcription."
KINDS = ("partial", "delta", "completed")


@dataclass
class Received:
    """What one stream received. Times count from the start of its audio."""

    finals: list[str] = field(default_factory=list)
    deltas: list[str] = field(default_factory=list)
    delays: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))
    turn_delays: list[float] = field(default_factory=list)  # from a turn's last word to its text
    endpoint_delays: list[float] = field(default_factory=list)  # from its commit to its text
    partials: int = 0
    _committed: dict[str, float] = field(default_factory=dict)
    _shown: dict[str, list[tuple[float, str]]] = field(default_factory=lambda: defaultdict(list))

    def note(self, event: Any, now: float) -> None:
        """Items are recognised in turn, so text belongs to the next one to complete."""
        kind = event.type.removeprefix(TRANSCRIPTION)
        if kind == "partial":
            self.partials += 1
            self._shown[kind].append((now, event.text))
        elif kind == "delta":
            so_far = self._shown[kind][-1][1] if self._shown[kind] else ""
            self._shown[kind].append((now, so_far + event.delta))
        elif kind == "input_audio_buffer.committed":
            self._committed[event.item_id] = now
        elif kind == "completed":
            self._complete(event, now)
        elif kind in ("error", "failed"):
            raise SystemExit(f"the server sent {event}")

    def _complete(self, event: Any, now: float) -> None:
        self.finals.append(event.transcript)
        self.deltas += [text for _, text in self._shown["delta"][-1:]]
        words = [word["word"].lower() for word in event.words]
        ends = np.array([word["end"] for word in event.words])
        for kind in KINDS:
            first_shown = np.full(len(words), now)  # at the latest, the final text shows it
            for when, text in reversed(self._shown[kind]):
                matcher = SequenceMatcher(None, words, text.lower().split(), autojunk=False)
                for start, _, size in matcher.get_matching_blocks():
                    first_shown[start : start + size] = when
            self.delays[kind] += list(first_shown - ends)
        self.turn_delays += list(now - ends[-1:])
        self.endpoint_delays.append(now - self._committed.pop(event.item_id))
        self._shown.clear()


async def stream(server: Server, audio: Samples, wait: float) -> Received:
    await asyncio.sleep(wait)
    received = Received()
    pcm = (np.concatenate([audio, np.zeros(RATE)]).clip(-1, 1) * 32767).astype("<i2")
    client = openai.AsyncOpenAI(api_key="none", websocket_base_url=f"{server.socket_url}/v1")
    no_pings: Any = {"ping_interval": None}  # they wait behind the audio of an overloaded stream
    async with client.realtime.connect(
        extra_query={"intent": "transcription"}, websocket_connection_options=no_pings
    ) as connection:
        settings: Any = {"transcription": {"model": MODEL_NAME, "partials": True}}
        await connection.session.update(
            session={"type": "transcription", "audio": {"input": settings}}
        )
        while (await connection.recv()).type != "session.updated":
            pass
        started = time.monotonic()

        async def speak() -> None:
            for start in range(0, len(pcm), PIECE):
                await asyncio.sleep(started + (start + PIECE) / RATE - time.monotonic())
                piece = base64.b64encode(pcm[start : start + PIECE].tobytes()).decode()
                await connection.input_audio_buffer.append(audio=piece)
            await connection.input_audio_buffer.clear()  # its answer follows every commit

        speaking, committed, cleared = asyncio.create_task(speak()), 0, False
        while not cleared or len(received.finals) < committed:
            event = await connection.recv()
            committed += event.type == "input_audio_buffer.committed"
            cleared |= event.type == "input_audio_buffer.cleared"
            received.note(event, time.monotonic() - started)
        await speaking
    return received


def play(server: Server, audios: list[Samples]) -> list[Received]:
    """Stream them all at once, and print a row of delays."""

    async def together() -> list[Received]:
        waits = np.linspace(0, 2, len(audios), endpoint=False)
        return await asyncio.gather(*map(stream, [server] * len(audios), audios, waits))

    streams = asyncio.run(together())
    delays = [[delay for received in streams for delay in received.delays[kind]] for kind in KINDS]
    delays.append([delay for received in streams for delay in received.turn_delays])
    delays.append([delay for received in streams for delay in received.endpoint_delays])
    cells = "".join(f"{np.median(each):9.2f} /{np.percentile(each, 90):5.2f}" for each in delays)
    per_second = sum(received.partials for received in streams) * RATE / sum(map(len, audios))
    print(f"{len(audios):7}{cells}{per_second:12.2f}", flush=True)
    return streams


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("manifest", nargs="?", default="long")
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--streams", type=int, nargs="*", default=[1, 4, 8, 16])
    parser.add_argument("--seconds", type=float, default=30, help="of each stream, for capacity")
    parser.add_argument("--accuracy", action=argparse.BooleanOptionalAction, default=True)
    arguments = parser.parse_args()
    recordings = read_recordings(arguments.manifest)
    audios = [read_audio(recording.path, RATE) for recording in recordings]
    joined, size = np.concatenate(audios), round(arguments.seconds * RATE)

    with speech_server(arguments.model) as server:
        print(f"{acoustic_path(server)}; seconds from a word's end, median / 90th percentile")
        columns = "partial", "delta", "final", "turn's final", "from endpoint"
        titles = "".join(f"{title:>16}" for title in columns)
        print(f"streams{titles}{'partials/s':>12}")
        for count in arguments.streams:
            starts = np.linspace(0, max(len(joined) - size, 0), count).astype(int)
            play(server, [joined[start : start + size] for start in starts])
        if arguments.accuracy:
            streams = play(server, audios)
            texts = {
                "file": [transcribe(server, recording.path) for recording in recordings],
                "live finals": [" ".join(received.finals) for received in streams],
                "joined deltas": [" ".join(received.deltas) for received in streams],
            }
            references = [recording.text for recording in recordings]
            wers = (
                f"{name} {word_error_rate(references, each):.2f}" for name, each in texts.items()
            )
            print("WER of the last row:", ", ".join(wers))


if __name__ == "__main__":
    main()
