"""N-gram language models: reading, building and querying them. Imports without torch."""

from antiphon_kernels.lm.builtin import load_builtin
from antiphon_kernels.lm.estimation.build import build_lm, is_lm_file
from antiphon_kernels.lm.model import NGramLM
from antiphon_kernels.lm.perplexity import TextScore, score_text

__all__ = ["NGramLM", "TextScore", "build_lm", "is_lm_file", "load_builtin", "score_text"]
