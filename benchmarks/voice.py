"""The voice's clarity, and a spoken turn's time by stage, with the default models.

The service's own share is the time of the same turn with workers that answer at once.
"""

import argparse
import statistics
import threading
import time
from contextlib import ExitStack
from itertools import pairwise

from antiphon.chat.messages import Generated
from antiphon.chat.types import ChatDelta, Usage
from antiphon.clips import NAME, QUESTION
from antiphon.speech import messages as m
from antiphon.speech.types import Segment, Word
from antiphon.synthesis.messages import SpokenPhrase
from antiphon_client import Client
from antiphon_client.types import live, talk
from benchmarks.transcript_scores import word_error_rate
from tests.service.realtime_client import pcm_of
from tests.service.running import Server
from tests.service.scripted import ScriptedWorker, start_gateway

SENTENCES = """\
The parcel should reach you by Thursday afternoon.
Please hold the line while I look up your account.
Our kitchen closes at nine, but the bar stays open until midnight.
She left her umbrella on the last train to the coast.
Would you like a window seat or one on the aisle?
The doctor will call you back as soon as the results arrive.
Turn left at the bakery and follow the river for half a mile.
I am sorry, but that flight has already been cancelled.
Your balance is $240, and the next payment is due in March.
Heavy rain is expected across the northern hills tonight.
The children built a small raft from barrels and rope.
Could you spell your family name for me once more?
We replaced the battery, and the engine started at once.
Thirty people signed up for the evening class on pottery.
The museum is free on the first Sunday of every month.
He measured the shelf twice before he cut the wood.
Nothing in the report suggests that the bridge is unsafe.
Add the flour slowly, and stir until the sauce thickens.
Is there anything else that I can help you with today?
Thank you for calling, and have a pleasant weekend.
""".splitlines()
PIECE_SECONDS = 0.02
PIECE_BYTES = 960
STAGES = (
    "the pause that ends the turn",
    "the final transcript",
    "the first token",
    "the first audio",
)


def clarity(client: Client, rounds: int) -> None:
    client.speak("Ready.")
    began = time.perf_counter()
    spoken = [client.speak(sentence) for sentence in SENTENCES * rounds]
    pace = sum(map(len, spoken)) / 48_000 / (time.perf_counter() - began)
    texts = [client.transcribe(audio).text for audio in spoken]
    error_rate = word_error_rate(SENTENCES * rounds, texts)
    print(f"{len(texts)} sentences: WER {error_rate:.2f}, spoken at {pace:.1f} times real time")


def one_turn(session, events, pcm: bytes) -> list[float]:
    """The seconds of each stage, for audio that is sent as fast as it is spoken."""
    began, is_answered = time.perf_counter(), threading.Event()

    def say() -> None:
        for number in range(10**6):
            if is_answered.wait(max(0, began + (number + 1) * PIECE_SECONDS - time.perf_counter())):
                return
            session.send(pcm[number * PIECE_BYTES :][:PIECE_BYTES].ljust(PIECE_BYTES, b"\0"))

    (speaking := threading.Thread(target=say)).start()
    first: dict[type, float] = {}
    for event in events:
        assert not isinstance(event, talk.Refused), event
        first.setdefault(type(event), time.perf_counter())
        if isinstance(event, talk.ResponseDone):
            break
    is_answered.set()
    speaking.join()
    kinds = (live.SpeechStopped, live.Completed, talk.TextDelta, talk.AudioDelta)
    times = [began + len(pcm) / 48_000, *(first[kind] for kind in kinds)]
    return [later - earlier for earlier, later in pairwise(times)]


def turns(client: Client, clips, count: int) -> list[list[float]]:
    with client.talk(temperature=0, max_output_tokens=40) as session:
        events = iter(session)
        timed = [one_turn(session, events, pcm_of(clips[n % len(clips)])) for n in range(count + 1)]
    return timed[1:]  # the first loads the models


async def transcribes_at_once(job, inputs):
    """A turn ends at each first piece of silence."""
    item, was_silent = 0, True
    async for piece in inputs:
        if isinstance(piece, m.ConfigureStream):
            yield m.StreamConfigured()
            continue
        is_silent = not any(piece.samples)
        if is_silent and not was_silent:
            yield m.TurnEvent(item, "speech_stopped", 0)
            yield m.TurnEvent(item, "committed", 0)
            yield m.ItemCompleted(item, (Segment((Word("Hello", 0, 1, 1),)),), 1)
            item += 1
        was_silent = is_silent


async def answers_at_once(job, inputs):
    for word in SENTENCES[2].split():
        yield Generated(ChatDelta(content=f" {word}"))
    yield Generated(ChatDelta(finish_reason="stop", usage=Usage(1, 1)))


async def speaks_at_once(job, inputs):
    async for phrase in inputs:
        yield SpokenPhrase(phrase.text, bytes(3200 * len(phrase.text)))


def own_share(count: int) -> None:
    scripts = {"speech": transcribes_at_once, "chat": answers_at_once, "voice": speaks_at_once}
    with start_gateway() as gateway, ExitStack() as stack, Client(gateway.url) as client:
        for kind, script in scripts.items():
            stack.enter_context(ScriptedWorker(gateway, kind, kind, script, sample_rate=24_000))
        totals = [sum(stages) for stages in turns(client, [QUESTION], count)]
    print(f"with workers that answer at once: {1000 * statistics.median(totals):.0f} ms")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--turns", type=int, default=8)
    parser.add_argument("--rounds", type=int, default=3, help="of the sentences; each differs")
    arguments = parser.parse_args()
    with Server() as server, Client(server.url) as client:
        clarity(client, arguments.rounds)
        timed = turns(client, [QUESTION, NAME], arguments.turns)
    for stage, seconds in zip(STAGES, zip(*timed, strict=True), strict=True):
        print(f"{stage:30} {1000 * statistics.median(seconds):5.0f} ms")
    print(f"{'in all':30} {1000 * statistics.median(map(sum, timed)):5.0f} ms")
    own_share(arguments.turns)


if __name__ == "__main__":
    main()
