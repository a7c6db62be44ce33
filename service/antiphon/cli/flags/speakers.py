"""The flags that ask who spoke."""

from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from antiphon.cli.flags.groups import flag_group, option
from antiphon.errors import InvalidRequest
from antiphon.kinds import KINDS
from antiphon_client import TranscribeOptions
from antiphon_client.types.transcription import MOST_SPEAKERS, Speakers

SPEAKER_FLAGS = flag_group(
    "Speakers",
    speakers=(str, option("N|auto", "Say who spoke, given how many do.")),
    known_speaker=(
        list[str],
        option(
            "NAME=FILE", "A name, with a clip of the voice unless it is a channel's. Repeatable."
        ),
    ),
    speaker_model=(str, option("ID", KINDS["speakers"].description)),
)


def speaker_options(speakers: str | None, known: list[str] | None) -> TranscribeOptions:
    """A known speaker asks for speakers too."""
    if speakers is None and not known:
        return {}
    try:
        options = TranscribeOptions(
            speakers=TypeAdapter(Speakers).validate_python(speakers or "auto")
        )
    except ValidationError as error:
        message = f"--speakers takes auto or a number from 1 to {MOST_SPEAKERS}, not {speakers!r}"
        raise InvalidRequest(message) from error
    if known:
        names, _, files = zip(*(each.partition("=") for each in known), strict=True)
        options["known_speaker_names"] = names
        options["known_speaker_references"] = [
            Path(file).expanduser().read_bytes() for file in files if file
        ]
    return options
