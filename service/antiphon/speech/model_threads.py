"""How many threads a speech model's batches run on."""

from concurrent.futures import ThreadPoolExecutor


class ModelThreads:
    """torch keeps a count for each thread, so it is set on the model's, between batches."""

    def __init__(self, thread: ThreadPoolExecutor) -> None:
        self._thread = thread
        self._most = 0
        self.count: int | None = None
        self.limit(None)

    def limit(self, threads: int | None) -> None:
        """None goes back to those that the model was loaded with, which no limit exceeds."""
        self._thread.submit(self._set, threads)

    def _set(self, threads: int | None) -> None:
        import torch

        self._most = self._most or torch.get_num_threads()
        if (wanted := min(threads or self._most, self._most)) != torch.get_num_threads():
            torch.set_num_threads(wanted)
        self.count = wanted
