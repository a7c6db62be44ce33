"""Written text against what people wrote, with letter case and digits counted.

    python -m benchmarks.written_text [--model MODEL]

Punctuation, fillers and stutters are stripped from both sides, by rules of this file's own. NeMo's
inverse normaliser is run on the verbatim text, in the peers' environment.
`benchmarks.whisper` counts faster-whisper's errors in the same way.
"""

import argparse
import json
import re
import subprocess
from collections import Counter
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from difflib import SequenceMatcher
from functools import partial

from antiphon.evaluation.manifest import ManifestClip, read_manifest
from antiphon.evaluation.wer import WordErrors
from antiphon.speech.text.writer import write_text
from antiphon_client import Client
from benchmarks.books_lms import peer
from benchmarks.manifests import manifest_path
from benchmarks.served import DEFAULT_MODEL, speech_server

_FILLER_OR_FRAGMENT = re.compile(r"(?i)\b(?:u+[hm]+|erm?|ah|h?mm+)\b|\b\w+-(?=\s|$)")
_WORD = re.compile(r"[$€]?\w+(?:[.,:'’]\w+)*%?")


def scored_words(text: str) -> list[str]:
    """A sentence's first capital does not count: what comes before it may have been stripped."""
    words = _WORD.findall(_FILLER_OR_FRAGMENT.sub("", text))
    for size in (1, 2, 3):
        for at in reversed(range(len(words) - 2 * size + 1)):
            lowered = [word.lower() for word in words[at : at + 2 * size]]
            if lowered[:size] == lowered[size:]:
                del words[at + size : at + 2 * size]
    return [word.lower() if not at and word.istitle() else word for at, word in enumerate(words)]


def print_errors(name: str, clips: Sequence[ManifestClip], texts: Sequence[str]) -> None:
    errors = WordErrors()
    for clip, text in zip(clips, texts, strict=True):
        errors.add(scored_words(clip.text), scored_words(text))
    print(f"{name:16}{errors.errors:5} errors as written{errors.wer:7.2f}%", flush=True)


def changes(before: str, after: str) -> list[str]:
    old, new = (_WORD.findall(text.lower()) for text in (before, after))
    return [
        f"{' '.join(old[a:b])} -> {' '.join(new[c:d])}"
        for kind, a, b, c, d in SequenceMatcher(None, old, new, autojunk=False).get_opcodes()
        if kind != "equal"
    ]


def by_nemo(texts: Sequence[str]) -> list[str]:
    command = [peer("python"), "-m", "benchmarks.written_text_peer"]
    return json.loads(subprocess.check_output(command, input=json.dumps(texts), text=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--model", default=DEFAULT_MODEL)
    arguments = parser.parse_args()

    clips = read_manifest(manifest_path("earnings").with_name("written.jsonl"))
    books = read_manifest(manifest_path("librispeech"))
    with speech_server(arguments.model) as server, Client(server.url) as client:

        def transcribe(each: Sequence[ManifestClip], form: str) -> list[str]:
            with ThreadPoolExecutor(4) as pool:
                results = pool.map(
                    partial(client.transcribe, text_format=form), (c.path for c in each)
                )
                return [result.text for result in results]

        calls, read = (
            {form: transcribe(each, form) for form in ("verbatim", "written")}
            for each in (clips, books)
        )
    normalised = by_nemo(calls["verbatim"] + read["verbatim"])
    calls["NeMo"] = normalised[: len(clips)]
    rewritten = {"Antiphon": read["written"], "NeMo": normalised[len(clips) :]}
    for name, texts in calls.items():
        print_errors(name, clips, texts)

    def report(name: str, pairs: Iterable[tuple[str, str]]) -> None:
        found = Counter(change for pair in pairs for change in changes(*pair))
        print(f"\nLibriSpeech, {name}: {found.total()} changes\n", *found, sep="\n  ")

    for name, texts in rewritten.items():
        report(name, zip(read["verbatim"], texts, strict=True))
    report(
        "Antiphon on the references", ((c.text, write_text(c.text.lower(), "en")) for c in books)
    )


if __name__ == "__main__":
    main()
