"""The threads on which prompts are rendered and tokenised. A job's cost is its characters."""

from antiphon.system.fair_share import FairThreads

text_threads = FairThreads("chat-text", 2, size_classes=(100_000,))
