"""Writes a conversation out in a template, with its tools, its schema and its images."""

import json
import logging
import secrets
from collections.abc import Sequence
from dataclasses import astuple
from itertools import pairwise
from typing import Any

from antiphon.chat.parsing.reasoning import CLOSE_TAG, OPEN_TAG, THINK_TAGS
from antiphon.chat.prompts.control_tokens import ControlTokens, EscapedText
from antiphon.chat.prompts.template_features import TemplateFeatures, thinking_variables
from antiphon.chat.templates.jinja import JinjaTemplate
from antiphon.chat.templates.loading import Template
from antiphon.chat.templates.system_prompts import find_system_prompt
from antiphon.chat.templates.turns import TurnTemplate
from antiphon.chat.tokenizer import Tokenizer
from antiphon.chat.tools import prompting
from antiphon.chat.tools.formats import FORMATS, HERMES, INTERNLM2, detect_format
from antiphon.chat.tools.prompting import Entry
from antiphon.chat.types import ChatRequest, ChatSpec, JsonSchema, Message
from antiphon.errors import InvalidRequest

log = logging.getLogger(__name__)

# Stands for an image, where the template has no placeholder for one. Nobody can guess it.
IMAGE_MARK = f"{10**30 + secrets.randbelow(10**30)}x"

_ANY_ROLE = JinjaTemplate(
    "{{ bos_token }}{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n"
    "{% endfor %}<|im_start|>assistant\n"
)


