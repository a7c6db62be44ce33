"""Choosing a back end. A fast one is used only after it has agreed with plain torch here."""

from array import array

import torch
from torch import Tensor

from antiphon.chat.engines.hf.backends.batch import pack
from antiphon.chat.engines.hf.backends.reference import AttnSpec, Backend, Matrices, Rotation
from antiphon.chat.engines.hf.layout.shard import Shard
from antiphon.chat.engines.hf.scheduling.scheduler import Chunk
from antiphon.system.wording import first_line

_TOLERANCE = {torch.float32: 1e-4, torch.float16: 5e-3, torch.bfloat16: 4e-2}
# Two sequences, as (start, length) for each step: prompts, a mixed step, then single tokens.
_PROBE_STEPS = (((0, 70), (0, 5)), ((70, 1), (5, 37)), ((71, 1), (42, 1)))
_PROBE_BLOCKS = ((4, 0, 2), (3, 1))


def choose_backend(
    shard: Shard, device: torch.device, dtype: torch.dtype, weights: torch.dtype
) -> tuple[Backend, list[str]]:
    """The fastest correct back end for this rank's shapes, and why a faster one was not used."""
    model, heads = shard.architecture, shard.heads
    norm = torch.linspace(0.5, 1.5, 2 * model.head_dim, device=device).view(2, -1)
    attention = AttnSpec(
        len(heads.query),
        len(heads.kv),
        model.head_dim,
        window=40 if any(model.windows) else None,
        qk_norm=norm if model.qk_norm else None,
        norm_eps=model.norm_eps,
    )
    try:
        backend = _fast_backend(device, dtype)
        compare(backend, attention, model.hidden_size, weights)
    except Exception as error:
        kernels = "Triton" if device.type == "cuda" else "numba"
        cause = first_line(f"{type(error).__name__}: {error}")
        return Backend(device, dtype), [f"the {kernels} kernels failed their check ({cause})"]
    return backend, []


def compare(backend: Backend, attention: AttnSpec, hidden: int, weights: torch.dtype) -> None:
    """Raise unless every operation of `backend` agrees with plain torch."""
    expected = probe(Backend(backend.device, backend.dtype), attention, hidden, weights)
    for name, result in probe(backend, attention, hidden, weights).items():
        require_agreement(name, result, expected[name], backend.dtype)


def require_agreement(name: str, result: Tensor, wanted: Tensor, dtype: torch.dtype) -> None:
    error = float((result.float() - wanted.float()).abs().max() / wanted.float().abs().max())
    if not error <= _TOLERANCE[dtype]:
        raise ArithmeticError(f"{name} is off by {error:.2g} of its range")


def _fast_backend(device: torch.device, dtype: torch.dtype) -> Backend:
    if device.type == "cuda":
        from antiphon.chat.engines.hf.backends.gpu.backend import TritonBackend

        return TritonBackend(device, dtype)
    from antiphon.chat.engines.hf.backends.cpu.backend import CpuBackend

    return CpuBackend()


def probe(
    backend: Backend, attention: AttnSpec, hidden: int, weights: torch.dtype
) -> dict[str, Tensor]:
    """The result of every operation on fixed random input."""
    generator = torch.Generator().manual_seed(0)

    def random(*shape: int, dtype: torch.dtype = backend.dtype) -> Tensor:
        return torch.randn(shape, generator=generator).to(backend.device, dtype)

    def matrices(groups: int) -> Matrices:
        if weights == torch.int8:
            return backend.int8_matrices(random(groups, 70, hidden))
        return backend.matrices(random(groups, 70, hidden, dtype=weights))

    x, state = random(21, hidden), random(21, hidden, dtype=torch.float32)
    spans = torch.tensor([[1, 19], [19, 19], [19, 20]], dtype=torch.int32, device=backend.device)
    table = matrices(1)
    results = {
        "the norm": backend.add_norm(state, x, 0.5, random(hidden, dtype=torch.float32), 1e-5),
        "the residual": state,
        "SwiGLU": backend.swiglu(4 * random(21, 2 * 72)),
        "the matrix multiplication": table(x),
        "the embedding": table.rows(spans.flatten() * 3),
        "the grouped multiplication": matrices(3).grouped(x, spans),
    }
    cache = backend.new_cache(5, attention)
    for number, step in enumerate(_PROBE_STEPS):
        chunks = [
            Chunk(array("i", [0] * length), start, array("i", blocks), None, 0, None)
            for (start, length), blocks in zip(step, _PROBE_BLOCKS, strict=True)
        ]
        batch = pack(chunks, []).to(backend.device)
        count, dim = len(batch.tokens), attention.head_dim
        angles = random(count, dim // 2, dtype=torch.float32)
        scale = (1 + batch.positions / 100) * dim**-0.5
        qkv = random(count, (attention.heads + 2 * attention.kv_heads) * dim)
        rotation = Rotation(angles.cos(), angles.sin(), scale)
        results[f"attention {number}"] = backend.attend(qkv, attention, cache, batch, rotation)
    return results
