"""`antiphon transcribe --mic`: live captions in the terminal."""

import signal
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from queue import SimpleQueue
from typing import Any

from rich.console import Console
from rich.live import Live as Display
from rich.text import Text

from antiphon.errors import StartupError
from antiphon_client import Client, LiveOptions
from antiphon_client.types.live import Completed, Failed, Partial, Updated


def load_sounddevice() -> Any:
    try:
        import sounddevice
    except (ImportError, OSError) as error:
        raise StartupError(
            f"a microphone needs the `mic` extra (pip install '.[mic]') and PortAudio "
            f"(on Debian, libportaudio2): {error}"
        ) from error
    return sounddevice


@contextmanager
def microphone(*, ends_quietly: bool = True) -> Iterator[tuple[Iterator[bytes], int]]:
    """The default input's 16-bit samples, and their rate.

    With `ends_quietly`, the first Ctrl-C only ends them.
    """
    sounddevice = load_sounddevice()
    pieces: SimpleQueue[bytes | None] = SimpleQueue()
    try:
        stream = sounddevice.RawInputStream(
            channels=1, dtype="int16", callback=lambda data, *_: pieces.put(bytes(data))
        )
    except sounddevice.PortAudioError as error:
        raise StartupError(f"there is no microphone to listen to: {error}") from error

    def record() -> Iterator[bytes]:
        stream.start()
        yield from iter(pieces.get, None)

    def stop(*_: object) -> None:
        signal.signal(signal.SIGINT, signal.default_int_handler)  # a second one does not wait
        pieces.put(None)

    if ends_quietly:
        signal.signal(signal.SIGINT, stop)
    try:
        yield record(), round(stream.samplerate)
    finally:
        stream.close()


def show_captions(client: Client, audio: Iterable[bytes], options: LiveOptions) -> None:
    """Final lines go to standard output. On a terminal, the line being spoken shows dimmed."""
    console = Console(stderr=True)
    options = options | LiveOptions(partials=console.is_terminal)
    with (
        client.live(audio, **options) as live,
        Display(console=console, transient=True, redirect_stdout=sys.stdout.isatty()) as display,
    ):
        for event in live:
            if isinstance(event, Updated):
                for keyword in event.unspellable_keywords:
                    print(f"warning: the model cannot spell {keyword!r}", file=sys.stderr)
                for warning in event.warnings:
                    print(f"warning: {warning}", file=sys.stderr)
                print("Listening. Ctrl-C stops.", file=sys.stderr)
            elif isinstance(event, Partial):
                display.update(Text(event.text, style="dim"))
            elif isinstance(event, Completed) and event.transcript:
                display.update(Text(), refresh=True)
                print(event.transcript, flush=True)
            elif isinstance(event, Failed):
                print(f"warning: {event.error.message}", file=sys.stderr)