class TemplateRenderer:
    def __init__(self, spec: ChatSpec, tokenizer: Tokenizer, template: Template) -> None:
        self.template = template
        self.supports = TemplateFeatures(template, tokenizer)
        self.bot_name = spec.bot_name
        self.system_prompt = find_system_prompt(spec.system_prompt or "", spec.bot_name)
        self._tokenizer = tokenizer
        self._warned_of_preamble = False
        text = " ".join(map(str, astuple(template)))
        known = FORMATS.get(spec.tool_format) or detect_format(text, tokenizer.added_ids)
        self._knows_format = known is not None
        self.tool_format = known or HERMES
        self.controls = ControlTokens(
            tokenizer, " ".join([text, *(known.markers if known else ())])
        )

    def render(self, request: ChatRequest) -> list[str | int]:
        """Ids, and texts that are each to be tokenised on their own by `controls`."""
        if not request.messages:
            raise InvalidRequest("There must be at least one message.", param="messages")
        last, continues = request.messages[-1], request.continue_final_message
        if continues and (last.role != "assistant" or last.tool_calls):
            raise InvalidRequest(
                "continue_final_message needs the last message to be an assistant's text.",
                param="continue_final_message",
            )
        entries = self._entries(request.messages)
        if request.json_schema is not None and request.tool_choice != "required":
            self._add_schema(entries, request.json_schema)
        offered = () if request.tool_choice == "none" else request.tools
        tools = self.controls.escape_json([*map(prompting.tool_entry, offered)])
        variables = self.controls.escape_json(request.template_kwargs)
        is_moot = request.effort_is_hint and not self.supports.thinking
        thinking = {} if is_moot else self._thinking_variables(request.reasoning_effort)
        template = self.template
        if tools or any(message.tool_calls for message in request.messages):
            template, entries, given = self._with_tools(entries, tools)
            variables |= given
        has_images = any(message.images for message in request.messages)
        if self.supports.images and (has_images or not self.supports.strings):
            entries = [entry | {"content": _parts(entry["content"])} for entry in entries]
        if isinstance(template, TurnTemplate):
            if continues:
                return [
                    *self._render_turns(template, entries[:-1], variables),
                    entries[-1]["content"],
                ]
            if not request.add_generation_prompt:
                raise InvalidRequest(
                    "In xtuner's templates a user's turn always opens the assistant's.",
                    param="add_generation_prompt",
                    code="unsupported_parameter",
                )
            return self._render_turns(template, entries, variables)
        variables = {"bot_name": self.controls.escape(self.bot_name), **thinking, **variables}
        text = template.render(
            self._tokenizer,
            entries,
            variables,
            add_generation_prompt=request.add_generation_prompt,
            continue_final_message=continues,
        )
        if request.reasoning_effort == "none" and text.rstrip().endswith(OPEN_TAG):
            text = f"{text.rstrip()}\n\n{CLOSE_TAG}\n\n"  # a template that always opens it
        return [text]

    def _thinking_variables(self, effort: str | None) -> dict[str, Any]:
        """Those by which templates switch thinking on and off, or say how much to do."""
        if effort is None:
            return {}
        if effort not in ("none", "minimal") and not self.supports.thinking:
            raise InvalidRequest(
                f"`reasoning_effort` is not supported at {effort!r}: this model does not think.",
                param="reasoning_effort",
                code="unsupported_parameter",
            )
        return thinking_variables(effort)

    def _entries(self, messages: Sequence[Message]) -> list[Entry]:
        entries = [
            {"role": message.role, "content": self._content(message)}
            | self.controls.escape_json(fields)
            for message, fields in zip(messages, prompting.call_fields(messages), strict=True)
        ]
        if any(message.images for message in messages) and not self.supports.images:
            _put_images_first(entries)
        if self.system_prompt and messages[0].role != "system":
            entries.insert(
                0, {"role": "system", "content": self.controls.escape(self.system_prompt)}
            )
        return entries

    def _content(self, message: Message) -> str:
        if message.images and message.role != "user":
            raise InvalidRequest("Only a user's message can hold images.", param="messages")
        if isinstance(message.content, EscapedText):
            return message.content
        # Templates look for the think tags in earlier answers, to leave the thinking out.
        keep = THINK_TAGS if message.role == "assistant" else ()
        cuts = [0, *(image.at for image in message.images), len(message.content)]
        texts = (message.content[start:end] for start, end in pairwise(cuts))
        return IMAGE_MARK.join(self.controls.escape(text, keep) for text in texts)

    def _add_schema(self, entries: list[Entry], schema: JsonSchema) -> None:
        """A grammar alone would leave the model to guess what each field is for."""
        note = "Reply with a JSON object."
        if schema != {"type": "object"}:
            note = (
                f"Reply with JSON that fits this schema: {json.dumps(schema, ensure_ascii=False)}"
            )
        last = next((entry for entry in reversed(entries) if entry["role"] == "user"), entries[0])
        last["content"] += f"\n\n{self.controls.escape(note)}"

    def _with_tools(
        self, entries: list[Entry], tools: list[Entry]
    ) -> tuple[Template, list[Entry], dict[str, Any]]:
        """The template to use, its messages and its variables. What it lacks is put in words."""
        tool_format = self.tool_format
        has_two = isinstance(self.template, JinjaTemplate) and self.template.for_tools
        # Of two templates, the plain one serves when no tools are offered, and it knows no calls.
        if self._knows_format and self.supports.tools and (tools or not has_two):
            if tool_format.one_per_turn:
                entries = [*prompting.one_call_at_a_time(entries)]
            if not self.supports.calls:
                entries = [*prompting.calls_as_text(entries, tool_format)]
            return self.template, entries, {"tools": tools} if tools else {}
        entries = [*prompting.calls_as_text(entries, tool_format)]
        if tool_format is INTERNLM2:
            return _ANY_ROLE, prompting.with_internlm2_roles(entries, tools), {}
        entries = [*prompting.results_as_text(entries, tagged=self._knows_format)]
        if tools:
            self._add_instructions(entries, prompting.describe_tools(tools, tool_format))
        return self.template, entries, {}

    def _add_instructions(self, entries: list[Entry], text: str) -> None:
        first = entries[0]
        if first["role"] == "system":
            first["content"] = f"{first['content']}\n\n{text}".lstrip()
        elif self.supports.system:
            entries.insert(0, {"role": "system", "content": text})
        else:
            first["content"] = f"{text}\n\n{first['content']}"

    def _render_turns(
        self, template: TurnTemplate, entries: list[Entry], variables: dict[str, Any]
    ) -> list[str | int]:
        if variables:
            raise InvalidRequest(
                "chat_template_kwargs needs a Jinja template, and this model is served with "
                "xtuner's fields.",
                param="chat_template_kwargs",
            )
        messages = [Message(entry["role"], entry["content"]) for entry in entries]
        has_system = any(message.role == "system" and message.content for message in messages)
        if has_system and template.lacks_preamble and not self._warned_of_preamble:
            self._warned_of_preamble = True
            log.warning(
                "xtuner puts a fixed paragraph before the system text in this template, and the "
                "built-in one leaves it out. Give a template file with PREAMBLE to match training."
            )
        bos, eos = self._tokenizer.bos_id, self._tokenizer.eos_id
        start = self._tokenizer.prefix_ids if bos is None else [bos]
        return [*template.pieces(messages, bos=start, eos=eos, bot_name=self.bot_name)]


def _parts(content: str) -> list[Entry]:
    first, *others = content.split(IMAGE_MARK)
    parts = [{"type": "text", "text": first}] if first or not others else []
    for text in others:
        parts += [{"type": "image"}, *([{"type": "text", "text": text}] if text else [])]
    return parts


def _put_images_first(entries: list[Entry]) -> None:
    """As xtuner trains: the one image and a newline go before the user's first words.

    Where there are several, each goes before the words of its own message.
    """
    asked = [entry for entry in entries if entry["role"] == "user"]
    counts = [entry["content"].count(IMAGE_MARK) for entry in asked]
    if sum(counts) == 1:
        counts.sort(reverse=True)
    for entry, count in zip(asked, counts, strict=True):
        words = "\n".join(filter(None, entry["content"].split(IMAGE_MARK)))
        entry["content"] = f"{IMAGE_MARK}\n" * count + words
