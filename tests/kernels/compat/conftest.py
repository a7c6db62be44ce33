import pytest

from tests.kernels.compat.cases import MODEL, ORDER
from tests.kernels.lm.plain import as_arpa


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("ANTIPHON_CACHE_DIR", str(tmp_path / "cache"))


@pytest.fixture(scope="session")
def arpa(tmp_path_factory):
    path = tmp_path_factory.mktemp("lm") / "words.arpa"
    path.write_text(as_arpa(MODEL, ORDER), encoding="utf-8")
    return str(path)
