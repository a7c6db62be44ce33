"""Serves a model's tokenizer, in pieces so that no message grows with a text."""

from collections.abc import AsyncIterator, Sequence
from typing import Any

from antiphon.chat.engines.prompt_checks import check_token_ids
from antiphon.chat.parsing.detokenizer import Detokenizer
from antiphon.chat.prompts.builder import PromptBuilder
from antiphon.chat.templates.jinja import JinjaTemplate
from antiphon.chat.threads import text_threads
from antiphon.chat.tokenizer import Tokenizer

_PIECE_TOKENS = 8192
_SPECIAL_TOKENS = ("bos_token", "eos_token", "pad_token", "unk_token")


async def token_pieces(
    ids: Sequence[int], tokenizer: Tokenizer, *, spelled: bool
) -> AsyncIterator[tuple[list[int], list[str]]]:
    spell = tokenizer.pretrained.convert_ids_to_tokens
    for start in range(0, len(ids), _PIECE_TOKENS):
        piece = list(ids[start : start + _PIECE_TOKENS])
        yield (
            piece,
            [*map(str, await text_threads.run(len(piece), spell, piece))] if spelled else [],
        )


async def text_pieces(
    ids: Sequence[int], tokenizer: Tokenizer, vocab_size: int
) -> AsyncIterator[str]:
    detokenizer = Detokenizer(tokenizer, continues_text=False, skip_special=False)

    def decode(piece: Sequence[int]) -> str:
        check_token_ids(piece, vocab_size, "tokens")
        return "".join(map(detokenizer.feed, piece))

    for start in range(0, len(ids), _PIECE_TOKENS):
        piece = ids[start : start + _PIECE_TOKENS]
        yield await text_threads.run(len(piece), decode, piece)
    yield detokenizer.flush()


def describe_tokenizer(builder: PromptBuilder) -> dict[str, Any]:
    pretrained, template = builder.tokenizer.pretrained, builder.renderer.template
    return {
        "tokenizer_class": type(pretrained).__name__,
        "chat_template": template.source if isinstance(template, JinjaTemplate) else None,
        **{name: pretrained.special_tokens_map.get(name) for name in _SPECIAL_TOKENS},
    }
