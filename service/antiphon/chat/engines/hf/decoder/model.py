"""The decoder: one pipeline stage of it, as one tp rank holds it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from antiphon.chat.engines.hf.backends.batch import Batch
from antiphon.chat.engines.hf.backends.reference import (
    AttnSpec,
    Backend,
    FusedLayer,
    KvCache,
    Matrices,
    Rotation,
)
from antiphon.chat.engines.hf.decoder.lora import LoraWeights
from antiphon.chat.engines.hf.decoder.rope import Rope
from antiphon.chat.engines.hf.layout.architecture import MoeConfig
from antiphon.chat.engines.hf.layout.shard import Shard


class RowSpans(NamedTuple):
    """The rows of the input that each of a layer's matrices takes, as [matrices, 2]."""

    adapters: Tensor | None = None
    experts: Tensor | None = None


@dataclass
class Linear:
    weights: Matrices
    bias: Tensor | None
    lora: tuple[Matrices, Matrices] | None  # A and the scaled B, of every adapter

    def __call__(self, x: Tensor, spans: RowSpans) -> Tensor:
        out = self.weights(x) if spans.experts is None else self.weights.grouped(x, spans.experts)
        if self.bias is not None:
            out += self.bias
        if self.lora and spans.adapters is not None:
            a, b = self.lora
            out += b.grouped(a.grouped(x, spans.adapters), spans.adapters)
        return out


@dataclass
class Mlp:
    gate_up: Linear
    down: Linear


@dataclass
class Moe:
    router: Linear
    experts: Mlp  # this rank's, stacked
    shared_gate: Linear | None
    settings: MoeConfig


@dataclass
class Layer:
    attention_norm: Tensor
    qkv: Linear
    attention: AttnSpec
    out: Linear
    mlp_norm: Tensor
    mlp: Mlp | None
    moe: Moe | None


