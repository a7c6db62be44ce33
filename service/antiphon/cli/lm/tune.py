"""`antiphon lm tune`."""

import json
import re
import sys
from collections.abc import Callable
from functools import partial
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Annotated
from urllib.parse import quote

from antiphon.cli.eval.command import KeywordsFile, KeywordWeight, Manifest
from antiphon.cli.flags.decoding import Keywords
from antiphon.cli.flags.groups import option
from antiphon.cli.flags.service import AdminKey, ApiKey, AsJson
from antiphon.errors import InvalidRequest
from antiphon.speech.types import NO_LM, DecodeOptions
from antiphon_client import Client

if TYPE_CHECKING:
    from antiphon.cli.lm.inputs import FoundLm, LmResolver
    from antiphon.evaluation.weight_search import TrialWeights, WeightSearchResult


def tune(
    manifest: Manifest,
    lm: Annotated[str | None, option("LM", "A file or a name; the model's own by default.")] = None,
    model: Annotated[
        str | None, option("NAME", "The speech model; by default the configured one.")
    ] = None,
    beam_size: Annotated[int | None, option("N", "Hypotheses to keep; 1 is greedy.", min=1)] = None,
    keyword: Keywords = None,
    keywords_file: KeywordsFile = None,
    keyword_weight: KeywordWeight = 1.0,
    save: Annotated[
        bool, option("", "Store the best as an uploaded LM's defaults.", "--save")
    ] = False,
    url: Annotated[
        str | None, option("URL", "The running service in which --save stores them.", "--url")
    ] = None,
    api_key: ApiKey = None,
    admin_key: AdminKey = None,
    data_dir: Annotated[Path | None, option("DIR", "Where uploaded LMs are kept.")] = None,
    as_json: AsJson = False,
) -> None:
    """Find the LM weight and word bonus with the fewest errors on your clips.

    The speech model runs here, once for each clip; its output is cached for later runs.
    """
    from antiphon.cli.lm.inputs import LmResolver
    from antiphon.cli.private_service import most_keywords
    from antiphon.cli.progress import stages
    from antiphon.evaluation.encoder_cache import CachingEncoder
    from antiphon.evaluation.manifest import read_manifest
    from antiphon.evaluation.weight_search import USUAL_TRIALS, search_weights
    from antiphon.evaluation.weight_trials import WeightTrials
    from antiphon.speech.families import load_recognizer
    from antiphon.stored_lms.weights import weights_for

    clips = read_manifest(manifest, keyword or (), keywords_file, most_keywords(None))
    connect = partial(Client, url or "", api_key=api_key, admin_key=admin_key)
    served = _speech_models(connect) if url and save else []
    inputs = LmResolver(model, data_dir, served)
    if (name := lm or inputs.default_lm() or NO_LM) == NO_LM:
        raise InvalidRequest("there is no LM to tune: name one with --lm")
    found = inputs.find(name)
    opened = inputs.open(found)
    store = _storer(found, inputs, url, connect, served) if save else None
    beam_size = beam_size or inputs.spec.beam_size
    start = weights_for(inputs.info, found.general_weights, found.model_weights)
    options = DecodeOptions(None, start.weight, start.word_bonus, beam_size)
    with stages() as progress:
        recognizer, encoded = load_recognizer(inputs.spec), []
        encoder, rate = CachingEncoder(recognizer, inputs.spec), recognizer.description.sample_rate
        for index, clip in enumerate(clips):
            progress("Encoding", index / len(clips))
            encoded.append((clip, encoder.encode(clip.samples(rate))))
        trials, done = WeightTrials(recognizer, opened, options, encoded, keyword_weight), count()

        def errors_at(weights: "TrialWeights") -> list[int]:
            progress("Searching", next(done) / USUAL_TRIALS)
            return trials.errors(weights)

        result = search_weights(errors_at, trials.starting_weights, trials.usual_weight)

    print((_as_json if as_json else _report)(result, trials.words, inputs.spec.model))
    if store is None:
        note = _how_to_keep(found, inputs, result.best)
    elif result.is_better:
        note = store(result.best)
    else:
        note = "Not stored, as these are no better than before: the LM keeps its old weights."
    print(f"\n{note}", file=sys.stderr if as_json else sys.stdout)


def _speech_models(connect: Callable[[], Client]) -> list[str]:
    """The id or folder of each that the service has."""

    with connect() as client:
        models = client.status().models
    return [model.source for model in models if model.kind == "speech" and model.source]


