"""wav2vec2 and its close relatives, rebuilt over their own weights to be exact under padding.

Four things see across time and so must respect each clip's length: the input's normalisation,
the first convolution's group norm, the positional convolution and attention.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from antiphon.speech.networks.base import Network, framed, may_loop, within
from antiphon.speech.networks.layers import Convolution, Dense
from antiphon_kernels.interruption import pause_point

_MODEL_TYPES = ("wav2vec2", "hubert", "unispeech", "unispeech-sat")
_NORMALISE_EPSILON = 1e-7  # as in the feature extractor

# From queries, keys and values, each [batch, heads, frames, head size].
Attention = Callable[[Tensor, Tensor, Tensor], Tensor]


def supports(config: Any) -> bool:
    """Whether a model has no part that `Wav2Vec2` lacks."""
    return (
        config.model_type in _MODEL_TYPES
        and config.hidden_act == config.feat_extract_activation == "gelu"
        and not getattr(config, "add_adapter", False)
        and not getattr(config, "conv_pos_batch_norm", False)
    )


class Wav2Vec2(Network):
    def __init__(self, model: Any, extractor: Any) -> None:
        super().__init__()
        body = model.base_model
        self.normalise = bool(extractor.do_normalize)
        self.front_end = FrontEnd(body.feature_extractor.conv_layers)
        self.hop, self.min_samples = self.front_end.hop, self.front_end.reach
        self.projection_norm = getattr(body.feature_projection, "layer_norm", nn.Identity())
        self.projection = Dense(body.feature_projection.projection)
        self.positions = Convolution(body.encoder.pos_conv_embed.conv, gelu=True)
        self.norm_first = bool(model.config.do_stable_layer_norm)
        self.norm = body.encoder.layer_norm
        self.layers = nn.ModuleList(
            EncoderLayer(layer, self.norm_first) for layer in body.encoder.layers
        )
        self.head = model.lm_head

    def frame_count(self, samples: int) -> int:
        return max((samples - self.min_samples) // self.hop + 1, 0)

    def forward(self, samples: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        frames = ((lengths + self.hop - self.min_samples) // self.hop).clamp(min=0)
        lengths = lengths.clamp(min=self.min_samples)
        if self.normalise:
            samples = _normalised(samples, lengths)
        features = self.front_end(samples, lengths).float()  # [batch, frames, channels]

        kept = frames.clamp(min=1)
        valid = within(kept, features.shape[1])
        hidden = self.projection(self.projection_norm(features)).float()
        hidden = torch.where(valid[:, :, None], hidden, 0.0)
        hidden = hidden + self.positions(hidden)[:, : hidden.shape[1]]
        if not self.norm_first:
            hidden = self.norm(hidden)
        attention: Attention
        if may_loop(samples):
            attention = partial(_attend_row_by_row, kept.tolist())
        else:
            mask = torch.where(valid, 0.0, -math.inf)[:, None, None].to(
                self.projection.weight.dtype
            )
            attention = partial(functional.scaled_dot_product_attention, attn_mask=mask)
        for layer in self.layers:
            pause_point()
            hidden = layer(hidden, attention)
        if self.norm_first:
            hidden = self.norm(hidden)
        return self.head(hidden).log_softmax(-1), frames


def _attend_row_by_row(frames: list[int], query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    """Attention that never sees padding. A mask changes its rounding, and bf16 magnifies that."""
    attended = torch.zeros_like(query)
    for row, count in enumerate(frames):
        own = (slice(row, row + 1), slice(None), slice(count))
        attended[own] = functional.scaled_dot_product_attention(query[own], key[own], value[own])
    return attended


def _normalised(samples: Tensor, lengths: Tensor) -> Tensor:
    valid = within(lengths, samples.shape[1])
    count = lengths[:, None].double()  # in float64, padding cannot change even the rounding
    mean = torch.where(valid, samples, 0.0).double().sum(1, keepdim=True) / count
    centred = torch.where(valid, samples - mean.float(), 0.0)
    variance = (centred * centred).double().sum(1, keepdim=True) / count
    return centred / (variance.float() + _NORMALISE_EPSILON).sqrt()


class FrontEnd(nn.Module):
    """The convolutions that turn [batch, samples] into [batch, frames, channels].

    The first one's output is 100 times the size of the audio, and passes over it cost as much as
    the arithmetic. So its group norm is folded into its weights, after which nothing here sees
    across time, and on the CPU the audio goes through in tiles that stay in the cache.
    """

    TILE_FRAMES = 100

    def __init__(self, layers: Any) -> None:
        super().__init__()
        self.first = layers[0].conv
        self.group_norm: nn.GroupNorm | None = None
        norms = [getattr(layer, "layer_norm", None) for layer in layers]
        if isinstance(norms[0], nn.GroupNorm):
            self.group_norm = norms[0]
            self.rest = nn.Sequential(
                *(Convolution(layer.conv, gelu=True) for layer in layers[1:]),
            )
        else:
            self.rest = nn.Sequential(_NormAndGelu(layers[0].layer_norm))
            for layer in layers[1:]:
                self.rest.append(Convolution(layer.conv, gelu=False))
                self.rest.append(_NormAndGelu(layer.layer_norm))
        strides = [layer.conv.stride[0] for layer in layers]
        self.hop = math.prod(strides)
        self.reach = 1 + sum(
            (layer.conv.kernel_size[0] - 1) * math.prod(strides[:index])
            for index, layer in enumerate(layers)
        )

    def forward(self, samples: Tensor, lengths: Tensor) -> Tensor:
        width, stride = self.first.kernel_size[0], self.first.stride[0]
        patches = framed(samples, width, stride)  # [batch, steps, width]
        weight = self._first_weight(patches, (lengths - width) // stride + 1)
        patches = functional.pad(patches, (0, 1), value=1.0)  # the column that meets the bias
        if not may_loop(samples):
            return self._convolve(patches, weight)

        steps_per_frame = self.hop // stride
        steps_in_reach = (self.reach - width) // stride + 1
        step = self.TILE_FRAMES * steps_per_frame
        size = step - steps_per_frame + steps_in_reach
        starts = range(0, patches.shape[1] - steps_in_reach + 1, step)
        rows = [
            torch.cat([self._convolve(row[:, at : at + size], row_weight) for at in starts], dim=1)
            for row, row_weight in zip(patches.split(1), weight.split(1), strict=True)
        ]
        return torch.cat(rows)

    def _convolve(self, patches: Tensor, weight: Tensor) -> Tensor:
        pause_point()
        hidden = patches @ weight  # [batch, steps, channels]
        if self.group_norm is not None:
            hidden = functional.gelu(hidden)
        output: Tensor = self.rest(hidden)
        return output

    def _first_weight(self, patches: Tensor, steps: Tensor) -> Tensor:
        """Each row's first convolution as [batch, width + 1, channels], the bias last."""
        weight = self.first.weight[:, 0].T  # [width, channels]
        if self.group_norm is None:
            bias = torch.zeros_like(weight[0]) if self.first.bias is None else self.first.bias
            return torch.cat([weight, bias[None]]).expand(patches.shape[0], -1, -1)

        # A channel is linear in the patches, so its mean and variance over time follow from
        # theirs. Neighbouring samples nearly cancel in a high-pass channel: hence float64.
        weight = weight.double()
        valid = within(steps, patches.shape[1])[:, :, None]
        patches = torch.where(valid, patches, 0.0).double()
        count = steps[:, None, None].double()
        mean = patches.sum(1, keepdim=True) / count  # [batch, 1, width]
        covariance = patches.transpose(1, 2) @ patches / count - mean.transpose(1, 2) * mean
        variance = ((covariance @ weight) * weight).sum(1, keepdim=True)  # [batch, 1, channels]
        scale = self.group_norm.weight.double() / (variance + self.group_norm.eps).sqrt()
        shift = self.group_norm.bias.double() - (mean @ weight) * scale
        return torch.cat([weight * scale, shift], dim=1).float()