@dataclass
class Decoder:
    shard: Shard
    backend: Backend
    rope: Rope
    lora: LoraWeights
    embedding: Matrices | None  # on the first stage
    layers: list[Layer]
    head: tuple[Tensor, Linear] | None  # on the last: the final norm and the output layer
    weight_bytes: int
    all_reduce: Callable[[Tensor], Tensor] = lambda x: x  # sums over the tp group
    on_layer: Callable[[], None] = lambda: None
    fused_layers: list[FusedLayer] | None = None  # which serve steps that use no adapter

    @property
    def adapters(self) -> list[str | None]:
        return self.lora.names

    def new_caches(self, blocks: int) -> list[KvCache]:
        return [self.backend.new_cache(blocks, layer.attention) for layer in self.layers]

    def __call__(
        self,
        batch: Batch,
        caches: list[KvCache],
        hidden: Tensor | None = None,
        images: Tensor | None = None,
    ) -> Tensor:
        """The hidden state for the next stage or, on the last, this rank's part of the logits.

        `hidden` is [tokens, hidden_size] in float32 from the stage before, and is overwritten.
        `images` has a row for each negative token. Only rank 0 is given it.
        """
        model = self.shard.architecture
        if hidden is None:
            hidden = self._embed(batch.tokens, images)
        rotation = self.rope(batch.positions, batch.prompt_lengths)
        spans = self._adapter_spans(batch.adapters)
        if self.fused_layers and spans.adapters is None:
            update = None
            for fused_layer, cache in zip(self.fused_layers, caches, strict=True):
                fused_layer(hidden, cache, batch, rotation)
                self.on_layer()
        else:
            update = self._run_layers(hidden, caches, batch, rotation, spans)
        if self.head is None:
            return hidden if update is None else hidden.add_(update, alpha=model.residual_scale)
        norm, head = self.head
        x = self.backend.add_norm(hidden, update, model.residual_scale, norm, model.norm_eps)
        logits = head(x[batch.outputs], self._adapter_spans(batch.adapters[batch.outputs]))
        return logits if model.logits_divisor == 1 else logits / model.logits_divisor

    def _run_layers(
        self,
        hidden: Tensor,
        caches: list[KvCache],
        batch: Batch,
        rotation: Rotation,
        spans: RowSpans,
    ) -> Tensor | None:
        """Gives the last update, which the next norm adds to `hidden`."""
        model, backend = self.shard.architecture, self.backend
        scale, eps = model.residual_scale, model.norm_eps
        update = None
        for layer, cache in zip(self.layers, caches, strict=True):
            x = backend.add_norm(hidden, update, scale, layer.attention_norm, eps)
            x = backend.attend(layer.qkv(x, spans), layer.attention, cache, batch, rotation)
            update = self.all_reduce(layer.out(x, spans))
            x = backend.add_norm(hidden, update, scale, layer.mlp_norm, eps)
            update = self.all_reduce(self._feed_forward(layer, x, spans, batch.adapters))
            self.on_layer()
        return update

    def _embed(self, tokens: Tensor, images: Tensor | None) -> Tensor:
        assert self.embedding is not None
        vocab = self.shard.vocab
        own = tokens.clamp(vocab.start, vocab.stop - 1)
        rows = self.embedding.rows(own - vocab.start) * (own == tokens)[:, None]
        if images is not None:
            rows[tokens < 0] = images.to(rows)
        return self.all_reduce(rows) * self.shard.architecture.embedding_scale

    def _feed_forward(self, layer: Layer, x: Tensor, spans: RowSpans, adapters: Tensor) -> Tensor:
        if layer.moe is None:
            assert layer.mlp is not None
            return self._mlp(layer.mlp, x, spans)
        out = self._experts(layer.moe, x, spans, adapters)
        if layer.mlp and layer.moe.shared_gate:
            out += self._mlp(layer.mlp, x, spans) * layer.moe.shared_gate(x, spans).sigmoid()
        return out

    def _mlp(self, mlp: Mlp, x: Tensor, spans: RowSpans) -> Tensor:
        return mlp.down(self.backend.swiglu(mlp.gate_up(x, spans)), spans)

    def _experts(self, moe: Moe, x: Tensor, spans: RowSpans, adapters: Tensor) -> Tensor:
        """This rank's experts' share of the result. Shapes never depend on the routing."""
        per_token = moe.settings.per_token
        weights, chosen = moe.router(x, spans).softmax(-1, torch.float32).topk(per_token)
        if moe.settings.normalised:
            weights /= weights.sum(-1, keepdim=True)

        # Sort the (token, expert) pairs by expert, and by adapter within each expert.
        own, kinds = self.shard.experts, len(self.adapters) + 1
        keys, order = ((chosen - own[0]) * kinds + adapters[:, None]).flatten().sort()
        by_both = _spans(keys, len(own) * kinds).view(len(own), kinds, 2)
        by_expert = torch.stack([by_both[:, 0, 0], by_both[:, -1, 1]], 1)
        is_adapted = spans.adapters is not None
        by_adapter = by_both[:, :-1].reshape(-1, 2).contiguous() if is_adapted else None

        results = self._mlp(moe.experts, x[order // per_token], RowSpans(by_adapter, by_expert))
        results = torch.empty_like(results).index_copy_(0, order, results)
        return (results.view(*weights.shape, -1) * weights[:, :, None]).sum(1).to(x.dtype)

    def _adapter_spans(self, adapters: Tensor) -> RowSpans:
        count = len(self.adapters)
        # On a CPU a look costs nothing, and spares steps without adapters their multiplications.
        if not count or (adapters.is_cpu and bool((adapters == count).all())):
            return RowSpans()
        return RowSpans(_spans(adapters, count))


def _spans(keys: Tensor, count: int) -> Tensor:
    """Where each of 0 to `count` - 1 starts and stops in the sorted `keys`: [count, 2]."""
    wanted = torch.arange(count + 1, dtype=keys.dtype, device=keys.device)
    edges = torch.searchsorted(keys, wanted, out_int32=True)
    return torch.stack([edges[:-1], edges[1:]], 1)