def _storer(
    found: "FoundLm",
    inputs: "LmResolver",
    url: str | None,
    connect: Callable[[], Client],
    served: list[str],
) -> Callable[["TrialWeights"], str]:
    """Makes sure, before the search, that there is somewhere to store its result."""
    from antiphon.system.digests import file_digest

    name, record = found.name, found.record
    if url is None and name and record:

        def in_data_folder(best: "TrialWeights") -> str:
            changes, model = best._asdict(), inputs.info
            inputs.store.update(
                name, record.sha256, lambda now: now.with_weights(changes, model, is_named=True)
            )
            return f"Stored as the defaults of {name}."

        return in_data_folder
    if url is None:
        raise InvalidRequest(
            "--save is for an uploaded LM: give its name, or its file and --url. Without --save, "
            "the weights are printed as a table for antiphon.toml"
        )

    # The service's copy is known by its hash, so weights cannot land on another version.
    digest = record.sha256 if record else file_digest(found.path) if found.path else None
    with connect() as client:
        same = [lm.name for lm in client.lms() if lm.source == "upload" and lm.sha256 == digest]
    names = [name] if name in same else same
    if not names:
        raise InvalidRequest(f"{url} has no uploaded copy of this LM; PUT /v1/lms/NAME stores one")
    model = inputs.spec.model if inputs.spec.model in served else None
    if model is None and len(served) > 1:
        raise InvalidRequest(f"{url} does not serve {inputs.spec.model}, but {', '.join(served)}")

    def in_service(best: "TrialWeights") -> str:
        with connect() as client:
            for each in names:
                client.set_lm_defaults(each, **best._asdict(), model=model, sha256=digest)
        return f"Stored as the defaults of {', '.join(names)} at {url}."

    return in_service


def _how_to_keep(found: "FoundLm", inputs: "LmResolver", best: "TrialWeights") -> str:
    from antiphon.stored_lms.weights import takes_general_weights

    model = inputs.info
    if found.record:
        return f"Add --save to store these as the defaults of {found.name}."
    if found.path is None:
        weights = f"lm_weight={best.weight:g} and word_bonus={best.word_bonus:g}"
        return f"Send {weights} with requests to the model {model.name}."
    name = found.name or re.sub(r"[^A-Za-z0-9_-]+", "-", found.path.name.partition(".")[0])
    table = f"lms.{json.dumps(name) if '.' in name else name.strip('-_') or 'tuned'}"
    lines = [f"[{table}]", f"path = {json.dumps(str(found.path.resolve()), ensure_ascii=False)}"]
    if inputs.names_several_models or not takes_general_weights(model):
        lines += ["", f"[{table}.model_weights.{json.dumps(model.source, ensure_ascii=False)}]"]
    lines += [f"weight = {best.weight}", f"word_bonus = {best.word_bonus}"]
    query = f"weight={best.weight:g}&word_bonus={best.word_bonus:g}&model={quote(model.name)}"
    advice = f"To keep these, upload the LM with ?{query}, or put this in antiphon.toml:"
    return "\n".join([advice, "", *lines])


def _as_json(result: "WeightSearchResult", words: int, model: str) -> str:
    def entry(weights: "TrialWeights") -> dict[str, float]:
        return {**weights._asdict(), "wer": 100 * result.errors[weights] / max(1, words)}

    held_out = result.held_out_errors
    return json.dumps(
        {
            "model": model,
            **entry(result.best),
            "before": entry(result.start),
            "held_out_wer": None if held_out is None else 100 * held_out / max(1, words),
            "is_better": result.is_better,
            "tried": [entry(weights) for weights in sorted(result.errors)],
        }
    )


def _report(result: "WeightSearchResult", words: int, model: str) -> str:
    from antiphon.evaluation.weight_search import TrialWeights

    def wer(errors: int) -> str:
        return f"{100 * errors / max(1, words):.2f}"

    lines = [f"WER of {model}, by weight (across) and word bonus (down)"]
    lines.append("     " + "".join(f"{weight:>8}" for weight in result.grid.weights))
    for bonus in result.grid.bonuses:
        row = (wer(result.errors[TrialWeights(weight, bonus)]) for weight in result.grid.weights)
        lines.append(f"{bonus:>5g}" + "".join(f"{cell:>8}" for cell in row))
    lines.append("")
    for label, each in (("Before", result.start), ("Best", result.best)):
        setting = f"weight {each.weight:g}, word bonus {each.word_bonus:g}"
        lines.append(f"{label:<9} WER {wer(result.errors[each])}% at {setting}")
    if result.held_out_errors is not None:
        lines.append(
            f"Held out  WER {wer(result.held_out_errors)}% on clips left out of the search"
        )
        if result.best != result.start and not result.is_better:
            lines.append("That is no better than before: the gain may be chance. Add more clips.")
    return "\n".join(lines)
