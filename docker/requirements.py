"""Writes each image's requirements and pins, from pyproject.toml and constraints/.

Run it in the project's folder: `python docker/requirements.py OUT`. An image's dependency layer is
rebuilt only when its own two files change, not with every edit of pyproject.toml.
"""

import re
import sys
import tomllib
from pathlib import Path
from typing import Any


def package_name(requirement: str) -> str:
    return re.sub(r"[-_.]+", "-", re.split(r"[^\w.-]", requirement)[0]).lower()


def group(pyproject: dict[str, Any], name: str) -> list[str]:
    members: list[str] = []
    for entry in pyproject["dependency-groups"][name]:
        members += [entry] if isinstance(entry, str) else group(pyproject, entry["include-group"])
    return members


def requirements(pyproject: dict[str, Any]) -> dict[str, list[str]]:
    everything: list[str] = pyproject["project"]["dependencies"]
    extras = pyproject["project"]["optional-dependencies"]
    return {
        "gateway": group(pyproject, "gateway"),
        "cpu": [line for line in everything if package_name(line) != "triton"],  # 700 MB, for GPUs
        "voice": extras["voice"],  # on top of "cpu"
        "cuda": everything,
        "vllm": extras["vllm"] + group(pyproject, "command"),
        "lmdeploy": extras["lmdeploy"] + group(pyproject, "command"),
    }


def pins(constraints: Path, image: str) -> list[str]:
    """The tested versions. An engine's own file wins, and base.txt pins what that one lacks."""
    engine_file = constraints / f"{image}.txt"
    own = _lines(engine_file) if engine_file.exists() else []
    taken = set(map(package_name, own))
    base = _lines(constraints / "base.txt")
    return own + [line for line in base if package_name(line) not in taken]


def _lines(path: Path) -> list[str]:
    lines = map(str.strip, path.read_text(encoding="utf-8-sig").splitlines())
    return [line for line in lines if line and not line.startswith("#")]


def main(out: Path) -> None:
    pyproject = tomllib.loads(Path("pyproject.toml").read_text(encoding="utf-8-sig"))
    constraints = Path("constraints")
    files = {"torch.txt": [pin for pin in pins(constraints, "cpu") if package_name(pin) == "torch"]}
    for image, wanted in requirements(pyproject).items():
        files[f"{image}/requirements.txt"] = ["--constraint pins.txt", "--prefer-binary", *wanted]
        files[f"{image}/pins.txt"] = pins(constraints, image)
    for name, lines in files.items():
        (out / name).parent.mkdir(parents=True, exist_ok=True)
        (out / name).write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
