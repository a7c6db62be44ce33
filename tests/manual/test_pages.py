"""What can be checked of the manual without running it: links, syntax, and the names it uses."""

import ast
import dataclasses
import json
import re
import shlex
import subprocess
import tomllib

import pytest
import typer
import yaml

from antiphon.chat import TEMPLATES
from antiphon.chat.templates.loading import find_template
from antiphon.cli.main import app
from antiphon.config import Settings, load_settings
from antiphon.kinds import KINDS
from antiphon_client import Client
from tests.manual.pages import (
    BLOCKS,
    NEEDS,
    OTHER_CLIENTS,
    PAGES,
    ROOT,
    anchors_of,
    inline_code_of,
    name_of,
    prose_of,
)

REFERENCE = ROOT / "docs/reference"
INLINE = [(name_of(page), code) for page in PAGES for code in inline_code_of(page)]
SHELL = [
    (str(block), line)
    for block in BLOCKS
    if block.language == "sh"
    for line in block.code.replace("\\\n", " ").splitlines()
]


def blocks(language):
    found = [block for block in BLOCKS if block.language == language]
    assert found
    return found


def links_of(page):
    """Each link within the repository, as a path and an anchor."""
    for target in re.findall(r"\]\((?!https?:)([^)]+)\)", prose_of(page)):
        path, _, anchor = target.partition("#")
        yield (page.parent / path).resolve() if path else page, anchor


def first_column(page):
    rows = re.findall(r"^\| (.*?) \|", prose_of(page), re.MULTILINE)
    return {name for row in rows if row.startswith("`") for name in re.findall(r"`(.+?)`", row)}


def flags_of(command):
    own = {flag for each in command.params for flag in (*each.opts, *each.secondary_opts)}
    return own | {"--help"}


def with_subcommands(command):
    yield command
    for each in getattr(command, "commands", {}).values():
        yield from with_subcommands(each)


@pytest.fixture(scope="module")
def antiphon():
    return typer.main.get_command(app)


@pytest.fixture(scope="module")
def source():
    """The text of all that is not the manual, by path."""
    folders = ("service", "kernels", "client", "docker", "benchmarks", "scripts", "examples")
    files = (path for folder in folders for path in (ROOT / folder).rglob("*") if path.is_file())
    kinds = ("", ".py", ".yaml", ".toml", ".tpl", ".txt", ".html", ".js", ".cfg")
    return {path: path.read_text(errors="replace") for path in files if path.suffix in kinds}


def test_every_block_is_run_or_says_what_it_needs_or_is_data():
    languages = {"sh", "python", "json", "toml", "yaml", "text"}
    assert [str(block) for block in BLOCKS if block.language not in languages] == []
    assert {need for block in BLOCKS for need in block.needs} == NEEDS
    command = re.compile(r"^(\$ |antiphon |curl |make )", re.MULTILINE)
    assert [str(block) for block in blocks("text") if command.search(block.code)] == []


def test_the_blocks_for_other_clients_are_on_the_pages_that_their_tests_read():
    pages = {block.page.name for block in BLOCKS if block.needs & OTHER_CLIENTS}
    assert pages == {"openai.md", "responses.md"}


def test_every_link_leads_to_a_file_and_a_heading():
    broken = [
        f"{name_of(page)}: {path.name}#{anchor}"
        for page in PAGES
        for path, anchor in links_of(page)
        if not path.exists() or (anchor and anchor not in anchors_of(path))
    ]
    assert broken == []


def test_the_readme_links_to_every_page():
    assert set(PAGES[1:]) - {path for path, _ in links_of(ROOT / "README.md")} == set()


def test_the_pages_that_the_source_points_to_exist(source):
    named = {name for text in source.values() for name in re.findall(r"docs/[\w/-]+\.md", text)}
    assert named
    assert [name for name in named if not (ROOT / name).exists()] == []


def test_code_and_data_parse():
    for block in blocks("python"):
        ast.parse(block.code, str(block))
    for block in blocks("yaml"):
        assert isinstance(yaml.safe_load(block.code), dict), block
    for block in blocks("json"):
        for value in re.split(r"\n(?=\{)", block.code):
            assert isinstance(json.loads(value), dict), block
    script = "".join(block.code for block in blocks("sh"))
    checked = subprocess.run(["bash", "-n"], input=script, text=True, capture_output=True)
    assert (checked.returncode, checked.stderr) == (0, "")


@pytest.mark.parametrize("block", blocks("toml"), ids=str)
def test_a_toml_block_loads(block, tmp_path):
    file = tmp_path / "block.toml"
    file.write_text(block.code)
    tables = tomllib.loads(block.code)
    if "INSTRUCTION" in tables:
        assert find_template(str(file)).instruction == tables["INSTRUCTION"]
        return
    for name in ("clinic.alm", "clinic.arpa.gz"):
        (tmp_path / name).touch()
    for name in ("base", "lora/sales"):
        (tmp_path / name).mkdir(parents=True)
    loaded = load_settings(file, default_models=False).models()
    written = {(kind, name) for kind in KINDS for name in tables.get(kind, ())}
    assert {(kind, name) for kind, name, _ in loaded} == written


