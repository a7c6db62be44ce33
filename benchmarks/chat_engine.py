"""The `hf` engine beside transformers and llama.cpp, and through the gateway.

    python -m benchmarks.chat_engine [--llama-cpp]
    python -m benchmarks.chat_engine --no-peers
    python -m benchmarks.chat_engine --device cuda:0 --random-8b --no-gateway

Each has a process of its own, the same cores and the same prompts, and they take turns round by
round. A figure is the median round.
"""

import argparse
import asyncio
import json
import multiprocessing
import random
import statistics
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any

from antiphon.chat.engines.interface import Engine, EngineRequest, Sampling, open_engine
from antiphon.chat.types import DEFAULT_CHAT_MODEL, ChatSpec
from antiphon.system.resources import usable_cores

PROMPT_TOKENS, ANSWER_TOKENS, STREAMS = 38, 64, (1, 8)
HISTORY_TOKENS, TURN_TOKENS = 1000, 20
LLAMA_3_8B = {
    "vocab_size": 128256,
    "intermediate_size": 14336,
    "num_key_value_heads": 8,
    "max_position_embeddings": 8192,
}

Ids = list[list[int]]
Answerer = Callable[[Ids, int], Ids]  # greedy answers of so many tokens

_answerer: Answerer  # of a contender's process


def ask(engine: Engine, prompts: Ids, count: int) -> Ids:
    async def one(prompt: list[int]) -> list[int]:
        outputs = engine.generate(EngineRequest(tuple(prompt), Sampling(count)))
        return [token async for output in outputs for token in output.token_ids]

    async def together() -> Ids:
        return await asyncio.gather(*map(one, prompts))

    return asyncio.run(together())


def ask_gateway(server: Any, prompts: Ids, count: int) -> None:
    def one(prompt: list[int]) -> None:
        body = {"model": "default", "prompt": prompt, "max_tokens": count, "temperature": 0}
        body |= {"ignore_eos": True, "stream": True, "stream_options": {"include_usage": True}}
        with server.http.stream("POST", "/v1/completions", json=body) as response:
            events = [line for line in response.raise_for_status().iter_lines() if line]
        usage = json.loads(events[-2].removeprefix("data: "))["usage"]
        assert usage["completion_tokens"] == count, usage

    with ThreadPoolExecutor(len(prompts)) as pool:
        list(pool.map(one, prompts))


def throughput(answerers: dict[str, Any], draw: Any, rounds: int, exact: bool) -> None:
    """`exact` is for float32 on a CPU. On a GPU rounding differs, and each length needs warming."""
    speeds: dict[tuple[str, int], list[float]] = {(n, s): [] for n in answerers for s in STREAMS}
    agreeing = dict.fromkeys(answerers, 0)
    for streams in STREAMS:
        for answer in answerers.values():
            answer([draw(PROMPT_TOKENS) for _ in range(streams)], 4 if exact else ANSWER_TOKENS)
        for _ in range(rounds):
            prompts, answers = [draw(PROMPT_TOKENS) for _ in range(streams)], {}
            for name, answer in answerers.items():
                start = time.perf_counter()
                answers[name] = answer(prompts, ANSWER_TOKENS)
                speeds[name, streams].append(
                    streams * ANSWER_TOKENS / (time.perf_counter() - start)
                )
            for name, theirs in answers.items():
                agreeing[name] += sum(map(list.__eq__, theirs or [], answers.get("generate()", [])))

    print(f"{'tokens/s (hf over it)':24}{'1 stream':>16}{'8 streams':>16}  answers as generate()'s")
    for name in answerers:
        cells = ""
        for streams in STREAMS:
            ours, theirs = (statistics.median(speeds[n, streams]) for n in ("hf", name))
            cells += f"{theirs:8.1f} ({ours / theirs:4.2f}x)"
        same = (
            "" if "gateway" in name or not exact else f"{agreeing[name]} of {rounds * sum(STREAMS)}"
        )
        print(f"{name:24}{cells}  {same}")


