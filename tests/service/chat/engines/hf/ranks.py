"""Real rank processes for tests, and what rank 0 does in them."""

import asyncio
import contextlib
import multiprocessing
import os
import socket
import sys
import time
import traceback
from pathlib import Path

from antiphon.chat.engines.hf import follow
from antiphon.chat.engines.interface import open_engine
from antiphon.errors import AntiphonError
from tests.service.chat.engines.hf.driving import ask, ask_together, request, spec_for

# Ranks are forked from a process that has imported torch, which spares each of them seconds.
PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(
    ["antiphon.chat.engines.hf.startup", "antiphon.chat.engines.hf.backends.cpu.backend"]
)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class Ranks:
    """`call(function, ...)` awaits `function(engine, ...)` in rank 0 and returns the result."""

    def __init__(self, specs, environment=None, patches=None):
        self._pipe, theirs = PROCESSES.Pipe()
        shared = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port())} | (environment or {})
        shared |= dict.fromkeys(("WORLD_SIZE", "LOCAL_WORLD_SIZE"), str(len(specs)))
        self.processes = []
        for rank, spec in enumerate(specs):
            variables, patch = shared | {"RANK": str(rank)}, (patches or {}).get(rank)
            arguments = (spec, variables, patch, None if rank else theirs)
            self.processes.append(PROCESSES.Process(target=_run_rank, args=arguments))
            self.processes[-1].start()
        theirs.close()

    def start(self, function, *arguments):
        self._pipe.send((function, arguments))

    def result(self):
        assert self._pipe.poll(600), "rank 0 does not answer"
        if isinstance(result := self._pipe.recv(), Exception):
            raise result
        return result

    def call(self, function, *arguments):
        self.start(function, *arguments)
        return self.result()

    def close(self):
        """Close the engine, and return every rank's exit status."""
        self._pipe.close()
        for process in self.processes:
            process.join(30)
        return [process.exitcode for process in self.processes]

    def peak_bytes(self):
        lines = (Path(f"/proc/{process.pid}/status").read_text() for process in self.processes)
        return [int(text.partition("VmHWM:")[2].split()[0]) * 1024 for text in lines]


@contextlib.contextmanager
def running(specs, **options):
    ranks = Ranks(specs, **options)
    try:
        ranks.statuses = ranks.result()
        yield ranks
    finally:
        for process in ranks.processes:
            process.kill()
            process.join()


def specs_for(model, tp=1, pp=1, **settings):
    return [spec_for(model, tp=tp, pp=pp, **settings)] * (tp * pp)


def _run_rank(spec, variables, patch, pipe):
    os.environ.update(variables)
    if patch:
        patch()
    try:
        asyncio.run(_lead(spec, pipe)) if pipe else follow(spec)
    except AntiphonError as error:
        print(error, file=sys.stderr)
        os._exit(3)


async def _lead(spec, pipe):
    try:
        engine = await open_engine(spec)
    except AntiphonError as error:
        pipe.send(error)
        raise
    pipe.send(engine.ranks())
    with contextlib.suppress(EOFError):
        while True:
            function, arguments = await asyncio.to_thread(pipe.recv)
            try:
                pipe.send(await function(engine, *arguments))
            except Exception as error:
                traceback.print_exc()
                pipe.send(error)
    await engine.close()


async def exercise(engine, questions):
    """All at once beside a stream that is abandoned, then the last again, on its cached prefix."""
    core, depths = engine._core.result(), []
    schedule = core.scheduler.schedule
    core.scheduler.schedule = lambda: depths.append(len(core._in_flight)) or schedule()
    abandoned = engine.generate(request([1, 2, 3], 100))
    await anext(abandoned)
    answering = asyncio.ensure_future(ask_together(engine, questions))
    await anext(abandoned)
    await abandoned.aclose()
    answers = await answering
    answers.append(await ask(engine, questions[-1]))
    return answers, max(depths) + 1, core.scheduler.preemptions


async def check(engine):
    engine.check()


async def wait_for_failure(engine):
    while True:
        engine.check()
        await asyncio.sleep(0.05)


def slow_down():
    """A prompt of 200 tokens takes over half a second in each layer, and one of 201 for ever."""
    from antiphon.chat.engines.hf.backends.cpu.backend import CpuBackend

    real = CpuBackend.swiglu

    def swiglu(self, x):
        time.sleep({200: 0.6, 201: 1e6}.get(len(x), 0))
        return real(self, x)

    CpuBackend.swiglu = swiglu
    CpuBackend.fuse = lambda self, layer: None


def chat_prompts(tokenizer):
    questions = (
        "Name three rivers.",
        "Write a haiku about winter.",
        "用一句话介绍北京。",
        "Explain, step by step and for a beginner who has never programmed, how binary search "
        "finds a name in a sorted telephone book, and why that is quicker than reading every page.",
    )
    conversations = [[{"role": "user", "content": question}] for question in questions]
    return tokenizer.apply_chat_template(conversations, add_generation_prompt=True)["input_ids"]


async def _under_torchrun(spec, folder):
    engine = await open_engine(spec)
    tokens = (await ask(engine, request([1, 2, 3]))).tokens
    attempt = os.environ["TORCHELASTIC_RESTART_COUNT"]
    (folder / attempt).write_text(str(tokens))
    if attempt == "0":
        os._exit(1)
    await engine.close()


if __name__ == "__main__":  # under torchrun: answer once, crash, and answer again
    launched = spec_for(sys.argv[1], tp=2)
    if os.environ["RANK"] == "0":
        asyncio.run(_under_torchrun(launched, Path(sys.argv[2])))
    else:
        follow(launched)
