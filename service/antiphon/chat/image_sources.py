"""Gets an image's bytes from a URL or, for this process's own user, from a file."""

import asyncio
import binascii
import os
import re
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote_to_bytes

import httpx

from antiphon.chat.images.decoding import check_image
from antiphon.chat.types import MOST_IMAGE_PIXELS
from antiphon.errors import InvalidRequest, TooLarge

_URL_SAFE = bytes.maketrans(b"-_", b"+/")
# Unquoting takes 50 bytes for each escape, so it goes by pieces that split none.
_URL_PIECE = re.compile(r".{1,65536}[^%]{0,2}", re.DOTALL)
_HEADERS = {"Accept": "image/*", "Accept-Encoding": "identity", "User-Agent": "antiphon"}


@dataclass(frozen=True)
class FetchLimits:
    size: int = 100 << 20
    seconds: float = 60
    redirects: int = 10


def read_image(source: str | os.PathLike[str] | bytes) -> bytes:
    """A path or any URL. Never for what a server's caller names."""
    name = "" if isinstance(source, bytes) else os.fspath(source)
    if isinstance(source, bytes):
        data = source
    elif is_data_url(name):
        data = from_data_url(name)
    elif name.lower().startswith(("http://", "https://")):
        data = _fetch_now(name)
    else:
        try:
            data = Path(name).expanduser().read_bytes()
        except (OSError, ValueError, RuntimeError) as error:
            cause = getattr(error, "strerror", error)
            raise InvalidRequest(f"Cannot read the image {name}: {cause}.") from error
    check_image(data, MOST_IMAGE_PIXELS, "image")
    return data


def _fetch_now(url: str) -> bytes:
    """On this thread, where Ctrl-C can stop it, unless this one is running an event loop."""
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return asyncio.run(fetch(url, FetchLimits()))
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(asyncio.run, fetch(url, FetchLimits())).result()


def is_data_url(url: str) -> bool:
    return url[:5].lower() == "data:"


def from_data_url(url: str) -> bytes:
    """The media type is ignored, since the content decides."""
    header, comma, payload = url.partition(",")
    if not comma:
        raise InvalidRequest("A data URL has the form data:TYPE;base64,DATA.")
    data = b"".join(unquote_to_bytes(piece[0]) for piece in _URL_PIECE.finditer(payload))
    return from_base64(data) if header.lower().endswith(";base64") else data


def from_base64(text: str | bytes) -> bytes:
    """Either alphabet, wrapped into lines or not, padded or not. Anything else is refused."""
    data = text.encode(errors="replace") if isinstance(text, str) else text
    bare = data.translate(_URL_SAFE, delete=b" \t\r\n").rstrip(b"=")
    try:
        return binascii.a2b_base64(bare + b"=" * (-len(bare) % 4), strict_mode=True)
    except binascii.Error as error:
        raise InvalidRequest(f"The data is not valid base64: {error}.") from error


async def fetch(
    url: str, limits: FetchLimits, check: Callable[[httpx.URL], None] = lambda url: None
) -> bytes:
    """`check` sees each address, the first and every redirect's, before it is contacted."""
    try:
        address = httpx.URL(url)
        check(address)
        # Making a client reads the certificates from disk.
        client = await asyncio.to_thread(httpx.AsyncClient, headers=_HEADERS, timeout=None)
        async with client, asyncio.timeout(limits.seconds):
            for _ in range(limits.redirects + 1):
                async with client.stream("GET", address) as response:
                    if response.next_request is None:
                        return await _body(response, limits.size)
                    address = response.next_request.url
                check(address)
    except TimeoutError:
        raise InvalidRequest(
            f"The image did not arrive within {limits.seconds:g} seconds (limits.image_seconds)."
        ) from None
    except (httpx.HTTPError, httpx.InvalidURL, ValueError, ImportError) as error:  # the last: SOCKS
        raise InvalidRequest(f"The image could not be fetched: {error}") from error
    raise InvalidRequest(
        f"The image is behind more than {limits.redirects} redirects (limits.image_redirects)."
    )


async def _body(response: httpx.Response, most: int) -> bytes:
    if response.status_code != httpx.codes.OK:
        raise InvalidRequest(f"The image's host answered with the status {response.status_code}.")
    too_large = TooLarge(f"The image is larger than {most:,} bytes (limits.image_bytes).")
    if int(response.headers.get("content-length", 0)) > most:
        raise too_large
    data = bytearray()
    async for piece in response.aiter_raw():  # never unpacked, so its size is what was counted
        data += piece
        if len(data) > most:
            raise too_large
    return bytes(data)
