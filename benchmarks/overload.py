"""Ten times as many callers as a local service admits: what is accepted, and how `/health` fares.

python -m benchmarks.overload
"""

import argparse
import asyncio
import sys
import time
from collections import defaultdict

import httpx
import numpy as np

from antiphon.clips import QUESTION
from tests.service.running import Server

CHAT = {"messages": [{"role": "user", "content": "Name a colour."}], "max_tokens": 16}


async def overload(url, callers, seconds):
    """The seconds that each request took, by its kind and status."""
    taken = defaultdict(list)
    end = time.monotonic() + seconds

    async def call(kind, **request):
        # A client of its own for each caller: a shared pool would be the bottleneck.
        async with httpx.AsyncClient(
            base_url=url, timeout=600, verify=False, trust_env=False
        ) as http:
            while time.monotonic() < end:
                began = time.monotonic()
                response = await http.request(**request)
                taken[kind, response.status_code].append(time.monotonic() - began)
                await asyncio.sleep(float(response.headers.get("retry-after", 0.1)))

    audio = {"file": QUESTION.path.read_bytes()}
    await asyncio.gather(
        *(
            call("speech", method="POST", url="/v1/audio/transcriptions", files=audio)
            for _ in range(callers)
        ),
        *(
            call("chat", method="POST", url="/v1/chat/completions", json=CHAT)
            for _ in range(callers)
        ),
        asyncio.to_thread(probe, url, end, taken),
    )
    return taken


def probe(url, end, taken):
    with httpx.Client(base_url=url, timeout=600, trust_env=False) as http:
        while time.monotonic() < end:
            response = http.get("/health")
            taken["health", response.status_code].append(response.elapsed.total_seconds())
            time.sleep(0.1)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--queue", type=int, default=16, help="limits.queued_requests")
    parser.add_argument("--seconds", type=float, default=30)
    options = parser.parse_args()
    with Server(
        f"[speech.english]\n[chat.assistant]\n[limits]\nqueued_requests = {options.queue}"
    ) as server:
        taken = asyncio.run(overload(server.url, 10 * options.queue, options.seconds))
    print(f"{'':<8}{'status':>7}{'count':>7}{'p50 ms':>9}{'p99 ms':>9}{'max ms':>9}")
    for (kind, status), times in sorted(taken.items()):
        percentiles = "".join(f"{1000 * t:>9.0f}" for t in np.percentile(times, [50, 99, 100]))
        print(f"{kind:<8}{status:>7}{len(times):>7}{percentiles}")
    sys.exit(any(status not in (200, 429) for _, status in taken))


if __name__ == "__main__":
    main()
