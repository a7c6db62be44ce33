"""A checkpoint's weights in 8 bits, each made when it is first asked for, unless it is stored."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from antiphon.speech.networks.parakeet import HEADS
from antiphon.speech.networks.weights import PlainWeights
from antiphon.speech.runtimes.int8.matmul import (
    AS_IT_IS,
    LAYER_NORM,
    Int8Matrix,
    QuantizedWeights,
    new_rows,
    quantize_weights,
)
from antiphon.speech.runtimes.int8.vectors import LANES, Floats
from antiphon.speech.runtimes.threads import kernel_threads

# A hundredth of the multiplications, which would give a fifth of the squared error.
_UNROUNDED = ("encoder.subsampling.layers.", *HEADS.values())


class Int8Weights:
    def __init__(self, plain: PlainWeights, stored: dict[str, Tensor]) -> None:
        self.plain, self._stored = plain, stored

    def derived(self, name: str, make: Callable[[], Tensor]) -> Tensor:
        if name not in self._stored:
            self._stored[name] = make()
        return self._stored[name]

    def tensor(self, name: str) -> Tensor:
        return self.derived(name, lambda: self.plain.tensor(name))

    def norm(self, name: str, bias: bool = True) -> Floats:
        """A layer norm's gains and biases."""
        gains, biases = self.tensor(f"{name}.weight"), self.tensor(f"{name}.bias")
        return torch.stack([gains, biases * bias]).numpy()

    def linear(self, *names: str, bias: bool) -> nn.Module:
        if names[0].startswith(_UNROUNDED):
            return PlainWeights(self.tensor).linear(*names, bias=bias)
        return _Int8Linear(self.matrix(names, bias))

    def matrix(
        self,
        names: Sequence[str],
        bias: bool,
        first: int = AS_IT_IS,
        norm: str | None = None,
        folds_norm_bias: bool = False,
        scale: float = 1.0,
    ) -> Int8Matrix:
        """The layers side by side, after `first` or the named layer norm, times `scale`.

        A norm's bias that is folded into the layers' own is never rounded.
        """
        keys = [f"{names[0]}:{part}" for part in ("panels", "affine", "shape")]
        if keys[0] not in self._stored:
            weight, biases = self.plain.affine(names, bias)
            if folds_norm_bias:
                biases = nn.functional.linear(self.plain.tensor(f"{norm}.bias"), weight, biases)
            made = quantize_weights(weight.numpy(), None if biases is None else biases.numpy())
            parts = (made.panels, made.affine * np.float32(scale), np.array(made.shape))
            self._stored |= zip(keys, map(torch.from_numpy, parts), strict=True)
        panels, affine, shape = (self._stored[key].numpy() for key in keys)
        weights = QuantizedWeights(panels, affine, tuple(shape.tolist()))
        if norm:
            return Int8Matrix(weights, LAYER_NORM, self.norm(norm, bias=not folds_norm_bias))
        return Int8Matrix(weights, first)


class _Int8Linear(nn.Module):
    def __init__(self, matrix: Int8Matrix) -> None:
        super().__init__()
        self._matrix = matrix

    def forward(self, hidden: Tensor) -> Tensor:
        rows, outputs = hidden.flatten(0, -2), self._matrix.outputs
        if missing := -rows.shape[1] % LANES:
            rows = nn.functional.pad(rows, (0, missing))
        out = new_rows(len(rows), outputs)
        with kernel_threads() as threads:
            self._matrix(rows.contiguous().numpy(), out, threads)
        return torch.unflatten(torch.from_numpy(out)[:, :outputs], 0, hidden.shape[:-1])
