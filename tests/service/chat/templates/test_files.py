import json

import pytest

from antiphon.chat import TEMPLATES
from antiphon.chat.templates.jinja import JinjaTemplate
from antiphon.chat.templates.loading import find_template
from antiphon.chat.templates.system_prompts import find_system_prompt
from antiphon.errors import StartupError

FIELDS = {
    "SYSTEM": "<|System|>:{system}\n",
    "INSTRUCTION": "<|User|>:{input}<eoh>\n<|Bot|>:",
    "SUFFIX": "<eoa>",
    "SUFFIX_AS_EOS": True,
    "SEP": "\n",
    "STOP_WORDS": ["<eoa>"],
}
FILES = {
    "a.json": json.dumps(FIELDS, indent=1),
    "a.txt": json.dumps(FIELDS),
    "a.TOML": "\n".join(f"{key.lower()} = {json.dumps(value)}" for key, value in FIELDS.items()),
    "a.yaml": "\n".join(f"{key}: {json.dumps(value)}" for key, value in FIELDS.items()),
    "a.py": "import missing\nlr = 2e-4\nprompt_template = dict(\n"
    + "".join(f"    {key}={value!r},\n" for key, value in FIELDS.items())
    + ")",
}


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n")])
def test_a_file_of_fields_equals_the_built_in_template(tmp_path, name, encoding, newline):
    (tmp_path / name).write_text(FILES[name], encoding, newline=newline)
    assert find_template(str(tmp_path / name)) == TEMPLATES["internlm_chat"]


def test_a_jinja_template_comes_from_its_own_file_or_a_tokenizer_config(tmp_path):
    source = "{% for m in messages %}\n{% generation %}问{% endgeneration %}{% break %}{% endfor %}"
    (tmp_path / "t.jinja").write_text(source + "\n\n \n", "utf-16", newline="\r\n")
    (tmp_path / "t.json").write_text(json.dumps({"chat_template": source, "eos_token": "</s>"}))
    for name in ("t.jinja", "t.json"):
        assert find_template(str(tmp_path / name)) == JinjaTemplate(source)

    both = [{"name": "default", "template": source}, {"name": "tool_use", "template": source * 2}]
    (tmp_path / "t.json").write_text(json.dumps({"chat_template": both}))
    assert find_template(str(tmp_path / "t.json")) == JinjaTemplate(source, source * 2)


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("t.jinja", "{{ messages }}\n{% if %}", "line 2"),
        ("t.txt", "USER: {input}", "must use `messages`"),
        ("t.json", '{"INSTRUCTION": ', "line 1"),
        ("t.json", "[]", "table of fields"),
        ("t.json", '{"SYSTEM": "{system}"}', "no INSTRUCTION"),
        ("t.json", '{"INSTRUCTION": "Q:"}', "must hold {input}"),
        ("t.json", '{"INSTRUCTION": "{input} {name}"}', "unknown placeholder {name}"),
        ("t.json", '{"INSTRUCTION": "{input} }"}', "brace twice"),
        ("t.json", '{"INSTRUCTION": "{input:d}"}', "INSTRUCTION"),
        ("t.json", '{"INSTRUCTION": "{input}", "STOPS": []}', "STOPS is not among"),
        ("t.json", '{"INSTRUCTION": "{input}", "STOP_WORDS": "x"}', "list of strings"),
        ("t.py", "t = dict(INSTRUCTION=open('x').read())", "is not run"),
        ("t.py", "t = PROMPT_TEMPLATE.zephyr", "holds 0"),
    ],
)
def test_a_bad_template_file_is_refused_with_its_name_and_the_cause(tmp_path, name, text, cause):
    (tmp_path / name).write_text(text)
    with pytest.raises(StartupError, match=f"{name}: .*{cause}"):
        find_template(str(tmp_path / name))


def test_a_mistyped_name_suggests_the_nearest():
    with pytest.raises(StartupError, match="Did you mean `internlm2_chat`"):
        find_template("internlm2")


def test_a_system_prompt_is_a_name_a_file_or_the_text_itself(tmp_path):
    (tmp_path / "p.txt").write_bytes(b"\xef\xbb\xbfI am {bot_name}.\r\nBye.\r\n\r\n")
    assert find_system_prompt(str(tmp_path / "p.txt"), "Ada") == "I am Ada.\nBye."
    assert find_system_prompt("moss-sft", "Ada").startswith("You are Ada")
    for text in ("Be brief.", "Answer yes/no", "/no_think", "long " * 2000, "~nobody", "a\0b", ""):
        assert find_system_prompt(text, "Ada") == text


@pytest.mark.parametrize("name", ["missing.txt", "./prompts/missing"])
def test_a_missing_system_prompt_file_is_not_taken_for_the_prompt(name):
    with pytest.raises(StartupError, match="looks like a file"):
        find_system_prompt(name, "Ada")


def test_a_system_prompt_file_is_read_in_any_usual_encoding_or_refused_by_name(tmp_path):
    (tmp_path / "p.txt").write_bytes("ok\ncafé".encode("cp1252"))
    assert find_system_prompt(str(tmp_path / "p.txt"), "Ada") == "ok\ncafé"
    (tmp_path / "p.txt").write_bytes(b"\x89PNG\0\0\0\x81")
    with pytest.raises(StartupError, match=r"p\.txt is not text"):
        find_system_prompt(str(tmp_path / "p.txt"), "Ada")
