"""Gives a prompt back before its answer: its text, and how likely each of its tokens was."""

from collections.abc import AsyncIterator, Sequence

from antiphon.chat.answers.output_processor import LOWEST_LOGPROB
from antiphon.chat.engines.interface import Logprobs
from antiphon.chat.parsing.detokenizer import Detokenizer
from antiphon.chat.threads import text_threads
from antiphon.chat.tokenizer import Tokenizer
from antiphon.chat.types import ChatDelta, ChatRequest, PromptToken

_PIECE_TOKENS = 256  # so that no message grows with the prompt


async def prompt_deltas(
    request: ChatRequest,
    ids: Sequence[int],
    scores: Sequence[Logprobs],
    tokenizer: Tokenizer,
    index: int,
) -> AsyncIterator[ChatDelta]:
    """`scores` begins at the second token. A prompt that came as text is echoed as it came."""
    given = request.prompt
    is_scored = request.generation.prompt_logprobs is not None
    prefix = b"".join(map(tokenizer.token_bytes, tokenizer.prefix_ids)).decode(errors="replace")
    was_added = given is not None and request.add_special_tokens and not given.startswith(prefix)
    unwritten = len(tokenizer.prefix_ids) if was_added else 0
    detokenizer = Detokenizer(tokenizer, continues_text=False, skip_special=False)
    offset = 0

    def piece(start: int) -> ChatDelta:
        nonlocal offset
        text, entries = "", []
        for place, id_ in enumerate(ids[start : start + _PIECE_TOKENS], start):
            if is_scored:
                score = scores[place - 1] if place else None
                entries.append(_describe(id_, score, offset + len(text), tokenizer))
            text += detokenizer.feed(id_) if place >= unwritten else ""
        if given is not None:
            is_last = start + _PIECE_TOKENS >= len(ids)
            text = given[offset : None if is_last else offset + len(text)]
        offset += len(text)
        return ChatDelta(index, echo=text if request.echo else "", prompt_logprobs=tuple(entries))

    for start in range(0, len(ids), _PIECE_TOKENS):
        yield await text_threads.run(_PIECE_TOKENS, piece, start)


def _describe(id_: int, score: Logprobs | None, offset: int, tokenizer: Tokenizer) -> PromptToken:
    spell = tokenizer.token_bytes
    if score is None:
        return PromptToken(id_, spell(id_), offset=offset)
    top = tuple((other, spell(other), max(value, LOWEST_LOGPROB)) for other, value in score.top)
    return PromptToken(id_, spell(id_), max(score.chosen, LOWEST_LOGPROB), score.rank, top, offset)
