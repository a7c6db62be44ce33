"""What keywords and prompts do to the word error rate, and what a very long list costs.

    python -m benchmarks.keywords [--manifest FILE] [--lists FILE] [--text FILE]

The lists are JSON lines with each clip's `audio_filepath`, the `rare_words` that are said in it,
and a `biasing_list` that hides those among others. By default they lie beside the manifest.
"""

import argparse
import random
import time
from pathlib import Path

from antiphon.evaluation.wer import count_errors, plain_words
from antiphon_kernels import CtcDecoder, NGramLM, Vocabulary
from antiphon_kernels.fusion.keywords import Keywords
from antiphon_kernels.lm import load_builtin
from benchmarks.books_lms import word_lm
from benchmarks.decoding import BATCH_SIZE, Batch, Timed, batches, timed
from benchmarks.logits import Clips, load_clips
from benchmarks.manifests import manifest_path, rows_by_clip

_LONG_LIST = 20_000
_ROUNDS = 7


def _decode(decoder: CtcDecoder, inputs: list[Batch], lists: list[Keywords | None]) -> Timed:
    def texts(batch: Batch, start: int) -> list[str]:
        results = decoder.decode(*batch, keywords=lists[start : start + BATCH_SIZE])
        return [result.text for result in results]

    return timed(texts, [(batch, n * BATCH_SIZE) for n, batch in enumerate(inputs)], 1)


def _accuracy(
    name: str, decoder: CtcDecoder, clips: Clips, rows: list[dict[str, list[str]]]
) -> None:
    inputs, rare = batches(clips), [row["rare_words"] for row in rows]
    helps: dict[str, list[Keywords | None]] = {
        "nothing": [None] * len(rows),
        "lists": [decoder.compile_keywords(row["biasing_list"]) for row in rows],
        "previous text": [
            decoder.compile_keywords(prompt=text) for text in ["", *clips.texts[:-1]]
        ],
    }
    for help_name, lists in helps.items():
        texts = _decode(decoder, inputs, lists).outputs
        errors = count_errors(clips.texts, texts, rare)
        wanted = [set(plain_words(" ".join(words))) for words in rare]
        found = sum(len(w & set(plain_words(text))) for w, text in zip(wanted, texts, strict=True))
        recall = f"{found} of {sum(map(len, wanted))}"
        print(f"{name:16} {help_name:14} {errors.wer:5.2f} {recall:>11} {errors.other_errors:13}")


def _cost(decoder: CtcDecoder, clips: Clips, words: list[str]) -> None:
    rng, inputs = random.Random(0), batches(clips)
    phrases: set[str] = set()
    while len(phrases) < _LONG_LIST:
        phrases.add(" ".join(rng.choices(words, k=rng.randint(1, 3))))
    start = time.process_time()
    keywords = decoder.compile_keywords(sorted(phrases))
    building = time.process_time() - start
    rounds = [
        [_decode(decoder, inputs, [each] * len(clips.texts)).seconds for each in (None, keywords)]
        for _ in range(_ROUNDS)
    ]
    without, with_list = map(min, zip(*rounds, strict=True))
    print(
        f"\n{_LONG_LIST:,} phrases of 1 to 3 words build in {building:.2f} s. With the 4-gram, "
        f"decoding then takes {with_list / without:.2f} times as long as with none."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description="The gains and the cost of keywords.")
    parser.add_argument("--manifest", default="librispeech")
    parser.add_argument("--lists", type=Path)
    parser.add_argument("--text", help="what to build the word LM from")
    arguments = parser.parse_args()
    clips = load_clips(arguments.manifest)
    path = arguments.lists or manifest_path(arguments.manifest).with_name("keywords.jsonl")
    by_clip = rows_by_clip(path)
    rows = [by_clip[name] for name in clips.names]

    vocab = Vocabulary(clips.tokens, clips.blank)
    decoders = {
        "word 4-gram": CtcDecoder(vocab, NGramLM.load(word_lm(arguments.text)), threads=1),
        "en-us": CtcDecoder(vocab, load_builtin(), threads=1),
        "no LM": CtcDecoder(vocab, beam_size=16, threads=1),
        "no LM, greedy": CtcDecoder(vocab, beam_size=1, threads=1),
    }
    print(f"{'decoder':16} {'given':14}   WER  rare words  other errors")
    for name, decoder in decoders.items():
        _accuracy(name, decoder, clips, rows)
    _cost(decoders["word 4-gram"], clips, sorted({w for row in rows for w in row["biasing_list"]}))


if __name__ == "__main__":
    main()
