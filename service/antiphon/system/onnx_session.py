"""Runs an ONNX model on the CPU, in a worker that holds nothing else."""

import os
import socket
from pathlib import Path

import onnxruntime

from antiphon.system.rank_status import RankStatus


def open_session(path: Path, threads: int) -> onnxruntime.InferenceSession:
    """For inputs of any length. What it raises has no base class but `Exception`."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.inter_op_num_threads = threads, 1
    options.enable_mem_pattern = False  # which is kept for each length of input
    options.log_severity_level = 4  # errors are raised as well
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return onnxruntime.InferenceSession(str(path), options, providers=["CPUExecutionProvider"])


class OnnxService:
    """The part of a `WorkerService` that is the same for all such models."""

    def __init__(self, part: str, path: Path, threads: int) -> None:
        self._paths = {part: f"onnx ({path.name})"}
        self._threads = threads
        self._passes = 0  # through the model, each with one input

    def ranks(self) -> list[RankStatus]:
        status = RankStatus(
            rank=0,
            pid=os.getpid(),
            host=socket.gethostname(),
            device="cpu",
            paths=self._paths,
            batches=self._passes,
            batch_items=self._passes,
            threads=self._threads,
        )
        return [status]

    def check(self) -> None:
        """It has no thread of its own that could have died."""

    async def close(self) -> None:
        """Nothing outlives a job."""
