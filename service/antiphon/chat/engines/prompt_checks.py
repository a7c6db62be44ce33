"""Checks that a prompt suits a model: its length, its token ids and its places for images."""

from collections.abc import Collection, Sequence

from antiphon.errors import InvalidRequest


def room_for_answer(prompt_tokens: int, context_length: int, param: str = "messages") -> int:
    """The most tokens that can follow a prompt, or `InvalidRequest` if none can."""
    if prompt_tokens >= context_length:
        raise prompt_too_long(str(prompt_tokens), context_length, param)
    return context_length - prompt_tokens


def prompt_too_long(tokens: str, context_length: int, param: str) -> InvalidRequest:
    # LiteLLM and LangChain know this error by the words "prompt is too long".
    return InvalidRequest(
        f"The prompt is too long: it has {tokens} tokens, but the model's maximum context length "
        f"is {context_length} tokens, the answer included.",
        param=param,
        code="context_length_exceeded",
    )


def check_token_ids(ids: Collection[int], vocab_size: int, param: str) -> None:
    for id_ in (min(ids), max(ids)) if ids else ():
        if not 0 <= id_ < vocab_size:
            raise InvalidRequest(
                f"The token id {id_} in {param} is not among the model's, 0 to {vocab_size - 1}.",
                param=param,
            )


def check_placeholders(prompt_ids: Sequence[int], images: int, image_token: int | None) -> None:
    if images and image_token is None:
        raise InvalidRequest("This model takes no images on this engine.", param="messages")
    if (places := prompt_ids.count(image_token)) != images:
        message = f"The prompt has {places} image tokens for {images} images."
        raise InvalidRequest(message, param="messages")
