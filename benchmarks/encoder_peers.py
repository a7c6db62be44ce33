"""How a Parakeet TDT model is run without Antiphon, as functions from 16 kHz audio to text.

    python -m benchmarks.encoder_peers [MODEL]

That makes the ONNX export ahead of time, which takes minutes and several times the model's size in
memory. It is kept in the cache folder. Both peers use as many threads as torch has.
"""

import hashlib
import sys
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from torch import Tensor, nn

from antiphon.speech.arrays import Samples
from antiphon_kernels.files import cache_dir

MODEL = "nvidia/parakeet-tdt-0.6b-v3"
RATE = 16_000
_FORMAT = 1

Transcriber = Callable[[Samples], str]


def transformers_fp32(source: str = MODEL) -> Transcriber:
    """The model's own `generate`, which is greedy."""
    processor, model = transformers.AutoProcessor.from_pretrained(source), _load(source)

    def transcribe(samples: Samples) -> str:
        inputs = processor.feature_extractor(samples, sampling_rate=RATE, return_tensors="pt")
        with torch.inference_mode(), warnings.catch_warnings(action="ignore"):
            tokens = model.generate(**inputs, return_dict_in_generate=True).sequences
        return str(processor.batch_decode(tokens, skip_special_tokens=True)[0])

    return transcribe


def onnx_int8(source: str = MODEL) -> Transcriber:
    """A plain export after `quantize_dynamic`, with a greedy loop in Python."""
    import onnxruntime

    processor = transformers.AutoProcessor.from_pretrained(source)
    config, folder = transformers.AutoConfig.from_pretrained(source), exported(source)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    options.add_session_config_entry("session.force_spinning_stop", "1")  # three pools take turns
    encoder, predictor, joint = (
        onnxruntime.InferenceSession(str(folder / f"{name}.onnx"), options)
        for name in ("encoder", "predictor", "joint")
    )
    zeros = np.zeros((config.num_decoder_layers, 1, config.decoder_hidden_size), np.float32)

    def predict(token: int, hidden: Any, cell: Any) -> Any:
        return predictor.run(None, {"token": np.array([[token]]), "hidden": hidden, "cell": cell})

    def transcribe(samples: Samples) -> str:
        inputs = processor.feature_extractor(samples, sampling_rate=RATE, return_tensors="pt")
        features = inputs.input_features[:, : inputs.attention_mask.sum()].numpy()
        [frames] = encoder.run(None, {"features": features})
        prediction, *state = predict(config.blank_token_id, zeros, zeros)
        tokens, time, symbols = [], 0, 0
        while time < frames.shape[1]:
            [[logits]] = joint.run(None, {"frame": frames[:, time], "prediction": prediction})
            token = int(logits[: config.vocab_size].argmax())
            duration = config.durations[logits[config.vocab_size :].argmax()]
            if token != config.blank_token_id:
                tokens.append(token)
                prediction, *state = predict(token, *state)
            symbols += 1
            if duration or token == config.blank_token_id or symbols == config.max_symbols_per_step:
                time, symbols = time + max(duration, 1), 0
        return str(processor.tokenizer.decode(tokens, skip_special_tokens=True, group_tokens=False))

    return transcribe


PEERS: dict[str, Callable[[str], Transcriber]] = {
    "transformers": transformers_fp32,
    "onnxruntime": onnx_int8,
}


class _Encoder(nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, features: Tensor) -> Any:
        return self.model.get_audio_features(features).pooler_output


class _Predictor(nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.decoder = model.decoder

    def forward(self, token: Tensor, hidden: Tensor, cell: Tensor) -> Any:
        output, state = self.decoder.lstm(self.decoder.embedding(token), (hidden, cell))
        return self.decoder.decoder_projector(output)[:, 0], *state


class _Joint(nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.joint = model.joint

    def forward(self, frame: Tensor, prediction: Tensor) -> Any:
        return self.joint(prediction, frame)


def exported(source: str = MODEL) -> Path:
    """The folder of the three int8 graphs, which are made if they are absent."""
    digest = hashlib.sha256(source.encode()).hexdigest()[:16]
    folder = cache_dir() / "benchmarks" / f"onnx-peer-{digest}-v{_FORMAT}"
    if not folder.is_dir():
        print(f"Exporting {source} to {folder}", file=sys.stderr)
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            _quantize(_export(source, Path(scratch)), Path(scratch, "int8")).rename(folder)
    return folder


def _load(source: str) -> Any:
    return transformers.AutoModelForTDT.from_pretrained(source, dtype=torch.float32).eval()


def _export(source: str, folder: Path) -> list[Path]:
    model = _load(source)
    config = model.config
    row = torch.zeros(1, config.decoder_hidden_size)
    state = row.repeat(config.num_decoder_layers, 1, 1)
    features = torch.zeros(1, 203, config.encoder_config.num_mel_bins)
    graphs = {
        "encoder": (_Encoder(model), {"features": features}),
        "predictor": (
            _Predictor(model),
            {"token": torch.zeros(1, 1, dtype=torch.int64), "hidden": state, "cell": state.clone()},
        ),
        "joint": (_Joint(model), {"frame": row, "prediction": row.clone()}),
    }
    for name, (module, inputs) in graphs.items():
        with warnings.catch_warnings(action="ignore"), torch.no_grad():
            torch.onnx.export(
                module.eval(),
                tuple(inputs.values()),
                str(folder / f"{name}.onnx"),
                dynamo=False,
                opset_version=17,
                input_names=list(inputs),
                dynamic_axes={"features": {1: "frames"}} if name == "encoder" else None,
            )
    return [folder / f"{name}.onnx" for name in graphs]


def _quantize(graphs: list[Path], folder: Path) -> Path:
    """The defaults, but convolutions stay in fp32: ONNX Runtime's integer ones are slower."""
    from onnxruntime.quantization import quantize_dynamic

    folder.mkdir()
    for graph in graphs:
        quantize_dynamic(graph, folder / graph.name, op_types_to_quantize=["MatMul", "LSTM"])
    return folder


if __name__ == "__main__":
    print(exported(*sys.argv[1:2]))
