"""The keyword arguments of the clients' methods. They have the names of the API's fields."""

import os
from collections.abc import Mapping, Sequence
from typing import IO, Any, Literal, TypedDict

from antiphon_client.types.chat import Message, ReasoningEffort, Truncation
from antiphon_client.types.conversation import ConversationVad, SemanticVad
from antiphon_client.types.realtime import ServerVad
from antiphon_client.types.response_items import InputItem
from antiphon_client.types.subtitles import SubtitleOptions
from antiphon_client.types.transcription import DecodingOptions, Task

FileLike = str | os.PathLike[str] | bytes | IO[bytes]
Keywords = Sequence[str] | Mapping[str, float]  # the second with their weights
Prompts = str | Sequence[str] | Sequence[int] | Sequence[Sequence[int]]
Messages = str | Sequence[Message | Mapping[str, Any]]
ResponseInput = str | Sequence[InputItem | Mapping[str, Any]]


class LiveOptions(DecodingOptions, total=False):
    partials: bool  # also send revisable text
    format: Literal["audio/pcm", "audio/pcmu", "audio/pcma"]  # 16-bit mono PCM by default
    sample_rate: int  # of PCM; 24,000 by default
    turn_detection: ServerVad | None  # None: utterances end only at `commit`


class TranscribeOptions(DecodingOptions, SubtitleOptions, total=False):
    task: Task  # "translate" gives English
    temperature: float | None  # above 0, Whisper samples
    n_best: int
    channels: Literal["mix", "separate"]
    audio_track: int | None  # of a file that has several, from 0
    speakers: int | Literal["auto"] | None  # given, words and segments say whose they are
    known_speaker_names: Sequence[str] | None  # of the voices below, or else of the channels
    known_speaker_references: Sequence[FileLike] | None  # a few seconds of each one's voice


class AlignOptions(SubtitleOptions, total=False):
    model: str
    language: str | None
    audio_track: int | None


class SpeakOptions(TypedDict, total=False):
    voice: str
    speed: float  # from 0.25 to 4


class _GenerationOptions(TypedDict, total=False):
    model: str
    max_tokens: int | None
    temperature: float | None
    top_p: float | None
    top_k: int | None
    repetition_penalty: float | None
    presence_penalty: float | None
    frequency_penalty: float | None
    logit_bias: Mapping[int, float] | None
    seed: int | None
    n: int
    stop: str | Sequence[str] | None
    ignore_eos: bool
    min_p: float | None
    min_tokens: int | None
    stop_token_ids: Sequence[int] | None
    include_stop_str_in_output: bool
    skip_special_tokens: bool
    prompt_logprobs: int | None
    structured_outputs: Mapping[str, Any] | None


class CompletionOptions(_GenerationOptions, total=False):
    logprobs: int | None
    echo: bool
    add_special_tokens: bool


class TalkOptions(SpeakOptions, total=False):
    model: str  # the chat model
    instructions: str
    tools: Sequence[Mapping[str, Any]]  # each with its name, description and parameters
    tool_choice: str | Mapping[str, Any]
    output_modalities: Sequence[Literal["audio", "text"]]
    max_output_tokens: int | None
    temperature: float | None
    transcription: DecodingOptions
    turn_detection: ConversationVad | SemanticVad | None  # None: turns end only at `commit`
    format: Literal["audio/pcm", "audio/pcmu", "audio/pcma"]  # this and the next: both ways
    sample_rate: int


class ChatOptions(_GenerationOptions, total=False):
    logprobs: bool
    top_logprobs: int | None
    add_generation_prompt: bool
    continue_final_message: bool
    chat_template_kwargs: Mapping[str, Any] | None
    response_format: Mapping[str, Any] | None
    tools: Sequence[Mapping[str, Any]] | None
    tool_choice: str | Mapping[str, Any] | None
    parallel_tool_calls: bool | None
    plugins: Sequence[str] | None
    transcription: Mapping[str, Any] | None
    reasoning_effort: ReasoningEffort | None
    truncation: Truncation | None


class ResponseOptions(TypedDict, total=False):
    model: str
    instructions: str | None
    previous_response_id: str | None
    store: bool
    metadata: Mapping[str, str] | None
    max_output_tokens: int | None
    truncation: Truncation | None
    text: Mapping[str, Any] | None  # {"format": {"type": "json_schema", "schema": ...}}
    reasoning: Mapping[str, Any] | None  # {"effort": ...}
    tools: Sequence[Mapping[str, Any]] | None
    tool_choice: str | Mapping[str, Any] | None
    parallel_tool_calls: bool | None
    include: Sequence[str] | None
    top_logprobs: int | None
    temperature: float | None
    top_p: float | None
    seed: int | None


class TokenizeOptions(TypedDict, total=False):
    model: str
    return_token_strs: bool
    add_special_tokens: bool  # for a text. The rest are for messages.
    add_generation_prompt: bool
    continue_final_message: bool
    chat_template_kwargs: Mapping[str, Any] | None
    reasoning_effort: ReasoningEffort | None
    tools: Sequence[Mapping[str, Any]] | None


class LmOptions(TypedDict, total=False):
    unit: Literal["word", "token"] | None
    weight: float | None
    word_bonus: float | None
    order: int | None  # this and the rest: when building from text
    prune: str | None
    base: str | None
    model: str | None


def given(options: Mapping[str, Any]) -> dict[str, Any]:
    """The options that are set. One string in place of a list of them is taken as that."""
    chosen = {name: value for name, value in options.items() if value is not None}
    for name in chosen.keys() & {"keywords", "known_speaker_names", "known_speaker_references"}:
        chosen[name] = [chosen[name]] if isinstance(chosen[name], str) else list(chosen[name])
    return chosen
