"""Works through the files of `antiphon transcribe`, several at a time, with progress shown."""

import sys
import time
from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from pathlib import Path
from threading import Event
from typing import NamedTuple

from rich.progress import Progress

from antiphon.cli.progress import bars
from antiphon.cli.transcribe.files import FileTask
from antiphon.cli.transcribe.journal import Journal, describe_settings
from antiphon.cli.transcribe.results import print_result, result_text, write_result
from antiphon.transcripts import cautions
from antiphon_client import ApiError, Busy, Client, ClientError, ConnectionFailed, TranscribeOptions
from antiphon_client.types.subtitles import SubtitleLayout
from antiphon_client.types.transcription import ResponseFormat, TranscriptDone, Transcription
from antiphon_kernels.files import remove_unfinished

_AT_ONCE = 4  # so that the worker has something to batch
_RETRY_SECONDS = 600  # with a service that is busy or gone, for one file
_LONGEST_PAUSE_SECONDS = 10


class _Outcome(NamedTuple):
    result: Transcription | None  # None if it was done before
    origin: str | None


class Batch:
    """Results that go to a folder are journalled, and for them the service is waited for."""

    def __init__(
        self,
        client: Client,
        tasks: Sequence[FileTask],
        form: ResponseFormat,
        options: TranscribeOptions,
        resume: bool = False,
    ) -> None:
        self._client, self._tasks, self._form, self._options = client, tasks, form, options
        given = {name: value for name, value in options.items() if value is not None}
        self._layout = SubtitleLayout.model_validate(given)
        self._resumes, self._stopping = resume, Event()
        self._is_waiting = self._has_answered = False
        self._journal = None
        if tasks[0].target and (resume or len(tasks) > 1):
            self._journal = Journal(describe_settings(client, options, form))
        self.failed = self.skipped = 0

    def run(self) -> None:
        """Write the results in order."""
        tasks = self._tasks
        if self._resumes:
            remove_unfinished(task.target for task in tasks if task.target)
        with bars() as progress, ThreadPoolExecutor(_AT_ONCE) as pool:
            whole = progress.add_task(
                f"{len(tasks)} files", total=len(tasks), visible=len(tasks) > 1
            )
            submitted = (pool.submit(self._outcome, task, progress) for task in tasks)
            ahead: deque[Future[_Outcome]] = deque()
            try:
                for task in tasks:
                    ahead.extend(islice(submitted, 2 * _AT_ONCE - len(ahead)))
                    try:
                        self._deliver(task, ahead.popleft().result())
                    except (ApiError, OSError) as error:
                        if isinstance(error, BrokenPipeError) or self._ends_the_batch(error):
                            raise
                        print(
                            f"{task.source}: {getattr(error, 'strerror', error)}", file=sys.stderr
                        )
                        self.failed += 1
                    progress.advance(whole)
            finally:
                self._stopping.set()
                pool.shutdown(wait=False, cancel_futures=True)

    def _ends_the_batch(self, error: Exception) -> bool:
        was_waited_for = self._journal is not None and isinstance(error, Busy)
        return was_waited_for or _concerns_every_file(error)

    def _outcome(self, task: FileTask, progress: Progress) -> _Outcome:
        origin = self._journal.origin(task.source) if self._journal else None
        if (
            self._resumes
            and self._journal
            and task.target
            and self._journal.is_done(task.target, origin)
        ):
            return _Outcome(None, origin)
        pause, deadline = 0.5, None
        while True:
            try:
                return _Outcome(self._transcribe(task.source, progress), origin)
            except ClientError as error:
                if not self._is_transient(error):
                    raise
                deadline = deadline or time.monotonic() + _RETRY_SECONDS
                if origin is None or time.monotonic() > deadline or self._stopping.is_set():
                    raise
                if not self._is_waiting:
                    self._is_waiting = True
                    print(f"Waiting for the service: {error}", file=sys.stderr)
            if self._stopping.wait(pause):
                raise InterruptedError
            pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)

    def _is_transient(self, error: ClientError) -> bool:
        """A gateway that has just started again knows no model until its workers have joined."""
        lacks_model = isinstance(error, ApiError) and error.code == "model_not_found"
        return isinstance(error, Busy | ConnectionFailed) or (lacks_model and self._has_answered)

    def _transcribe(self, source: Path, progress: Progress) -> Transcription:
        bar = progress.add_task(source.name, total=None)
        try:
            for event in self._client.transcribe_stream(source, **self._options):
                if isinstance(event, TranscriptDone):
                    result = event.result
                elif self._stopping.is_set():
                    raise InterruptedError
                else:
                    progress.update(bar, completed=event.seconds_done, total=event.duration)
        finally:
            progress.remove_task(bar)
        self._is_waiting, self._has_answered = False, True
        return result

    def _deliver(self, task: FileTask, outcome: _Outcome) -> None:
        if outcome.result is None:
            self.skipped += 1
            return
        for caution in cautions(outcome.result):
            print(f"{task.source}: warning: {caution}", file=sys.stderr)
        label = task.source if len(self._tasks) > 1 and not task.target else None
        body = result_text(outcome.result, self._form, self._layout, label)
        if task.target is None:
            print_result(body)
            return
        task.target.parent.mkdir(parents=True, exist_ok=True)
        if self._journal:
            self._journal.record(task.target, outcome.origin, body.encode())
        write_result(task.target, body)


def _concerns_every_file(error: Exception) -> bool:
    return isinstance(error, ApiError) and (
        error.status in (401, 403, 404)
        or error.param not in (None, "file", "channels", "audio_track")
    )
