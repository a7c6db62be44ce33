"""The weights that a transducer's search runs: its prediction network and its joint."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, NamedTuple, Self, get_args

import numpy as np
from numpy.typing import NDArray

from antiphon_kernels.decoding.inputs import as_float32
from antiphon_kernels.errors import DecodeError

Activation = Literal["relu", "tanh", "sigmoid"]


class Linear(NamedTuple):
    weight: NDArray[np.float32]  # [outputs, inputs]
    bias: NDArray[np.float32]  # [outputs]


class LstmLayer(NamedTuple):
    """The gates are in torch's order: input, forget, cell, output."""

    input_weight: NDArray[np.float32]  # [4 * width, width]
    hidden_weight: NDArray[np.float32]  # [4 * width, width]
    bias: NDArray[np.float32]  # [4 * width], the sum of torch's two


@dataclass(frozen=True, eq=False, repr=False)
class TransducerNetwork:
    """Make one for a model and share it: what back ends derive from it lives as long as it does.

        prediction = projector(lstm(embedding[blank, *tokens]))
        logits = head(activation(encoder frame + prediction))

    The logits are those of the labels, blank included, and then those of the durations.
    """

    # `from_tensors` reads only the tensors whose names start so.
    TENSOR_PREFIXES: ClassVar[tuple[str, ...]] = ("decoder.", "joint.")

    embedding: NDArray[np.float32]  # [labels, width]
    layers: tuple[LstmLayer, ...]
    projector: Linear
    head: Linear
    activation: Activation
    blank: int
    durations: tuple[int, ...]  # in frames; none for RNN-T
    max_symbols: int  # the most tokens at one frame

    def __post_init__(self) -> None:
        if self.activation not in get_args(Activation):
            names = ", ".join(get_args(Activation))
            raise DecodeError(f"the joint's activation must be {names}, not {self.activation!r}")
        if not 0 <= self.blank < self.labels:
            raise DecodeError(f"the blank is {self.blank}, but there are {self.labels} labels")
        if self.max_symbols < 1 or not self.layers or min(self.durations, default=0) < 0:
            raise DecodeError(
                "a transducer needs an LSTM layer, a symbol a frame, and no negative duration"
            )

    def __repr__(self) -> str:
        return f"TransducerNetwork({self.labels} labels, durations={self.durations})"

    @property
    def labels(self) -> int:
        return len(self.embedding)

    @property
    def width(self) -> int:
        """Of the LSTM, of the joint, and so of an encoder frame."""
        return int(self.embedding.shape[1])

    @classmethod
    def from_model(cls, model: Any) -> Self:
        """From a `ParakeetForTDT` or a `ParakeetForRNNT` of transformers."""
        return cls.from_tensors(model.state_dict(), model.config)

    @classmethod
    def from_tensors(cls, tensors: Mapping[str, Any], config: Any) -> Self:
        """From arrays or tensors by transformers' names, and its config or `config.json`'s dict."""
        settings = config if isinstance(config, Mapping) else config.to_dict()

        def setting(name: str) -> Any:
            if settings.get(name) is None:
                raise DecodeError(f"this is not a transducer's config: it has no {name}")
            return settings[name]

        def read(name: str, *shape: int) -> NDArray[np.float32]:
            if name not in tensors:
                raise DecodeError(f"the transducer's tensor {name} is missing")
            array = as_float32(tensors[name]).copy()  # so that the model or its file can go
            if array.shape != shape:
                raise DecodeError(f"{name} is {list(array.shape)}, not the config's {list(shape)}")
            if not np.isfinite(array).all():
                raise DecodeError(f"{name} has NaN or infinity")
            return array

        def linear(name: str, outputs: int) -> Linear:
            return Linear(read(f"{name}.weight", outputs, width), read(f"{name}.bias", outputs))

        def lstm_layer(index: int) -> LstmLayer:
            names = f"ih_l{index}", f"hh_l{index}"
            weights = [read(f"decoder.lstm.weight_{name}", 4 * width, width) for name in names]
            biases = [read(f"decoder.lstm.bias_{name}", 4 * width) for name in names]
            return LstmLayer(weights[0], weights[1], biases[0] + biases[1])

        labels, width = setting("vocab_size"), setting("decoder_hidden_size")
        durations = tuple(settings.get("durations") or ())
        return cls(
            embedding=read("decoder.embedding.weight", labels, width),
            layers=tuple(map(lstm_layer, range(setting("num_decoder_layers")))),
            projector=linear("decoder.decoder_projector", width),
            head=linear("joint.head", labels + len(durations)),
            activation=setting("hidden_act"),
            blank=setting("blank_token_id"),
            durations=durations,
            max_symbols=setting("max_symbols_per_step"),
        )
