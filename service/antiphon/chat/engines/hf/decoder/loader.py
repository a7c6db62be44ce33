"""Building a rank's decoder from its slices of a checkpoint and of the adapters."""

from collections.abc import Iterable
from typing import NamedTuple

import torch
from torch import Tensor

from antiphon.chat.engines.hf.backends.reference import AttnSpec, Backend, Matrices
from antiphon.chat.engines.hf.decoder.lora import LoraWeights
from antiphon.chat.engines.hf.decoder.model import Decoder, Layer, Linear, Mlp, Moe
from antiphon.chat.engines.hf.decoder.rope import Rope
from antiphon.chat.engines.hf.layout.architecture import Architecture, UnsupportedModel
from antiphon.chat.engines.hf.layout.context_scaling import ContextScaling
from antiphon.chat.engines.hf.layout.shard import LayerShard, MlpShard, Projection, Shard, Slice
from antiphon.chat.model_files.checkpoint import Checkpoint
from antiphon.chat.model_files.lora_adapters import LoraAdapter
from antiphon.parallel import Mapping


class ModelWeights(NamedTuple):
    checkpoint: Checkpoint
    adapters: dict[str | None, LoraAdapter]
    dtype: torch.dtype | None = None  # to round them to; None keeps what the files have
    slots: int = 0  # for adapters that are loaded later
    slot_rank: int = 0
    quantized: bool = False  # to 8 bits, but for the routers and the adapters

    def check(self, architecture: Architecture) -> None:
        """Look at the keys of the whole model, so that every rank comes to the same conclusion."""
        whole = Shard(architecture, Mapping())
        modules = {piece.module for p in whole.projections() for piece in p.pieces}
        if missing := [m for m in sorted(modules) if f"{m}.weight" not in self.checkpoint]:
            raise UnsupportedModel(f"the checkpoint has no {missing[0]}.weight")
        projections = [p for layer in whole.layers.values() for p in layer.projections()]
        pieces = [piece for p in filter(None, (*projections, whole.head)) for piece in p.pieces]
        for adapter in self.adapters.values():
            if adapter.variant:
                raise UnsupportedModel(f"adapter {adapter.source} uses {adapter.variant}")
            if whole.head and whole.head_weights:
                self._check_head(adapter, whole.head.pieces[0], whole.head_weights.pieces[0])
            adapter.check_keys({piece.module for piece in pieces if piece.expert is None})

    def _check_head(self, adapter: LoraAdapter, head: Slice, stored: Slice) -> None:
        """Beside an output layer's factors PEFT saves that layer, which is nearly always ours."""
        key = adapter.factors.get(head.module, {}).get("A", "").replace(".lora_A.", ".base_layer.")
        if key in adapter.weights:
            sample = (slice(None, None, 97),)
            theirs = adapter.weights.read(key, head.shape, sample).float()
            ours = self.checkpoint.read(f"{stored.module}.weight", head.shape, sample).float()
            if not torch.allclose(theirs, ours, rtol=1e-2, atol=1e-4):
                raise UnsupportedModel(f"adapter {adapter.source} brings its own {head.module}")


def load_decoder(
    shard: Shard, scaling: ContextScaling, weights: ModelWeights, backend: Backend
) -> Decoder:
    loader = _Loader(shard, weights, backend)
    embedding = head = None
    if shard.embedding:
        embedding = loader.matrices([shard.embedding])
    if shard.head and shard.head_weights:
        shared = embedding if shard.head_weights == shard.embedding else None
        matrices = shared or loader.matrices([shard.head_weights])
        norm = loader.norm("model.norm", shard.architecture.hidden_size)
        head = norm, Linear(matrices, None, loader.lora([shard.head]))
    layers = [loader.layer(layer) for layer in shard.layers.values()]
    rope = Rope(shard.architecture, scaling, backend.device)
    return Decoder(shard, backend, rope, loader.adapters, embedding, layers, head, loader.bytes)


class _Loader:
    def __init__(self, shard: Shard, weights: ModelWeights, backend: Backend) -> None:
        self.bytes = 0
        self.adapters = LoraWeights(weights.adapters, weights.slots, weights.slot_rank)
        self._shard, self._weights, self._backend = shard, weights, backend

    def layer(self, layer: LayerShard) -> Layer:
        model, heads = self._shard.architecture, self._shard.heads
        norms = {role: self.norm(*place) for role, place in layer.norms.items()}
        qk_norm = torch.stack([norms["q"], norms["k"]]) if model.qk_norm else None
        moe = None
        if layer.router and model.experts:
            shared_gate = self._router(layer.shared_gate) if layer.shared_gate else None
            moe = Moe(
                self._router(layer.router), self._mlp(layer.experts), shared_gate, model.experts
            )
        return Layer(
            attention_norm=norms["attention"],
            qkv=self._linear([layer.qkv]),
            attention=AttnSpec(
                len(heads.query),
                len(heads.kv),
                model.head_dim,
                layer.window,
                qk_norm,
                model.norm_eps,
            ),
            out=self._linear([layer.out]),
            mlp_norm=norms["mlp"],
            mlp=self._mlp([layer.mlp]) if layer.mlp else None,
            moe=moe,
        )

    def norm(self, module: str, width: int) -> Tensor:
        weight = self._weights.checkpoint.read(f"{module}.weight", (width,))
        return self._vector(weight, torch.float32)

    def matrices(self, projections: list[Projection], exact: bool = False) -> Matrices:
        stacked = _joined(_joined(map(self._read, p.pieces))[None] for p in projections)
        if self._weights.quantized and not exact:
            return self._counted(self._backend.int8_matrices(stacked))
        return self._matrices(stacked)

    def lora(self, projections: list[Projection]) -> tuple[Matrices, Matrices] | None:
        return self.adapters.stack(projections, self._matrices)

    def _mlp(self, mlps: list[MlpShard]) -> Mlp:
        return Mlp(self._linear([m.gate_up for m in mlps]), self._linear([m.down for m in mlps]))

    def _router(self, projection: Projection) -> Linear:
        """It is small, and rounding it would send tokens to other experts."""
        return self._linear([projection], exact=True)

    def _linear(self, projections: list[Projection], exact: bool = False) -> Linear:
        bias = None
        if projections[0].bias:
            read = self._weights.checkpoint.read
            pieces = projections[0].pieces
            parts = (read(f"{p.module}.bias", p.shape[:1], p.region[:1]) for p in pieces)
            bias = self._vector(_joined(parts), self._backend.dtype)
        return Linear(self.matrices(projections, exact), bias, self.lora(projections))

    def _read(self, piece: Slice) -> Tensor:
        return self._weights.checkpoint.read(f"{piece.module}.weight", piece.shape, piece.region)

    def _matrices(self, weights: Tensor) -> Matrices:
        rounded = weights.to(self._weights.dtype or weights.dtype)
        return self._counted(self._backend.matrices(rounded))

    def _counted(self, matrices: Matrices) -> Matrices:
        self.bytes += matrices.nbytes
        return matrices

    def _vector(self, values: Tensor, dtype: torch.dtype) -> Tensor:
        vector = values.to(self._backend.device, dtype, copy=True)
        self.bytes += vector.nbytes
        return vector


def _joined(tensors: Iterable[Tensor]) -> Tensor:
    parts = list(tensors)
    return parts[0] if len(parts) == 1 else torch.cat(parts)
