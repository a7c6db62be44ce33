"""A mixed load on a local service while workers are killed and clients drop at random.

Every request must end in its own right answer or a clear error, and none may hang.

    python -m benchmarks.soak --minutes 20
"""

import argparse
import asyncio
import base64
import json
import random
import statistics
import sys
import time
from collections import Counter, defaultdict
from contextlib import suppress

import httpx
import numpy as np
import psutil
from websockets.asyncio.client import connect
from websockets.exceptions import ConnectionClosed, InvalidStatus

from antiphon.audio import read_audio
from antiphon.clips import QUESTION
from tests.service.running import Server

CONFIG = """
[speech.english]
devices = ["cpu", "cpu"]

[chat.assistant]
devices = ["cpu", "cpu"]
"""
CLEAR_ERRORS = {"worker_lost", "model_unavailable", "request_crashes_worker"}
HUNG_SECONDS = 300
WORDS = ["amber", "birch", "coral", "delta", "ember", "fjord", "grove", "harbour"]


class Refused(Exception):
    """The service's own error, with its body."""


class Soak:
    """`spare` keeps each model's first replica alive, so that its memory can be watched."""

    def __init__(self, server, speech, chat, *, spare=False, seed=0):
        self.server, self.speech, self.chat, self.spare = server, speech, chat, spare
        self.random = random.Random(seed)
        self.outcomes = Counter()
        self.wrong = []
        self.samples = defaultdict(list)  # process name: [(MiB, open files)]
        self._audio = QUESTION.path.read_bytes()
        samples = np.pad(read_audio(QUESTION.path, 24_000), (0, 24_000))
        self._pcm = (samples * 32767).astype("<i2").tobytes()

    async def run(self, seconds, clients=6, kill_every=40, pause=1.0):
        async with httpx.AsyncClient(
            base_url=self.server.url, timeout=None, trust_env=False
        ) as http:
            self.http = http
            await self.learn_answers()
            self._watched = {"gateway": self.server.process.pid}
            for model in (self.speech, self.chat) if self.spare else ():
                self._watched[model] = self.server.replicas(model)[0]["ranks"][0]["pid"]
            self._end = time.monotonic() + seconds
            users = [self._user(pause) for _ in range(clients)]
            await asyncio.gather(*users, self._kill(kill_every), self._sample(seconds / 60))

    async def learn_answers(self):
        self._answers = {word: await self._chat_plain(word) for word in WORDS}
        assert len(set(self._answers.values())) == len(WORDS)

    def growth(self, name):
        """MiB and open files in the second quarter of the run, and in the last."""
        rows = self.samples[name]
        quarter = len(rows) // 4
        parts = rows[quarter : 2 * quarter], rows[-quarter:]
        return [[statistics.median(column) for column in zip(*part, strict=True)] for part in parts]

    async def _user(self, pause):
        kinds = [self.transcription, self.transcript_stream, self.live]
        kinds += [self.chat_plain, self.chat_stream, self.chat_socket]
        while time.monotonic() < self._end:
            kind = self.random.choice(kinds)
            drops = self.random.random() < 0.25
            try:
                async with asyncio.timeout(self.random.expovariate(2) if drops else HUNG_SECONDS):
                    got, expected = await kind()
                outcome = (
                    "right" if got == expected else self._note(kind, f"{got!r} != {expected!r}")
                )
            except TimeoutError:
                outcome = "dropped" if drops else self._note(kind, "hung")
            except Refused as refusal:
                code = refusal.args[0]["error"]["code"]
                outcome = code if code in CLEAR_ERRORS else self._note(kind, refusal)
            except Exception as error:
                outcome = self._note(kind, repr(error))
            self.outcomes[kind.__name__, outcome] += 1
            await asyncio.sleep(self.random.uniform(0, 2 * pause))

    def _note(self, kind, what):
        self.wrong.append(f"{kind.__name__}: {what}")
        return "WRONG"

    async def _kill(self, every):
        while (wait := self.random.uniform(0.5, 1.5) * every) < self._end - time.monotonic():
            await asyncio.sleep(wait)
            models = (await self.http.get("/v1/status")).json()["models"]
            pids = [
                replica["ranks"][0]["pid"]
                for model in models
                if model["name"] in (self.speech, self.chat)
                for replica in model["replicas"]
            ]
            if victims := [pid for pid in pids if pid not in self._watched.values()]:
                with suppress(psutil.NoSuchProcess):
                    psutil.Process(self.random.choice(victims)).kill()
                    self.outcomes["workers", "killed"] += 1

    async def _sample(self, every):
        while time.monotonic() < self._end:
            for name, pid in self._watched.items():
                process = psutil.Process(pid)
                self.samples[name].append((process.memory_info().rss / 2**20, process.num_fds()))
            await asyncio.sleep(every)

    # Each kind of request gives what it got and what it should have got.

    def _marked(self):
        """Keywords come back spelled as they were sent, so their case marks whose answer it is."""
        words = ("capital", "france")
        marks = ["".join(self.random.choice((c, c.upper())) for c in word) for word in words]
        return marks, "What is the {} of {}".format(*marks)

    def _form(self, keywords, **fields):
        data = {"model": self.speech, "keywords[]": keywords, **fields}
        return {"url": "/v1/audio/transcriptions", "files": {"file": self._audio}, "data": data}

    async def transcription(self):
        keywords, sentence = self._marked()
        return checked((await self.http.post(**self._form(keywords))).json())["text"], sentence

    async def transcript_stream(self):
        keywords, sentence = self._marked()
        events = await self._events(**self._form(keywords, stream="true"))
        return "".join(event.get("delta", "") for event in events), sentence

    async def live(self):
        keywords, sentence = self._marked()
        session = {"audio": {"input": {"transcription": {"keywords": keywords}}}}
        messages = [{"type": "session.update", "session": session}]
        for start in range(0, len(self._pcm), 24_000):
            audio = base64.b64encode(self._pcm[start : start + 24_000]).decode()
            messages.append({"type": "input_audio_buffer.append", "audio": audio})
        events = await self._socket(f"/v1/realtime?model={self.speech}", messages, ".completed")
        return events[-1]["transcript"], sentence

    def _question(self, word):
        messages = [{"role": "user", "content": f"Write one sentence that starts with: {word}"}]
        return {"model": self.chat, "messages": messages, "temperature": 0, "max_tokens": 12}

    async def _chat_plain(self, word):
        response = await self.http.post("/v1/chat/completions", json=self._question(word))
        return checked(response.json())["choices"][0]["message"]["content"]

    async def chat_plain(self):
        word = self.random.choice(WORDS)
        return await self._chat_plain(word), self._answers[word]

    async def chat_stream(self):
        word = self.random.choice(WORDS)
        body = self._question(word) | {"stream": True}
        events = await self._events(url="/v1/chat/completions", json=body)
        return _joined(events), self._answers[word]

    async def chat_socket(self):
        word = self.random.choice(WORDS)
        request = {"type": "request", "id": word, "body": self._question(word)}
        events = await self._socket("/v1/chat/ws", [request], "done")
        return _joined(event["chunk"] for event in events[:-1]), self._answers[word]

    async def _events(self, **request):
        async with self.http.stream("POST", **request) as response:
            if not response.is_success:
                checked(json.loads(await response.aread()))
            *events, last = [line[6:] async for line in response.aiter_lines() if line]
        assert last == "[DONE]", "the stream was cut off"
        return [checked(json.loads(event)) for event in events]

    async def _socket(self, path, messages, ending):
        try:
            async with connect(
                self.server.socket_url + path, proxy=None, open_timeout=None
            ) as socket:
                with suppress(ConnectionClosed):  # the reason is then among the events
                    for message in messages:
                        await socket.send(json.dumps(message))
                events = []
                while not events or not events[-1]["type"].endswith(ending):
                    events.append(checked(json.loads(await socket.recv())))
                return events
        except InvalidStatus as refusal:
            raise Refused(json.loads(refusal.response.body)) from None


