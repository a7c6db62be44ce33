"""What a conversation tells recognition to expect of the next utterance."""

from collections.abc import Iterator, Sequence

from antiphon.config import Limits
from antiphon.gateway.context_hints import context_hints, find_names
from antiphon_client.types.conversation import (
    ConversationSession,
    ConversationVad,
    FunctionOutputItem,
    Item,
    MessageItem,
    SemanticVad,
)
from antiphon_client.types.realtime import AudioInput, ServerVad, Session, SessionAudio
from antiphon_kernels.text.lists import looks_like_list

_SILENCE_MS = {"low": 1200, "medium": 600, "auto": 600, "high": 350}
_LATEST_ITEMS = 40
_ITEM_CHARACTERS = 4000


def transcription_session(
    session: ConversationSession, items: Sequence[Item], limits: Limits
) -> Session:
    """The settings of the live stream that transcribes it."""
    settings, own = session.audio.input, session.audio.input.transcription
    is_list = bool(own.prompt and looks_like_list(own.prompt))  # which prose would spoil
    # The latest text counts most, so what was set comes after what was said.
    given = [*_tool_texts(session), session.instructions, "" if is_list else own.prompt or ""]
    turns = [_turn(item) for item in items[-_LATEST_ITEMS:]]
    taken = len(own.keywords) + len(own.keyword_weights)
    names, prompt = context_hints([*(text for text, _ in turns), *given], taken, limits)
    # A name that was first heard may have been misheard, and answers repeat it. It stays a rare
    # word of the prompt, which is a weaker hint.
    heard = {name for text, source in turns if source == "heard" for name in find_names(text)}
    written = " ".join([*given, *(text for text, source in turns if source == "written")])
    names = [name for name in names if name not in heard or name in written]
    hints = {"keywords": [*own.keywords, *names], "prompt": own.prompt if is_list else prompt}
    audio_input = AudioInput(
        format=settings.format,
        transcription=own.model_copy(update=hints),
        turn_detection=_by_pauses(settings.turn_detection),
    )
    return Session(audio=SessionAudio(input=audio_input), include=session.include)


def _turn(item: Item) -> tuple[str, str]:
    """Its text, and whether that was heard, answered or written."""
    if isinstance(item, FunctionOutputItem):
        return item.output[:_ITEM_CHARACTERS], "written"
    if not isinstance(item, MessageItem):
        return "", "answered"
    is_heard = any(part.type == "input_audio" for part in item.content)
    source = "answered" if item.role == "assistant" else "heard" if is_heard else "written"
    return item.text[:_ITEM_CHARACTERS], source


def _tool_texts(session: ConversationSession) -> Iterator[str]:
    for tool in session.tools:
        yield tool.name.replace("_", " ")
        yield tool.description or ""
        waiting: list[object] = [tool.parameters]
        while waiting:
            match waiting.pop():
                case dict(schema):
                    waiting += schema.values()
                    if isinstance(description := schema.get("description"), str):
                        yield description
                    if isinstance(choices := schema.get("enum"), list):  # so that none comes first
                        yield "It is " + " or ".join(map(str, choices)).replace("_", " ")
                case list(schemas):
                    waiting += schemas


def _by_pauses(detection: ConversationVad | SemanticVad | None) -> ServerVad | None:
    if isinstance(detection, SemanticVad):
        return ServerVad(silence_duration_ms=_SILENCE_MS[detection.eagerness])
    return detection and ServerVad(**detection.model_dump())
