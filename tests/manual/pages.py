"""The manual's pages and their code blocks.

A shell or Python block is run by `test_examples.py`, unless its first line is `# Needs: A, B`,
with things from `NEEDS`. A block of any other language is data or output, and is only parsed.
"""

import re
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "examples/README.md", *sorted(ROOT.glob("docs/**/*.md"))]

# `make test-clients` has these, and runs their blocks.
OTHER_CLIENTS = {"LangChain", "LiteLLM", "LiveKit", "pipecat", "the Agents SDK"}
NEEDS = {
    *OTHER_CLIENTS,
    *("Linux", "Python 3.11 or later", "make", "a download of 3.2 GB", "9 GB of disk"),
    *("GPUs", "NVIDIA's container toolkit", "a driver for CUDA 13"),
    *("Docker Engine 23 or later", "Helm", "a cluster of Kubernetes 1.28 or later"),
    *("a microphone", "PortAudio", "the mic extra"),
    *("a private network", "several hosts"),
    *("a model that sees", "lm-evaluation-harness", "Gradio"),
}

_FENCED = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)


class Block(NamedTuple):
    page: Path
    line: int
    language: str
    code: str

    @property
    def needs(self):
        mark = re.match(r"# Needs: (.+)", self.code)
        return set(mark[1].split(", ")) if mark else set()

    @property
    def is_runnable(self):
        return self.language in ("sh", "python") and not self.needs

    def __str__(self):
        return f"{name_of(self.page)}:{self.line}"


def name_of(page):
    return str(page.relative_to(ROOT))


def blocks_of(page):
    text = page.read_text()
    return [
        Block(page, text.count("\n", 0, found.start()) + 1, *found.groups())
        for found in _FENCED.finditer(text)
    ]


def prose_of(page):
    return _FENCED.sub("", page.read_text())


def inline_code_of(page):
    return [" ".join(code.split()) for code in re.findall(r"`([^`]+)`", prose_of(page))]


def anchors_of(page):
    """The ids that GitHub gives its headings."""
    headings = re.findall(r"^#+ (.+)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


BLOCKS = [block for page in PAGES for block in blocks_of(page)]
