"""Templates in Jinja, rendered by transformers so that they mean here what they mean there."""

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from antiphon.chat.tokenizer import Tokenizer
from antiphon.errors import InvalidRequest


@dataclass(frozen=True)
class JinjaTemplate:
    source: str
    for_tools: str | None = None  # some models, such as Hermes, have a second one for tools

    def render(
        self,
        tokenizer: Tokenizer,
        messages: Sequence[Mapping[str, Any]],
        variables: Mapping[str, Any],
        *,
        add_generation_prompt: bool = True,
        continue_final_message: bool = False,
    ) -> str:
        if taken := sorted(variables.keys() & _reserved_names(tokenizer)):
            raise InvalidRequest(
                f"chat_template_kwargs cannot set {', '.join(taken)}.", param="chat_template_kwargs"
            )
        try:
            text: str = tokenizer.pretrained.apply_chat_template(
                list(messages),
                chat_template=(variables.get("tools") and self.for_tools) or self.source,
                add_generation_prompt=add_generation_prompt and not continue_final_message,
                continue_final_message=continue_final_message,
                tokenize=False,
                **variables,
            )
        except Exception as error:  # a template is a program, and can raise anything
            raise InvalidRequest(
                f"The prompt template rejects these messages: {error}", param="messages"
            ) from error
        return text


def _reserved_names(tokenizer: Tokenizer) -> set[str]:
    """What would steer transformers itself, or replace what the template is always given."""
    pretrained = tokenizer.pretrained
    arguments = inspect.signature(pretrained.apply_chat_template).parameters
    return {"messages", *arguments, *pretrained.special_tokens_map} - {"documents", "tools"}
