"""A typed client for Antiphon. The bodies and events it returns are in `antiphon_client.types`."""

from antiphon_client._async_client import AsyncClient
from antiphon_client._client import Client
from antiphon_client._conversation import AsyncConversation, Conversation
from antiphon_client._errors import (
    AccessDenied,
    ApiError,
    Busy,
    ClientError,
    ConnectionFailed,
    NotFound,
    TimedOut,
)
from antiphon_client._live import AsyncLive, Live
from antiphon_client._options import (
    AlignOptions,
    ChatOptions,
    CompletionOptions,
    LiveOptions,
    LmOptions,
    ResponseOptions,
    SpeakOptions,
    TalkOptions,
    TokenizeOptions,
    TranscribeOptions,
)
from antiphon_client._parts import user_message
from antiphon_client._talk import AsyncTalk, Talk

__all__ = [
    "AccessDenied",
    "AlignOptions",
    "ApiError",
    "AsyncClient",
    "AsyncConversation",
    "AsyncLive",
    "AsyncTalk",
    "Busy",
    "ChatOptions",
    "Client",
    "ClientError",
    "CompletionOptions",
    "ConnectionFailed",
    "Conversation",
    "Live",
    "LiveOptions",
    "LmOptions",
    "NotFound",
    "ResponseOptions",
    "SpeakOptions",
    "Talk",
    "TalkOptions",
    "TimedOut",
    "TokenizeOptions",
    "TranscribeOptions",
    "user_message",
]
