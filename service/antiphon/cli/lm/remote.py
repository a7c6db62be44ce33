"""`antiphon lm list`, `upload` and `delete`: the LMs of a running service."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from antiphon.cli.flags.groups import option
from antiphon.cli.flags.service import AdminKey, ApiKey, AsJson
from antiphon.system.lm_sources import find_lm_file
from antiphon_client import Client
from antiphon_client.types.service import Lm, LmList

_LOCAL = "http://127.0.0.1:8000"
_Url = Annotated[str, option("URL", "The running service.", "--url")]
_Name = Annotated[str, typer.Argument(help="The name that requests give as `lm`.")]


def list_lms(url: _Url = _LOCAL, api_key: ApiKey = None, as_json: AsJson = False) -> None:
    """Show the LMs that a running service has."""
    with Client(url, api_key=api_key) as client:
        lms = client.lms()
    if as_json:
        print(LmList(data=lms).model_dump_json())
        return
    width = max(len(lm.name) for lm in lms)
    for lm in lms:
        print(f"{lm.name:{width}}  {lm.source:7}  {_described(lm)}")


def upload(
    name: _Name,
    file: Annotated[
        Path, typer.Argument(help="An LM's file, folder or hub repository, or text to build from.")
    ],
    url: _Url = _LOCAL,
    api_key: ApiKey = None,
    admin_key: AdminKey = None,
    unit: Annotated[
        Literal["word", "token"] | None, option(None, "What the LM is over; detected by default.")
    ] = None,
    model: Annotated[str | None, option("NAME", "The speech model that it is for.")] = None,
    weight: Annotated[float | None, option("X", "Its default weight.", min=0)] = None,
    word_bonus: Annotated[float | None, option("X", "Its default bonus for each word.")] = None,
    order: Annotated[int | None, option("N", "For text: the longest n-gram.", min=1)] = None,
    prune: Annotated[str | None, option("0,0,1", "For text: the counts to drop.")] = None,
    base: Annotated[str | None, option("LM", "For text: a stored LM to mix with.")] = None,
) -> None:
    """Store an LM in a running service, in place of any of that name. It is in use at once."""
    with Client(url, api_key=api_key, admin_key=admin_key) as client:
        lm = client.put_lm(
            name,
            find_lm_file(file),
            unit=unit,
            model=model,
            weight=weight,
            word_bonus=word_bonus,
            order=order,
            prune=prune,
            base=base,
        )
    print(f"Stored {lm.name}: {_described(lm)}")


def delete(
    name: _Name, url: _Url = _LOCAL, api_key: ApiKey = None, admin_key: AdminKey = None
) -> None:
    """Remove an uploaded LM from a running service."""
    with Client(url, api_key=api_key, admin_key=admin_key) as client:
        print(f"Deleted {client.delete_lm(name).name}")


def _described(lm: Lm) -> str:
    if lm.ngrams is None:
        return "not loaded yet"
    tuned = f"; has weights for {', '.join(lm.model_weights)}" if lm.model_weights else ""
    return f"a {lm.unit} {lm.order}-gram, {lm.ngrams:,} n-grams{tuned}"
