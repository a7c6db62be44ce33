"""Giving a decoder its back end's fused layers, once one has agreed with the plain layer."""

from array import array
from dataclasses import replace

import torch

from antiphon.chat.engines.hf.backends.batch import pack
from antiphon.chat.engines.hf.backends.reference import DenseLayer, FusedLayer
from antiphon.chat.engines.hf.backends.selection import require_agreement
from antiphon.chat.engines.hf.decoder.model import Decoder, Layer
from antiphon.chat.engines.hf.scheduling.scheduler import Chunk
from antiphon.system.wording import first_line

_PROBE_TOKENS = 7


def fuse_layers(decoder: Decoder) -> list[str]:
    """Gives the reason if they failed their check."""
    if decoder.shard.mapping.tp_size > 1:  # the ranks meet in the middle of each layer
        return []
    fused = [each for layer in decoder.layers if (each := _fuse(decoder, layer))]
    if len(fused) < len(decoder.layers):
        return []
    try:
        _check(decoder, fused[0])
    except Exception as error:
        return [f"the fused layers failed their check ({first_line(error)})"]
    decoder.fused_layers = fused
    return []


def _fuse(decoder: Decoder, layer: Layer) -> FusedLayer | None:
    if layer.moe or not layer.mlp:
        return None
    linears = layer.qkv, layer.out, layer.mlp.gate_up, layer.mlp.down
    dense = DenseLayer(
        layer.attention_norm,
        layer.attention,
        layer.mlp_norm,
        [(linear.weights, linear.bias) for linear in linears],
        decoder.shard.architecture.residual_scale,
    )
    return decoder.backend.fuse(dense)


def _check(decoder: Decoder, fused: FusedLayer) -> None:
    plain = replace(decoder, layers=decoder.layers[:1], head=None)
    chunk = Chunk(array("i", [0] * _PROBE_TOKENS), 0, array("i", [0]), None, 0, None)
    batch = pack([chunk], decoder.adapters).to(decoder.backend.device)
    shape = _PROBE_TOKENS, decoder.shard.architecture.hidden_size
    hidden = torch.randn(shape, generator=torch.Generator().manual_seed(0))
    wanted, result = (
        each(batch, each.new_caches(1), hidden.to(decoder.backend.device, copy=True))
        for each in (plain, replace(plain, fused_layers=[fused]))
    )
    require_agreement("the first layer", result, wanted, decoder.backend.dtype)
