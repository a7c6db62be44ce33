"""pyctcdecode 0.5.0's interface, on the CPU beam search. Imports no torch.

transformers imports pyctcdecode itself, whichever decoder it is given. So where pyctcdecode is not
installed, importing this package also makes it answer to that name.
"""

import sys
from importlib.util import find_spec

from antiphon_kernels.compat import alphabet, constants, decoder, language_model
from antiphon_kernels.compat.alphabet import Alphabet
from antiphon_kernels.compat.decoder import BeamSearchDecoderCTC, build_ctcdecoder
from antiphon_kernels.compat.language_model import LanguageModel

__all__ = ["Alphabet", "BeamSearchDecoderCTC", "LanguageModel", "build_ctcdecoder"]

if "pyctcdecode" not in sys.modules and find_spec("pyctcdecode") is None:
    for _module in (sys.modules[__name__], alphabet, constants, decoder, language_model):
        sys.modules[_module.__name__.replace(__name__, "pyctcdecode")] = _module
