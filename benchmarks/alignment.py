"""Long recordings aligned to their texts, whole, with a sentence missing, and with one added.

Word starts are compared with those of the words that the same model recognises.
"""

import argparse
import statistics
import time

from rapidfuzz.distance import LCSseq

from antiphon_client import Client
from benchmarks.manifests import manifest_path, read_rows
from benchmarks.served import DEFAULT_MODEL
from tests.service.running import Server

ADDED = "The committee of the whole house then voted on the price of winter wheat in the north."
LOW_CONFIDENCE = 0.5


def bare(words):
    return ["".join(filter(str.isalnum, word.word.lower())) for word in words]


def offsets(aligned, recognised):
    """Of each word that both have."""
    return [
        abs(aligned[block.a + n].start - recognised[block.b + n].start)
        for block in LCSseq.editops(bare(aligned), bare(recognised)).as_matching_blocks()
        for n in range(block.size)
    ]


def measure(client: Client, audio, sentences: list[str]) -> None:
    began = time.perf_counter()
    recognised = client.transcribe(audio, text_format="verbatim").words
    plain = time.perf_counter() - began
    middle = len(sentences) // 2
    before, after = sentences[:middle], sentences[middle:]
    first = len(" ".join(before).split())
    for name, text, added in (
        ("whole", sentences, 0),
        ("one missing", before + after[1:], 0),
        ("one added", [*before, ADDED, *after], len(ADDED.split())),
    ):
        began = time.perf_counter()
        words = client.align(audio, " ".join(text)).words
        ratio = (time.perf_counter() - began) / plain
        assert [word.word for word in words] == " ".join(text).split()
        spoken, unspoken = words[:first] + words[first + added :], words[first : first + added]
        if name == "whole":
            whole = spoken
        kept = whole[:first] + whole[len(whole) - len(spoken) + first :]
        moved = max(abs(one.start - other.start) for one, other in zip(kept, spoken, strict=True))
        apart = sorted(offsets(spoken, recognised))
        low = [
            sum(word.confidence < LOW_CONFIDENCE for word in each) for each in (spoken, unspoken)
        ]
        print(
            f"{audio.stem:20} {name:12} median {1000 * statistics.median(apart):.0f} ms, "
            f"{sum(each <= 0.08 for each in apart) / len(apart):.1%} within 80 ms; "
            f"moved at most {1000 * moved:.0f} ms; unsure: {low[0]} of {len(spoken)} spoken "
            f"and {low[1]} of {added} added words; {ratio:.2f} times a transcription's time",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=DEFAULT_MODEL)
    manifest = manifest_path("long")
    flags = ("--speech-model", parser.parse_args().model, "--chat-model", "none")
    with Server("", *flags) as server, Client(server.url) as client:
        for row in read_rows(manifest):
            sentences = [segment["text"] for segment in row["segments"]]
            measure(client, manifest.parent / row["audio_filepath"], sentences)


if __name__ == "__main__":
    main()
