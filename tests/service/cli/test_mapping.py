import json
import math

import pytest
import typer
from hypothesis import given, settings
from hypothesis import strategies as st
from typer.testing import CliRunner

from antiphon.chat.engines.hf.layout.architecture import read_architecture
from antiphon.chat.engines.hf.layout.shard import Shard
from antiphon.cli.mapping import mapping
from antiphon.errors import StartupError
from antiphon.parallel import Mapping

MIXTRAL_8X7B = {
    "model_type": "mixtral",
    "vocab_size": 32000,
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "num_local_experts": 8,
    "num_experts_per_tok": 2,
    "max_position_embeddings": 32768,
}


def run(folder, *flags, **changes):
    (folder / "config.json").write_text(json.dumps(MIXTRAL_8X7B | changes))
    app = typer.Typer()
    app.command()(mapping)
    return CliRunner().invoke(app, [str(folder), *flags], catch_exceptions=False)


def test_the_layout_is_printed_from_the_config_alone(tmp_path):
    result = run(tmp_path, "--tp", "4", "--pp", "2", "--gpus-per-node", "4")
    last = " ".join(result.stdout.splitlines()[-1].split())
    assert last == "7 1 cuda:3 16-31 24-31 6-7 6-7 10.87 GiB 512.0 MiB"
    assert not result.stderr


def test_a_tp_group_across_nodes_is_warned_of(tmp_path):
    (warning,) = run(tmp_path, "--tp", "3", "--pp", "3").stderr.splitlines()
    assert "ranks 6-8 spans nodes 0-1" in warning


def test_what_cannot_be_sharded_is_refused_by_name(tmp_path):
    with pytest.raises(StartupError, match="8 experts cannot fill 16"):
        run(tmp_path, "--tp", "16")
    with pytest.raises(StartupError, match="architecture gpt2"):
        run(tmp_path, "--tp", "2", model_type="gpt2")


@settings(derandomize=True, deadline=None, database=None, max_examples=40)
@given(
    st.sampled_from(["llama", "internlm2", "mixtral", "granitemoe"]),
    st.integers(1, 4),
    st.integers(1, 3),
    st.integers(0, 3),
)
def test_every_weight_is_placed_exactly_once(family, tp, pp, spare):
    sizes = {
        "model_type": family,
        "vocab_size": 9 + spare,
        "hidden_size": 3,
        "head_dim": 2,
        "intermediate_size": 5 + spare,
        "num_hidden_layers": pp + spare,
        "num_attention_heads": 2 * (tp + spare),
        "num_key_value_heads": tp + spare,
        "num_local_experts": tp + spare,
    }
    model = read_architecture(MIXTRAL_8X7B | sizes, family)
    cells, shapes = {}, {}
    for rank in range(tp * pp):
        shard = Shard(model, Mapping(tp * pp, rank, 8, tp, pp))
        routers = [layer.router for layer in shard.layers.values()]  # every tp rank has them
        for piece in (x for p in shard.projections() if p not in routers for x in p.pieces):
            shapes[piece.module] = piece.shape
            own = [(piece.expert, row, column) for row in piece.rows for column in piece.columns]
            cells.setdefault(piece.module, []).extend(own)
    for module, placed in cells.items():
        assert len(placed) == len(set(placed)) == math.prod(shapes[module])
