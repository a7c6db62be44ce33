"""Converts a request for an external engine, and that engine's outputs back."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from operator import itemgetter

from antiphon.chat.engines.interface import EngineOutput, EngineRequest, Logprobs
from antiphon.chat.engines.prompt_checks import room_for_answer
from antiphon.chat.types import FinishReason
from antiphon.errors import AntiphonError, InvalidRequest

_REASONS: dict[str | None, FinishReason | None] = {None: None, "stop": "stop", "length": "length"}


def ending_with_grammar(
    request: EngineRequest, eos_id: int | None, specials: frozenset[int]
) -> EngineRequest:
    """Both engines' grammars end with the tokenizer's EOS, whatever the request's stop ids are.

    A stop id that is ordinary text may be a part of the value, so it must not end the answer.
    """
    if eos_id is None:
        raise InvalidRequest("A schema cannot be enforced: the model's tokenizer has no EOS token.")
    stop_ids = request.sampling.stop_ids & specials | {eos_id}
    return replace(request, sampling=replace(request.sampling, stop_ids=stop_ids))


def with_expanded_prompt(
    request: EngineRequest, prompt_ids: Sequence[int], context_length: int
) -> EngineRequest:
    """The request once its images have their tokens, with an answer that still fits."""
    room = room_for_answer(len(prompt_ids), context_length)
    sampling = replace(request.sampling, max_tokens=min(request.sampling.max_tokens, room))
    return replace(request, prompt_ids=tuple(prompt_ids), sampling=sampling)


def engine_output(
    request: EngineRequest,
    token_ids: Sequence[int],
    tables: Sequence[Mapping[int, float]],
    reason: str | None,
    cached_tokens: int,
    prompt_logprobs: tuple[Logprobs, ...] = (),
) -> EngineOutput:
    """`request` has its images expanded.

    `tables` holds the log-probabilities of each token and of the best at its step. A stop id
    may end `token_ids`.
    """
    sampling = request.sampling
    if reason not in _REASONS:
        raise AntiphonError(f"The engine ended the answer with the reason {reason!r}.")
    kept = tuple(token for token in token_ids if token not in sampling.stop_ids)
    steps = []
    if (top := sampling.logprobs) is not None:
        pairs = zip(token_ids, tables[: len(token_ids)], strict=True)
        steps = [(token, to_logprobs(token, table, top)) for token, table in pairs]
    return EngineOutput(
        kept,
        tuple(entry for _, entry in steps[: len(kept)]),
        _REASONS[reason],
        cached_tokens,
        len(request.prompt_ids) if request.images else None,
        prompt_logprobs,
        next(iter(steps[len(kept) :]), None),
    )


def to_logprobs(
    token: int, table: Mapping[int, float], top: int, rank: int | None = None
) -> Logprobs:
    best = sorted(table.items(), key=itemgetter(1), reverse=True)
    return Logprobs(table[token], tuple(best[:top]), rank)
