"""What 8-bit weights cost in perplexity, on the `hf` engine and on llama.cpp.

    python -m benchmarks.chat_perplexity [--model MODEL] [--text FILE] [--windows 16]

All score the same tokens: windows from evenly spaced places in the text. The interval is two
standard errors of the windows' differences from the unrounded `hf`.
"""

import argparse
import asyncio
from typing import Any

import numpy as np
import torch
from transformers import AutoTokenizer

from antiphon.chat.engines.interface import EngineRequest, Sampling, open_engine
from antiphon.chat.types import DEFAULT_CHAT_MODEL, ChatSpec
from benchmarks.books_lms import open_text, text_path
from benchmarks.chat_engine import Ids
from benchmarks.llama_cpp_peer import LlamaCpp, converted

WINDOW_TOKENS = 512


def read_windows(model: str, text: str | None, count: int) -> Ids:
    with open_text(text_path(text)) as file:
        whole = file.read().replace("\n", " ").lower()
    tokenizer = AutoTokenizer.from_pretrained(model)
    starts = (whole.index(" ", len(whole) * number // count) for number in range(count))
    pieces = (whole[start : start + 8 * WINDOW_TOKENS] for start in starts)
    return [tokenizer.encode(piece, add_special_tokens=False)[:WINDOW_TOKENS] for piece in pieces]


async def score_with_hf(model: str, windows: Ids, **settings: Any) -> tuple[list[float], int]:
    """Each window's mean loss, and the bytes of the weights."""
    engine = await open_engine(ChatSpec(model, devices=("cpu",), **settings))
    losses = []
    try:
        for window in windows:
            request = EngineRequest(tuple(window), Sampling(1, prompt_logprobs=0))
            first, *_ = [output async for output in engine.generate(request)]
            losses.append(-float(np.mean([entry.chosen for entry in first.prompt_logprobs])))
        return losses, engine.ranks()[0].weight_bytes
    finally:
        await engine.close()


def score_with_llama_cpp(model: str, windows: Ids, precision: str) -> tuple[list[float], int]:
    peer = LlamaCpp(model, precision, torch.get_num_threads(), 1, WINDOW_TOKENS)
    losses = []
    for window in windows:
        logits = torch.from_numpy(peer.logits(window))[:-1]
        losses.append(float(torch.nn.functional.cross_entropy(logits, torch.tensor(window[1:]))))
    return losses, converted(model, precision).stat().st_size


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--model", default=DEFAULT_CHAT_MODEL)
    parser.add_argument("--text", help="by default, books.txt.xz under ANTIPHON_TEST_DATA")
    parser.add_argument("--windows", type=int, default=16)
    options = parser.parse_args()
    model, windows = options.model, read_windows(options.model, options.text, options.windows)
    results = {
        "hf": asyncio.run(score_with_hf(model, windows)),
        "hf, int8": asyncio.run(score_with_hf(model, windows, quantization="int8")),
        "llama.cpp, f16": score_with_llama_cpp(model, windows, "f16"),
        "llama.cpp, Q8_0": score_with_llama_cpp(model, windows, "q8_0"),
    }
    print(f"{model}, {len(windows)} windows of {WINDOW_TOKENS} tokens\n")
    print(f"{'':18}{'MB':>6}{'perplexity':>12}  change, %")
    for name, (losses, size) in results.items():
        changes = 100 * (np.array(losses) - results["hf"][0])
        margin = 2 * changes.std(ddof=1) / len(changes) ** 0.5
        print(
            f"{name:18}{size / 1e6:6.0f}{np.exp(np.mean(losses)):12.3f}"
            f"  {changes.mean():+.2f} ± {margin:.2f}"
        )


if __name__ == "__main__":
    main()
