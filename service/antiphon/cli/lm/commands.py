"""`antiphon lm`: build, compile, score and tune n-gram language models."""

import json
import math
import os
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from antiphon.cli.flags.groups import option
from antiphon.cli.flags.service import AsJson
from antiphon.cli.lm import remote
from antiphon.cli.lm.tune import tune
from antiphon.cli.outputs import refuse_overwriting, result_stream
from antiphon.cli.plain_words import PlainTyper
from antiphon.errors import InvalidRequest

if TYPE_CHECKING:
    from antiphon_kernels import NGramLM

app = PlainTyper(
    help="Build, score and tune n-gram LMs, and manage a service's.", no_args_is_help=True
)

_Lm = Annotated[
    str,
    typer.Argument(
        metavar="LM", help="An LM's file, folder, hub repository or name, such as en-us."
    ),
]
_Texts = Annotated[list[Path], typer.Argument(help="Text files: plain, gz, bz2 or xz.")]
_Output = Annotated[
    Path, option("FILE", "ARPA if it ends in .arpa[.gz], else compiled.", "--output", "-o")
]
_Model = Annotated[
    str | None, option("NAME", "The speech model that it is for; by default the first that fits.")
]
_Verbatim = Annotated[bool, option("", "Take each line as a sentence, as it is.", "--verbatim")]
_Unit = Literal["word", "token"]
_DetectedUnit = Annotated[_Unit | None, option(None, "What the LM is over; detected by default.")]


@app.command()
def build(
    texts: _Texts,
    output: _Output,
    order: Annotated[
        int | None,
        option("N", "The longest n-gram; by default 4 for words, 6 for pieces, 10 for characters."),
    ] = None,
    unit: Annotated[
        _Unit | None, option(None, "Words (the default), or the speech model's tokens.")
    ] = None,
    prune: Annotated[
        str | None, option("0,0,1", "For each order, drop what is seen this often or less.")
    ] = None,
    base: Annotated[str | None, option("LM", "A general LM to mix with, such as en-us.")] = None,
    base_weight: Annotated[float | None, option("X", "The base's share, between 0 and 1.")] = None,
    model: _Model = None,
    verbatim: _Verbatim = False,
) -> None:
    """Make an LM from text, spelled as the speech model would write it.

    With --model none, words keep every letter and digit, in lower case.
    """
    from antiphon.cli.lm.inputs import NO_MODEL, LmResolver
    from antiphon.cli.progress import stages
    from antiphon_kernels.lm import build_lm

    counts = _counts(prune)
    _check_output(output, texts)
    inputs = LmResolver(model)
    with stages() as progress:
        general = inputs.open(inputs.find(base)) if base else None
        spelled_by_model = unit == "token" or not (verbatim or model == NO_MODEL)
        lm = build_lm(
            texts,
            vocab=inputs.vocab if spelled_by_model else None,
            unit=unit,
            order=order,
            prune=counts,
            base=general,
            base_weight=base_weight,
            normalize=not verbatim,
            max_bytes=inputs.max_bytes,
            progress=progress,
        )
        progress("Writing", 0.0)
        lm.save(output)
    _describe(lm, output)


@app.command("compile")
def compile_lm(
    lm: _Lm,
    output: _Output,
    unit: _DetectedUnit = None,
    model: _Model = None,
) -> None:
    """Check an LM and write its compiled form, which opens at once. Also converts to ARPA."""
    from antiphon.cli.lm.inputs import LmResolver

    inputs = LmResolver(model)
    found = inputs.find(lm)
    _check_output(output, [found.path] if found.path else [])
    opened = inputs.open(found, unit, cache=False)
    opened.save(output)
    _describe(opened, output)


@app.command()
def score(
    lm: _Lm,
    texts: _Texts,
    unit: _DetectedUnit = None,
    model: _Model = None,
    verbatim: _Verbatim = False,
    as_json: AsJson = False,
) -> None:
    """Measure an LM's perplexity on a text, and how many of its words the LM lacks."""
    from antiphon.cli.lm.inputs import LmResolver
    from antiphon_kernels.lm import score_text

    inputs = LmResolver(model)
    opened = inputs.open(inputs.find(lm), unit)
    result = score_text(opened, texts, normalize=not verbatim)
    if as_json:
        fields = {
            key: None if value == math.inf else value for key, value in asdict(result).items()
        }
        print(json.dumps({"unit": opened.unit, **fields}, ensure_ascii=False), file=result_stream())
        return
    print(f"Text           {result.length:,} {opened.unit}s in {result.sentences:,} sentences")
    print(f"Perplexity     {result.perplexity:,.2f}")
    if opened.unit == "word":
        print(f"Unknown words  {result.unknown:,} ({result.unknown / result.length:.2%})")
    if result.unknown:
        listed = ", ".join(f"{word} ({count})" for word, count in result.commonest_unknown)
        print(f"  commonest    {listed}")
        print(f"  perplexity with them as <unk>: {result.perplexity_with_unknown:,.6g}")


app.command()(tune)
app.command("list")(remote.list_lms)
app.command()(remote.upload)
app.command()(remote.delete)


def _counts(prune: str | None) -> list[int]:
    try:
        return [int(count) for count in (prune or "").replace(",", " ").split()]
    except ValueError:
        raise InvalidRequest(f"--prune takes counts like 0,0,1, not {prune!r}") from None


def _check_output(output: Path, inputs: list[Path]) -> None:
    """Fail before the work, not after it."""
    if output.is_dir():
        raise InvalidRequest(f"cannot write {output}: it is a folder")
    if not output.parent.is_dir() or not os.access(output.parent, os.W_OK):
        raise InvalidRequest(f"cannot write {output}: {output.parent} is not a writable folder")
    refuse_overwriting([output], inputs)


def _describe(lm: "NGramLM", path: Path) -> None:
    words = f" over {len(lm.words):,} words" if lm.unit == "word" else ""
    size = f"{path.stat().st_size / 1e6:,.1f} MB"
    print(f"{path}: a {lm.unit} {lm.order}-gram, {lm.num_ngrams:,} n-grams{words}, {size}")
