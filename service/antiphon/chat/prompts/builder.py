"""Turns a request's messages, or its raw text, into the ids that the model reads."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from antiphon.chat.engines.prompt_checks import check_placeholders, prompt_too_long, room_for_answer
from antiphon.chat.model_files.lookup import language_model
from antiphon.chat.parsing.reasoning import CLOSE_TAG, OPEN_TAG, THINK_TAGS
from antiphon.chat.prompts.rendering import IMAGE_MARK, TemplateRenderer
from antiphon.chat.templates.loading import Template, find_template, own_template
from antiphon.chat.templates.turns import TurnTemplate
from antiphon.chat.tokenizer import Tokenizer
from antiphon.chat.types import ChatRequest, ChatSpec, Message
from antiphon.errors import InvalidRequest, StartupError

# Up to this many characters, a prompt is always tokenised, so that a refusal can give its length.
ALWAYS_COUNTED = 1_000_000
_SLICE = 100_000


@dataclass(frozen=True)
class Prompt:
    ids: tuple[int, ...]
    raw: bool = False  # text to continue, with no template
    begun: bool = False  # it ends with the beginning of the answer
    opens_thinking: bool = False  # the template has already written the think tag
    may_think: bool = False  # or the model may yet write it
    stop_ids: frozenset[int] = frozenset()  # the template's stops that are tokens
    stops: tuple[str, ...] = ()  # and those that are not
    markers: tuple[str, ...] = ()  # to be read in the answer, even if they are special tokens


@dataclass(frozen=True)
class PromptExtras:
    """What tools or a dialect of plugins add to a prompt."""

    begun: str = ""  # the beginning of the answer, escaped
    stop_words: tuple[str, ...] = ()
    markers: tuple[str, ...] = ()


NO_EXTRAS = PromptExtras()


class PromptBuilder:
    """Safe to share between threads. Raises `StartupError` if the template cannot be used."""

    def __init__(self, spec: ChatSpec, tokenizer: Tokenizer, template: Template | None = None):
        self.tokenizer = tokenizer
        if template is None and spec.prompt_template:
            template = find_template(spec.prompt_template)
        template = template or own_template(tokenizer, spec.model)
        self.renderer = TemplateRenderer(spec, tokenizer, template)
        self._controls = self.renderer.controls
        try:
            self.renderer.render(ChatRequest((Message("user", "Hello"),)))
        except InvalidRequest as error:
            raise StartupError(f"{spec.model} cannot start a conversation. {error}") from error

    def build(
        self,
        request: ChatRequest,
        context_length: int,
        image_token: int | None = None,
        extras: PromptExtras = NO_EXTRAS,
    ) -> Prompt:
        """A prompt that leaves room for an answer, or `InvalidRequest`."""
        if request.prompt_ids is not None:
            prompt = Prompt(request.prompt_ids, raw=True)
        elif request.prompt is not None:
            self._check_text([request.prompt], context_length, "prompt")
            ids = self.encode_text(request.prompt, request.add_special_tokens)
            prompt = Prompt(tuple(ids), raw=True)
        else:
            self._check_text([m.content for m in request.messages], context_length, "messages")
            pieces = self.renderer.render(request)  # which adds tools and template variables
            texts = [piece for piece in pieces if isinstance(piece, str)]
            self._check_text([*map(self._controls.unescape, texts)], context_length, "messages")
            prompt = self._chat_prompt(pieces, image_token, extras)
            if request.continue_final_message:
                begun = request.messages[-1].content
                thinks = begun.lstrip().startswith(OPEN_TAG) and CLOSE_TAG not in begun
                prompt = replace(prompt, begun=bool(begun), opens_thinking=thinks, may_think=False)
            if images := sum(len(message.images) for message in request.messages):
                check_placeholders(prompt.ids, images, image_token)
        param = "prompt" if prompt.raw else "messages"
        if not prompt.ids:
            raise InvalidRequest("The prompt is empty.", param=param)
        room_for_answer(len(prompt.ids), context_length, param)
        return prompt

    def encode_text(self, text: str, add_special_tokens: bool) -> list[int]:
        """Raw text, in which a control token is meant as one."""
        ids = self.tokenizer.encode(text)
        return self._with_prefix(ids) if add_special_tokens else ids

    def escape_answer(self, text: str, markers: Iterable[str]) -> str:
        """A model's own text, in which only the think tags and `markers` are control tokens."""
        return self._controls.escape(text, keep=(*THINK_TAGS, *markers))

    def encode_answer(self, text: str, markers: Iterable[str]) -> list[int]:
        """The ids of an answer so far, to put after its prompt."""
        return self._encode_after(self.escape_answer(text, markers))

    def _encode_after(self, escaped: str) -> list[int]:
        """Without the space that SentencePiece puts before a text's first word."""
        if not escaped:
            return []
        anchor, ids = self.tokenizer.encode("\n"), self._controls.encode(f"\n{escaped}")
        return (
            ids[len(anchor) :] if ids[: len(anchor)] == anchor else self._controls.encode(escaped)
        )

    def _with_prefix(self, ids: list[int]) -> list[int]:
        prefix = self.tokenizer.prefix_ids
        return ids if ids[: len(prefix)] == prefix else prefix + ids

    def _chat_prompt(
        self, pieces: list[str | int], image_token: int | None, extras: PromptExtras
    ) -> Prompt:
        ids = [id_ for piece in pieces for id_ in self._encode_piece(piece, image_token)]
        if self.renderer.supports.images:  # such templates may leave BOS to the processor
            ids = self._with_prefix(ids)
        ending, begun = str(pieces[-1]).rstrip(), extras.begun
        if begun and ending.endswith(OPEN_TAG) and CLOSE_TAG not in begun:
            begun = f"{CLOSE_TAG}\n\n{begun}"
        template, tokens = self.renderer.template, self.tokenizer.added_ids
        words = extras.stop_words + (
            template.stop_words if isinstance(template, TurnTemplate) else ()
        )
        return Prompt(
            (*ids, *self._encode_after(begun)),
            begun=bool(begun),
            opens_thinking=not begun and ending.endswith(OPEN_TAG),
            may_think=not begun and OPEN_TAG in tokens and not ending.endswith(THINK_TAGS),
            stop_ids=frozenset(tokens[word] for word in words if word in tokens),
            stops=tuple(word for word in words if word not in tokens),
            markers=extras.markers,
        )

    def _encode_piece(self, piece: str | int, image_token: int | None) -> list[int]:
        """The text on each side of an image is tokenised apart, as in xtuner's training."""
        if isinstance(piece, int):
            return [piece]
        first, *others = map(self._controls.encode, piece.split(IMAGE_MARK))
        for ids in others:
            assert image_token is not None
            first += [image_token, *ids]
        return first

    def _check_text(self, texts: list[str], context_length: int, param: str) -> None:
        """Refuse what a tokenizer would fail on, or spend many seconds on for nothing."""
        text = "".join(texts)
        try:
            text.encode()
        except UnicodeEncodeError as error:
            surrogate = f"U+{ord(text[error.start]):04X}"
            raise InvalidRequest(
                f"The text is not valid Unicode: it holds the lone surrogate {surrogate}.",
                param=param,
            ) from None
        if len(text) > ALWAYS_COUNTED:
            tokens = 0
            for start in range(0, len(text), _SLICE):
                tokens += len(self.tokenizer.encode(text[start : start + _SLICE]))
                if tokens > 2 * context_length:  # far beyond what the cuts can have added
                    raise prompt_too_long(f"at least {tokens}", context_length, param)


def load_prompt_builders(
    spec: ChatSpec, template: Template | None
) -> dict[str | None, PromptBuilder]:
    """One for each named adapter, and under None the one for the model's own name."""
    base = Tokenizer.load(language_model(spec), spec.trust_remote_code)
    adapters: dict[str | None, str | None] = {None: spec.adapter}
    adapters.update(spec.adapters.items())
    return {
        name: PromptBuilder(spec, base.for_adapter(adapter, spec.trust_remote_code), template)
        for name, adapter in adapters.items()
    }
