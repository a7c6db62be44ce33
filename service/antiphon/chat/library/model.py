"""A chat model loaded in this process, for ordinary code on any number of threads."""

import asyncio
import atexit
import os
import queue
import threading
from collections.abc import Callable, Generator, Iterable
from contextlib import aclosing
from typing import Any, Self

from antiphon.chat.responder import Responder
from antiphon.chat.templates.turns import TurnTemplate
from antiphon.chat.types import (
    DEFAULT_CHAT_MODEL,
    ChatDelta,
    ChatRequest,
    ChatSpec,
    setting_choices,
)
from antiphon.errors import StartupError, Unavailable


class ChatModel:
    """Loads `model` once. Conversations on different threads are batched together.

    `settings` are the keys of a `[chat.NAME]` table, such as `engine`, `adapter` and `dtype`.
    `prompt_template` is a name, a file, or a value of `TEMPLATES`. Each of `plugins` is a name or
    a typed function.
    """

    def __init__(
        self,
        model: str | os.PathLike[str] = DEFAULT_CHAT_MODEL,
        *,
        prompt_template: str | os.PathLike[str] | TurnTemplate | None = None,
        plugins: Iterable[str | Callable[..., Any]] = (),
        **settings: Any,
    ) -> None:
        template = prompt_template if isinstance(prompt_template, TurnTemplate) else None
        named = None if template else prompt_template
        given = [plugins] if isinstance(plugins, str) else list(plugins)
        functions = [plugin for plugin in given if not isinstance(plugin, str)]
        settings["plugins"] = tuple(plugin for plugin in given if isinstance(plugin, str))
        spec = ChatSpec(**_plain({"model": model, "prompt_template": named, **settings}))
        _check_runs_here(spec)
        self.bot_name = spec.bot_name

        self._lock = threading.Lock()  # so that nothing is started once closing has begun
        self._closed = False
        self._answering: set[asyncio.Task[Any]] = set()
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._run_loop, name="antiphon-chat", daemon=True)
        self._thread.start()
        opening = asyncio.run_coroutine_threadsafe(
            Responder.open(spec, template, functions), self._loop
        )
        try:
            self._responder = opening.result()
        except BaseException:
            self._loop.call_soon_threadsafe(self._loop.stop)
            raise
        atexit.register(self.close)

    @property
    def context_length(self) -> int:
        return self._responder.engine.capabilities.context_length

    def stream(self, request: ChatRequest) -> Generator[ChatDelta, None, None]:
        """The answer, piece by piece. Closing the generator stops it and frees its slot."""
        deltas: queue.SimpleQueue[ChatDelta | None] = queue.SimpleQueue()  # the context bounds it
        with self._lock:
            if self._closed:
                raise Unavailable("The model has been closed.")
            answering = asyncio.run_coroutine_threadsafe(self._answer(request, deltas), self._loop)
        answering.add_done_callback(lambda _: deltas.put(None))
        try:
            yield from iter(deltas.get, None)
            if answering.cancelled():
                raise Unavailable("The model was closed during the answer.")
            answering.result()
        finally:
            answering.cancel()

    def close(self) -> None:
        """End any answers, and give the memory back."""
        with self._lock:
            if self._closed:
                return
            self._closed = True
        atexit.unregister(self.close)
        try:
            asyncio.run_coroutine_threadsafe(self._close(), self._loop).result()
        finally:
            self._loop.call_soon_threadsafe(self._loop.stop)
            self._thread.join()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def _answer(
        self, request: ChatRequest, deltas: queue.SimpleQueue[ChatDelta | None]
    ) -> None:
        if task := asyncio.current_task():
            self._answering.add(task)
            task.add_done_callback(self._answering.discard)
        async with aclosing(self._responder.respond(request)) as stream:
            async for delta in stream:
                deltas.put(delta)

    async def _close(self) -> None:
        for task in self._answering:
            task.cancel()
        await asyncio.gather(*self._answering, return_exceptions=True)
        await self._responder.engine.close()

    def _run_loop(self) -> None:
        # Leaving the runner cancels what is left, such as an interrupted load.
        with asyncio.Runner(loop_factory=lambda: self._loop):
            asyncio.set_event_loop(self._loop)
            self._loop.run_forever()


def _plain(value: Any) -> Any:
    """With every path as a string."""
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def needs_processes(spec: ChatSpec) -> bool:
    """Whether only a service can run this model."""
    return bool(spec.python) or (spec.engine == "hf" and spec.tp * spec.pp > 1)


def _check_runs_here(spec: ChatSpec) -> None:
    for name in ("engine", "dtype", "quantization", "tool_format", "plugin_dialect", "search_api"):
        value, known = getattr(spec, name), setting_choices(name)
        if value not in (*known, getattr(ChatSpec, name)):
            raise StartupError(f"There is no {name} {value!r}. Choose from {', '.join(known)}.")
    if needs_processes(spec):
        raise StartupError(
            "Another Python, or several ranks on the hf engine, need processes of their own. "
            "Run `antiphon serve` and connect to it."
        )
