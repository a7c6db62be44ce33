"""What the gateway and a speaker worker say to each other."""

from antiphon.link.messages import LinkMessage
from antiphon.speech.messages import Audio
from antiphon.speech.speakers.types import Excerpt


class KnownVoice(LinkMessage, frozen=True):
    name: str
    samples: bytes  # as in `Audio`


class Diarize(LinkMessage, frozen=True):
    """Fed the recording's `Audio`; emits `ExcerptsEmbedded` now and then, and `SpeakerNames`."""

    excerpts: tuple[Excerpt, ...]  # in order, and none overlaps the next
    speakers: int | None  # None: as many as there seem to be
    known: tuple[KnownVoice, ...] = ()


class ExcerptsEmbedded(LinkMessage, frozen=True):
    """A sign of life."""


class SpeakerNames(LinkMessage, frozen=True):
    names: tuple[str, ...]  # one for each excerpt


Job = Diarize
Input = Audio
Event = ExcerptsEmbedded | SpeakerNames
