"""Feeds damaged input to the parsers and to a real server. Exits with 1 if anything is found."""

import argparse
import itertools
import os
import secrets
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import psutil

from tests.fuzz.runner import run

FILES = ("arpa", "sphinx", "kenlm", "compiled")
MODEL_OUTPUT = ("tool_calls", "calculator", "solver")
SERVED = ("realtime", "conversation", "chat_socket", "openapi")
TARGETS = (*FILES, *MODEL_OUTPUT, *SERVED)
WORK = Path(sys.prefix) / "fuzz"
HANG_SECONDS = 300  # the first cases compile the kernels

# Libraries read these as they are imported, which is why the targets are imported late.
ENVIRONMENT = {
    "NUMBA_BOUNDSCHECK": "1",
    "NUMBA_CACHE_DIR": str(WORK / "numba"),  # the cache does not tell checked code from unchecked
    "OMP_NUM_THREADS": "1",
    "HF_HUB_OFFLINE": "1",
    "HF_HUB_DISABLE_PROGRESS_BARS": "1",
    "DO_NOT_TRACK": "1",
    "ORT_DISABLE_TELEMETRY": "1",
}


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.fuzz", description=__doc__)
    parser.add_argument("targets", nargs="*", metavar="TARGET", help=", ".join(TARGETS))
    parser.add_argument("--seconds", type=float, default=60, help="for each target")
    parser.add_argument("--seed", type=int, help="the first case's; a finding prints its own")
    options = parser.parse_args()
    if unknown := set(options.targets) - set(TARGETS):
        parser.error(f"there is no target {min(unknown)}; choose from {', '.join(TARGETS)}")
    names = options.targets or TARGETS
    seed = secrets.randbelow(10**9) if options.seed is None else options.seed
    print(f"seed {seed}", flush=True)

    os.environ |= ENVIRONMENT
    found = False
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        for name in (name for name in names if name not in SERVED):
            found |= _show(name, _fuzz_parser, folder, seed, options.seconds)
        if served := [name for name in names if name in SERVED]:
            from tests.fuzz.server import tiny_service

            with tiny_service(folder) as server:
                for name in served:
                    found |= _show(name, _fuzz_server, server, seed, options.seconds)
    return int(found)


def _fuzz_parser(name, folder, seed, seconds):
    from tests.fuzz import lms, model_output

    target = getattr(lms, name)(folder) if name in FILES else getattr(model_output, name)()
    return run(target, itertools.count(seed), seconds, HANG_SECONDS)


def _fuzz_server(name, server, seed, seconds):
    from tests.fuzz import openapi, sockets
    from tests.fuzz.server import tracebacks

    logged = len(server.log)
    if name == "openapi":
        report = openapi.fuzz(server, WORK / "schemathesis", seed, seconds)
    else:
        report = run(getattr(sockets, name)(server), itertools.count(seed), seconds)
    report.findings |= tracebacks(server.log[logged:])
    return report


def _show(name, fuzz, *arguments):
    """Fuzz one target, and say whether anything was found."""
    started, report = _cpu_seconds(), fuzz(name, *arguments)
    outcomes = ", ".join(f"{count:,} {what}" for what, count in report.outcomes.most_common())
    spent = _cpu_seconds() - started
    print(f"{name}: {report.outcomes.total():,} runs, {spent:.0f} CPU seconds ({outcomes})")
    print(*report.findings.values(), sep="\n", end="", flush=True)
    return bool(report.findings)


def _cpu_seconds():
    total = sum(os.times()[:4])
    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            total += sum(child.cpu_times()[:4])
    return total


if __name__ == "__main__":
    sys.exit(main())
