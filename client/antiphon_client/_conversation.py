"""A chat that keeps its history."""

from collections.abc import AsyncGenerator, Generator, Sequence
from contextlib import aclosing, closing
from typing import Protocol, TypeVar, Unpack

from antiphon_client._options import ChatOptions, FileLike, Messages
from antiphon_client._parts import user_message
from antiphon_client.types.answer import ChatCompletionChunk
from antiphon_client.types.chat import Message, TextPart

Chunks = TypeVar("Chunks", covariant=True)


class _ChatStreamer(Protocol[Chunks]):
    """All that a conversation needs of its client."""

    def chat_stream(self, messages: Messages, **options: Unpack[ChatOptions]) -> Chunks: ...


class _History:
    """A turn joins `messages` only once its answer is whole, with speech as its transcript."""

    def __init__(self, system: str | None, options: ChatOptions) -> None:
        self._opening = [Message(role="system", content=system)] if system else []
        self._options = options
        self.messages = list(self._opening)
        self.heard: str | None = None  # what the latest turn's audio said

    def reset(self) -> None:
        self.messages = list(self._opening)

    def _remember(self, question: Message, chunks: Sequence[ChatCompletionChunk]) -> None:
        self.heard = None
        for heard in chunks[0].transcripts or ():
            if heard.message == len(self.messages) and isinstance(question.content, list):
                question.content[heard.part], self.heard = TextPart(text=heard.text), heard.text
        answer = Message(role="assistant", content="".join(chunk.text for chunk in chunks))
        self.messages += [question, answer]


class Conversation(_History):
    def __init__(
        self,
        client: _ChatStreamer[Generator[ChatCompletionChunk, None, None]],
        system: str | None,
        options: ChatOptions,
    ) -> None:
        super().__init__(system, options)
        self._client = client

    def ask(
        self, text: str = "", *, image: FileLike | None = None, audio: FileLike | None = None
    ) -> str:
        return "".join(self.stream(text, image=image, audio=audio))

    def stream(
        self, text: str = "", *, image: FileLike | None = None, audio: FileLike | None = None
    ) -> Generator[str, None, None]:
        question, chunks = user_message(text, image=image, audio=audio), []
        answer = self._client.chat_stream([*self.messages, question], **self._options)
        with closing(answer):
            for chunk in answer:
                chunks.append(chunk)
                if chunk.text:
                    yield chunk.text
        self._remember(question, chunks)


class AsyncConversation(_History):
    def __init__(
        self,
        client: _ChatStreamer[AsyncGenerator[ChatCompletionChunk, None]],
        system: str | None,
        options: ChatOptions,
    ) -> None:
        super().__init__(system, options)
        self._client = client

    async def ask(
        self, text: str = "", *, image: FileLike | None = None, audio: FileLike | None = None
    ) -> str:
        return "".join([piece async for piece in self.stream(text, image=image, audio=audio)])

    async def stream(
        self, text: str = "", *, image: FileLike | None = None, audio: FileLike | None = None
    ) -> AsyncGenerator[str, None]:
        question, chunks = user_message(text, image=image, audio=audio), []
        answer = self._client.chat_stream([*self.messages, question], **self._options)
        async with aclosing(answer):
            async for chunk in answer:
                chunks.append(chunk)
                if chunk.text:
                    yield chunk.text
        self._remember(question, chunks)
