"""`antiphon chat --predict`: answers a file of prompts into JSON Lines, and resumes."""

import fcntl
import json
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, BinaryIO

import typer
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress, TaskID

from antiphon.chat.library.batch import StreamingModel, answer_all
from antiphon.chat.sampling import choice_seed
from antiphon.chat.types import ChatDelta, ChatRequest, Image, TokenLogprob
from antiphon.cli.chat.prompt_file import PromptRecord, read_prompt_file
from antiphon.cli.chat.run_identity import RunIdentity
from antiphon.errors import InvalidRequest, StartupError

FORMAT = 2
_RECORD_START = b'{"index": '


@dataclass(frozen=True)
class _PromptRun:
    index: int
    repeat: int
    prompt: PromptRecord

    def request(self, base: ChatRequest, image: Image | None) -> ChatRequest:
        messages, generation = (
            self.prompt.messages,
            replace(base.generation, **self.prompt.settings),
        )
        if image:
            first = next((message for message in messages if message.role == "user"), None)
            messages = tuple(replace(m, images=(image,)) if m is first else m for m in messages)
        if messages[0].role != "system":
            messages = (*base.messages, *messages)
        if generation.seed is not None:
            generation = replace(generation, seed=choice_seed(generation.seed, self.repeat))
        schema = self.prompt.json_schema
        return replace(base, messages=messages, generation=generation, json_schema=schema)

    def heading(self) -> dict[str, Any]:
        heading = {"index": self.index, "repeat": self.repeat, "input": self.prompt.given}
        reference = self.prompt.reference
        return heading if reference is None else heading | {"reference": reference}


def answer_file(
    opened: AbstractContextManager[StreamingModel],
    base: ChatRequest,
    source: Path,
    output: Path,
    *,
    batch_size: int,
    repeats: int,
    run: RunIdentity,
    image: Image | None = None,
) -> None:
    """`base` holds the system prompt and the settings. `opened` is entered only if work is left.

    Each answer is stamped with `run`, so that two runs are never mixed.
    Every prompt is about `image`.
    """
    tasks = [
        _PromptRun(index, repeat, prompt)
        for index, prompt in enumerate(read_prompt_file(source))
        for repeat in range(repeats)
    ]
    for task in tasks:
        if task.prompt.model not in (None, run.model):
            raise StartupError(
                f"{source}: prompt {task.index + 1} asks for the model {task.prompt.model}, and "
                f'this run has {run.model}. Name that model, or rename the "model" field.'
            )
    if repeats > 1 and base.generation.temperature is None:
        _log("Repeats differ only if the model samples. To be sure, give a --temperature.")

    with _locked(output) as file:
        done, refused = _resume(file, output, tasks, run)
        if left := tasks[done:]:
            if done:
                _log(f"Resuming after {done} of {len(tasks)} answers.")
            stamp = {"run": run.settings, "weights": run.weights, "format": FORMAT}
            with opened as model, _progress() as progress:
                bar = progress.add_task("Answering", total=len(tasks), completed=done)
                requests = (task.request(base, image) for task in left)
                with closing(answer_all(model, requests, batch_size)) as replies:
                    for task, reply in zip(left, replies, strict=True):
                        _append(file, output, task.heading() | _outcome(reply) | stamp)
                        refused += isinstance(reply, InvalidRequest)
                        _advance(progress, bar)
    _log(f"{len(tasks) - refused} of {len(tasks)} answers are in {output}.")
    if refused:
        _log(f'Refused: {refused}. The "error" field of each says why.')
        raise typer.Exit(1)


def is_begun(output: Path, run: RunIdentity) -> bool:
    """Whether the first answer in this file is from such a run."""
    with suppress(OSError, ValueError, TypeError):
        if output.is_file():
            with output.open("rb") as file:
                stamped = dict(json.loads(file.readline())).get("run")
                return stamped in (run.settings, run.as_typed)
    return False


