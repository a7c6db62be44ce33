"""Fills what a caller left out of a `Generation` from the model's own defaults."""

import hashlib
import logging
from dataclasses import dataclass, fields, replace
from typing import Any

from antiphon.chat.engines.interface import Capabilities, Sampling
from antiphon.chat.engines.prompt_checks import check_token_ids
from antiphon.chat.model_files.lookup import model_json
from antiphon.chat.model_files.repository import ModelRepo, read_json_object
from antiphon.chat.prompts.builder import Prompt
from antiphon.chat.tokenizer import Tokenizer
from antiphon.chat.types import SEEDS, Generation
from antiphon.errors import InvalidRequest

log = logging.getLogger(__name__)

# Below this, dividing the logits by the temperature can overflow, and the choice is greedy anyway.
_LOWEST_TEMPERATURE = 1e-5


@dataclass(frozen=True)
class ModelDefaults:
    """What the model's makers put in its generation_config.json."""

    eos_ids: frozenset[int] = frozenset()
    do_sample: bool = False
    max_new_tokens: int | None = None
    temperature: float = 1.0
    top_p: float = 1.0
    top_k: int = 0
    repetition_penalty: float = 1.0

    @classmethod
    def load(cls, model: str) -> "ModelDefaults":
        repository = ModelRepo(model)
        path = repository.find("generation_config.json")
        if repository.uncached:
            log.warning("%s. Its stop tokens and sampling may be missed.", repository.uncached)
        config = (read_json_object(path) if path else {}) or model_json(model, "config.json")
        eos = config.get("eos_token_id")
        given = {each.name: config.get(each.name) for each in fields(cls)}
        given["eos_ids"] = frozenset([eos] if isinstance(eos, int) else eos or ())
        return cls(**{name: value for name, value in given.items() if value is not None})


class SamplingResolver:
    """Resolves a `Generation` for one model on one engine."""

    def __init__(self, defaults: ModelDefaults, engine: Capabilities) -> None:
        # A default is nobody's request, so one that the engine lacks must not fail them all.
        for name in engine.unsupported & {"top_p", "top_k", "repetition_penalty"}:
            if getattr(defaults, name) != (neutral := getattr(ModelDefaults, name)):
                log.warning("The %s engine cannot apply the model's own %s.", engine.name, name)
                defaults = replace(defaults, **{name: neutral})
        self._defaults = defaults
        self._engine = engine

    def resolve(self, asked: Generation, prompt: Prompt, tokenizer: Tokenizer) -> list[Sampling]:
        """One `Sampling` for each of the `n` choices, or `InvalidRequest`."""
        vocab_size = self._engine.vocab_size
        check_token_ids(asked.logit_bias, vocab_size, "logit_bias")
        check_token_ids(asked.stop_token_ids, vocab_size, "stop_token_ids")
        image = None if prompt.raw else self._engine.image_token  # xtuner's is in no vocabulary
        tokens = [id_ for id_ in prompt.ids if id_ != image]
        check_token_ids(tokens, vocab_size, "prompt" if prompt.raw else "messages")
        room = self._engine.context_length - len(prompt.ids)
        usual = max(self._defaults.max_new_tokens or room, asked.min_tokens)
        max_tokens = min(asked.max_tokens or usual, room)
        resolved: dict[str, Any] = self._randomness(asked) | {
            "max_tokens": max_tokens,
            "min_tokens": min(asked.min_tokens, max_tokens),
            "repetition_penalty": asked.repetition_penalty or self._defaults.repetition_penalty,
            "stop_ids": self._stop_ids(asked, prompt, tokenizer),
        }
        sampling = Sampling(**vars(asked) | resolved)
        self._check_supported(sampling)
        if sampling.seed is None:
            return [sampling] * asked.n
        return [replace(sampling, seed=choice_seed(sampling.seed, i)) for i in range(asked.n)]

    def _randomness(self, asked: Generation) -> dict[str, Any]:
        defaults = self._defaults
        top_p = defaults.top_p if asked.top_p is None else asked.top_p
        top_k = defaults.top_k if asked.top_k is None else asked.top_k
        temperature = asked.temperature
        if temperature is None:
            # These settings mean nothing without sampling, so they ask for it.
            implied = asked.n > 1 or asked.top_p not in (None, 1) or (asked.top_k or 0) > 0
            implied |= asked.min_p > 0
            temperature = defaults.temperature if defaults.do_sample or implied else 0.0
        if temperature < _LOWEST_TEMPERATURE or top_p == 0 or top_k == 1:
            return {"temperature": 0.0, "top_p": 1.0, "top_k": 0, "min_p": 0.0, "seed": None}
        top_k = top_k if 0 < top_k < self._engine.vocab_size else 0
        return {"temperature": temperature, "top_p": top_p, "top_k": top_k}

    def _stop_ids(self, asked: Generation, prompt: Prompt, tokenizer: Tokenizer) -> frozenset[int]:
        # A special token leaves no text for a stop string to match.
        ids = tokenizer.special_ids & {tokenizer.added_ids.get(stop) for stop in asked.stop}
        ids |= set(asked.stop_token_ids)
        if not asked.ignore_eos:
            ids |= self._defaults.eos_ids | prompt.stop_ids
            ids |= set() if tokenizer.eos_id is None else {tokenizer.eos_id}
        return frozenset(id_ for id_ in ids if 0 <= id_ < self._engine.vocab_size)

    def _check_supported(self, sampling: Sampling) -> None:
        plain = Sampling(sampling.max_tokens)
        for name in sorted(self._engine.unsupported):
            if getattr(sampling, name) != getattr(plain, name):
                raise InvalidRequest(
                    f"The {self._engine.name} engine does not support {name}.",
                    param=name,
                    code="unsupported_parameter",
                )


def choice_seed(seed: int, index: int) -> int:
    """Not `seed + index`, by which neighbouring seeds would share most of their choices."""
    if index == 0:
        return seed % SEEDS
    digest = hashlib.blake2b(f"{seed} {index}".encode(), digest_size=8).digest()
    return int.from_bytes(digest) % SEEDS
