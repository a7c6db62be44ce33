"""The loads that a heavy neighbour puts on the server of `benchmarks.overload`.

Requests are built once and sent over bare sockets, so that sending costs little beside serving.
"""

import asyncio
import io
import json
import random
import resource
import string
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from multiprocessing.connection import Connection
from typing import Any

import httpx
import numpy as np
import soundfile
from websockets.asyncio.client import connect
from websockets.exceptions import ConnectionClosed, InvalidHandshake, InvalidStatus

from antiphon.audio import read_audio
from antiphon.clips import JARGON, QUESTION, WALK
from benchmarks.served import request_bytes

CHAT, SPEECH, SUBTITLES = "/v1/chat/completions", "/v1/audio/transcriptions", "/v1/subtitles"
LOADS = ("chat", "files", "bodies", "keywords", "silent", "stalled")
PAUSE_SECONDS = 0.5  # between one caller's requests, whatever `Retry-After` says
NONCE = b"qqqqqqqq"  # is replaced each time, so that no cache knows the request

Act = Callable[[], Awaitable[None]]


class Neighbour:
    def __init__(self, url: str, key: str) -> None:
        self._url, self._headers = httpx.URL(url), {"Authorization": f"Bearer {key}"}
        self._random = random.Random(0)
        self.outcomes = Counter[str]()
        self.loads: dict[str, list[Act]] = {name: getattr(self, f"_{name}")() for name in LOADS}

    def _chat(self) -> list[Act]:
        story = self._post(CHAT, json=_story(max_tokens=200))
        return [story] * 32 + [self._post(CHAT, json=_story(max_tokens=2000, n=128))]

    def _files(self) -> list[Act]:
        speech = np.concatenate([read_audio(clip.path, 16_000) for clip in (WALK, JARGON)])
        soundfile.write(wav := io.BytesIO(), np.resize(speech, 210 * 16_000), 16_000, format="WAV")
        return [self._post(SPEECH, files={"file": wav.getvalue()})] * 4

    def _bodies(self) -> list[Act]:
        def messages(count: int, length: int) -> dict[str, Any]:
            return {"messages": [{"role": "user", "content": "hi " * length}] * count}

        return [
            self._post(CHAT, json=messages(500_000, 1)),
            self._post(CHAT, json=messages(10_000, 500)),
            self._post(CHAT, json=messages(1, 10_000_000)),
            self._post(SUBTITLES, json=_subtitles(300_000, "word")),
            self._post(SUBTITLES, json=_subtitles(190_000, "word")),
        ]

    def _keywords(self) -> list[Act]:
        def keywords(words: int) -> list[str]:
            phrases = (" ".join(self._word() for _ in range(words)) for _ in range(19_999))
            return [NONCE.decode(), *phrases]

        session = {"audio": {"input": {"transcription": {"keywords": keywords(22)}}}}
        update = json.dumps({"type": "session.update", "session": session}).encode()
        files = {"file": QUESTION.path.read_bytes()}
        form = self._post(SPEECH, files=files, data={"keywords[]": keywords(1)})
        return [partial(self._update_and_hang_up, update), form] * 2

    def _silent(self) -> list[Act]:
        return [partial(self._keep_silent, start) for start in (b"", b"GET /hea")] * 515

    def _stalled(self) -> list[Act]:
        escaped = _subtitles(4000, "&" * 1000) | {"response_format": "vtt"}
        answers = _story(max_tokens=2000, n=128, logprobs=True, top_logprobs=20)
        subtitles = self._post(SUBTITLES, json=escaped, reads=False)
        return [subtitles] * 6 + [self._post(CHAT, json=answers, reads=False)]

    def _word(self) -> str:
        return "".join(self._random.choices(string.ascii_lowercase, k=len(NONCE)))

    def _post(self, path: str, *, reads: bool = True, **content: Any) -> Act:
        request = httpx.Request("POST", self._url.join(path), headers=self._headers, **content)
        before, nonce, after = request_bytes(request).partition(NONCE)

        async def act() -> None:
            reader, writer = await asyncio.open_connection(self._url.host, self._url.port)
            pieces = (before, self._word().encode()[: len(nonce)], after)
            sending = asyncio.create_task(_send(writer, pieces))
            try:
                status = (await reader.readline())[9:12].decode()
                self.outcomes[status or "closed"] += 1
                if status == "200" and not reads:
                    await asyncio.Future()
                while await reader.read(1 << 16):
                    pass
            finally:
                sending.cancel()
                writer.transport.abort()

        return act

    async def _update_and_hang_up(self, update: bytes) -> None:
        url = str(self._url.copy_with(scheme="ws", path="/v1/realtime"))
        try:
            socket = await connect(url, additional_headers=self._headers, proxy=None, max_size=None)
        except InvalidStatus as refusal:
            self.outcomes[str(refusal.response.status_code)] += 1
            return
        try:
            self.outcomes["101"] += 1
            await socket.send(update.replace(NONCE, self._word().encode()), text=True)
            await asyncio.sleep(self._random.uniform(0, 8))
        finally:
            if not socket.transport.is_closing():
                socket.transport.abort()

    async def _keep_silent(self, start: bytes) -> None:
        reader, writer = await asyncio.open_connection(self._url.host, self._url.port)
        try:
            writer.write(start)
            await reader.read()
            self.outcomes["closed"] += 1
        finally:
            writer.transport.abort()
        await asyncio.sleep(5)

    async def keep_up(self, act: Act) -> None:
        await asyncio.sleep(self._random.uniform(0, 2))
        while True:
            try:
                await act()
            except (OSError, ConnectionClosed, InvalidHandshake):
                self.outcomes["closed"] += 1
            await asyncio.sleep(PAUSE_SECONDS)


async def _send(writer: asyncio.StreamWriter, pieces: tuple[bytes, ...]) -> None:
    with suppress(OSError):  # it was refused before its end
        for piece in pieces:
            for start in range(0, len(piece), 1 << 18):
                writer.write(piece[start : start + (1 << 18)])
                await writer.drain()


def _story(**fields: Any) -> dict[str, Any]:
    messages = [{"role": "user", "content": f"Tell a long story about {NONCE.decode()}."}]
    return {"messages": messages, "stream": True, "ignore_eos": True, **fields}


def _subtitles(count: int, word: str) -> dict[str, Any]:
    words = [{"word": word, "start": n / 2, "end": n / 2 + 0.25} for n in range(count)]
    return {"phrases": [words[start : start + 100] for start in range(0, count, 100)]}


def serve_orders(url: str, key: str, scale: int, orders: Connection) -> None:
    """Keep up the loads that an order names until the next. Reply with outcomes and CPU seconds."""
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    neighbour = Neighbour(url, key)

    async def keep_up(names: list[str]) -> None:
        acts = [act for name in names for act in neighbour.loads[name]] * scale
        async with asyncio.TaskGroup() as group:
            callers = [group.create_task(neighbour.keep_up(act)) for act in acts]
            await asyncio.to_thread(orders.recv)
            for caller in callers:
                caller.cancel()

    orders.send("ready")
    while (names := orders.recv()) is not None:
        neighbour.outcomes.clear()
        began = time.process_time()
        asyncio.run(keep_up(names))
        orders.send((neighbour.outcomes, time.process_time() - began))
