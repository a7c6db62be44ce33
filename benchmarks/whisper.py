"""Whisper over HTTP beside faster-whisper in int8, both at a beam of 5 on the same cores.

    python -m benchmarks.whisper [--model openai/whisper-base] [PART...]

They take turns on the same clips, one clip at a time. faster-whisper is handed decoded samples.
Both are told that the speech is English.
"""

import argparse
import io
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import soundfile

from antiphon.evaluation.manifest import ManifestClip, read_manifest
from antiphon.system.resources import usable_cores
from antiphon_client import Client
from antiphon_kernels.files import cache_dir
from benchmarks.manifests import keywords_beside, manifest_path, read_rows
from benchmarks.no_speech import RATE, no_speech
from benchmarks.served import System, acoustic_path, speech_server, take_turns
from benchmarks.transcript_scores import print_scores
from benchmarks.written_text import print_errors

PARTS = ("tokens", "clips", "keywords", "long", "languages", "no-speech")


def faster_whisper(model: str) -> Callable[..., str]:
    """From the same checkpoint, converted once."""
    from ctranslate2.converters import TransformersConverter
    from faster_whisper import WhisperModel

    folder = cache_dir() / "benchmarks" / f"ct2-{Path(model).name}"
    if not (folder / "model.bin").exists():
        files = ["tokenizer.json", "preprocessor_config.json"]
        TransformersConverter(model, copy_files=files).convert(
            str(folder), quantization="int8", force=True
        )
    peer = WhisperModel(str(folder), "cpu", compute_type="int8", cpu_threads=usable_cores())

    def transcribe(samples: np.ndarray, **options: object) -> str:
        options["language"] = "en"
        return "".join(segment.text for segment in peer.transcribe(samples, **options)[0]).strip()

    return transcribe


def clips_of(name: str, every: int = 1) -> tuple[list[ManifestClip], Path | None]:
    manifest = manifest_path(name)
    lists = keywords_beside(manifest)
    return read_manifest(manifest, keywords_file=lists)[::every], lists


def race(name: str, every: int, systems: dict[str, System]) -> None:
    clips, lists = clips_of(name, every)
    runs = take_turns(systems, clips, clips_per_turn=1)
    audio = sum(len(clip.samples(RATE)) for clip in clips) / RATE
    first = next(iter(runs.values())).seconds
    print(f"\n{name}: {len(clips)} clips, {audio:.0f} s")
    print(f"× real time, ratio{'WER':>24}   keywords found")
    for each, (texts, spent) in runs.items():
        print(f"{audio / spent:9.1f}{first / spent:7.2f}  ", end="")
        print_scores(each, clips, texts, lists)
    if (written := manifest_path(name).with_name("written.jsonl")).exists():
        for each, run in runs.items():
            print_errors(each, read_manifest(written)[::every], run.outputs)


def compare_tokens(model: str, clips: Sequence[ManifestClip]) -> None:
    from transformers import AutoFeatureExtractor, WhisperForConditionalGeneration

    from tests.service.speech.whisper.tiny import config_for, open_transcriber

    ours, description, _ = open_transcriber(model, "torch")
    theirs = WhisperForConditionalGeneration.from_pretrained(model, dtype="float32")
    extractor, config = (
        AutoFeatureExtractor.from_pretrained(model),
        config_for(description, beam_size=1),
    )
    same = 0
    for samples in (clip.samples(RATE) for clip in clips):
        [result] = ours.transcribe([samples], [config])
        [expected] = theirs.generate(**extractor(samples, sampling_rate=RATE, return_tensors="pt"))
        tokens = [token for word in result.hypotheses[0].words for token in word.tokens]
        spelled = description.vocab.spellings
        same += tokens == [token for token in expected.tolist() if spelled[token].strip()]
    print(
        f"Greedy in fp32 at the full context gives transformers' tokens on {same} of {len(clips)}"
    )


def detect_languages(client: Client) -> None:
    manifest = manifest_path("fleurs")
    for row in read_rows(manifest):
        result = client.transcribe(manifest.parent / row["audio_filepath"])
        print(f"{row['language']}: {result.language}", end="; ")
    print(
        f"\nThe last in English: {client.translate(manifest.parent / row['audio_filepath']).text}"
    )


def transcribe_no_speech(client: Client, peer: Callable[..., str]) -> None:
    samples, file = no_speech(), io.BytesIO()
    soundfile.write(file, samples, RATE, format="FLAC")
    print(f"Ten minutes with no speech: {client.transcribe(file.getvalue()).text!r}")
    primed = client.transcribe(file.getvalue(), prompt="Thanks for calling.", keywords=["Okafor"])
    print(f"With a prompt and a keyword: {primed.text!r}")
    print(f"faster-whisper with its VAD: {peer(samples, vad_filter=True)[:200]!r}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("parts", nargs="*", default=PARTS, help=", ".join(PARTS))
    parser.add_argument("--model", default="openai/whisper-base")
    parser.add_argument("--every", type=int, default=1, help="take every Nth clip")
    arguments = parser.parse_args()
    parts, every, peer = arguments.parts, arguments.every, faster_whisper(arguments.model)

    if "tokens" in parts:
        compare_tokens(arguments.model, clips_of("librispeech", 20)[0] + clips_of("fleurs", 5)[0])
    with speech_server(arguments.model) as server, Client(server.url) as client:
        print(f"{arguments.model} on {acoustic_path(server)}")
        peer(np.zeros(RATE, np.float32))

        def ours(clip: ManifestClip, with_keywords: bool = False) -> str:
            options = {"keywords": clip.keywords if with_keywords else (), "language": "en"}
            return client.transcribe(clip.path, text_format="verbatim", **options).text

        def hotwords(clip: ManifestClip) -> str:
            return peer(clip.samples(RATE), hotwords=", ".join(clip.keywords).lower())

        plain = {"faster-whisper": lambda clip: peer(clip.samples(RATE)), "Antiphon": ours}
        fused = {"keywords": partial(ours, with_keywords=True)}
        with_lists = "keywords" in parts
        if "clips" in parts or with_lists:
            race("earnings", every, plain | (fused if with_lists else {}))
            race(
                "librispeech",
                2 * every,
                plain | ({"hotwords": hotwords} | fused if with_lists else {}),
            )
        if "long" in parts:
            race("long", 1, plain)
        if "languages" in parts:
            detect_languages(client)
        if "no-speech" in parts:
            transcribe_no_speech(client, peer)


if __name__ == "__main__":
    main()
