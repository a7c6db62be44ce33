"""The images without the speech stack install all that their code imports."""

import ast
import runpy
import subprocess
import sys
import tomllib
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement

PROJECT = Path(__file__).parents[2]
PYPROJECT = tomllib.loads((PROJECT / "pyproject.toml").read_text())
SCRIPT = runpy.run_path(PROJECT / "docker/requirements.py")
IMAGES = SCRIPT["requirements"](PYPROJECT)
package_name = SCRIPT["package_name"]

# Takes pairs of arguments: the packages that exist by then, and the modules to import.
IMPORT_WITH_ONLY = """
import importlib, sys

class Absent:
    def find_spec(name, path, target=None):
        if not (path or name in present or name.startswith(("_", "antiphon"))):
            raise ModuleNotFoundError(f"{name} is not in this image", name=name)

sys.meta_path.insert(0, Absent)
for packages, modules in zip(sys.argv[1::2], sys.argv[2::2]):
    present = sys.stdlib_module_names | set(packages.split())
    for module in modules.split():
        importlib.import_module(module)
"""


def installed_with(requirements):
    """The distributions that pip would install, by name."""
    found, waiting = {}, [(Requirement(line), {""}) for line in requirements]
    while waiting:
        wanted, extras = waiting.pop()
        name = package_name(wanted.name)
        applies = not wanted.marker or any(wanted.marker.evaluate({"extra": e}) for e in extras)
        if applies and name not in found:
            found[name] = metadata.distribution(name)
            needs = map(Requirement, found[name].requires or ())
            waiting += [(need, {"", *wanted.extras}) for need in needs]
    return found


def import_names(distributions):
    files = [line for each in distributions for line in each.read_text("RECORD").splitlines()]
    return " ".join({file.partition("/")[0].partition(".")[0] for file in files})


def gateway_modules():
    """The gateway's own modules, and those that its functions import when they are called."""
    modules = set()
    for path in (PROJECT / "service/antiphon/gateway").rglob("*.py"):
        name = ".".join(path.relative_to(PROJECT / "service").with_suffix("").parts)
        modules.add(name.removesuffix(".__init__"))
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                modules.update(alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                modules.add(node.module)
    return " ".join(sorted(modules))


def test_the_command_and_the_gateway_import_nothing_outside_their_groups():
    command = installed_with(SCRIPT["group"](PYPROJECT, "command"))
    gateway = installed_with(IMAGES["gateway"])
    assert not {"torch", "transformers", "onnxruntime"} & gateway.keys()
    assert {"pocketsphinx", "python-multipart", "websockets"} <= gateway.keys()  # never imported
    assert "huggingface-hub" in gateway  # imported only for an LM that is a hub repository

    worker = "antiphon.cli.main antiphon.config antiphon.supervisor.assignments antiphon.worker.run"
    arguments = [import_names(command.values()), worker]
    arguments += [import_names(gateway.values()), gateway_modules()]
    result = subprocess.run(
        [sys.executable, "-c", IMPORT_WITH_ONLY, *arguments], capture_output=True, text=True
    )
    assert result.returncode == 0, f"add it to pyproject.toml's dependency groups\n{result.stderr}"


def test_the_groups_hold_only_dependencies_of_the_project():
    assert set(map(package_name, IMAGES["gateway"])) <= set(map(package_name, IMAGES["cuda"]))


def test_only_the_voice_image_has_the_package_that_is_under_the_gpl():
    has_piper = [name for name, lines in IMAGES.items() if "piper-tts" in map(package_name, lines)]
    assert has_piper == ["voice"]


def test_every_requirement_of_every_image_has_a_tested_version():
    for image, wanted in IMAGES.items():
        pinned = set(map(package_name, SCRIPT["pins"](PROJECT / "constraints", image)))
        assert set(map(package_name, wanted)) <= pinned, image


def test_an_engines_pin_replaces_the_base_one_however_it_is_spelled(tmp_path):
    (tmp_path / "base.txt").write_text("# tested\nPyYAML==6\npydantic_core==2\nhttpx==1\n")
    (tmp_path / "vllm.txt").write_bytes(b"\xef\xbb\xbfpyyaml==5\r\n\r\npydantic-core==1\r\n")
    assert SCRIPT["pins"](tmp_path, "vllm") == ["pyyaml==5", "pydantic-core==1", "httpx==1"]
