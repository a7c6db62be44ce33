"""`antiphon mapping`: what each rank of a sharded model would hold."""

from typing import Annotated, Literal

import typer
from rich import box
from rich.console import Console
from rich.table import Table

from antiphon.chat.types import DEFAULT_CHAT_MODEL, ChatSpec
from antiphon.cli.flags.groups import option
from antiphon.parallel import Mapping


def mapping(
    model: Annotated[str, typer.Argument(help="A folder or a hub id.")] = DEFAULT_CHAT_MODEL,
    tp: Annotated[int, option("N", "Ranks that split each layer.", min=1)] = 1,
    pp: Annotated[int, option("N", "Pipeline stages.", min=1)] = 1,
    gpus_per_node: Annotated[int, option("N", "Ranks on each host.", min=1)] = 8,
    dtype: Annotated[
        Literal["bfloat16", "float16", "float32"],
        option(None, "The type of the weights and the KV cache."),
    ] = "bfloat16",
    context_length: Annotated[
        int | None, option("N", "Tokens of KV cache. Default: the model's context.", min=1)
    ] = None,
) -> None:
    """Show how a chat model would be split over devices, and the memory that each would need."""
    from antiphon.chat.engines.hf.layout.architecture import UnsupportedModel
    from antiphon.chat.engines.hf.layout.rank_config import make_rank_config, unshardable

    spec = ChatSpec(model, tp=tp, pp=pp)
    ranks = [Mapping(tp * pp, rank, gpus_per_node, tp, pp) for rank in range(tp * pp)]
    try:
        configs = [make_rank_config(spec, rank) for rank in ranks]
    except UnsupportedModel as reason:
        raise unshardable(spec, reason) from reason
    tokens = context_length or configs[0].scaling.context_length
    width = 4 if dtype == "float32" else 2

    headings = ("rank", "node", "device", "layers", "heads", "KV heads", "experts", "weights", "KV")
    table = Table(*headings, box=box.SIMPLE_HEAD, show_edge=False, padding=(0, 1, 0, 0))
    for rank, config in zip(ranks, configs, strict=True):
        parts = config.shard.describe()
        table.add_row(
            str(rank.rank),
            str(rank.node_rank),
            f"cuda:{rank.local_rank}",
            *(parts.get(name, "-") for name in ("layers", "heads", "kv_heads", "experts")),
            _size(width * config.shard.parameters),
            _size(width * config.shard.cache_values_per_token * tokens),
        )
    print(f"{model} at tp={tp}, pp={pp} in {dtype}, with a KV cache of {tokens:,} tokens\n")
    Console(width=120, highlight=False).print(table)

    for group in ranks[0].tp_groups:
        first, last = ranks[group[0]], ranks[group[-1]]
        if first.node_rank != last.node_rank:
            typer.echo(
                f"warning: the tp group of ranks {first.rank}-{last.rank} spans nodes "
                f"{first.node_rank}-{last.node_rank}, so every layer waits for the network twice. "
                f"Choose a tp that divides {gpus_per_node}, and use pp between nodes.",
                err=True,
            )


def _size(count: int) -> str:
    return f"{count / 2**30:.2f} GiB" if count >= 2**30 else f"{count / 2**20:.1f} MiB"
