"""Holds an answer to a JSON schema, with llguidance."""

from __future__ import annotations

import threading
from array import array
from typing import Any

from antiphon.chat.json_schemas import SchemaCache, first_line, for_llguidance, uncompilable
from antiphon.chat.model_files.lookup import language_model
from antiphon.chat.tokenizer import Tokenizer
from antiphon.chat.types import ChatSpec


class GrammarMatcher:
    """One answer's place in its grammar."""

    def __init__(self, matcher: Any, end_id: int, stop_ids: frozenset[int]) -> None:
        self._matcher = matcher
        self.stop_ids = stop_ids | {end_id}

    @property
    def complete(self) -> bool:
        """Whether the value is whole, and cannot grow as a number could."""
        return bool(self._matcher.is_stopped())

    @property
    def error(self) -> str | None:
        return first_line(self._matcher.get_error()) if self._matcher.is_error() else None

    def allowed(self) -> array[int]:
        """One bit for each token id, the lowest first."""
        bits = bytearray(self._matcher.compute_bitmask())
        may_stop = self._matcher.is_accepting()
        for byte, bit in (divmod(token, 8) for token in self.stop_ids if token < 8 * len(bits)):
            bits[byte] = bits[byte] & ~(1 << bit) | may_stop << bit
        return array("i", bits)

    def take(self, token: int) -> None:
        self._matcher.consume_token(token)


class GrammarCompiler:
    """Compiles schemas for one model. The first also indexes the vocabulary."""

    def __init__(self, spec: ChatSpec, vocab_size: int) -> None:
        self._spec, self._vocab_size = spec, vocab_size
        self._vocabulary: Any = None
        self._added_tokens: list[str] = []
        self._indexing = threading.Lock()
        self._compiled = SchemaCache(self._compile)

    def constraint(self, schema: str, stop_ids: frozenset[int]) -> GrammarMatcher:
        """Blocks. Raises `InvalidRequest` for a schema that cannot be enforced."""
        with self._indexing:
            self._vocabulary = self._vocabulary or self._index()
        matcher = self._compiled.get(schema).deep_copy()
        return GrammarMatcher(matcher, self._vocabulary.eos_token, stop_ids)

    def _compile(self, schema: str) -> Any:
        from llguidance import LLMatcher

        text = for_llguidance(schema)
        try:
            grammar = LLMatcher.grammar_from_json_schema(text)
        except ValueError as error:
            raise uncompilable(error) from error
        if any(token in schema for token in self._added_tokens):
            # It tokenises the text that a schema forces, and would make a control token of this.
            grammar = f'%llguidance {{"no_forcing": true}}\nstart: %json {text}'
        matcher = LLMatcher(self._vocabulary, grammar, log_level=0)
        matcher.compute_bitmask()
        if matcher.is_error():  # it reports, and does not raise
            raise uncompilable(matcher.get_error())
        return matcher

    def _index(self) -> Any:
        import llguidance.hf

        tokenizer = Tokenizer.load(language_model(self._spec), self._spec.trust_remote_code)
        self._added_tokens = [text for text in tokenizer.added_ids if text.strip()]
        size = max(self._vocab_size, len(tokenizer.pretrained))
        if tokenizer.pretrained.is_fast:
            return llguidance.hf.from_tokenizer(tokenizer.pretrained, n_vocab=size)
        return llguidance.LLTokenizer(llguidance.TokenizerWrapper(_SlowTokenizer(tokenizer, size)))


class _SlowTokenizer:
    """What llguidance needs of a tokenizer that has no tokenizer.json."""

    def __init__(self, tokenizer: Tokenizer, size: int) -> None:
        self.eos_token_id, self.bos_token_id = tokenizer.eos_id, tokenizer.bos_id
        self.special_token_ids = sorted(tokenizer.special_ids)
        self.tokens = [tokenizer.token_bytes(token) for token in range(size)]
        self._tokenizer = tokenizer

    def __call__(self, text: str) -> list[int]:
        return self._tokenizer.encode(text)
