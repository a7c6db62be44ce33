"""CTC and transducer decoding fused with n-gram language models."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from antiphon_kernels.errors import DecodeError, LmError
from antiphon_kernels.vocabulary import Vocabulary

if TYPE_CHECKING:
    from antiphon_kernels.ctc.decoder import CtcDecoder
    from antiphon_kernels.decoding.result import Result, Word
    from antiphon_kernels.fusion.keywords import Keywords
    from antiphon_kernels.lm import NGramLM
    from antiphon_kernels.transducer.decoder import TransducerDecoder
    from antiphon_kernels.transducer.network import TransducerNetwork

__all__ = [
    "CtcDecoder",
    "DecodeError",
    "Keywords",
    "LmError",
    "NGramLM",
    "Result",
    "TransducerDecoder",
    "TransducerNetwork",
    "Vocabulary",
    "Word",
]

# These import numba, which a process that only needs the errors should not wait for.
_LAZY = {
    "CtcDecoder": "ctc.decoder",
    "Keywords": "fusion.keywords",
    "NGramLM": "lm",
    "Result": "decoding.result",
    "TransducerDecoder": "transducer.decoder",
    "TransducerNetwork": "transducer.network",
    "Word": "decoding.result",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_LAZY[name]}"), name)
