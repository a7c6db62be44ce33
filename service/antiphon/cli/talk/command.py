"""A spoken conversation, with the microphone and the loudspeaker."""

import sys
import threading
from collections.abc import Iterable
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated

from rich.console import Console

from antiphon.cli.flags import service as flag
from antiphon.cli.flags.decoding import Keywords
from antiphon.cli.flags.groups import option
from antiphon_client import ConnectionFailed, Talk, TalkOptions
from antiphon_client.types import talk as events
from antiphon_client.types.live import Completed, Failed, SpeechStarted

if TYPE_CHECKING:
    from antiphon.cli.talk.player import Player

_ID = "name or, without --url, its id or folder."


def talk(
    system: Annotated[str | None, option("TEXT", "Instructions for the assistant.")] = None,
    keyword: Keywords = None,
    language: Annotated[str | None, option("TEXT", "The language that you speak.")] = None,
    headphones: Annotated[
        bool, option("", "Listen while it speaks too, so that you can interrupt.", "--headphones")
    ] = False,
    model: Annotated[str | None, option("NAME", f"A chat model's {_ID}")] = None,
    speech_model: Annotated[str | None, option("NAME", f"A speech model's {_ID}")] = None,
    voice: flag.Voice = None,
    url: flag.Url = None,
    api_key: flag.ApiKey = None,
) -> None:
    """Talk with the assistant aloud. Ctrl-C ends it."""
    from antiphon.cli.private_service import connect_for
    from antiphon.cli.talk.player import loudspeaker
    from antiphon.cli.transcribe.microphone import microphone

    service, names = connect_for(url, api_key, speech=speech_model, chat=model, voice=voice)
    with (
        microphone(ends_quietly=False) as (audio, rate),
        loudspeaker(rate) as player,
        service as client,
    ):
        options = TalkOptions(
            model=names["chat"],
            instructions=system or "",
            voice=names["voice"],
            sample_rate=rate,
            transcription={
                "model": names["speech"],
                "language": language,
                "keywords": keyword or [],
            },
        )
        with client.talk(**options) as conversation, suppress(KeyboardInterrupt):
            arguments = (conversation, audio, None if headphones else player)
            threading.Thread(target=_listen, args=arguments, daemon=True).start()
            print("Listening. Ctrl-C stops.", file=sys.stderr, flush=True)
            _converse(conversation, player)


def _listen(conversation: Talk, audio: Iterable[bytes], player: "Player | None") -> None:
    """While `player` is heard, silence is sent, or the assistant would answer itself."""
    with suppress(ConnectionFailed):  # the reader finds the cause
        for piece in audio:
            conversation.send(bytes(len(piece)) if player and player.is_audible else piece)


def _converse(conversation: Talk, player: "Player") -> None:
    console, is_in_line = Console(markup=False, highlight=False, emoji=False, soft_wrap=True), False
    for event in conversation:
        match event:
            case SpeechStarted():
                if stopped := player.stop():
                    conversation.truncate(*stopped)
            case Completed(transcript=said) if said:
                console.print("\n" * is_in_line + f"You: {said}", style="dim")
                is_in_line = False
            case events.TextDelta(delta=text):
                console.print("Assistant: " * (not is_in_line) + text, end="")
                is_in_line = True
            case events.AudioDelta():
                player.play(event.item_id, event.audio)
            case events.ResponseDone() if is_in_line:
                console.print()
                is_in_line = False
            case Failed(error=error) | events.Refused(error=error):
                print(f"warning: {error.message}", file=sys.stderr)
