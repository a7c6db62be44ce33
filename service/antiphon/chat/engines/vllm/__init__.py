"""vLLM as an engine. One worker runs it, and it starts a process for each rank itself."""

from antiphon.chat.engines.external.engine import ExternalBackend, ExternalEngine
from antiphon.chat.engines.external.startup_checks import prepare_environment
from antiphon.chat.engines.interface import Engine
from antiphon.chat.engines.vllm.settings import VARIABLES, refuse_unsupported
from antiphon.chat.types import ChatSpec


async def open_engine(spec: ChatSpec) -> Engine:
    refuse_unsupported(spec)
    prepare_environment("vllm", VARIABLES)

    async def load() -> ExternalBackend:
        from antiphon.chat.engines.vllm.backend import VllmBackend

        return await VllmBackend.load(spec)

    return await ExternalEngine.start("vLLM", load, spec.max_batch_size)
