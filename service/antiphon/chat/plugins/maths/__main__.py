"""The process that works one problem out. A JSON object comes in, and one goes out."""

import json
import math
import resource
import sys
from contextlib import suppress

from antiphon.chat.plugins.maths.expressions import MathsError

MEMORY_BYTES = 512 << 20


def main() -> None:
    problem = json.load(sys.stdin)
    # The parent ends this process on time. The limit is for when the parent is gone.
    limits = {
        resource.RLIMIT_AS: MEMORY_BYTES,
        resource.RLIMIT_CPU: math.ceil(problem["seconds"]) + 1,
        resource.RLIMIT_CORE: 0,
    }
    for kind, most in limits.items():
        with suppress(ValueError):  # it is lower already
            resource.setrlimit(kind, (most, most))
    try:
        outcome = {"result": _evaluate(problem["kind"], problem["text"], problem["decimals"])}
    except MathsError as error:
        outcome = {"error": str(error)}
    except MemoryError:
        outcome = {"error": f"it needs more than {MEMORY_BYTES >> 20} MiB of memory"}
    except Exception as error:  # sympy has many kinds
        outcome = {"error": f"it cannot be worked out ({type(error).__name__})"}
    json.dump(outcome, sys.stdout)


def _evaluate(kind: str, text: str, decimals: int | None) -> str:
    if kind == "solve":
        from antiphon.chat.plugins.maths.algebra import solve

        return solve(text)
    from antiphon.chat.plugins.maths.arithmetic import calculate

    return calculate(text, decimals)


if __name__ == "__main__":
    main()
