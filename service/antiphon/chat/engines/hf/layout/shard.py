"""Which part of which checkpoint tensor a rank holds. Imports no torch.

The loader reads exactly this, and `antiphon mapping` adds it up.
"""

from collections.abc import Iterator
from typing import NamedTuple

from antiphon.chat.engines.hf.layout.architecture import Architecture, MoeConfig
from antiphon.parallel import Mapping

_NAMES = {
    "embedding": "model.embed_tokens",
    "head": "lm_head",
    "attention_norm": "input_layernorm",
    "mlp_norm": "post_attention_layernorm",
    "out": "self_attn.o_proj",
    "mlp": "mlp.{}",
    "expert": "mlp.experts.{}.{}",
    "router": "mlp.gate",
    "gate": "gate_proj",
    "up": "up_proj",
    "down": "down_proj",
}
_NUMBERED_MLP = {"gate": "w1", "up": "w3", "down": "w2"}
_RENAMED = {
    "internlm2": {
        "embedding": "model.tok_embeddings",
        "head": "output",
        "attention_norm": "attention_norm",
        "mlp_norm": "ffn_norm",
        "out": "attention.wo",
        "mlp": "feed_forward.{}",
        **_NUMBERED_MLP,
    },
    "mixtral": {
        "expert": "block_sparse_moe.experts.{}.{}",
        "router": "block_sparse_moe.gate",
        **_NUMBERED_MLP,
    },
    "granitemoe": {"router": "block_sparse_moe.router.layer"},
}


class Slice(NamedTuple):
    """A rectangle of one module's weight."""

    module: str
    shape: tuple[int, ...]  # of the whole weight: [outputs, inputs], or [experts, outputs, inputs]
    rows: range
    columns: range
    expert: int | None = None  # where one weight holds all the experts

    @property
    def region(self) -> tuple[int | slice, ...]:
        expert = () if self.expert is None else (self.expert,)
        return (*expert, *(slice(part.start, part.stop) for part in (self.rows, self.columns)))


class Projection(NamedTuple):
    """Pieces with the same inputs, stacked into one matrix."""

    pieces: list[Slice]
    bias: bool = False

    @property
    def size(self) -> int:
        return sum(len(piece.rows) * (len(piece.columns) + self.bias) for piece in self.pieces)


class MlpShard(NamedTuple):
    gate_up: Projection
    down: Projection


class LayerShard(NamedTuple):
    norms: dict[str, tuple[str, int]]  # role -> module, width
    qkv: Projection
    out: Projection
    mlp: MlpShard | None  # beside experts, the shared one
    router: Projection | None
    shared_gate: Projection | None
    experts: list[MlpShard]
    window: int | None

    def projections(self) -> Iterator[Projection]:
        yield from filter(None, (self.qkv, self.out, self.router, self.shared_gate))
        for mlp in filter(None, (self.mlp, *self.experts)):
            yield from mlp


