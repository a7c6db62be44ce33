import pytest

from antiphon.system import checkpoints


def sized(path, size):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("ab") as file:
        file.truncate(size)


@pytest.mark.parametrize(
    ("read", "unread"),
    [
        ("model-0000{}-of-00002.safetensors", "pytorch_model.bin"),
        ("model-0000{}-of-00002.safetensors", "consolidated.safetensors"),
        ("model.safetensors-0000{}-of-00002.safetensors", "model.fp16.safetensors"),
        ("pytorch_model-0000{}-of-00002.bin", "adapter.fra.safetensors"),
        ("{}.safetensors", "optimizer.bin"),
    ],
)
def test_a_checkpoint_in_two_formats_counts_once(tmp_path, read, unread):
    for name, size in ((read.format(1), 30), (read.format(2), 20), (unread, 55)):
        sized(tmp_path / name, size)
    assert checkpoints.checkpoint_bytes(str(tmp_path)) == 50


@pytest.mark.parametrize(
    ("config", "bits"),
    [('{"torch_dtype": "float16"}', 16), ('{"dtype": "float32"}', 32), ("[]", None), ("{", None)],
)
def test_a_checkpoints_precision_is_what_its_config_says(tmp_path, config, bits):
    sized(tmp_path / "model.safetensors", 40)
    (tmp_path / "config.json").write_text(config)
    assert checkpoints.checkpoint_size(str(tmp_path)) == (40, bits)


def test_the_precision_of_a_checkpoint_that_is_not_downloaded_is_known_too(tmp_path, monkeypatch):
    (config := tmp_path / "config.json").write_text('{"dtype": "float16"}')
    monkeypatch.setattr(checkpoints, "checkpoint_bytes", lambda model: 40)
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda *_, **__: str(config))
    assert checkpoints.checkpoint_size("org/name") == (40, 16)


@pytest.mark.parametrize(
    ("file", "model", "cause"),
    [
        ("m.gguf", "./m.gguf", "GGUF files cannot be loaded"),
        ("quantised/m.GGUF", "quantised", "GGUF files cannot be loaded"),
        ("parakeet.nemo", "parakeet.nemo", "NeMo files cannot be loaded"),
        ("m/model.safetensors", "m/model.safetensors", "it is a file; name the model"),
        ("m/config.json", "./n", "there is no such folder"),
    ],
)
def test_a_path_that_is_no_model_is_refused_for_what_it_is(
    tmp_path, monkeypatch, file, model, cause
):
    monkeypatch.chdir(tmp_path)
    sized(tmp_path / file, 1)
    assert checkpoints.why_not_a_model(model).startswith(cause)
    assert checkpoints.why_not_a_model("org/model") is None
