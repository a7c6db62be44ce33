"""Holds an answer to a JSON schema or another grammar, with llguidance."""

from __future__ import annotations

import json
import threading
from array import array
from typing import Any

from antiphon.chat.json_schemas import SchemaCache, for_llguidance, uncompilable
from antiphon.chat.model_files.lookup import language_model
from antiphon.chat.tokenizer import Tokenizer
from antiphon.chat.types import ChatSpec, Grammar
from antiphon.system.wording import first_line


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

    def constraint(self, grammar: Grammar, stop_ids: frozenset[int]) -> GrammarMatcher:
        """Blocks. Raises `InvalidRequest` for a grammar that cannot be enforced."""
        with self._indexing:
            self._vocabulary = self._vocabulary or self._index()
        matcher = self._compiled.get(grammar).deep_copy()
        return GrammarMatcher(matcher, self._vocabulary.eos_token, stop_ids)

    def _compile(self, grammar: Grammar) -> Any:
        from llguidance import LLMatcher

        try:
            source = _lark(grammar)
            if any(token in grammar.text for token in self._added_tokens):
                # It tokenises the text that a grammar forces, and would make a control token of it.
                source = f'%llguidance {{"no_forcing": true}}\n{source}'
            matcher = LLMatcher(self._vocabulary, source, log_level=0)
        except ValueError as error:
            raise uncompilable(error, grammar.kind) from error
        matcher.compute_bitmask()
        if matcher.is_error():  # it reports, and does not raise
            raise uncompilable(matcher.get_error(), grammar.kind)
        return matcher

    def _index(self) -> Any:
        import llguidance.hf

        tokenizer = Tokenizer.load(language_model(self._spec), self._spec.trust_remote_code)
        self._added_tokens = [text for text in tokenizer.added_ids if text.strip()]
        size = max(self._vocab_size, len(tokenizer.pretrained))
        if tokenizer.pretrained.is_fast:
            return llguidance.hf.from_tokenizer(tokenizer.pretrained, n_vocab=size)
        return llguidance.LLTokenizer(llguidance.TokenizerWrapper(_SlowTokenizer(tokenizer, size)))


def _lark(grammar: Grammar) -> str:
    """Raises `ValueError` for GBNF that cannot be read."""
    import llguidance

    match grammar.kind:
        case "json":
            return f"start: %json {for_llguidance(grammar.text)}"
        case "regex":
            return f"start: /{llguidance.regex_to_lark(grammar.text, '')}/"
        case "choice":
            texts = (json.dumps(text, ensure_ascii=False) for text in json.loads(grammar.text))
            return f"start: {' | '.join(texts)}"
        case "grammar":
            return llguidance.grammar_from("grammar", grammar.text)


class _SlowTokenizer:
    """What llguidance needs of a tokenizer that has no tokenizer.json."""

    def __init__(self, tokenizer: Tokenizer, size: int) -> None:
        self.eos_token_id, self.bos_token_id = tokenizer.eos_id, tokenizer.bos_id
        self.special_token_ids = sorted(tokenizer.special_ids)
        self.tokens = [tokenizer.token_bytes(token) for token in range(size)]
        self._tokenizer = tokenizer

    def __call__(self, text: str) -> list[int]:
        return self._tokenizer.encode(text)
