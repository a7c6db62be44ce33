"""The worker's service for a chat model."""

from collections.abc import AsyncGenerator
from contextlib import aclosing

from antiphon.chat.messages import Generate, Generated
from antiphon.chat.responder import Responder
from antiphon.chat.types import ChatSpec
from antiphon.link.messages import ModelInfo
from antiphon.link.service import LmFetcher
from antiphon.system.rank_status import RankStatus


class ChatService:
    def __init__(self, name: str, responder: Responder) -> None:
        self._responder = responder
        self._engine = responder.engine
        self.info = ModelInfo(
            name=name,
            kind="chat",
            source=responder.spec.model,
            aliases=tuple(responder.spec.aliases),
            adapters=tuple(responder.spec.adapters),
            context_length=responder.engine.capabilities.context_length,
            images=responder.engine.capabilities.image_token is not None,
            plugins=tuple(responder.toolbox.plugins),
        )

    async def run(self, job: Generate, inputs: object) -> AsyncGenerator[Generated, None]:
        async with aclosing(self._responder.respond(job.request)) as deltas:
            async for delta in deltas:
                yield Generated(delta)

    def ranks(self) -> list[RankStatus]:
        return self._engine.ranks()

    def limit_threads(self, threads: int | None) -> None:
        """The hf engine takes the cores that others leave, and other engines cannot change."""

    def check(self) -> None:
        self._engine.check()

    async def close(self) -> None:
        await self._engine.close()


async def open_service(name: str, spec: ChatSpec, fetch_lm: LmFetcher) -> ChatService:
    """Load and warm up the model, or raise `StartupError`."""
    return ChatService(name, await Responder.open(spec))


def follow(spec: ChatSpec) -> None:
    """Run a rank other than 0. Only the `hf` engine leaves those to its caller."""
    from antiphon.chat.engines import hf

    hf.follow(spec)
