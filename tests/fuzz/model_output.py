"""What a chat model may write: calls to tools, and problems for the calculator and the solver."""

import json
import signal
import traceback
from contextlib import contextmanager
from itertools import pairwise

from antiphon.chat.plugins.maths.algebra import solve
from antiphon.chat.plugins.maths.arithmetic import calculate
from antiphon.chat.plugins.maths.expressions import MathsError
from antiphon.chat.tools.call_parser import ToolCallParser
from antiphon.chat.tools.calls import join_calls
from antiphon.chat.tools.formats import FORMATS
from tests.fuzz.mutation import mutate_json, mutate_text
from tests.fuzz.runner import Target

CALLS = [("weather", {"at": [1, {"city": 'Zü"rich }'}]}), ("clock", {}), ("clock", '{"a": "\\n"}')]
CALL_PIECES = (
    *'{}[]",:\\ \n<',
    *('"name"', '"arguments"', '"parameters"', '"clock"', "\\u", "\\ud800", "null", "Sure."),
    *(marker for each in FORMATS.values() for marker in each.markers),
)
NUMBERS = ("0", "1", "2", "3", "0.5", "10", "449", "1e308", "1e-320", "1e999", "1,000", "pi", "e")
FUNCTIONS = ("sqrt", "abs", "ln", "log", "log2", "exp", "sin", "tan", "acos", "floor", "ceil")
FUNCTIONS += ("round", "factorial", "max", "min")
OPERATORS = ("+", "-", "*", "/", "//", "%", "^", "**", "×", "÷")
MATHS_PIECES = (*NUMBERS, *FUNCTIONS, *OPERATORS, *"()[]!,;=. \n\0_x²√π٣½$", "9" * 999, "1e")


def tool_calls():
    """However an answer is split into pieces, it gives the same content and the same calls."""

    def generate(rng):
        name = rng.choice(list(FORMATS))
        calls = rng.choices(CALLS, k=rng.randint(1, 2))
        calls = [(tool, mutate_json(rng, a) if rng.random() < 0.2 else a) for tool, a in calls]
        text = rng.choice(("", "Let me see. ")) + FORMATS[name].write(calls)
        text = mutate_text(rng, text.encode(errors="replace").decode(), CALL_PIECES)
        cuts = sorted(rng.choices(range(len(text) + 1), k=rng.choice((1, 5, 50))))
        pieces = [text[start:end] for start, end in pairwise([0, *cuts, len(text)])]
        return name, rng.random() < 0.8, rng.random() < 0.2, pieces

    def check(case):
        *options, pieces = case
        split, whole = _read(*options, pieces), _read(*options, ["".join(pieces)])
        assert split == whole, f"the pieces change what is read: {split!a}, not {whole!a}"
        json.dumps(whole, ensure_ascii=False).encode()  # the link carries only valid Unicode
        return "calls" if whole[1] else "prose"

    return Target(generate, check)


def _read(name, parallel, truncated, pieces):
    parser = ToolCallParser(FORMATS[name], ("weather", "clock"), parallel=parallel)
    reads = [*map(parser.feed, pieces), parser.flush(truncated=truncated)]
    calls = join_calls(call for each in reads for call in each.calls)
    return "".join(each.content for each in reads), [(c.name, c.arguments) for c in calls]


def calculator():
    def check(case):
        try:
            with _cpu_limit(2):
                calculate(*case)
        except MathsError:
            return "refused"
        return "answered"

    return Target(lambda rng: (_damaged(rng, _term(rng, NUMBERS, 3)), rng.choice((None, 2))), check)


def solver():
    """Sympy may fail or take for ever, which the plugin's process reports. Our code may not."""

    def generate(rng):
        leaves = (*NUMBERS[:6], "x", "x", "x", "2x", "y", "pi")
        count = rng.choice((1, 1, 2))
        equations = (f"{_term(rng, leaves, 2)} = {_term(rng, leaves, 1)}" for _ in range(count))
        return _damaged(rng, "; ".join(equations))

    def check(text):
        try:
            with _cpu_limit(0.5):
                solve(text)
        except MathsError:
            return "refused"
        except TimeoutError:
            return "out of time"
        except Exception as error:
            if not any("sympy" in at.filename for at in traceback.extract_tb(error.__traceback__)):
                raise
            return "beyond sympy"
        return "answered"

    solve("sin(x) = 1")  # sympy imports as it goes, which must not be cut short
    return Target(generate, check)


def _term(rng, leaves, depth):
    if depth == 0 or rng.random() < 0.2:
        return rng.choice(leaves)
    left, right = _term(rng, leaves, depth - 1), _term(rng, leaves, depth - 1)
    function, joined = rng.choice(FUNCTIONS), f"{left} {rng.choice(OPERATORS)} {right}"
    calls = (f"{function}({left})", f"{rng.choice(('round', 'log', 'max'))}({left}, {right})")
    return rng.choice((joined, joined, f"({joined})", f"-{left}", *calls))


def _damaged(rng, text):
    return mutate_text(rng, text, MATHS_PIECES) if rng.random() < 0.4 else text


@contextmanager
def _cpu_limit(seconds):
    def interrupt(*_):
        raise TimeoutError(f"it took more than {seconds} CPU seconds")

    before = signal.signal(signal.SIGVTALRM, interrupt)
    signal.setitimer(signal.ITIMER_VIRTUAL, seconds, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, before)
