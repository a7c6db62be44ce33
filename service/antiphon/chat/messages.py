"""What the gateway and a chat worker say to each other."""

from antiphon.chat.types import ChatDelta, ChatRequest
from antiphon.link.messages import LinkMessage


class Generate(LinkMessage, frozen=True):
    """Emits `Generated`."""

    request: ChatRequest


class Generated(LinkMessage, frozen=True):
    delta: ChatDelta


Job = Generate
Input = None
Event = Generated
