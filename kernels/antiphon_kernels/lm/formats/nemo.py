"""Reads the `.nemo` archives that NeMo's NGPU-LM saves."""

import io
import pickle
import re
import tarfile
from pathlib import PurePosixPath
from typing import Any

import numpy as np
from numpy.typing import NDArray

from antiphon_kernels.lm.automaton.layout import ARC, STATE, Automaton
from antiphon_kernels.lm.automaton.validation import find_defect
from antiphon_kernels.lm.formats.compiled import CompiledLm
from antiphon_kernels.lm.formats.input_file import InputFile
from antiphon_kernels.vocabulary import Vocabulary

_CONFIG, _WEIGHTS = "model_config.yaml", "model_weights.ckpt"
_LOWEST = -1e4  # what NeMo itself puts for minus infinity
_SIZES = ("num_states", "num_arcs", "max_order", "vocab_size")


def read_nemo(source: InputFile, vocab: Vocabulary) -> CompiledLm:
    members = _members(source)
    # The settings are flat, and not worth a dependency on a YAML parser.
    config = dict(re.findall(r"^(\w+): *(\S+)", members[_CONFIG].decode(errors="replace"), re.M))
    if not all(config.get(key, "").isdecimal() for key in _SIZES):
        raise source.error("this .nemo archive does not hold an n-gram LM")
    state_count, arc_count, order, token_count = (int(config[key]) for key in _SIZES)
    if token_count not in (len(vocab) - 1, len(vocab)):
        raise source.error(
            f"this LM is over {token_count} tokens, but the speech model has {len(vocab) - 1} "
            "besides its blank"
        )
    start = int(config.get("separate_bos_state", "true").lower() == "true")
    try:
        arrays = _arrays(members[_WEIGHTS])
        states, arcs = _records(arrays, state_count, arc_count)
        finals = arrays["final_weights"][:state_count].astype(np.float32).clip(min=_LOWEST)
        automaton = Automaton(states, arcs, finals, start)
        if defect := find_defect(automaton, token_count, order):
            raise ValueError(defect)
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise source.error(f"the .nemo LM is damaged: {error}") from None
    return CompiledLm(_with_blank(automaton, vocab, token_count), order, arc_count, b"", vocab)


def _members(source: InputFile) -> dict[str, bytes]:
    members = {}
    try:
        with tarfile.open(fileobj=io.BytesIO(source.read()), mode="r:") as archive:
            for member in archive:
                name = PurePosixPath(member.name).name
                if name in (_CONFIG, _WEIGHTS) and member.isfile():
                    source.check_size(member.size)
                    if file := archive.extractfile(member):
                        members[name] = file.read()
    except tarfile.TarError as error:
        raise source.error(f"the archive is damaged: {error}") from None
    if len(members) < 2:
        raise source.error(f"this archive is no .nemo LM, which holds {_CONFIG} and {_WEIGHTS}")
    return members


def _arrays(checkpoint: bytes) -> dict[str, NDArray[Any]]:
    import torch

    try:
        tensors = torch.load(io.BytesIO(checkpoint), map_location="cpu", weights_only=True)
        if any(t.numel() > len(checkpoint) for t in tensors.values()):
            raise ValueError("a tensor is larger than the file")
        return {name: tensor.detach().numpy() for name, tensor in tensors.items()}
    except (pickle.UnpicklingError, RuntimeError, EOFError, OSError):
        raise ValueError("its weights are not a plain dictionary of tensors") from None


def _records(
    arrays: dict[str, NDArray[Any]], state_count: int, arc_count: int
) -> tuple[NDArray[np.void], NDArray[np.void]]:
    spans, labels = arrays["start_end_arcs"][:state_count], arrays["ilabels"][:arc_count]
    states, arcs = np.zeros(len(spans), STATE), np.zeros(len(labels), ARC)
    states["first_arc"] = spans[:, 0]
    states["arc_count"] = spans[:, 1] - spans[:, 0]
    states["backoff"] = arrays["backoff_to_states"][:state_count]
    states["backoff_weight"] = arrays["backoff_weights"][:state_count].clip(min=_LOWEST)
    arcs["label"] = labels
    arcs["weight"] = arrays["arcs_weights"][:arc_count].clip(min=_LOWEST)
    arcs["target"] = arrays["to_states"][:arc_count]
    if (states["first_arc"][1:][states["arc_count"][1:] > 0] < states["arc_count"][0]).any():
        raise ValueError("its states share arcs")
    return states, arcs


def _with_blank(automaton: Automaton, vocab: Vocabulary, token_count: int) -> Automaton:
    """NeMo's labels leave the blank out, unless the LM was made with room for it."""
    states, arcs = automaton.states, automaton.arcs
    if token_count < len(vocab):
        arcs["label"] += arcs["label"] >= vocab.blank
        arcs = np.insert(arcs, vocab.blank, np.zeros((), ARC))
        states["first_arc"][1:] += 1
        states["arc_count"][0] += 1
    arcs[vocab.blank] = (vocab.blank, -np.inf, 0)
    return automaton._replace(arcs=arcs)
