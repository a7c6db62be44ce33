"""Every failure that Antiphon reports. The gateway and the command line each map them once.

AntiphonError
├── InvalidRequest      400
│   ├── Unauthorized    401
│   ├── Forbidden       403
│   ├── NotFound        404
│   └── TooLarge        413
├── Overloaded          429
├── Unavailable         503
└── StartupError        a setting or a model that keeps a process from serving
"""

import difflib
import re
from collections.abc import Iterable

_PLAIN_WORDS = {
    r"^(Value|Assertion) error, ": "",
    r", (unable to|got a number with) .*": "",
    r"^(Input|Value) should": "must",
    r"a valid integer": "a whole number",
    r"a valid boolean": "true or false",
    r"a valid string": "text",
    r"a valid (list|tuple)": "a list",
    r"a valid dictionary.*": "a table",
    r"a valid number": "a number",
    r"greater than or equal to": "at least",
    r"less than or equal to": "at most",
    r"^Input is not a valid path.*": "must be a path",
    r"^Unable to parse .* exceeded maximum size": "must be a whole number of fewer digits",
    r"^could not (parse|interpret) .*byte.*": 'must be a size such as "512MiB"',
    r"^Field required": "is missing",
}


class AntiphonError(Exception):
    """A failure whose message is fit to show. `param` names the field at fault, if any."""

    status = 500

    def __init__(self, message: str, *, param: str | None = None, code: str | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.param = param
        self.code = code


class InvalidRequest(AntiphonError):
    status = 400


class Unauthorized(InvalidRequest):
    status = 401


class Forbidden(InvalidRequest):
    status = 403


class NotFound(InvalidRequest):
    status = 404


class TooLarge(InvalidRequest):
    status = 413


class Overloaded(AntiphonError):
    status = 429

    def __init__(
        self,
        message: str,
        *,
        param: str | None = None,
        code: str | None = None,
        retry_after: int = 1,
    ) -> None:
        super().__init__(message, param=param, code=code)
        self.retry_after = retry_after


class Unavailable(AntiphonError):
    status = 503


class StartupError(AntiphonError):
    pass


def error_for_status(status: int) -> type[AntiphonError]:
    """The class to raise again for a failure that came from another process."""
    kinds = (InvalidRequest, Unauthorized, Forbidden, NotFound, TooLarge, Overloaded, Unavailable)
    return next((kind for kind in kinds if kind.status == status), AntiphonError)


def suggestion(name: str, known: Iterable[str]) -> str:
    """A sentence to append that offers the nearest known name, or nothing."""
    nearest = difflib.get_close_matches(name[:200].lower(), list(known), n=1)
    return f" Did you mean `{nearest[0]}`?" if nearest else ""


def in_plain_words(message: str) -> str:
    """One of pydantic's messages, to follow the name of a setting or a flag."""
    for pattern, words in _PLAIN_WORDS.items():
        message = re.sub(pattern, words, message)
    return message


def range_in_words(low: float | None, high: float | None) -> str | None:
    if low is None:
        return None if high is None else f"at most {high:,.15g}"
    return f"at least {low:,.15g}" if high is None else f"from {low:,.15g} to {high:,.15g}"


def utf8_problem(text: str) -> str | None:
    """For an argument, a variable or a path with bytes that Python could not decode."""
    if not re.search("[\udc80-\udcff]", text):
        return None
    shown = text.encode(errors="surrogateescape").decode(errors="backslashreplace")
    return f"'{shown[:200]}' is not UTF-8; rename the file, or set the terminal to UTF-8"