class Shard:
    """Raises `ValueError` if the model is too small for the mapping."""

    def __init__(self, architecture: Architecture, mapping: Mapping) -> None:
        self.architecture, self.mapping = architecture, mapping
        self._names = _NAMES | _RENAMED.get(architecture.family, {})
        self.heads = mapping.tp_heads(architecture.num_heads, architecture.num_kv_heads)
        self.vocab = mapping.tp_slice(architecture.vocab_size)
        self.experts: list[int] = []
        if experts := architecture.experts:
            if experts.count < mapping.tp_size:
                raise ValueError(f"{experts.count} experts cannot fill {mapping.tp_size} tp ranks")
            self.experts = mapping.ep_experts(experts.count)
        self.layers = {i: self._layer(i) for i in mapping.pp_layers(architecture.num_layers)}

        def table(role: str) -> Projection:
            return Projection([self._rows(self._names[role], architecture.vocab_size, self.vocab)])

        self.embedding = table("embedding") if mapping.is_first_pp_rank() else None
        self.head = table("head") if mapping.is_last_pp_rank() else None
        self.head_weights = table("embedding") if self.head and architecture.tied else self.head

    def projections(self) -> Iterator[Projection]:
        """Every matrix that this rank stores."""
        if self.embedding:
            yield self.embedding
        if self.head_weights and self.head_weights != self.embedding:
            yield self.head_weights
        for layer in self.layers.values():
            yield from layer.projections()

    @property
    def parameters(self) -> int:
        norms = sum(width for layer in self.layers.values() for _, width in layer.norms.values())
        final_norm = self.architecture.hidden_size if self.head else 0
        return sum(projection.size for projection in self.projections()) + norms + final_norm

    @property
    def cache_values_per_token(self) -> int:
        return 2 * len(self.layers) * len(self.heads.kv) * self.architecture.head_dim

    def describe(self) -> dict[str, str]:
        parts = {
            "layers": list(self.layers),
            "heads": list(self.heads.query),
            "kv_heads": list(self.heads.kv),
            "experts": self.experts,
        }
        return {
            name: f"{items[0]}-{items[-1]}" if len(items) > 1 else str(items[0])
            for name, items in parts.items()
            if items
        }

    def _layer(self, index: int) -> LayerShard:
        model, names, prefix = self.architecture, self._names, f"model.layers.{index}."
        norms = {
            role: (prefix + names[f"{role}_norm"], model.hidden_size)
            for role in ("attention", "mlp")
        }
        if model.qk_norm:
            norms |= {x: (f"{prefix}self_attn.{x}_norm", model.head_dim) for x in "qk"}
        width, own = model.num_heads * model.head_dim, self._of_heads(self.heads.query)
        out = self._columns(prefix + names["out"], width, own, model.out_bias)

        mlp = router = shared_gate = None
        experts = []
        if model.experts and index in model.experts.layers:
            router = Projection([self._rows(prefix + names["router"], model.experts.count)])
            experts = [self._expert(prefix, expert, model.experts) for expert in self.experts]
            if size := model.experts.shared_size:
                mlp = self._mlp(prefix + "mlp.shared_expert.{}", size, self.mapping.tp_slice(size))
                shared_gate = Projection([self._rows(prefix + "mlp.shared_expert_gate", 1)])
        else:
            part = self.mapping.tp_slice(model.mlp_size)
            mlp = self._mlp(prefix + names["mlp"], model.mlp_size, part)
        qkv = Projection(self._qkv(prefix), model.qkv_bias)
        return LayerShard(norms, qkv, out, mlp, router, shared_gate, experts, model.windows[index])

    def _qkv(self, prefix: str) -> list[Slice]:
        model, (query, kv) = self.architecture, self.heads
        if model.family != "internlm2":
            parts = (("q", model.num_heads, query), *((x, model.num_kv_heads, kv) for x in "kv"))
            return [
                self._rows(f"{prefix}self_attn.{x}_proj", n * model.head_dim, self._of_heads(heads))
                for x, n, heads in parts
            ]
        # One weight holds, for each KV head in turn, its query heads, its key and its value.
        group = model.num_heads // model.num_kv_heads
        places = [head // group * (group + 2) + head % group for head in query]
        places += [head * (group + 2) + group + is_value for is_value in (0, 1) for head in kv]
        total = model.num_kv_heads * (group + 2) * model.head_dim
        rows = (self._of_heads(range(place, place + 1)) for place in places)
        return [self._rows(prefix + "attention.wqkv", total, part) for part in rows]

    def _mlp(self, pattern: str, size: int, part: range) -> MlpShard:
        gate, up, down = (pattern.format(self._names[role]) for role in ("gate", "up", "down"))
        bias = self.architecture.mlp_bias
        gate_up = Projection([self._rows(gate, size, part), self._rows(up, size, part)], bias)
        return MlpShard(gate_up, self._columns(down, size, part, bias))

    def _expert(self, prefix: str, expert: int, experts: MoeConfig) -> MlpShard:
        size, hidden = experts.size, self.architecture.hidden_size
        if self.architecture.family != "granitemoe":
            return self._mlp(prefix + self._names["expert"].format(expert, "{}"), size, range(size))

        def stacked(name: str, outputs: int, inputs: int) -> Projection:
            module, shape = f"{prefix}block_sparse_moe.{name}", (experts.count, outputs, inputs)
            return Projection([Slice(module, shape, range(outputs), range(inputs), expert)])

        return MlpShard(
            stacked("input_linear", 2 * size, hidden), stacked("output_linear", hidden, size)
        )

    def _rows(self, module: str, outputs: int, part: range | None = None) -> Slice:
        """Some or all outputs of a layer that reads the hidden state."""
        hidden = self.architecture.hidden_size
        rows = range(outputs) if part is None else part
        return Slice(module, (outputs, hidden), rows, range(hidden))

    def _columns(self, module: str, inputs: int, part: range, bias: bool) -> Projection:
        """Some inputs of a layer whose results the tp group sums. One rank adds the bias."""
        hidden = self.architecture.hidden_size
        piece = Slice(module, (hidden, inputs), range(hidden), part)
        return Projection([piece], bias and self.mapping.tp_rank == 0)

    def _of_heads(self, heads: range) -> range:
        dim = self.architecture.head_dim
        return range(heads.start * dim, heads.stop * dim)
