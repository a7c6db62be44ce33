"""A conversation with a model that other conversations may share."""

import os
import threading
from collections.abc import Generator, Iterable
from contextlib import closing, suppress
from dataclasses import replace
from typing import Any, Literal, overload

from antiphon.chat.library.batch import StreamingModel, answer_all
from antiphon.chat.library.streamers import Abandoned, IterableStreamer, PrintingStreamer, Streamer
from antiphon.chat.templates.system_prompts import find_system_prompt
from antiphon.chat.types import ChatDelta, ChatRequest, ChatSpec, Generation, Image, Message
from antiphon.errors import InvalidRequest

ImageSource = str | os.PathLike[str] | bytes


class Chat:
    """Holds the history of one conversation with a `ChatModel`.

    `system_prompt` is a text, a file or a built-in name, and replaces the model's. `adapter` names
    one of the model's `adapters`. `image` is what the conversation is about: a path, a URL or a
    file's bytes. `settings` are those of generation, such as `temperature`, `max_tokens` and
    `stop`; each method takes them too, for one call.
    """

    def __init__(
        self,
        model: StreamingModel,
        *,
        system_prompt: str | None = None,
        bot_name: str | None = None,
        adapter: str | None = None,
        image: ImageSource | None = None,
        chat_template_kwargs: dict[str, Any] | None = None,
        **settings: Any,
    ) -> None:
        if not hasattr(model, "stream"):
            raise TypeError(f"Chat needs a loaded model, as in Chat(ChatModel({model!r})).")
        self._model = model
        self._system_messages: tuple[Message, ...] = ()
        if system_prompt is not None:
            name = bot_name or getattr(model, "bot_name", None) or ChatSpec.bot_name
            self._system_messages = (Message("system", find_system_prompt(system_prompt, name)),)
        self._adapter = adapter
        self._image: Image | None = None
        self._image_from = 0  # the place in the history at which it was first shown
        self._template_kwargs = chat_template_kwargs or {}
        self._generation = _with_settings(Generation(), settings)
        self._one_turn_at_a_time = threading.Lock()
        self.history: list[Message] = []  # the turns so far, without the system prompt
        self.reset_image(image)

    def chat(self, text: str, streamer: Streamer | None = None, **settings: Any) -> str:
        """Say `text` and return the answer, which also goes to `streamer` as it is written."""
        answer = ""
        try:
            with (
                self._one_turn_at_a_time,
                closing(self.stream(text, **settings)) as deltas,
                suppress(Abandoned),
            ):
                for delta in deltas:
                    answer += delta.content
                    if streamer is not None and delta.content:
                        streamer.put(delta.content)
        except BaseException as error:
            if streamer is not None:
                streamer.end(error)
            raise
        if streamer is not None:
            streamer.end()
        return answer

    def stream(self, text: str, **settings: Any) -> Generator[ChatDelta, None, None]:
        """Say `text` and yield the answer's pieces, each with `content` and `reasoning`.

        An answer that is cut short stays in the history as far as it got. If it never began, the
        history is unchanged.
        """
        history, question = self.history, Message("user", text)
        request = self._request([*history, question], settings)
        answer, finished = "", False
        try:
            with closing(self._model.stream(request)) as deltas:
                for delta in deltas:
                    answer += delta.content
                    finished = delta.finish_reason is not None
                    yield delta
        finally:
            if answer or finished:
                history += [question, Message("assistant", answer)]

    def reset_history(self) -> None:
        """Start again. An answer that is still being written will not be remembered."""
        self.history = []
        self._image_from = 0

    def reset_image(self, image: ImageSource | None = None) -> None:
        """Show `image` with the next message, in place of the last one. None takes it away."""
        if image is None:
            self._image = None
        else:
            from antiphon.chat.image_sources import read_image

            self._image = Image(read_image(image))
        self._image_from = len(self.history)

    @overload
    def create_streamer(self, iterable: Literal[False] = False) -> PrintingStreamer: ...
    @overload
    def create_streamer(self, iterable: Literal[True]) -> IterableStreamer: ...
    def create_streamer(self, iterable: bool = False) -> Streamer:
        """A streamer for `chat`: one that prints, or one that another thread iterates over."""
        return IterableStreamer() if iterable else PrintingStreamer()

    def predict(self, texts: Iterable[str], *, batch_size: int = 8, **settings: Any) -> list[str]:
        """Answer each text as a new conversation, in order. The history plays no part."""
        if isinstance(texts, str):
            raise TypeError("predict takes a list of texts. For one text, pass [text].")
        requests = (self._request([Message("user", text)], settings) for text in texts)
        answers: list[str] = []
        with closing(answer_all(self._model, requests, batch_size)) as replies:
            for reply in replies:
                if isinstance(reply, InvalidRequest):
                    reply.add_note(f"The text at index {len(answers)} was refused.")
                    raise reply
                answers.append(reply.content)
        return answers

    def _request(self, messages: list[Message], settings: dict[str, Any]) -> ChatRequest:
        if not isinstance(messages[-1].content, str):
            raise TypeError(f"A message must be a str, not {type(messages[-1].content).__name__}.")
        return ChatRequest(
            (*self._system_messages, *self._with_image(messages)),
            generation=_with_settings(self._generation, settings),
            adapter=self._adapter,
            template_kwargs=self._template_kwargs,
        )

    def _with_image(self, messages: list[Message]) -> list[Message]:
        """The image is kept apart from the history, so it outlives turns that are dropped."""
        if self._image is None:
            return messages
        start = min(self._image_from, len(messages) - 1)
        at = next(at for at in range(start, len(messages)) if messages[at].role == "user")
        return [*messages[:at], replace(messages[at], images=(self._image,)), *messages[at + 1 :]]


def _with_settings(generation: Generation, settings: dict[str, Any]) -> Generation:
    if "stop" in settings:
        stop = settings["stop"] or ()
        settings = {**settings, "stop": (stop,) if isinstance(stop, str) else tuple(stop)}
    generation = replace(generation, **settings)
    generation.check_ranges()
    if generation.n != 1:
        raise InvalidRequest("A conversation takes one answer at a time, so n is 1.", param="n")
    return generation
