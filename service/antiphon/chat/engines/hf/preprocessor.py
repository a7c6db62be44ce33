"""From a request to a sequence: its schema compiled, and its images encoded."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from antiphon.chat.engines.hf.scheduling.sequence import Sequence
from antiphon.chat.engines.hf.structured_output import GrammarCompiler
from antiphon.chat.engines.interface import Capabilities, EngineRequest
from antiphon.chat.types import ChatSpec
from antiphon.system.fair_share import FairThreads

# Gives the request with its images' ids, and what the core needs to know of the images.
Expander = Callable[[EngineRequest, int], tuple[EngineRequest, Any]]

_SMALL_SCHEMA = 10_000  # characters


class Preprocessor:
    """Schemas and images have threads of their own, so a queue of either holds up nothing else.

    On the event loop's own pool, a few of them would take the threads that every prompt needs.
    """

    def __init__(self, spec: ChatSpec, capabilities: Capabilities, expand: Expander | None) -> None:
        self._schemas = GrammarCompiler(spec, capabilities.vocab_size)
        self._context_length = capabilities.context_length
        self._expand = expand
        self._compiler = FairThreads("hf-schemas", 1, size_classes=(_SMALL_SCHEMA,))
        self._encoder = FairThreads("hf-images", 1)

    async def sequence(self, request: EngineRequest) -> Sequence:
        sampling, constraint, images = request.sampling, None, None
        if grammar := request.grammar:
            compile_it = self._schemas.constraint
            constraint = await self._compiler.run(
                len(grammar.text), compile_it, grammar, sampling.stop_ids
            )
            request = replace(request, sampling=replace(sampling, stop_ids=constraint.stop_ids))
        if request.images and self._expand:
            request, images = await self._encoder.run(
                len(request.images), self._expand, request, self._context_length
            )
        return Sequence(request, self._context_length, constraint, images)
