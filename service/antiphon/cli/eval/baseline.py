"""What `--baseline` names: flags to change, or the transcripts of an earlier run."""

from collections import Counter, defaultdict, deque
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

from pydantic import ConfigDict, NonNegativeInt, ValidationError

from antiphon.errors import InvalidRequest, in_plain_words, suggestion
from antiphon.evaluation.manifest import ManifestClip, NamedTranscript, read_transcripts
from antiphon_client.types.transcription import DecodingFields, Weight


class _Changes(DecodingFields):
    model_config = ConfigDict(extra="forbid")

    keyword_weight: Weight = 1.0
    channels: Literal["mix", "separate"] = "mix"
    audio_track: NonNegativeInt | None = None


_FLAGS = _Changes.model_fields.keys() - {"keywords", "keyword_weights", "languages"}


def read_baseline(given: Sequence[str]) -> tuple[list[NamedTranscript] | None, dict[str, Any]]:
    """The transcripts, or else the changes. A flag with an empty value is left out."""
    if len(given) == 1 and ("=" not in given[0] or Path(given[0]).is_file()):
        return read_transcripts(Path(given[0])), {}
    values: dict[str, str] = {}
    for entry in given:
        flag, is_pair, value = entry.partition("=")
        if not is_pair or (name := flag.lstrip("-").replace("-", "_")) not in _FLAGS:
            raise InvalidRequest(
                f"--baseline takes one file, or changes such as lm=none or keyword-weight=0, "
                f"not {entry!r}.{suggestion(flag, (each.replace('_', '-') for each in _FLAGS))}"
            )
        values[name] = value
    try:
        checked = _Changes.model_validate({name: each for name, each in values.items() if each})
    except ValidationError as error:
        problem = error.errors()[0]
        flag = str(problem["loc"][0]).replace("_", "-")
        raise InvalidRequest(f"--baseline {flag} {in_plain_words(problem['msg'])}") from error
    changes = {name: getattr(checked, name) for name in values}
    return None, changes | ({"model": None} if values.get("model") == "" else {})


def transcripts_by_clip(
    clips: Sequence[ManifestClip], transcripts: Sequence[NamedTranscript]
) -> list[str | None]:
    """Clips that are spans of one file are told apart by what was said, and then by their order."""
    shared = {name for name, count in Counter(clip.name for clip in clips).items() if count > 1}
    waiting: dict[tuple[str, str], deque[str]] = defaultdict(deque)
    for name, said, written in transcripts:
        waiting[name, said * (name in shared)].append(written)
    queues = (waiting[clip.name, clip.text * (clip.name in shared)] for clip in clips)
    return [queue.popleft() if queue else None for queue in queues]
