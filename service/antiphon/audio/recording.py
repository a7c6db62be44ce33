"""A file's parts as one stream of samples, each decoded by the library that gets it right."""

from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, contextmanager, suppress

import av
import soundfile

from antiphon.audio.blocks import skip_seconds
from antiphon.audio.ffmpeg import FfmpegSource
from antiphon.audio.headerless import RawFormat
from antiphon.audio.sndfile import SIGNATURES, SndfileSource
from antiphon.audio.source import AudioBlock, AudioSource, FileView, Part
from antiphon.audio.tracks import TrackChoice
from antiphon.errors import InvalidRequest

_MOST_WARNINGS = 10  # each of many parts can have tracks of its own to name


class Recording:
    """One part is open at a time. With no `longest` the file is not measured."""

    def __init__(
        self, view: FileView, parts: Sequence[Part], choice: TrackChoice, longest: float | None
    ) -> None:
        self._view, self._choice = view, choice
        self._parts: list[Part] = []
        self.channels = 1  # of the part that has most
        self.warnings: list[str] = []  # complete once `blocks` has ended
        seconds = 0.0
        refusal = InvalidRequest("the file is empty", param="file")
        for part in parts:
            try:
                with self._opened(part) as source:
                    self.channels = max(self.channels, source.channels)
                    if longest is not None and seconds <= longest + 1:
                        seconds += source.measure(longest - seconds) or 0
                self._parts.append(part)
            except InvalidRequest as error:
                if error.param != "file":
                    raise
                refusal = error
                self._warn("the file joins several, and one that cannot be read was skipped")
        if not self._parts:
            raise refusal
        self.stated_duration = seconds or None

    def blocks(self, start: int) -> Generator[AudioBlock, None, None]:
        """The samples from the second `start` on. Only a file of one part can seek."""
        if len(self._parts) == 1:
            yield from self._decoded(self._parts[0], start)
        else:
            blocks = (block for part in self._parts for block in self._decoded(part, 0))
            yield from skip_seconds(blocks, start)

    def _decoded(self, part: Part, start: int) -> Iterator[AudioBlock]:
        with self._opened(part) as source:
            try:
                yield from source.blocks(start)
            finally:
                for warning in filter(None, (part.warning, *source.warnings)):
                    self._warn(warning)

    @contextmanager
    def _opened(self, part: Part) -> Iterator[AudioSource]:
        with (
            self._view.of_part(part) as view,
            closing(_open_source(view, self._choice, part.raw)) as source,
        ):
            yield source

    def _warn(self, warning: str) -> None:
        if warning not in self.warnings and len(self.warnings) < _MOST_WARNINGS:
            self.warnings.append(warning)


def _open_source(view: FileView, choice: TrackChoice, raw: RawFormat | None) -> AudioSource:
    if raw:
        return SndfileSource(view, choice, raw)
    signature = view.read_at(0, 4)
    readable_by_sndfile = False
    if signature in SIGNATURES:
        with suppress(soundfile.SoundFileError):
            source = SndfileSource(view, choice)
            if source.is_trusted or signature == b"RIFX":  # FFmpeg reads RIFX as noise
                return source
            source.close()
            readable_by_sndfile = True
    try:
        return FfmpegSource(view, choice)
    except (av.FFmpegError, InvalidRequest) as error:
        if readable_by_sndfile:
            return SndfileSource(view, choice)
        if isinstance(error, InvalidRequest):
            raise
        raise InvalidRequest(
            "the file is not audio or video in a known format, or its header is damaged; "
            "WAV, FLAC, MP3, M4A, Ogg, Opus, WebM and MP4 are among those that are read. "
            "Telephone audio with no header needs its extension: .ulaw, .alaw, .gsm, .sln or .vox",
            param="file",
        ) from error
