"""Asking an engine from a test. Imports no transformers, so ranks start quickly."""

import asyncio
import contextlib
from typing import NamedTuple

from antiphon.chat.engines.interface import EngineRequest, Sampling, open_engine
from antiphon.chat.types import ChatSpec
from antiphon.system.callers import caller_id


class Answer(NamedTuple):
    tokens: list
    logprobs: list
    reason: str
    cached: int
    prompt_logprobs: tuple = ()


def spec_for(model, **settings):
    return ChatSpec(str(model), **({"devices": ("cpu",), "threads": 1} | settings))


def request(ids, count=6, adapter=None, **sampling):
    return EngineRequest(tuple(ids), Sampling(count, **({"logprobs": 5} | sampling)), adapter)


async def ask(engine, question):
    outputs = [output async for output in engine.generate(question)]
    tokens = [token for output in outputs for token in output.token_ids]
    logprobs = [entry for output in outputs for entry in output.logprobs]
    last = outputs[-1]
    return Answer(
        tokens, logprobs, last.finish_reason, last.cached_tokens, outputs[0].prompt_logprobs
    )


async def ask_together(engine, questions):
    return await asyncio.gather(*(ask(engine, question) for question in questions))


async def load_adapter(engine, name, folder):
    from antiphon.chat.model_files.lora_adapters import LoraAdapter

    await engine.load_adapter(name, LoraAdapter(str(folder)))


async def swap_adapters_beside(engine, running, folders, ids):
    """The answer to `running`, and one from each adapter in turn in the same slot."""
    beside, answers = asyncio.ensure_future(ask_together(engine, running)), []
    for folder in folders:
        await load_adapter(engine, folder.name, folder)
        answers.append(await ask(engine, request(ids, adapter=folder.name, prompt_logprobs=1)))
        await engine.unload_adapter(folder.name)
    return await beside, answers


async def ask_beside_an_unread_answer(engine, unread, question):
    """Both answers, and how far the first had come when another caller had the second."""
    stream = engine.generate(unread)
    outputs = [await anext(stream)]
    (sequence,) = engine._outputs
    caller_id.set("another")
    answer = await ask(engine, question)
    written = len(sequence.tokens) - sequence.prompt_length
    outputs += [output async for output in stream]
    return [token for output in outputs for token in output.token_ids], answer, written


class Served:
    def __init__(self, engine):
        self.engine = engine
        self.path = engine.ranks()[0].paths["model"]

    def ask(self, *arguments, **settings):
        return asyncio.run(ask(self.engine, request(*arguments, **settings)))

    def together(self, questions):
        return asyncio.run(ask_together(self.engine, questions))

    @property
    def decoder(self):
        return self.engine._core.result()._runner.decoder

    @property
    def scheduler(self):
        return self.engine._core.result().scheduler


@contextlib.contextmanager
def serving(model, **settings):
    engine = asyncio.run(open_engine(spec_for(model, **settings)))
    try:
        yield Served(engine)
    finally:
        asyncio.run(engine.close())
