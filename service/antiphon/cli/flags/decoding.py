"""A flag for each decoding field of the API that has a description, so none is written twice."""

from typing import Annotated, Any

import typer

from antiphon_client.types.transcription import DecodingFields

_TYPES = {"string": (str, "TEXT"), "number": (float, "X"), "integer": (int, "N")}


def _flag(schema: dict[str, Any]) -> Any:
    value = schema.get("anyOf", [schema])[0]
    kind, metavar = _TYPES[value["type"]]
    limits = {"min": value["minimum"]} if value.get("minimum", -1) >= 0 else {}
    option = typer.Option(
        metavar=metavar, help=schema["description"], rich_help_panel="Decoding", **limits
    )
    return Annotated[kind | None, option]


DECODING_FLAGS = {
    name: _flag(schema)
    for name, schema in DecodingFields.model_json_schema()["properties"].items()
    if "description" in schema
}
