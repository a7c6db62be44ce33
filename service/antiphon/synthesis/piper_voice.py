"""A Piper voice, on ONNX Runtime."""

import json
import re
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from antiphon.errors import StartupError, suggestion
from antiphon.synthesis.types import VoiceSpec
from antiphon.system.onnx_files import find_onnx_file
from antiphon.system.onnx_session import open_session
from antiphon_kernels.text.english import say_money
from antiphon_kernels.text.quantities import say_quantities

VOICES_REPOSITORY = "rhasspy/piper-voices"

_PIPER_NAME = re.compile(r"(([a-z]{2,3})_[A-Z]{2})-(\w+)-(x_low|low|medium|high)")
# Markdown's marks, Piper's [[ phonemes ]], and the control characters that command eSpeak.
_NOT_SAID = re.compile(
    r"^\s*(?:[-*•>]|#+)\s|(?<![\d\s])\*+|\*+(?![\d\s])|[_`\[\]\x00-\x1f\x7f-\x9f]"
)
_MOST_PHONEMES = 500  # at once; only a long string of digits comes near it
_PEAK = 0.9
_SENTENCE_PAUSE_SECONDS = 0.15


class Voice:
    """Any number of threads may call it at once."""

    def __init__(self, spec: VoiceSpec, threads: int) -> None:
        """Raises `StartupError`."""
        try:
            import piper
        except ImportError as error:
            raise StartupError(
                "speech synthesis needs Piper, which is optional since it is under the GPL: "
                "run `make install`, or pip install 'antiphon[voice]'"
            ) from error
        self.path, self.threads = _find_file(spec), threads
        try:
            config = piper.PiperConfig.from_dict(json.loads(Path(f"{self.path}.json").read_bytes()))
            self._voice = piper.PiperVoice(open_session(self.path, threads), config)
            speaker = _speaker_id(spec.speaker, config.speaker_id_map)
            self._settings = piper.SynthesisConfig(speaker_id=speaker)
            self.sample_rate: int = config.sample_rate
            self._is_english = config.espeak_voice.startswith("en")
            self.say("1.")
        except StartupError:
            raise
        except Exception as error:  # ONNX Runtime's share no base class
            cause = f"{type(error).__name__}: {error}".partition("\n")[0]
            raise StartupError(
                f"{self.path} and its .onnx.json are not a Piper voice that can be run ({cause})"
            ) from error

    def say(self, text: str) -> NDArray[np.float32]:
        """Mono samples, of which there are none if the text has no word."""
        text = " ".join(_NOT_SAID.sub(" ", text).split())
        if not any(map(str.isalnum, text)):
            return np.zeros(0, np.float32)
        if self._is_english:  # eSpeak reads "$5" as "dollar five"
            text = say_money(say_quantities(text))
        parts = [
            self._voice.phoneme_ids_to_audio(
                self._voice.phonemes_to_ids(phonemes[start : start + _MOST_PHONEMES]),
                self._settings,
            )
            for phonemes in self._voice.phonemize(text)
            for start in range(0, len(phonemes), _MOST_PHONEMES)
        ]
        pause = 0 if text.endswith((",", ";", ":")) or text[-1].isalnum() else 1
        silence = np.zeros(round(pause * _SENTENCE_PAUSE_SECONDS * self.sample_rate), np.float32)
        samples: NDArray[np.float32] = np.concatenate([*parts, silence])
        return samples * np.float32(_PEAK / np.abs(samples).max(initial=0.05))


def _find_file(spec: VoiceSpec) -> Path:
    if (name := _PIPER_NAME.fullmatch(spec.model)) and not Path(spec.model).exists():
        locale, language, speaker, quality = name.groups()
        file = f"{language}/{locale}/{speaker}/{quality}/{spec.model}.onnx"
        return find_onnx_file(VOICES_REPOSITORY, file, beside=".json")
    return find_onnx_file(spec.model, spec.file, beside=".json")


def _speaker_id(name: str | None, known: dict[str, int]) -> int | None:
    if name is not None and name not in known:
        some = ", ".join(list(known)[:10]) or "only one"
        raise StartupError(f"it has no speaker {name!r}, but {some}.{suggestion(name, known)}")
    return None if name is None else known[name]
