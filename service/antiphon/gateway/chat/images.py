"""Gets the images of a request: from data URLs, or from the hosts that the settings allow."""

import asyncio
from collections.abc import Collection
from functools import partial

import httpx

from antiphon.chat.image_sources import FetchLimits, fetch, from_data_url, is_data_url
from antiphon.chat.images.decoding import check_image
from antiphon.config import Settings
from antiphon.errors import InvalidRequest, TooLarge
from antiphon.gateway.resources.accounts import current_account

_COPIES = 3  # of a fetched image, on its way to the worker


async def load_image(url: str, settings: Settings) -> bytes:
    """The file, judged by its header. The worker decodes it."""
    limits, account = settings.limits, current_account()
    if is_data_url(url):
        data = await account.run(lambda: from_data_url(url), len(url))
    elif url[:8].lower().startswith(("http://", "https://")):
        bounds = FetchLimits(limits.image_bytes, limits.image_seconds, limits.image_redirects)
        account.memory.add(limits.image_bytes)
        data = await fetch(url, bounds, partial(check_host, allowed=settings.http.image_hosts))
        account.memory.add(_COPIES * len(data) - limits.image_bytes)
    else:
        raise InvalidRequest("An image's URL must begin with data:, http:// or https://.")
    if len(data) > limits.image_bytes:
        raise TooLarge(
            f"The image is larger than {limits.image_bytes:,} bytes (limits.image_bytes)."
        )
    await asyncio.to_thread(check_image, data, limits.image_pixels)
    return data


def check_host(url: httpx.URL, allowed: Collection[str]) -> None:
    """An entry is `host`, `host:port` or `*.domain`. With no port, it allows the scheme's own."""
    host = url.raw_host.decode()
    host = f"[{host}]" if ":" in host else host
    usual = {"http": 80, "https": 443}.get(url.scheme)
    port = usual if url.port is None else url.port
    names = [f"{host}:{port}", *([host] if port == usual else [])]
    if usual is None or not any(_matches(name, entry) for name in names for entry in allowed):
        raise InvalidRequest(
            f"This service does not fetch images from {url.scheme}://{names[-1][:200]} "
            "(http.image_hosts). Send the image as a data URL.",
            code="image_host_not_allowed",
        )


def _matches(name: str, entry: str) -> bool:
    return name.endswith(entry[1:]) if entry.startswith("*.") else name == entry
