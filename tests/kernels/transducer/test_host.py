from antiphon_kernels.transducer.cpu.kernel import search_rows
from antiphon_kernels.transducer.host import compile_kernels
from tests.kernels.transducer.speaking import decode


def test_what_is_compiled_ahead_serves_another_model():
    compile_kernels()
    compiled = list(search_rows.signatures)
    assert decode("__H(i:2)__").text == "Hi"
    assert search_rows.signatures == compiled
