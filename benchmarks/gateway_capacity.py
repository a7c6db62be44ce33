"""What one gateway carries, with scripted workers that take time and no processor.

The callers and the workers share the gateway's machine, so its limit is also given as what one
core would carry at the processor time that it took.
"""

import argparse
import asyncio
import base64
import json
import multiprocessing
import statistics
import time
from contextlib import ExitStack, contextmanager
from itertools import pairwise
from types import SimpleNamespace

import psutil
from websockets.asyncio.client import connect

from antiphon.chat.messages import Generated
from antiphon.chat.types import ChatDelta, Usage
from antiphon.clips import WALK
from antiphon.speech import messages as m
from antiphon.speech.types import Segment, Word
from benchmarks.served import request_bytes
from tests.service.running import wait_for
from tests.service.scripted import ScriptedWorker, start_gateway

CONFIG = """
[limits]
live_streams = 5000
connections = 8000
queued_requests = 5000
"""
JOB_SECONDS = 0.5  # that a worker takes for a file, one at a time
TOKENS = 200
SENTENCE = (Segment(tuple(Word("word", n / 4, n / 4 + 0.2, 1) for n in range(12))),)


def speech_script():
    one_at_a_time = asyncio.Lock()

    async def script(job, inputs):
        samples = item = 0
        async for piece in inputs:
            if isinstance(piece, m.ConfigureStream):
                yield m.StreamConfigured()
            elif isinstance(piece, m.CommitAudio):
                yield m.TurnEvent(item, "committed", samples / 16_000)
                yield m.ItemCompleted(item, SENTENCE, 3)
                item += 1
            else:
                samples += len(piece.samples) // 4
        if isinstance(job, m.TranscribeFile):
            async with one_at_a_time:
                await asyncio.sleep(JOB_SECONDS)
            yield m.FinalSegments(SENTENCE, samples / 16_000)
            yield m.FileSummary()

    return script


async def chat_script(job, inputs):
    for _ in range(job.request.generation.max_tokens):
        yield Generated(ChatDelta(content=" word"))
    yield Generated(ChatDelta(finish_reason="stop", usage=Usage(1, TOKENS)))


def run_workers(address: str, kind: str, count: int) -> None:
    gateway = SimpleNamespace(worker_address=address)
    for _ in range(count):
        ScriptedWorker(gateway, kind, kind, speech_script() if kind == "speech" else chat_script)
    time.sleep(10**6)


@contextmanager
def workers(gateway, kind: str, count: int):
    before = len(gateway.replicas(kind))
    process = multiprocessing.get_context("spawn").Process(
        target=run_workers, args=(gateway.worker_address, kind, count), daemon=True
    )
    process.start()
    try:
        wait_for(lambda: len(gateway.replicas(kind)) == before + count)
        yield
    finally:
        process.kill()
        process.join()


@contextmanager
def measured(gateway):
    """Gives the gateway's share of a core, and the seconds, once the block has ended."""
    process, taken = psutil.Process(gateway.process.pid), SimpleNamespace()
    began, before = time.perf_counter(), sum(process.cpu_times()[:2])
    yield taken
    taken.seconds = time.perf_counter() - began
    taken.core = (sum(process.cpu_times()[:2]) - before) / taken.seconds


async def repeat(gateway, request, callers: int, seconds: float) -> int:
    """How many were answered. An HTTP library would take more time than the gateway does."""
    message = request_bytes(request)
    end = time.perf_counter() + seconds

    async def caller() -> int:
        answered = 0
        while time.perf_counter() < end:
            reader, writer = await asyncio.open_connection(request.url.host, request.url.port)
            writer.write(message)
            response = await reader.read()
            assert response.startswith(b"HTTP/1.1 200"), response
            writer.close()
            answered += time.perf_counter() < end
        return answered

    return sum(await asyncio.gather(*(caller() for _ in range(callers))))


async def live_streams(gateway, count: int, seconds: float, piece_seconds: float) -> list[float]:
    """The time from each commit, which comes every three seconds, to its transcript."""
    audio = base64.b64encode(bytes(int(48_000 * piece_seconds))).decode()
    append = json.dumps({"type": "input_audio_buffer.append", "audio": audio})
    delays, pieces = [], round(3 / piece_seconds)

    async def caller(number: int) -> None:
        await asyncio.sleep(3 * number / count)
        async with connect(f"{gateway.socket_url}/v1/realtime", proxy=None) as socket:
            due = time.perf_counter()
            for _ in range(round(seconds / 3)):
                for _ in range(pieces):
                    await asyncio.sleep((due := due + piece_seconds) - time.perf_counter())
                    await socket.send(append)
                await socket.send('{"type": "input_audio_buffer.commit"}')
                while "transcription.completed" not in (event := await socket.recv()):
                    assert '"type":"error"' not in event, event
                delays.append(time.perf_counter() - due)

    await asyncio.gather(*map(caller, range(count)))
    return delays


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=9, help="of each measurement")
    parser.add_argument("--streams", type=int, nargs="+", default=[100, 200, 400])
    arguments = parser.parse_args()
    seconds = arguments.seconds
    with start_gateway(CONFIG) as gateway, ExitStack() as stack:
        build = gateway.http.build_request
        file = build("POST", "/v1/audio/transcriptions", files={"file": WALK.path.read_bytes()})
        print("workers  files a second  of the ideal  gateway's core")
        for had, count in pairwise((0, 1, 4, 16, 32, 64)):
            stack.enter_context(workers(gateway, "speech", count - had))
            with measured(gateway) as taken:
                answered = asyncio.run(repeat(gateway, file, 2 * count, seconds + JOB_SECONDS / 2))
            rate = answered / seconds
            share = taken.core * taken.seconds / (answered + 2 * count) * rate
            print(f"{count:7}  {rate:14.1f}  {rate * JOB_SECONDS / count:12.0%}  {share:14.0%}")
        print(f"one core would take {rate / share:.0f} files of five seconds a second", flush=True)

        stack.enter_context(workers(gateway, "chat", 2))
        for tokens, unit in ((1, "answers"), (TOKENS, "tokens")):
            body = {"messages": [{"role": "user", "content": "Hi"}], "max_tokens": tokens}
            chat = build("POST", "/v1/chat/completions", json=body | {"stream": True})
            with measured(gateway) as taken:
                rate = tokens * asyncio.run(repeat(gateway, chat, 32, seconds)) / seconds
            print(
                f"{rate:,.0f} streamed {unit} a second, on {taken.core:.0%} of a core", flush=True
            )

        for count, piece in [(each, 0.1) for each in arguments.streams] + [(100, 0.02)]:
            with measured(gateway) as taken:
                delays = asyncio.run(live_streams(gateway, count, seconds, piece))
            share, slow = taken.core * taken.seconds / seconds, statistics.quantiles(delays, n=20)
            print(
                f"{count} live streams in pieces of {1000 * piece:.0f} ms: {share:.0%} of a core; "
                f"95% of transcripts within {1000 * slow[-1]:.0f} ms",
                flush=True,
            )


if __name__ == "__main__":
    main()
