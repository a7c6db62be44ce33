"""The worker's service for a chat model."""

from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import AsyncExitStack, aclosing

from antiphon.chat import messages as m
from antiphon.chat.adapter_cache import AdapterCache
from antiphon.chat.responder import Responder
from antiphon.chat.tokenization import describe_tokenizer, text_pieces, token_pieces
from antiphon.chat.types import ChatSpec
from antiphon.link.messages import ModelInfo
from antiphon.link.service import LmFetcher
from antiphon.system.rank_status import RankStatus


class ChatService:
    def __init__(self, name: str, responder: Responder) -> None:
        self._responder = responder
        self._engine = responder.engine
        self._adapters = AdapterCache(responder)
        self.info = ModelInfo(
            name=name,
            kind="chat",
            source=responder.spec.model,
            aliases=tuple(responder.spec.aliases),
            adapters=tuple(responder.spec.adapters),
            context_length=responder.engine.capabilities.context_length,
            images=responder.engine.capabilities.image_token is not None,
            plugins=tuple(responder.plugin_registry.plugins),
        )

    async def run(
        self, job: m.Job, inputs: AsyncIterator[m.Input]
    ) -> AsyncGenerator[m.Event, None]:
        async with AsyncExitStack() as stack:
            if (key := job.adapter) and m.stored_name(key):
                if key not in self._adapters:
                    async with self._adapters.loading.hold(1):
                        if key not in self._adapters:
                            yield m.AdapterWanted()
                            await self._adapters.load(key, inputs)
                stack.enter_context(self._adapters.using(key))
            async for event in await stack.enter_async_context(aclosing(self._events(job))):
                yield event

    async def _events(self, job: m.Job) -> AsyncGenerator[m.Event, None]:
        builder = self._responder.builder_for(job.adapter)
        match job:
            case m.Generate():
                async with aclosing(self._responder.respond(job.request)) as deltas:
                    async for delta in deltas:
                        yield m.Generated(delta)
            case m.Tokenize():
                ids = await self._responder.prompt_ids(job.request)
                async for piece in token_pieces(ids, builder.tokenizer, spelled=job.with_pieces):
                    yield m.Tokenized(*piece)
            case m.Detokenize():
                vocab_size = self._engine.capabilities.vocab_size
                async for text in text_pieces(job.ids, builder.tokenizer, vocab_size):
                    yield m.Detokenized(text)
            case m.DescribeTokenizer():
                yield m.TokenizerDescribed(describe_tokenizer(builder))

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