def test_every_command_exists_and_has_the_flags_that_it_is_given(antiphon):
    wrong, count = [], 0
    for place, line in SHELL + INLINE:
        if not (found := re.search(r"(?:^|-m )antiphon (.+)", line)):
            continue
        command, words = antiphon, shlex.split(found[1], comments=True)
        while hasattr(command, "commands") and words and words[0] in command.commands:
            command = command.commands[words.pop(0)]
        flags = {word for word in words if re.match(r"--?[a-z]", word)}
        if flags - flags_of(command) or (hasattr(command, "commands") and words and not flags):
            wrong.append(f"{place}: {line}")
        count += 1
    assert count
    assert wrong == []


def test_every_flag_in_the_prose_exists(antiphon, source):
    known = {flag for command in with_subcommands(antiphon) for flag in flags_of(command)}
    scripts = (text for path, text in source.items() if {"benchmarks", "examples"} & {*path.parts})
    known |= {flag for text in scripts for flag in re.findall(r'"(--[a-z][\w-]*)"', text)}
    known |= {f"--no-{flag[2:]}" for flag in known}  # argparse's switches
    alone = [(page, code) for page, code in INLINE if re.match(r"--|(python -m )?benchmarks", code)]
    named = {(page, flag) for page, code in alone for flag in re.findall(r"--[a-z][\w-]*", code)}
    assert named
    assert [(page, flag) for page, flag in named if flag not in known] == []


def test_every_make_target_and_module_exists():
    text = "\n".join(line for _, line in SHELL + INLINE)
    targets = set(re.findall(r"^([\w-]+):", (ROOT / "Makefile").read_text(), re.MULTILINE))
    assert {"test", "run"} <= set(re.findall(r"^make ([\w-]+)", text, re.MULTILINE)) <= targets
    modules = re.findall(r"\b(?:benchmarks|tests)(?:\.[a-z_]+)+", text)
    paths = {name: ROOT / name.replace(".", "/") for name in modules}
    assert paths
    assert [n for n, p in paths.items() if not (p.is_dir() or p.with_suffix(".py").exists())] == []


def test_the_architectures_files_exist():
    files = [code for code in inline_code_of(REFERENCE / "architecture.md") if code[-3:] == ".py"]
    assert files
    assert [name for name in files if not (ROOT / "service/antiphon" / name).exists()] == []


def test_the_configuration_page_has_every_setting_and_no_other():
    tables = {name: Settings.model_fields[name].annotation for name in ("http", "workers")}
    settings = {f"{name}.{key}" for name, table in tables.items() for key in table.model_fields}
    settings |= Settings.model_fields["limits"].annotation.model_fields.keys()
    settings |= Settings.model_fields.keys() - {*tables, *KINDS, "limits", "lms"}
    settings |= {field.name for kind in KINDS.values() for field in dataclasses.fields(kind.spec)}
    page = REFERENCE / "configuration.md"
    assert first_column(page) - settings == set()
    assert settings - set(inline_code_of(page)) == set()


def test_every_setting_named_with_its_table_exists():
    pattern = re.compile(r"(http|workers|limits)\.(\w+)")
    named = {found.groups() for _, code in INLINE if (found := pattern.fullmatch(code))}
    assert named
    tables = Settings.model_fields
    assert [key for table, key in named if key not in tables[table].annotation.model_fields] == []


def test_every_variable_and_snake_case_name_is_in_the_source(source):
    """This catches a field, key or error code that was renamed. Some pages name a peer's own."""
    words = {word.lower() for text in source.values() for word in re.findall(r"\w+", text)}
    words |= {f"antiphon_{key}" for key in Settings.model_fields} | {"antiphon_http_port"}
    words |= {"antiphon_speech_model", "antiphon_workers_encrypt", *TEMPLATES}
    words |= {"model_card", "noise_reduction", "idle_timeout_ms"}  # Piper's, and OpenAI's
    own = [(page, code) for page, code in INLINE if not re.search("from-|metrics", page)]
    own = [(page, code) for page, code in own if not code.startswith("ANTIPHON_TEST_")]
    named = {(page, code) for page, code in own if re.fullmatch(r"[a-zA-Z]\w*_\w+", code)}
    assert named
    assert [(page, code) for page, code in named if code.lower() not in words] == []


def test_the_metrics_page_has_every_metric_and_no_other(source):
    text = source[ROOT / "service/antiphon/gateway/metrics.py"]
    metrics = re.findall(r'(Counter|Gauge|Histogram)\(\s*"antiphon_(\w+)"', text)
    names = {name + ("_total" if kind == "Counter" else "") for kind, name in metrics}
    assert first_column(REFERENCE / "metrics.md") == names


def test_the_clients_page_has_every_method():
    methods = {name for name in vars(Client) if not name.startswith("_")} - {"close"}
    assert methods - set(inline_code_of(REFERENCE / "client.md")) == set()
