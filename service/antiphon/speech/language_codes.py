"""One code for each language, however a caller or a model writes it."""

WHISPER_CODES = {"jw": "jv"}  # those of its own, and what they stand for


def short_code(tag: str) -> str:
    """ISO 639-1 if the language has such a code: `fr` for fr_CA and for fra, but `yue` for yue."""
    from babel.core import get_global

    code = tag.lower().replace("_", "-").partition("-")[0]
    code = WHISPER_CODES.get(code, code)
    alias: str = get_global("language_aliases").get(code, code).partition("_")[0]
    return alias if len(code) == 3 and len(alias) == 2 else code