class _NormAndGelu(nn.Module):
    def __init__(self, norm: nn.LayerNorm) -> None:
        super().__init__()
        self.norm = norm

    def forward(self, hidden: Tensor) -> Tensor:
        return functional.gelu(self.norm(hidden.float()))


class EncoderLayer(nn.Module):
    """One transformer layer over [batch, frames, features]."""

    def __init__(self, layer: Any, norm_first: bool) -> None:
        super().__init__()
        attention = layer.attention
        self.norm_first = norm_first
        self.heads, self.head_size = attention.num_heads, attention.head_dim
        self.query_key_value = Dense(attention.q_proj, attention.k_proj, attention.v_proj)
        # The keys' bias adds the same to all of a query's scores, which softmax ignores. Training
        # lets it grow until, in half precision, it drowns the rest: so it is left out.
        assert self.query_key_value.bias is not None
        self.query_key_value.bias.chunk(3)[1].zero_()
        self.mix = Dense(attention.out_proj)
        self.attention_norm = layer.layer_norm
        self.widen = Dense(layer.feed_forward.intermediate_dense, gelu=True)
        self.narrow = Dense(layer.feed_forward.output_dense)
        self.feed_forward_norm = layer.final_layer_norm
        self.adapter: nn.Module | None = getattr(layer, "adapter_layer", None)  # MMS has these

    def forward(self, hidden: Tensor, attention: Attention) -> Tensor:
        if self.norm_first:
            hidden = hidden + self._attend(self.attention_norm(hidden), attention)
            hidden = hidden + self.narrow(self.widen(self.feed_forward_norm(hidden)))
        else:
            hidden = self.attention_norm(hidden + self._attend(hidden, attention))
            hidden = self.feed_forward_norm(hidden + self.narrow(self.widen(hidden)))
        output: Tensor = hidden if self.adapter is None else hidden + self.adapter(hidden)
        return output

    def _attend(self, hidden: Tensor, attention: Attention) -> Tensor:
        query, key, value = (
            part.reshape(hidden.shape[0], -1, self.heads, self.head_size).transpose(1, 2)
            for part in self.query_key_value(hidden).split(self.heads * self.head_size, dim=-1)
        )
        mixed: Tensor = self.mix(attention(query, key, value).transpose(1, 2).reshape(hidden.shape))
        return mixed
