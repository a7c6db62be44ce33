"""What the gateway and a voice worker say to each other."""

from antiphon.link.messages import LinkMessage


class Synthesize(LinkMessage, frozen=True):
    """Fed `Phrase`s, and emits a `SpokenPhrase` for each."""

    sample_rate: int
    speed: float = 1.0


class Phrase(LinkMessage, frozen=True):
    text: str  # a sentence or a clause


class SpokenPhrase(LinkMessage, frozen=True):
    text: str
    pcm: bytes  # 16-bit mono; empty if the text has nothing to say


Job = Synthesize
Input = Phrase
Event = SpokenPhrase
