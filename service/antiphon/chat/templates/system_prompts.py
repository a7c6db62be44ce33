"""System prompts: a text, a file, or one of those built in."""

import os
import re
from pathlib import Path

from antiphon.chat.templates.builtin import canonical_name
from antiphon.errors import StartupError
from antiphon_kernels.errors import TextError
from antiphon_kernels.files import read_text

# The names are xtuner's, and the words are not: a model tuned on its wording needs it in a file.
SYSTEM_PROMPTS = {
    "alpaca": "You are {bot_name}. A task follows. Carry it out, and reply with the result.",
    "arxiv_gentile": "You are {bot_name}, an editor of research papers. "
    "Given an abstract, reply with a title that suits it.",
    "coder": "You are {bot_name}, an experienced programmer. "
    "Reply with code that does what is asked.",
    "colorist": "You are {bot_name}, a designer with an eye for colour. "
    "Reply with the colour that fits the description.",
    "lawyer": "你是{bot_name}，熟悉中国法律。请依据法律解答提问，并说明理由。",
    "medical": "You are {bot_name}, and you know medicine well. "
    "Answer the medical question from what the patient tells you.",
    "moss_sft": "You are {bot_name}, an assistant that converses in English and Chinese. "
    "Be useful and truthful, and do no harm.\n"
    "What you can use:\n"
    "- Inner thoughts: enabled.\n"
    "- Web search: disabled.\n"
    "- Calculator: disabled.\n"
    "- Equation solver: disabled.",
    "sql": "You are {bot_name}, a database expert. "
    "Given tables and a question, reply with the SQL query that answers it.",
}

_FILE_NAME = re.compile(r"[~.]{0,2}/\S+|\S+\.(txt|md|prompt)", re.IGNORECASE)


def find_system_prompt(setting: str, bot_name: str) -> str:
    """The text of a built-in name, or else of a file, or else `setting` itself."""
    path = os.path.expanduser(setting)  # noqa: PTH111 (Path's raises on "~nobody")
    if canonical_name(setting) in SYSTEM_PROMPTS:
        text = SYSTEM_PROMPTS[canonical_name(setting)]
    elif os.path.isfile(path):  # noqa: PTH113 (Path's raises on a very long name)
        try:
            text = read_text(Path(path)).strip()
        except TextError as error:
            raise StartupError(f"Cannot use the system prompt: {error}") from error
        if not text:
            raise StartupError(f"The system prompt file {path} is empty.")
    elif _FILE_NAME.fullmatch(setting) and setting not in ("/think", "/no_think"):
        raise StartupError(f"The system prompt {setting!r} looks like a file, but there is none.")
    else:
        text = setting
    return text.replace("{bot_name}", bot_name)