def second_turn(answerer: Answerer, draw: Any, rounds: int) -> None:
    def first_token(prompt: list[int]) -> float:
        start = time.perf_counter()
        answerer([prompt], 1)
        return time.perf_counter() - start

    colds, warms = [], []
    for _ in range(rounds):
        history = draw(HISTORY_TOKENS)
        first_token(history)
        warms.append(first_token(history + draw(TURN_TOKENS)))
        colds.append(first_token(draw(HISTORY_TOKENS + TURN_TOKENS)))
    cold, warm = statistics.median(colds), statistics.median(warms)
    print(
        f"\nfirst token after {HISTORY_TOKENS} + {TURN_TOKENS} tokens: {1000 * cold:.0f} ms cold, "
        f"{1000 * warm:.0f} ms as a second turn ({cold / warm:.1f}x sooner)"
    )


def open_answerer(name: str, spec: ChatSpec) -> None:
    global _answerer
    if name.startswith("hf"):
        engine = asyncio.run(open_engine(spec))
        assert not engine.ranks()[0].notes, engine.ranks()[0].notes
        _answerer = partial(ask, engine)
    elif name.startswith("llama.cpp"):
        from benchmarks.llama_cpp_peer import LlamaCpp

        precision = name.rpartition(" ")[2].lower()
        _answerer = LlamaCpp(spec.model, precision, spec.threads, max(STREAMS), context=256).answer
    else:
        from benchmarks import chat_peers

        _answerer = chat_peers.open_transformers(spec, is_batching=name != "generate()")


def answer_here(prompts: Ids, count: int) -> Ids:
    return _answerer(prompts, count)


def in_own_process(name: str, spec: ChatSpec, stack: ExitStack) -> Answerer:
    """OpenMP's threads stop spinning once a process has more of them than cores."""
    pool = stack.enter_context(multiprocessing.get_context("spawn").Pool(1))
    pool.apply(open_answerer, (name, spec))
    return lambda *question: pool.apply(answer_here, question)


def save_random_8b(folder: str, device: str) -> None:
    import torch
    from transformers import AutoModelForCausalLM, LlamaConfig

    with torch.device(device):
        config = LlamaConfig(**LLAMA_3_8B)
        AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).save_pretrained(folder)
    torch.cuda.empty_cache()


def measure(options: argparse.Namespace, stack: ExitStack) -> None:
    from transformers import AutoConfig

    threads, source = options.threads or usable_cores(), options.model
    if options.random_8b:
        source = stack.enter_context(tempfile.TemporaryDirectory())
        save_random_8b(source, options.device)

    spec = ChatSpec(source, devices=(options.device,), threads=threads, kv_cache_bytes=2 << 30)
    specs = {"hf": spec}
    if options.device == "cpu":
        specs["hf, int8"] = replace(spec, quantization="int8")
    if options.peers:
        specs |= dict.fromkeys(("generate()", "continuous batching"), spec)
    if options.llama_cpp:
        specs |= dict.fromkeys(("llama.cpp, f16", "llama.cpp, Q8_0"), spec)
    answerers: dict[str, Any] = {name: in_own_process(name, specs[name], stack) for name in specs}
    if options.gateway:
        from tests.service.running import Server

        table = f"model = {json.dumps(source)}\ndevices = ['{options.device}']\nthreads = {threads}"
        server = stack.enter_context(Server(f"[chat.measured]\n{table}\n", "--speech-model=none"))
        answerers["hf through the gateway"] = partial(ask_gateway, server)

    chance, vocab_size = random.Random(0), AutoConfig.from_pretrained(source).vocab_size

    def draw(count: int) -> list[int]:
        """Fresh ids every time, so that no cache has seen them."""
        return chance.choices(range(100, vocab_size), k=count)

    name = "Llama 3 8B's shape" if options.random_8b else source
    print(f"{name} on {options.device}, {threads} threads")
    print(f"{PROMPT_TOKENS} prompt and {ANSWER_TOKENS} new tokens, {options.rounds} rounds\n")
    throughput(answerers, draw, options.rounds, exact=options.device == "cpu" and options.peers)
    second_turn(answerers["hf"], draw, options.rounds)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--model", default=DEFAULT_CHAT_MODEL)
    parser.add_argument("--random-8b", action="store_true", help="random weights, no download")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--threads", type=int)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--llama-cpp", action="store_true", help="run install_llama_cpp.sh first")
    parser.add_argument("--gateway", action=argparse.BooleanOptionalAction, default=True)
    parser.add_argument("--peers", action=argparse.BooleanOptionalAction, default=True)
    with ExitStack() as stack:
        measure(parser.parse_args(), stack)


if __name__ == "__main__":
    main()
