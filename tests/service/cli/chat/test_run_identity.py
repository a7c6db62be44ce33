import pytest

from antiphon.cli.chat.run_identity import RunIdentity


@pytest.mark.parametrize("changed", ["base/model.safetensors", "lora/adapter_model.bin", "t.jinja"])
def test_a_run_is_known_by_its_files_and_not_by_their_paths(tmp_path, monkeypatch, changed):
    def stamp(prefix="", **more):
        loading = {"adapter": prefix + "lora", "prompt_template": prefix + "t.jinja", **more}
        run = RunIdentity(prefix + "base", loading, [])
        return run.settings, run.weights

    monkeypatch.chdir(tmp_path)
    for folder in ("base", "lora"):
        (tmp_path / folder).mkdir()
    (tmp_path / "t.jinja").touch()
    (tmp_path / changed).write_text("one")
    first = stamp()
    assert stamp("./", tp=2, engine="hf") == first != stamp(dtype="bfloat16")
    (tmp_path / changed).write_text("two")
    assert stamp() != first
