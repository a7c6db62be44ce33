"""pyctcdecode's saved decoders, which are also what a hub repository with an LM holds."""

import json
import shutil
from pathlib import Path

from antiphon_kernels.compat.alphabet import Alphabet
from antiphon_kernels.compat.language_model import PARAMETERS, LanguageModel
from antiphon_kernels.errors import DecodeError, LmError
from antiphon_kernels.files import read_text
from antiphon_kernels.lm_folders import FOLDER, SETTINGS

ALPHABET_FILE, _UNIGRAMS_FILE = "alphabet.json", "unigrams.txt"


def save(folder: Path, alphabet: Alphabet, model: LanguageModel | None) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    if model is not None:
        inner = folder / FOLDER
        inner.mkdir(exist_ok=True)
        copy = inner / model.path.name
        written = {copy.name, SETTINGS, _UNIGRAMS_FILE}
        if others := {path.name for path in inner.glob("[!.]*")} - written:
            raise LmError(f"{inner} holds {min(others)}, and may hold only one LM")
        if not (copy.exists() and copy.samefile(model.path)):
            shutil.copyfile(model.path, copy)
        (inner / SETTINGS).write_text(json.dumps(model.serializable_attrs), "utf-8")
        words = sorted(model.unigrams or model.ngrams.words)
        (inner / _UNIGRAMS_FILE).write_text("".join(f"{word}\n" for word in words), "utf-8")
    (folder / ALPHABET_FILE).write_text(alphabet.dumps(), "utf-8")


def load(folder: Path, unigram_encoding: str | None) -> tuple[Alphabet, LanguageModel | None]:
    text = read_text(folder / ALPHABET_FILE)
    try:
        alphabet = Alphabet.loads(text)
    except ValueError as error:
        raise DecodeError(f"{folder / ALPHABET_FILE}: {error}") from None
    inner = folder / FOLDER
    return alphabet, _load_model(inner, unigram_encoding) if inner.exists() else None


def _load_model(folder: Path, unigram_encoding: str | None) -> LanguageModel:
    unigrams = folder / _UNIGRAMS_FILE
    try:
        words = unigrams.read_text(unigram_encoding) if unigram_encoding else read_text(unigrams)
    except (OSError, LookupError, UnicodeError) as error:
        raise LmError(f"cannot read {unigrams} as {unigram_encoding}: {error}") from None
    model = LanguageModel(folder, words.removeprefix("\ufeff").split())
    text = read_text(folder / SETTINGS)
    try:
        parameters = json.loads(text)
        if not isinstance(parameters, dict) or parameters.keys() != set(PARAMETERS):
            raise DecodeError(f"this must be a JSON object with the keys {', '.join(PARAMETERS)}")
        model.reset_params(**parameters)
    except ValueError as error:
        raise LmError(f"{folder / SETTINGS}: {error}") from None
    return model
