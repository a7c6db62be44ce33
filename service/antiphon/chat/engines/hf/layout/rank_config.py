"""What every rank works out for itself from a spec and `config.json`. Imports no torch."""

from dataclasses import dataclass

from antiphon.chat.engines.hf.layout.architecture import read_architecture
from antiphon.chat.engines.hf.layout.context_scaling import ContextScaling, resolve_context_scaling
from antiphon.chat.engines.hf.layout.shard import Shard
from antiphon.chat.engines.hf.vision.families import text_config
from antiphon.chat.engines.sizes import check_sizes
from antiphon.chat.model_files.repository import ModelRepo
from antiphon.chat.types import ChatSpec
from antiphon.errors import StartupError
from antiphon.parallel import Mapping


@dataclass(frozen=True)
class RankConfig:
    spec: ChatSpec
    repository: ModelRepo
    shard: Shard
    scaling: ContextScaling


def make_rank_config(spec: ChatSpec, mapping: Mapping) -> RankConfig:
    """Raises `UnsupportedModel` for a model that the decoder cannot run."""
    if spec.engine_args:
        raise StartupError(f"the hf engine takes no engine_args: {', '.join(spec.engine_args)}")
    check_sizes(spec)
    repository = ModelRepo(spec.model)
    if not repository.find("config.json") and repository.find("adapter_config.json"):
        raise StartupError(f"{spec.model} is an adapter: give it as `adapter`, with its base model")
    architecture = read_architecture(text_config(repository), spec.model)
    try:
        shard = Shard(architecture, mapping)
    except ValueError as error:
        raise unshardable(spec, error) from error
    return RankConfig(spec, repository, shard, resolve_context_scaling(architecture, spec))


def unshardable(spec: ChatSpec, cause: Exception) -> StartupError:
    return StartupError(f"{spec.model} cannot be sharded at tp={spec.tp}, pp={spec.pp}: {cause}")
