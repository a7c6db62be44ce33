"""llama.cpp through its C API, as `install_llama_cpp.sh` builds it for this processor."""

import subprocess
import sys
from pathlib import Path

import numpy as np
from huggingface_hub import snapshot_download
from numpy.typing import NDArray

from benchmarks.books_lms import PEERS
from benchmarks.chat_engine import Ids
from benchmarks.logits import cache_folder

_BUILD = PEERS.parent / "llama.cpp"


def converted(model: str, precision: str) -> Path:
    """The model as GGUF, by llama.cpp's own converter."""
    gguf = cache_folder() / f"{model.strip('./').replace('/', '--')}-{precision}.gguf"
    if not gguf.exists():
        files = ["*.json", "*.safetensors", "merges.txt", "*.model"]
        folder = model if Path(model).is_dir() else snapshot_download(model, allow_patterns=files)
        unfinished = gguf.with_suffix(".part")
        script = _BUILD / "source/vendor/llama.cpp/convert_hf_to_gguf.py"
        command = [sys.executable, script, folder, "--outtype", precision, "--outfile", unfinished]
        subprocess.run(command, check=True, capture_output=True)
        unfinished.rename(gguf)
    return gguf


class LlamaCpp:
    def __init__(self, model: str, precision: str, threads: int, streams: int, context: int):
        if not (_BUILD / "complete").exists():
            raise SystemExit(f"there is no {_BUILD}: run benchmarks/install_llama_cpp.sh")
        sys.path.append(str(_BUILD))
        import llama_cpp as api
        from llama_cpp._logger import set_verbose

        set_verbose(False)
        api.llama_backend_init()
        gguf = bytes(converted(model, precision))
        loaded = api.llama_model_load_from_file(gguf, api.llama_model_default_params())
        settings = api.llama_context_default_params()
        settings.n_ctx, settings.n_seq_max = context * streams, streams
        settings.n_threads = settings.n_threads_batch = threads
        self._api, self._vocab = api, api.llama_vocab_n_tokens(api.llama_model_get_vocab(loaded))
        self._context = api.llama_init_from_model(loaded, settings)
        self._batch = api.llama_batch_init(settings.n_batch, 0, 1)

    def answer(self, prompts: Ids, count: int) -> Ids:
        """Greedily, in one batch. The prompts are of one length."""
        pieces, start, steps = prompts, 0, []
        for _ in range(count):
            steps.append([int(row.argmax()) for row in self._decode(pieces, start)])
            pieces, start = [[token] for token in steps[-1]], start + len(pieces[0])
        return [list(tokens) for tokens in zip(*steps, strict=True)]

    def logits(self, ids: list[int]) -> NDArray[np.float32]:
        """[tokens, vocab]"""
        return np.stack(self._decode([ids], 0, every_token=True))

    def _decode(
        self, pieces: Ids, start: int, every_token: bool = False
    ) -> list[NDArray[np.float32]]:
        api, batch = self._api, self._batch
        if not start:
            api.llama_memory_clear(api.llama_get_memory(self._context), False)
        rows = [(s, i, token) for s, piece in enumerate(pieces) for i, token in enumerate(piece)]
        batch.n_tokens = len(rows)
        for row, (stream, offset, token) in enumerate(rows):
            batch.token[row], batch.pos[row], batch.n_seq_id[row] = token, start + offset, 1
            batch.seq_id[row][0] = stream
            batch.logits[row] = every_token or offset == len(pieces[stream]) - 1
        if api.llama_decode(self._context, batch):
            raise RuntimeError("llama_decode failed")
        wanted = (row for row in range(len(rows)) if batch.logits[row])
        pointers = (api.llama_get_logits_ith(self._context, row) for row in wanted)
        return [np.ctypeslib.as_array(pointer, (self._vocab,)) for pointer in pointers]