@contextmanager
def _locked(output: Path) -> Iterator[BinaryIO]:
    try:
        output.parent.mkdir(parents=True, exist_ok=True)
        if output.exists() and not output.is_file():
            raise StartupError(f"--output must name an ordinary file, and {output} is not one.")
        file = output.open("a+b", buffering=0)
    except OSError as error:
        raise StartupError(f"Cannot write {output}: {error.strerror}.") from error
    with file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise StartupError(f"Another run is writing {output}.") from None
        try:
            yield file
        except KeyboardInterrupt:
            _log("Interrupted. The same command goes on from here.")
            raise
        finally:
            if not file.seek(0, 2):  # the model did not load, for instance
                output.unlink(missing_ok=True)


def _resume(
    file: BinaryIO, output: Path, tasks: list[_PromptRun], run: RunIdentity
) -> tuple[int, int]:
    """How many tasks are done, and how many of those were refused. Drops a half-written line."""

    def mismatch(cause: str) -> StartupError:
        return StartupError(f"{output} {cause}. Delete it, or choose another --output.")

    file.seek(0)
    data = file.read()
    *lines, torn = data.split(b"\n")
    if not _RECORD_START.startswith(torn[: len(_RECORD_START)]):
        raise mismatch("is not a file of answers")
    done = refused = 0
    version = None
    for line in filter(bytes.strip, lines):
        try:
            record = dict(json.loads(line))
        except (ValueError, TypeError):
            record = {}
        version = record.get("format")
        if isinstance(version, int) and version > FORMAT:
            raise mismatch(f"has format {version}, from a later release")
        if version not in (1, FORMAT):
            raise mismatch("is not a file of answers")
        if record.get("run") != (run.as_typed if version == 1 else run.settings):
            raise mismatch("was written with another model or other settings")
        if version == FORMAT and record.get("weights") != run.weights:
            raise mismatch("was written with other files of the model, adapter or template")
        if version == 1 and done < len(tasks) and not tasks[done].prompt.is_plain:
            raise mismatch(
                "has format 1, whose prompts were asked with their right answers, "
                "or without their own input and settings"
            )
        expected = tasks[done].heading() if done < len(tasks) else {"index": "none"}
        # Compared as text, since NaN equals nothing.
        if json.dumps({key: record.get(key) for key in expected}) != json.dumps(expected):
            raise mismatch("answers other prompts, or has another --predict-repeat")
        done += 1
        refused += "error" in record
    if version == 1 and done < len(tasks):
        _log(f"{output} has format 1, which does not show whether the weights have changed since.")
    if torn:
        file.truncate(len(data) - len(torn))
    return done, refused


def _outcome(reply: ChatDelta | InvalidRequest) -> dict[str, Any]:
    if isinstance(reply, InvalidRequest):
        return {"error": reply.message}
    outcome: dict[str, Any] = {"answer": reply.content, "finish_reason": reply.finish_reason}
    if reply.reasoning:
        outcome["reasoning"] = reply.reasoning
    if reply.plugin_steps:
        outcome["plugin_steps"] = [*map(asdict, reply.plugin_steps)]
    if reply.logprobs:
        outcome["logprobs"] = [*map(_logprob, reply.logprobs)]
    return outcome


def _logprob(step: TokenLogprob) -> dict[str, Any]:
    top = [[token.decode(errors="backslashreplace"), logprob] for token, logprob in step.top]
    token = step.token.decode(errors="backslashreplace")
    return {"token": token, "logprob": step.logprob, "top": top}


def _append(file: BinaryIO, output: Path, record: dict[str, Any]) -> None:
    # A lone surrogate in the input goes back out as the JSON escape that it came from.
    data = json.dumps(record, ensure_ascii=False).encode(errors="backslashreplace") + b"\n"
    try:
        while data:
            data = data[file.write(data) :]
    except OSError as error:
        raise StartupError(f"Cannot write {output}: {error.strerror}.") from error


def _progress() -> Progress:
    console = Console(stderr=True)
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    return Progress(*columns, console=console, disable=not console.is_terminal)


def _advance(progress: Progress, bar: TaskID) -> None:
    """A log file gets a line for every twentieth of the work, in place of the bar."""
    progress.advance(bar)
    done, total = int(progress.tasks[0].completed), int(progress.tasks[0].total or 1)
    if progress.disable and 20 * done // total > 20 * (done - 1) // total:
        _log(f"{done}/{total}")


def _log(text: str) -> None:
    print(text, file=sys.stderr)
