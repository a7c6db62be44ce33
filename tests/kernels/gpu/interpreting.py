"""Sets a fresh process up for Triton's interpreter, which must be chosen before Triton loads."""

import os
from types import SimpleNamespace


def start_interpreter():
    os.environ["TRITON_INTERPRET"] = "1"
    import triton.language
    from triton.runtime import interpreter

    # It swaps in its own operations at every call of a function, which is most of its time.
    # This process only interprets, so once is enough.
    tl = triton.language
    interpreter._patch_lang(SimpleNamespace(__globals__={"tl": tl, "core": tl.core}))
    interpreter._patch_lang = lambda function: SimpleNamespace(restore=lambda: None)
