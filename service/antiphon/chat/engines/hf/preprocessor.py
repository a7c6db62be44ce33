"""From a request to a sequence: its schema compiled, and its images encoded."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

from antiphon.chat.engines.hf.scheduling.sequence import Sequence
from antiphon.chat.engines.hf.structured_output import GrammarCompiler
from antiphon.chat.engines.interface import Capabilities, EngineRequest
from antiphon.chat.types import ChatSpec

# Gives the request with its images' ids, and what the core needs to know of the images.
Expander = Callable[[EngineRequest, int], tuple[EngineRequest, Any]]


class Preprocessor:
    """Schemas have one thread and images another, so a queue of either holds up nothing else.

    On the event loop's own pool, a few of them would take the threads that every prompt needs.
    """

    def __init__(self, spec: ChatSpec, capabilities: Capabilities, expand: Expander | None) -> None:
        self._schemas = GrammarCompiler(spec, capabilities.vocab_size)
        self._context_length = capabilities.context_length
        self._expand = expand
        self._compiler = ThreadPoolExecutor(1, "hf-schemas")
        self._encoder = ThreadPoolExecutor(1, "hf-images")

    async def sequence(self, request: EngineRequest) -> Sequence:
        run = asyncio.get_running_loop().run_in_executor
        sampling, constraint, images = request.sampling, None, None
        if request.json_schema is not None:
            constraint = await run(
                self._compiler, self._schemas.constraint, request.json_schema, sampling.stop_ids
            )
            request = replace(request, sampling=replace(sampling, stop_ids=constraint.stop_ids))
        if request.images and self._expand:
            request, images = await run(self._encoder, self._expand, request, self._context_length)
        return Sequence(request, self._context_length, constraint, images)
