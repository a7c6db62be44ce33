"""A network exported once to ONNX, kept in the cache folder, and run by ONNX Runtime."""

import hashlib
import inspect
import logging
import shutil
import warnings
from collections.abc import Sequence
from pathlib import Path

import onnxruntime
import torch
from filelock import FileLock

from antiphon.speech.arrays import Frames, Samples
from antiphon.speech.networks import Network
from antiphon.speech.runtimes.base import padded
from antiphon_kernels.disk_cache import mark_used, trim
from antiphon_kernels.files import cache_dir

logger = logging.getLogger(__name__)

_FORMAT = 1  # raise it when the export or the choice of int8 layers changes
_FILE = "model.onnx"


class OnnxRuntime:
    def __init__(self, folder: Path, threads: int, *, int8: bool = False) -> None:
        self.paths = {"acoustic": "onnx-int8" if int8 else "onnx-fp32"}
        # An int8 layer scales its input by the whole batch's range, so clips must go alone.
        self._one_by_one = int8
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.enable_mem_pattern = False  # it would keep a plan for every length
        options.log_severity_level = 4  # errors are raised
        # Idle threads must not spin between batches, while the decoder and the gateway work.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        self._session = onnxruntime.InferenceSession(
            str(folder / _FILE), options, providers=["CPUExecutionProvider"]
        )

    def run(self, clips: Sequence[Samples]) -> list[Frames]:
        if self._one_by_one and len(clips) > 1:
            return [self.run([clip])[0] for clip in clips]
        samples, lengths = padded(clips)
        rows, frames = self._session.run(None, {"samples": samples, "lengths": lengths})
        return [row[:count] for row, count in zip(rows, frames, strict=True)]


def exported(network: Network, *, int8: bool = False, again: bool = False) -> Path:
    """The folder that holds this network's export, which is made if it is absent or `again`."""
    folder = cache_dir() / "onnx" / f"{_fingerprint(network)}-{'int8' if int8 else 'fp32'}"
    if folder.is_dir() and not again:
        mark_used(folder)
        return folder
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(folder.with_suffix(".lock")):  # replicas start together
        if again:
            shutil.rmtree(folder, ignore_errors=True)
        if not folder.is_dir():
            logger.info("exporting the acoustic model to %s", folder)
            unfinished = folder.with_suffix(".partial")
            shutil.rmtree(unfinished, ignore_errors=True)
            unfinished.mkdir()  # a folder, as the weights of a large model go in separate files
            try:
                if int8:
                    _quantise(exported(network, again=again) / _FILE, unfinished / _FILE)
                else:
                    _export(network, unfinished / _FILE)
                unfinished.rename(folder)
            finally:
                shutil.rmtree(unfinished, ignore_errors=True)
    trim(folder)
    return folder


def _fingerprint(network: Network) -> str:
    """A hash of the weights, the layers and the code that joins them."""
    digest = hashlib.sha256(f"{_FORMAT} {network}".encode())
    for source in sorted(Path(inspect.getfile(Network)).parent.glob("*.py")):
        digest.update(source.read_bytes())
    for tensor in network.state_dict().values():
        digest.update(tensor.contiguous().numpy().data)
    return digest.hexdigest()[:24]


def _export(network: Network, path: Path) -> None:
    size = 25 * network.hop
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        torch.onnx.export(
            network,
            (torch.zeros(2, size), torch.tensor([size, size // 2])),
            str(path),
            dynamo=False,  # the tracing exporter's graph runs faster
            opset_version=20,
            input_names=["samples", "lengths"],
            output_names=["output", "frames"],
            dynamic_axes={
                "samples": {0: "batch", 1: "size"},
                "lengths": {0: "batch"},
                "output": {0: "batch", 1: "time"},
                "frames": {0: "batch"},
            },
        )


def _quantise(source: Path, target: Path) -> None:
    import onnx
    from onnxruntime.quantization import quantize_dynamic

    nodes = onnx.load(source, load_external_data=False).graph.node
    chosen = [node.name for node in nodes if node.op_type == "MatMul" and _bears_int8(node.name)]
    quantize_dynamic(
        source,
        target,
        op_types_to_quantize=["MatMul"],
        nodes_to_quantize=chosen,
        per_channel=True,
        reduce_range=True,  # without VNNI, sums of full 8-bit terms saturate
        use_external_data_format=True,
    )


def _bears_int8(node: str) -> bool:
    return any(part in node for part in ("/widen/", "/mix/", "/query_key_value/", "/linear1/"))
