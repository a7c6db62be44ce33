import pytest

from antiphon.speech.runtimes.int16 import matmul
from antiphon_kernels import jit


@pytest.mark.parametrize("edited", ["antiphon.speech.runtimes.int16.tile", "antiphon_kernels.llvm"])
def test_a_kernel_is_cached_under_another_name_once_a_file_that_it_uses_is_edited(
    edited, tmp_path, monkeypatch
):
    before, find = jit.source_digest(matmul.__name__), jit._source_file
    kernels = [each.py_func for each in vars(matmul).values() if hasattr(each, "py_func")]
    own = [kernel for kernel in kernels if kernel.__module__ == matmul.__name__]
    assert own
    assert all(kernel.__qualname__.endswith(before) for kernel in own)

    (copy := tmp_path / "copy.py").write_text(find(edited).read_text() + "# an edit\n")
    monkeypatch.setattr(jit, "_source_file", lambda name: copy if name == edited else find(name))
    assert jit.source_digest.__wrapped__(matmul.__name__) != before
