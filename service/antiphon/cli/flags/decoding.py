"""The flags that choose and steer a speech model, for the commands that transcribe."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel

from antiphon.cli.flags.groups import flag_group, option
from antiphon_client.types.subtitles import SubtitleLayout
from antiphon_client.types.transcription import DecodingFields

SpeechModel = Annotated[
    str | None, option("NAME", "A speech model's name or, without --url, its id or folder.")
]
Lm = Annotated[str | None, option("LM", "An LM's name, none, or without --url a file.")]
Keywords = Annotated[
    list[str] | None, option("TERM", "A name or term to expect. Repeatable.", "--keyword", "-k")
]
KeywordsFile = Annotated[
    Path | None, option("FILE", "Keywords as lines, CSV or JSON; weights optional.")
]
AudioTrack = Annotated[
    int | None, option("N", "Of a file with several, from 0. By default by --language.", min=0)
]

_TYPES = {"string": (str, "TEXT"), "number": (float, "X"), "integer": (int, "N")}


def _flag(schema: dict[str, Any]) -> tuple[Any, Any]:
    value = schema.get("anyOf", [schema])[0]
    if "enum" in value:
        return Literal[tuple(value["enum"])], option(None, schema["description"])
    kind, metavar = _TYPES[value["type"]]
    limits = {"min": value.get("minimum"), "max": value.get("maximum")}
    return kind, option(metavar, schema["description"], **limits)


def _flags(fields: type[BaseModel]) -> dict[str, tuple[Any, Any]]:
    """Each field of the API that has a description, so that none is written out twice."""
    schemas = fields.model_json_schema()["properties"].items()
    return {name: _flag(schema) for name, schema in schemas if "description" in schema}


DECODING_FLAGS = flag_group("Decoding", **_flags(DecodingFields))
SUBTITLE_FLAGS = flag_group("Subtitles", **_flags(SubtitleLayout))