def checked(body):
    if body.get("error"):
        raise Refused(body)
    return body


def _joined(chunks):
    return "".join(chunk["choices"][0]["delta"].get("content", "") for chunk in chunks)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--minutes", type=float, default=20)
    parser.add_argument("--clients", type=int, default=6)
    parser.add_argument("--pause", type=float, default=1, help="mean seconds between requests")
    parser.add_argument("--kill-every", type=float, default=40, help="mean seconds")
    options = parser.parse_args()
    with Server(CONFIG) as server:
        soak = Soak(server, "english", "assistant", spare=True)
        asyncio.run(
            soak.run(60 * options.minutes, options.clients, options.kill_every, options.pause)
        )
        tracebacks = server.log.count("Traceback")
    for (kind, outcome), count in sorted(soak.outcomes.items()):
        print(f"{kind:<18}{outcome:<24}{count:>6}")
    for name in soak.samples:
        (memory, files), (late_memory, late_files) = soak.growth(name)
        print(f"{name:<18}{memory:.0f} -> {late_memory:.0f} MiB, {files:g} -> {late_files:g} files")
    print(f"tracebacks in the log: {tracebacks}", *soak.wrong, sep="\n")
    sys.exit(bool(soak.wrong or tracebacks))


if __name__ == "__main__":
    main()
