"""The default model over HTTP, with default settings: its accuracy, and its speed beside its peers.

    python -m benchmarks.transcription [MANIFEST] [--every 2] [--text FILE] [--timed 30]

Keywords come from `keywords.jsonl` or `terms.txt` beside the manifest, and `--text` becomes a word
LM. A manifest whose rows have a `language` is scored for each, beside transformers, and neither is
told it.

For the speed, the peers and the server take turns on the same clips, one clip at a time. The peers
search greedily, with no keywords, and are handed decoded samples.
"""

import argparse
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np

from antiphon.evaluation.manifest import ManifestClip, read_manifest
from antiphon_client import Client
from benchmarks import transcript_scores as scores
from benchmarks.acoustic import spread
from benchmarks.manifests import keywords_beside, manifest_path, read_rows
from benchmarks.served import DEFAULT_MODEL, System, acoustic_path, speech_server, take_turns
from benchmarks.transducer import never_said

RATE = 16_000
CLIPS_PER_TURN = 3
LM = "own"

Setting = Callable[[ManifestClip], dict[str, object]]  # a request's options


def settings_for(clips: Sequence[ManifestClip], has_lm: bool) -> dict[str, Setting]:
    unsaid = never_said([clip.text for clip in clips])
    settings: dict[str, Setting] = {
        "greedy": lambda clip: {"beam_size": 1},
        "plain": lambda clip: {},
    }
    if any(clip.keywords for clip in clips):
        settings["keywords"] = lambda clip: {"keywords": clip.keywords}
        settings["1,000 never said"] = lambda clip: {"keywords": unsaid}
    if has_lm:
        settings["LM"] = lambda clip: {"lm": LM}
        settings["keywords, LM"] = lambda clip: {"keywords": clip.keywords, "lm": LM}
    return settings


def transcribe(client: Client, setting: Setting, clip: ManifestClip) -> str:
    return client.transcribe(clip.path, **setting(clip)).text


def score_languages(
    client: Client, model: str, clips: Sequence[ManifestClip], languages: list[str]
) -> None:
    from benchmarks.encoder_peers import transformers_fp32

    peer = transformers_fp32(model)
    print(f"{'':6}{'WER':>8}{'transformers':>14}")
    for language in dict.fromkeys(languages):
        own = [clip for clip, code in zip(clips, languages, strict=True) if code == language]
        results = [client.transcribe(clip.path) for clip in own]
        wer = partial(scores.word_error_rate, [clip.text for clip in own])
        ours = wer([result.text for result in results], language)
        theirs = wer([peer(clip.samples(RATE)) for clip in own], language)
        named = [result.language for result in results]
        print(f"{language:6}{ours:8.2f}{theirs:14.2f}   named {named}")


def race(systems: dict[str, System], clips: Sequence[ManifestClip]) -> None:
    for system in systems.values():
        system(clips[0])
    runs = take_turns(systems, clips, CLIPS_PER_TURN)
    audio, base = (
        sum(len(clip.samples(RATE)) for clip in clips) / RATE,
        runs["transformers"].seconds,
    )
    print(f"Times real time on {len(clips)} clips ({audio:.0f} s), and the ratio to the first")
    for name, (_, spent) in runs.items():
        print(f"{name:18}{audio / spent:6.1f}{base / spent:7.2f}")


def peers(model: str, clips: Sequence[ManifestClip]) -> dict[str, System]:
    from benchmarks.encoder_peers import PEERS

    samples = {clip: clip.samples(RATE) for clip in clips}

    def run(peer: Callable[[np.ndarray], str], clip: ManifestClip) -> str:
        return peer(samples[clip])

    return {name: partial(run, load(model)) for name, load in PEERS.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("manifest", nargs="?", default="librispeech")
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--every", type=int, default=1, help="take every Nth clip, from the first")
    parser.add_argument("--text", type=Path, help="what to build a word LM from")
    parser.add_argument("--timed", type=int, default=30, help="clips for the speeds; 0 for none")
    parser.add_argument("--accuracy", action=argparse.BooleanOptionalAction, default=True)
    arguments = parser.parse_args()

    manifest = manifest_path(arguments.manifest)
    lists = keywords_beside(manifest)
    clips = read_manifest(manifest, keywords_file=lists)[:: arguments.every]
    languages = [row.get("language", "") for row in read_rows(manifest)][:: arguments.every]
    settings = settings_for(clips, has_lm=arguments.text is not None)

    with speech_server(arguments.model) as server, Client(server.url) as client:
        print(f"{len(clips)} clips on {acoustic_path(server)}")
        if arguments.text:
            client.put_lm(LM, arguments.text)
        systems = {name: partial(transcribe, client, each) for name, each in settings.items()}
        if arguments.accuracy and all(languages):
            score_languages(client, arguments.model, clips, languages)
        elif arguments.accuracy:
            print(f"{'':18}{'WER':>6}   keywords found")
            with ThreadPoolExecutor(2) as pool:
                for name, system in systems.items():
                    scores.print_scores(name, clips, list(pool.map(system, clips)), lists)
        if arguments.timed:
            timed = [clips[index] for index in spread(len(clips), arguments.timed)]
            race(peers(arguments.model, timed) | systems, timed)


if __name__ == "__main__":
    main()
