"""`antiphon chat --predict`: answers a file of prompts into JSON Lines or CSV, and resumes."""

import fcntl
import json
import sys
from collections.abc import Generator, Iterator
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
from antiphon.cli.chat.answer_table import check_untouched, write_table
from antiphon.cli.chat.prompt_file import PromptFile, PromptRecord
from antiphon.cli.chat.run_identity import RunIdentity
from antiphon.cli.chat.table_file import CSV_SUFFIXES
from antiphon.errors import InvalidRequest, StartupError
from antiphon_kernels.files import atomic_write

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
        schema = base.json_schema if self.prompt.json_schema is None else self.prompt.json_schema
        return replace(base, messages=messages, generation=generation, json_schema=schema)

    def heading(self) -> dict[str, Any]:
        heading = {"index": self.index, "repeat": self.repeat, "input": self.prompt.given}
        reference = self.prompt.reference
        return heading if reference is None else heading | {"reference": reference}


def answer_file(
    opened: AbstractContextManager[StreamingModel],
    base: ChatRequest,
    source: PromptFile,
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
        for index, prompt in enumerate(source.prompts)
        for repeat in range(repeats)
    ]
    if repeats > 1 and base.generation.temperature is None:
        _log("Repeats differ only if the model samples. To be sure, give a --temperature.")
    if (journal := _journal_of(output)) != output:
        check_untouched(output, journal)

    with _locked(journal) as file:
        records, corrected = _resume(file, journal, tasks, run)
        left = [*range(len(records), len(tasks)), *corrected]
        if records and left:
            _log(f"Resuming after {len(tasks) - len(left)} of {len(tasks)} answers.")
        answers = _answers(opened, base, image, [tasks[n] for n in left], len(tasks), batch_size)
        try:
            with closing(answers):
                for number, answer in zip(left, answers, strict=True):
                    record = answer | {
                        "run": run.settings,
                        "weights": run.weights,
                        "format": FORMAT,
                    }
                    if number == len(records):
                        _append(file, journal, record)
                    records[number : number + 1] = [record]
            if corrected:
                with atomic_write(journal) as anew:
                    anew.writelines(map(_line, records))
        finally:
            if records and journal != output:
                write_table(output, journal, records, source.delimiter)
    failed = sum("error" in record for record in records)
    _log(f"{len(tasks) - failed} of {len(tasks)} answers are in {output}.")
    if failed:
        _log(f'Refused: {failed}. The "error" field of each says why.')
        raise typer.Exit(1)


def is_begun(output: Path, run: RunIdentity) -> bool:
    """Whether the first answer in this file is from such a run."""
    with suppress(OSError, ValueError, TypeError):
        if (journal := _journal_of(output)).is_file():
            with journal.open("rb") as file:
                stamped = dict(json.loads(file.readline())).get("run")
                return stamped in (run.settings, run.as_typed)
    return False


def _journal_of(output: Path) -> Path:
    """The JSON Lines, which lie beside a table. Earlier releases wrote them under any name."""
    if output.suffix.lower() not in CSV_SUFFIXES:
        return output
    if output.is_file():
        with output.open("rb") as file:
            if file.read(len(_RECORD_START)) == _RECORD_START:
                return output
    return output.with_name(f"{output.name}.jsonl")


def _answers(
    opened: AbstractContextManager[StreamingModel],
    base: ChatRequest,
    image: Image | None,
    tasks: list[_PromptRun],
    total: int,
    batch_size: int,
) -> Generator[dict[str, Any], None, None]:
    """The record of each task, in order. A bad row is reported when its turn comes."""
    if not tasks:
        return
    requests = (task.request(base, image) for task in tasks if not task.prompt.fault)
    with opened as model, _progress() as progress:
        bar = progress.add_task("Answering", total=total, completed=total - len(tasks))
        with closing(answer_all(model, requests, batch_size)) as replies:
            for task in tasks:
                prompt = task.prompt
                reply = InvalidRequest(prompt.fault) if prompt.fault else next(replies)
                is_refused = isinstance(reply, InvalidRequest) and reply.param == "response_format"
                if is_refused and prompt.json_schema is None:
                    raise StartupError(f"--json-schema: {reply}")
                has_schema = prompt.json_schema is not None or base.json_schema is not None
                outcome = _outcome(reply, has_schema=has_schema)
                if "error" in outcome and not task.repeat:
                    _log(f"{prompt.place.capitalize()}: {outcome['error']}")
                yield task.heading() | outcome
                _advance(progress, bar)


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
) -> tuple[list[dict[str, Any]], list[int]]:
    """The records so far, and which of them failed and have a new row. Drops a torn line."""

    def mismatch(cause: str) -> StartupError:
        return StartupError(f"{output} {cause}. Delete it, or choose another --output.")

    file.seek(0)
    data = file.read()
    *lines, torn = data.split(b"\n")
    if not _RECORD_START.startswith(torn[: len(_RECORD_START)]):
        raise mismatch("is not a file of answers")
    records: list[dict[str, Any]] = []
    corrected: list[int] = []
    version = None
    for line in filter(bytes.strip, lines):
        done = len(records)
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
            in_place = all(record.get(key) == expected.get(key) for key in ("index", "repeat"))
            if not (in_place and "error" in record):
                raise mismatch("answers other prompts, or has another --predict-repeat")
            corrected.append(done)
        records.append(record)
    if version == 1 and len(records) < len(tasks):
        _log(f"{output} has format 1, which does not show whether the weights have changed since.")
    if torn:
        file.truncate(len(data) - len(torn))
    return records, corrected


def _outcome(reply: ChatDelta | InvalidRequest, *, has_schema: bool) -> dict[str, Any]:
    if isinstance(reply, InvalidRequest):
        return {"error": reply.message}
    outcome: dict[str, Any] = {"answer": reply.content, "finish_reason": reply.finish_reason}
    if has_schema:
        try:
            outcome["parsed"] = json.loads(reply.content)
        except (ValueError, RecursionError):
            setting = "--max-tokens" if reply.finish_reason == "length" else "--stop"
            outcome["error"] = f"The answer was cut off before the end of its JSON. See {setting}."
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


def _line(record: dict[str, Any]) -> bytes:
    # A lone surrogate in the input goes back out as the JSON escape that it came from.
    return json.dumps(record, ensure_ascii=False).encode(errors="backslashreplace") + b"\n"


def _append(file: BinaryIO, output: Path, record: dict[str, Any]) -> None:
    data = _line(record)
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
