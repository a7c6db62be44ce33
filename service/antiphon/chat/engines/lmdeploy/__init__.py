"""LMDeploy as an engine: its PyTorch engine, or TurboMind."""

from antiphon.chat.engines.external.engine import ExternalBackend, ExternalEngine
from antiphon.chat.engines.external.startup_checks import prepare_environment
from antiphon.chat.engines.interface import Engine
from antiphon.chat.engines.lmdeploy.settings import VARIABLES, refuse_unsupported
from antiphon.chat.types import ChatSpec


async def open_engine(spec: ChatSpec) -> Engine:
    refuse_unsupported(spec)
    prepare_environment("lmdeploy", VARIABLES)

    async def load() -> ExternalBackend:
        from antiphon.chat.engines.lmdeploy.startup import load_backend

        return load_backend(spec)

    return await ExternalEngine.start("LMDeploy", load, spec.max_batch_size)
