"""Runs senko, and scores its turns and ours. `benchmarks.speakers` starts it in .venv-peers."""

import json
import sys
from pathlib import Path

import kaldi_native_fbank as kaldi
import numpy as np
import senko
import soundfile
from pyannote.core import Annotation, Segment, Timeline
from pyannote.metrics.diarization import DiarizationErrorRate

RATE, BANDS = 16_000, 80


class Senko(senko.Diarizer):
    """Its own build of Kaldi's filter banks dies of an illegal instruction on some processors."""

    def _extract_fbank_features(self, audio, spans, *, sample_offset=0):
        clips = [audio[max(0, int(start * RATE)) : int(end * RATE)] for start, end in spans]
        features = [filter_banks(clip) for clip in clips]
        frames = np.array([len(each) for each in features])
        return np.concatenate(features).ravel(), frames, (frames.cumsum() - frames) * BANDS, BANDS


def filter_banks(clip):
    options = kaldi.FbankOptions()
    options.frame_opts.dither, options.mel_opts.num_bins = 0, BANDS
    computer = kaldi.OnlineFbank(options)
    computer.accept_waveform(RATE, clip)
    computer.input_finished()
    frames = np.array([computer.get_frame(n) for n in range(computer.num_frames_ready)], np.float32)
    return frames - frames.mean(axis=0)


def annotation(turns):
    result = Annotation()
    for number, turn in enumerate(turns):
        result[Segment(turn["start"], turn["end"]), number] = turn["speaker"]
    return result


def reference(audio):
    rows = [line.split() for line in Path(audio).with_suffix(".rttm").read_text().splitlines()]
    return [
        {"start": float(row[3]), "end": float(row[3]) + float(row[4]), "speaker": row[7]}
        for row in rows
    ]


def main():
    ours = json.loads(Path(sys.argv[1]).read_text())
    peer = Senko(device="cpu", warmup=False)
    theirs = {path: peer.diarize_samples(soundfile.read(path, dtype="float32")[0]) for path in ours}
    systems = {"Antiphon": ours}
    for kind in ("raw", "merged"):
        systems[f"senko, {kind}"] = {path: theirs[path][f"{kind}_segments"] for path in ours}
    print(f"{'':14} collar   DER  missed  false  confused")
    for collar in (0, 0.25):
        for name, turns in systems.items():
            metric = DiarizationErrorRate(collar=2 * collar)
            for path in ours:
                whole = Timeline([Segment(0, soundfile.info(path).duration)])
                metric(annotation(reference(path)), annotation(turns[path]), uem=whole)
            parts = [metric[part] for part in ("missed detection", "false alarm", "confusion")]
            shares = "".join(f"{100 * part / metric['total']:8.1f}" for part in parts)
            print(f"{name:14} {collar:6} {100 * abs(metric):5.1f}{shares}", flush=True)


if __name__ == "__main__":
    main()
