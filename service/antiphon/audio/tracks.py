"""Chooses among a file's audio tracks, such as a film's languages."""

from collections.abc import Sequence
from typing import NamedTuple

from babel.core import get_global

from antiphon.errors import InvalidRequest
from antiphon.system.wording import list_some

_MOST_NAMED = 32
_LONGEST_LABEL = 40


class TrackChoice(NamedTuple):
    number: int | None = None  # among the audio tracks, from 0
    languages: Sequence[str] = ()  # in order of preference


DEFAULT_TRACK = TrackChoice()


class Track(NamedTuple):
    number: int = 0
    language: str = ""
    title: str = ""
    is_default: bool = False
    is_readable: bool = True

    def __str__(self) -> str:
        language = "" if self.language == "und" else ascii(self.language[:_LONGEST_LABEL])[1:-1]
        title = self.title and repr(self.title[:_LONGEST_LABEL])
        codec = "" if self.is_readable else "in an unknown codec"
        notes = ", ".join(filter(None, (language, title, codec)))
        return f"{self.number} ({notes})" if notes else str(self.number)


def choose_track(tracks: Sequence[Track], choice: TrackChoice) -> tuple[Track, list[str]]:
    """The track, and a warning if the choice left more than one."""
    readable = [track for track in tracks if track.is_readable]
    if not readable:
        cause = "its audio is in an unknown codec" if tracks else "it has no audio track"
        raise InvalidRequest(f"the file cannot be transcribed: {cause}", param="file")
    if choice.number is not None:
        if choice.number not in (track.number for track in readable):
            problem = "a readable " if choice.number in range(len(tracks)) else "an "
            message = f"the file lacks {problem}audio track {choice.number}; it has {_list(tracks)}"
            raise InvalidRequest(message, param="audio_track")
        return tracks[choice.number], []
    wanted = [_language_code(language) for language in choice.languages]
    fitting = [track for track in readable if _language_code(track.language) in wanted]
    chosen = min(
        fitting or readable,
        key=lambda track: (
            wanted.index(_language_code(track.language)) if fitting else 0,
            not track.is_default,
        ),
    )
    if len(tracks) == 1 or len(fitting) == 1:
        return chosen, []
    others = _list([track for track in tracks if track != chosen])
    return chosen, [
        f"only audio track {chosen} was transcribed; `audio_track` chooses another: {others}"
    ]


def _language_code(tag: str) -> str:
    """The shortest code: `de` for `ger`, `deu` and `de-AT`."""
    code = tag.lower().replace("_", "-").partition("-")[0]
    code = get_global("language_aliases").get(code, code).partition("_")[0]
    return "no" if code == "nb" else code


def _list(tracks: Sequence[Track]) -> str:
    return list_some(tracks, _MOST_NAMED)
