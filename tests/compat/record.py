"""Records what the code on the path offers, as a new folder of `releases/`.

python -m tests.compat.record 0.2.0
"""

import ast
import inspect
import json
import pkgutil
import shutil
import sys
from importlib import import_module
from pathlib import Path

from antiphon.chat import ChatModel
from tests.compat import samples, signatures
from tests.compat.snapshots import CHAT_MODEL, RELEASES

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


def main(version):
    folder = Path(__file__).parent / "releases" / version
    folder.mkdir()  # a release's snapshots are never written twice
    shutil.copy(RELEASES[-1] / "harbour.txt", folder)
    record_python(folder)


if __name__ == "__main__":
    main(*sys.argv[1:])
