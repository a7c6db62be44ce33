"""One rank's part in a step: take the hidden state, run its layers, pass it on or sample."""

import json
from pathlib import Path
from tempfile import TemporaryDirectory

from torch import Tensor

from antiphon.chat.engines.hf.backends.batch import pack
from antiphon.chat.engines.hf.decoder.model import Decoder
from antiphon.chat.engines.hf.runner import step_messages
from antiphon.chat.engines.hf.runner.cuda_graphs import DecodeGraphs
from antiphon.chat.engines.hf.runner.sampler import sample, score
from antiphon.chat.engines.hf.scheduling.scheduler import Chunk
from antiphon.chat.engines.hf.scheduling.sequence import SampledToken
from antiphon.chat.model_files.lora_adapters import LoraAdapter
from antiphon.errors import StartupError
from antiphon.parallel.group import RankGroup

_LOAD_ADAPTER = b"load adapter"  # in place of a step
_ADAPTER_FILES = ("adapter_config.json", "adapter_model.safetensors")


class ModelRunner:
    """Rank 0 calls `launch` and `collect`, and every other rank calls `follow`."""

    def __init__(self, decoder: Decoder, group: RankGroup, blocks: int) -> None:
        self.decoder, self.group, self.blocks = decoder, group, blocks
        self.caches = decoder.new_caches(blocks + decoder.backend.capturable)  # one for padding
        self.graphs: DecodeGraphs | None = None
        self._sampler = group.mapping.tp_groups[-1][0]  # the rank that has the logits
        self._sampled: list[SampledToken] = []

    def launch(self, chunks: list[Chunk], images: Tensor | None = None) -> None:
        """Start a step on every rank, and do this rank's part. Chunks are in adapter order."""
        self._broadcast(chunks)
        with self.decoder.backend.stepping():
            self._sampled = self._run(chunks, images)

    def collect(self) -> list[SampledToken]:
        """Of the oldest step in flight: the tokens that it scored, then those that it sampled."""
        if self._sampler == 0:
            return self._sampled
        return step_messages.decode_sampled(self.group.receive(self._sampler))

    def dismiss(self) -> None:
        self._broadcast([])
        self.group.flush()

    def load_adapter(self, name: str, adapter: LoraAdapter) -> None:
        """On every rank or on none, with no step in flight. Others may not see our disk."""
        lora = self.decoder.lora
        slot, names = lora.free_slot(), list(lora.names)
        names[slot] = name
        if followers := range(1, self.group.mapping.world_size):
            files = [(adapter.folder / filename).read_bytes() for filename in _ADAPTER_FILES]
            for rank in followers:
                for message in (_LOAD_ADAPTER, json.dumps([slot, names]).encode(), *files):
                    self.group.send(message, rank)
        if failure := self._fill_slot(slot, names, adapter.folder, {}):
            raise StartupError(failure)

    def follow(self) -> None:
        while True:
            if (message := self.group.receive(0)) == _LOAD_ADAPTER:
                slot, names = json.loads(self.group.receive(0))
                files = {filename: self.group.receive(0) for filename in _ADAPTER_FILES}
                with TemporaryDirectory(prefix="antiphon-adapter-") as folder:
                    self._fill_slot(slot, names, Path(folder), files)
                continue
            if not (chunks := step_messages.decode_chunks(message)):
                return
            with self.decoder.backend.stepping():
                sampled_tokens = self._run(chunks)
            if self.group.mapping.rank == self._sampler:
                self.group.send(step_messages.encode(sampled_tokens), 0)

    def _fill_slot(
        self, slot: int, names: list[str | None], folder: Path, files: dict[str, bytes]
    ) -> str | None:
        """From `folder`, once `files` are in it. Every rank learns of any rank's failure."""
        failure = None
        try:
            for filename, content in files.items():
                (folder / filename).write_bytes(content)
            self.decoder.lora.write(slot, LoraAdapter(str(folder)), self.decoder.on_layer)
        except (StartupError, OSError) as error:
            failure = f"rank {self.group.mapping.rank} cannot take the adapter: {error}"
        reports = map(json.loads, self.group.exchange(json.dumps(failure).encode()))
        if not (failure := next(filter(None, reports), None)):
            self.decoder.lora.names[:] = names
        return failure

    def _broadcast(self, chunks: list[Chunk]) -> None:
        if followers := range(1, self.group.mapping.world_size):
            message = step_messages.encode(chunks)
            for rank in followers:
                self.group.send(message, rank)

    def _run(self, chunks: list[Chunk], images: Tensor | None = None) -> list[SampledToken]:
        mapping, model = self.group.mapping, self.decoder.shard.architecture
        count, hidden = sum(len(chunk.tokens) for chunk in chunks), None
        if not mapping.is_first_pp_rank():
            hidden = self.group.receive_forward(count, model.hidden_size)
        if self.graphs and count <= self.graphs.rows and all(min(c.tokens) >= 0 for c in chunks):
            out = self.graphs(chunks, hidden)
        else:
            batch = pack(chunks, self.decoder.adapters).to(self.group.device)
            out = self.decoder(batch, self.caches, hidden, images)
        if not mapping.is_last_pp_rank():
            self.group.send_forward(out.clone())  # a graph writes to the same place every time
            return []
        is_wanted = any(chunk.sampling or chunk.scoring for chunk in chunks)
        logits = self.group.gather_columns(out, model.vocab_size) if is_wanted else None
        return [] if logits is None else _score_and_sample(logits, chunks)


def _score_and_sample(logits: Tensor, chunks: list[Chunk]) -> list[SampledToken]:
    """`logits` has a row for each of the chunks' `outputs`."""
    scored: list[SampledToken] = []
    rows, row = [], 0
    for chunk in chunks:
        if scoring := chunk.scoring:
            scored += score(logits[row : row + chunk.scored], scoring.targets, scoring.top)
        row += chunk.scored
        if chunk.sampling:
            rows.append(row)
            row += 1
    samplings = [chunk.sampling for chunk in chunks if chunk.sampling]
    return scored + (sample(logits[rows] if scored else logits, samplings) if rows else [])
