"""The flags that choose and steer a speech model, for the commands that transcribe."""

from pathlib import Path
from typing import Annotated, Any

from antiphon.cli.flags.groups import flag_group, option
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

_TYPES = {"string": (str, "TEXT"), "number": (float, "X"), "integer": (int, "N")}


def _flag(schema: dict[str, Any]) -> tuple[Any, Any]:
    value = schema.get("anyOf", [schema])[0]
    kind, metavar = _TYPES[value["type"]]
    limits = {"min": value.get("minimum"), "max": value.get("maximum")}
    return kind, option(metavar, schema["description"], **limits)


# Each field of the API that has a description, so that none is written out twice.
_FIELDS = DecodingFields.model_json_schema()["properties"].items()
DECODING_FLAGS = flag_group(
    "Decoding", **{name: _flag(schema) for name, schema in _FIELDS if "description" in schema}
)
