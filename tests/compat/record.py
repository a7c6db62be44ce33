"""Records what the code on the path offers, into `releases/VERSION`.

    python -m tests.compat.record VERSION

That folder must first hold the inputs: copy `harbour.txt`, `prompts.txt` and the two TOML files
from the last release's, and add any new keys to `every-key.toml`.
"""

import ast
import inspect
import json
import pkgutil
import re
import shutil
import sys
import zipfile
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import antiphon_client
from antiphon.chat import ChatModel
from antiphon_kernels import NGramLM, Vocabulary
from antiphon_kernels.lm import build_lm
from tests.compat import commands, running, samples, signatures, stored, wire
from tests.compat.snapshots import CHAT_MODEL

PACKAGES = (
    "antiphon_kernels",
    "antiphon_kernels.lm",
    "antiphon_client",
    "antiphon.chat",
    "antiphon.parallel",
)
# Only Antiphon makes these, so their constructors are not public.
NEVER_CONSTRUCTED = ("NGramLM", "Live", "AsyncLive", "Conversation", "AsyncConversation")
# What the decoder and the prompt builder read from objects that a caller only passes along.
INTERNAL_MEMBERS = {
    "CtcDecoder.compile_keywords()": "automaton beginnings models weight_range written",
    "TEMPLATES['zephyr']": "lacks_preamble pieces",
}
# Flags that the parser takes as free text.
CHOICES_CHECKED_LATER = {
    "--engine": "hf vllm lmdeploy",
    "--dtype": "auto float32 bfloat16 float16",
    "--tool-format": "auto hermes llama3 granite internlm2",
    "--plugin-dialect": "auto native moss react",
    "--search-api": "searxng serper",
    "--only": "speech live chat",
}


def write(path, value):
    """One entry a line, so that a snapshot is short and can still be searched."""
    entries = [f"{json.dumps(key)}: {json.dumps(each)}" for key, each in value.items()]
    path.write_text("{\n" + ",\n".join(entries) + "\n}\n", encoding="utf-8")


def defined_names(module):
    for node in ast.parse(inspect.getsource(module)).body:
        if isinstance(node, ast.ClassDef):
            yield node.name
        elif isinstance(node, ast.Assign) and "TypeVar" not in ast.unparse(node.value):
            yield node.targets[0].id


def public_names():
    names = [f"{package}:{name}" for package in PACKAGES for name in import_module(package).__all__]
    types = import_module("antiphon_client.types")
    modules = [each.name for each in pkgutil.iter_modules(types.__path__, f"{types.__name__}.")]
    for module in [*modules, "antiphon.errors"]:
        names += [f"{module}:{name}" for name in defined_names(import_module(module))]
    return [name for name in names if ":_" not in name] + ["antiphon:__version__"]


def record_python(folder):
    public = {name: pkgutil.resolve_name(name) for name in public_names()}
    names = {name: signatures.describe(value, public) for name, value in public.items()}
    for name, description in names.items():
        if name.partition(":")[2] in NEVER_CONSTRUCTED:
            del description["parameters"]
    write(folder / "names.json", names)

    with ChatModel(CHAT_MODEL) as model:
        made = samples.all_samples(folder / "harbour.txt", model)
    objects = {name: signatures.describe_instance(each) for name, each in made.items()}
    for name, members in INTERNAL_MEMBERS.items():
        for member in members.split():
            objects[name]["members"].pop(member, None)
    write(folder / "objects.json", objects)


def record_client(folder):
    package = Path(antiphon_client.__file__).parent
    with zipfile.ZipFile(folder / "client.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for path in sorted(package.rglob("*.py")):
            archive.write(path, path.relative_to(package.parent))


def working_values(command, spelling, parameter):
    """A parameter's choices, or a number if it takes one. Free text gets none."""
    choices = re.findall(r"'(\w+)'[],]", repr(parameter.type_descriptor.annotation))
    if choices := choices or CHOICES_CHECKED_LATER.get(spelling, "").split():
        return choices
    if commands.describe(parameter)["switch"] or commands.takes(command, parameter, "text"):
        return []
    return ["0.5" if commands.takes(command, parameter, "0.5") else "2"]


def record_commands(folder):
    found = {}
    for name, command in commands.all_commands(folder).items():
        found[name] = {
            spelling: commands.describe(each) | {"values": working_values(command, spelling, each)}
            for spelling, each in commands.parameters(command).items()
        }
    write(folder / "commands.json", found)


def write_lms(folder):
    text = [folder / "harbour.txt"]
    vocab = Vocabulary([*samples.TOKENS[1:], "<pad>"], blank=len(samples.TOKENS) - 1)
    words = build_lm(text, vocab=vocab, order=3)
    words.save(folder / "words.alm")
    words.save(folder / "words.arpa")
    build_lm(text, vocab=vocab, unit="token", order=3).save(folder / "tokens.alm")
    words.name = "en-us"  # the real one is too large to keep
    build_lm(text, vocab=vocab, base=words, order=2).save(folder / "on-a-base.alm")


def record_service(folder):
    text, arpa = (folder / "harbour.txt").read_bytes(), (folder / "words.arpa").read_bytes()
    uploads = {
        "notes": (text, {"order": 2}),
        "letters.v2": (text, {"unit": "token", "order": 2, "weight": 0.125}),
        "tides": (arpa, {"weight": 0.75, "word_bonus": -0.5}),
    }
    with TemporaryDirectory() as scratch, running.service(folder, Path(scratch)) as service:
        stored_lms = {
            name: service.http.put(f"/v1/lms/{name}", content=content, params=query).json()
            for name, (content, query) in uploads.items()
        }
        write(folder / "uploads.json", stored_lms)
        shutil.copytree(service.folder / "data", folder / "data")
        write(folder / "routes.json", wire.routes(service))
        write(folder / "replies.json", wire.exchanges(service))
        write(folder / "metrics.json", {"facts": wire.metrics(service)})
        remote = (*stored.PREDICT_REMOTE, "--url", service.url, "--api-key", running.API_KEY)
        for command in (remote, stored.PREDICT_LOCAL):
            outcome = running.run(folder, *command)
            assert not outcome.failed, outcome.output


def record_lms(folder):
    paths = sorted([*folder.glob("*.alm"), *folder.glob("data/lms/files/*")])
    lms = {str(path.relative_to(folder)): NGramLM.load(path, cache=False) for path in paths}
    write(folder / "lms.json", {path: stored.lm_fields(lm) for path, lm in lms.items()})
    text = (folder / "harbour.txt").read_text()
    scores = [stored.lm_scores(lm, text) for lm in lms.values()]
    np.savez_compressed(folder / "lm-scores.npz", *scores)


def main(version):
    folder = Path(__file__).resolve().parent / "releases" / version
    if (folder / "names.json").exists():
        sys.exit(f"{folder} is already recorded, and a release's snapshots never change")
    for step in (write_lms, record_client, record_commands, record_service, record_lms):
        step(folder)
    record_python(folder)


if __name__ == "__main__":
    main(*sys.argv[1:])
