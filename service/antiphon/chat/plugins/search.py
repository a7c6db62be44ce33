"""The `search` plugin, on SearXNG's JSON API or on Serper's.

It uses the standard library's client, which every engine's environment has.
"""

import json
import os
import re
import time
from base64 import b64encode
from collections.abc import Callable, Iterator
from contextlib import suppress
from http.client import HTTPException, HTTPResponse
from typing import Any
from urllib.error import HTTPError
from urllib.parse import SplitResult, parse_qsl, quote, unquote_to_bytes, urlencode, urlsplit
from urllib.request import Request, urlopen

from antiphon.chat.plugins.plugin import PluginError
from antiphon.chat.types import ChatSpec
from antiphon.errors import StartupError

SERPER_URL = "https://google.serper.dev/search"
KEY_VARIABLE = "SERPER_API_KEY"

_SNIPPETS = 5
_LONGEST_SNIPPET = 350
_LARGEST_REPLY = 4 << 20
# SearXNG takes a word that begins so for a command: <3 is a timeout, :fr a language, !wp an engine.
_COMMAND_SIGNS = re.compile(r"(?<!\S)[<:!]+")
_ADVICE = {
    ("searxng", 401): "check the user and password in search_url",
    ("searxng", 403): "add json to search.formats in its settings.yml",
    ("searxng", 429): "its limiter is turning this host away",
    ("serper", 403): f"check {KEY_VARIABLE}",
}


def make_search_plugin(spec: ChatSpec) -> Callable[[str], str]:
    """The plugin's function, or `StartupError` if its settings are missing."""
    serper, key = spec.search_api == "serper", os.environ.get(KEY_VARIABLE, "").strip()
    url = spec.search_url or (SERPER_URL if serper else "")
    if not url.lower().startswith(("http://", "https://")):
        raise StartupError(
            "The search plugin needs --search-url (search_url in antiphon.toml), the http or https "
            f"address of a SearXNG; or --search-api serper, with the variable {KEY_VARIABLE}."
        )
    if serper and not (key and key.isascii() and key.isprintable()):
        raise StartupError(f"Searching with Serper needs its key in the variable {KEY_VARIABLE}.")
    address = _checked_address(url)

    def search(query: str) -> str:
        """Search the web, for recent events and for facts that you are not sure of."""
        if not query.strip():
            raise PluginError("the query is empty")
        request = (
            _serper_request(address, query, key) if serper else _searxng_request(address, query)
        )
        reply = _send(request, spec)
        try:
            found = [*filter(None, _serper_snippets(reply) if serper else _searxng_snippets(reply))]
        except (AttributeError, TypeError, LookupError):
            raise PluginError("the search service's reply has an unknown form") from None
        lines = (f"<{number}> {text}" for number, text in enumerate(found[:_SNIPPETS], start=1))
        return "\n".join(lines) or "No results."

    return search


def _checked_address(url: str) -> SplitResult:
    """The error leaves the URL out, since it may hold a password."""
    with suppress(ValueError):
        address = urlsplit(url.strip())
        if address.hostname and address.port != 0 and "@" not in address.path + address.fragment:
            return address
    raise StartupError(
        "search_url has no valid host and port. In a password, write / as %2F, ? as %3F "
        "and # as %23."
    )


def _request(address: SplitResult, body: bytes | None = None, **query: str) -> Request:
    """A service's root stands for its /search, and a query in `address` is kept."""
    credentials, _, host = address.netloc.rpartition("@")
    path = quote(address.path.rstrip("/").removesuffix("/search"), safe="/%") + "/search"
    whole_query = urlencode(dict(parse_qsl(address.query)) | query)
    request = Request(address._replace(netloc=host, path=path, query=whole_query).geturl(), body)
    if credentials:
        pair = unquote_to_bytes(f"{address.username}:{address.password or ''}")
        request.add_unredirected_header("Authorization", f"Basic {b64encode(pair).decode()}")
    return request


def _searxng_request(address: SplitResult, query: str) -> Request:
    plain = _COMMAND_SIGNS.sub(lambda signs: " ".join(signs[0]) + " ", query)
    return _request(address, q=" ".join(plain.split()), format="json")


def _serper_request(address: SplitResult, query: str, key: str) -> Request:
    request = _request(address, json.dumps({"q": query}).encode())
    request.add_header("Content-Type", "application/json")
    request.add_unredirected_header("X-API-KEY", key)
    return request


def _send(request: Request, spec: ChatSpec) -> Any:
    request.add_header("Accept", "application/json")
    request.add_header("User-Agent", "antiphon")
    deadline = time.monotonic() + spec.plugin_seconds
    try:
        with urlopen(request, timeout=spec.plugin_seconds) as response:
            return json.loads(_read(response, deadline))
    except HTTPError as error:
        with error:
            cause = _ADVICE.get((spec.search_api, error.code)) or _stated_cause(error)
        raise PluginError(f"the search service answered {error.code}: {cause}") from error
    except (OSError, HTTPException) as error:
        raise PluginError(f"the search service cannot be reached: {error}") from error
    except ValueError:
        raise PluginError("the search service's reply is not JSON") from None


def _read(response: HTTPResponse, deadline: float) -> bytes:
    data = b""
    while piece := response.read1(1 << 16):
        data += piece
        if len(data) > _LARGEST_REPLY or time.monotonic() > deadline:
            raise PluginError("the search service's reply is too long or too slow")
    return data


def _stated_cause(error: HTTPError) -> str:
    """Serper explains under `message`, and SearXNG under `error`."""
    try:
        body = json.loads(error.read(4096))
        return _line(body.get("message") or body["error"])
    except (ValueError, AttributeError, KeyError, OSError):
        return str(error.reason)


def _searxng_snippets(reply: Any) -> Iterator[str]:
    results, failed = reply["results"], reply.get("unresponsive_engines")
    answers, boxes = reply.get("answers") or [], reply.get("infoboxes") or []
    if failed and not (results or answers or boxes):
        causes = "; ".join(_line(*engine) for engine in failed)
        raise PluginError(f"no search engine answered ({causes})")
    for answer in answers:  # plain strings, in older versions
        yield _line(answer if isinstance(answer, str) else answer.get("answer"))
    for box in boxes[:1]:
        yield _line(box.get("infobox"), box.get("content"))
    for result in results:
        yield _line(result.get("title"), result.get("content"), link=result.get("url"))


def _serper_snippets(reply: Any) -> Iterator[str]:
    box, graph = reply.get("answerBox") or {}, reply.get("knowledgeGraph") or {}
    yield _line(box.get("title"), box.get("answer") or box.get("snippet"))
    facts = "; ".join(f"{name} {value}" for name, value in (graph.get("attributes") or {}).items())
    yield _line(graph.get("title"), graph.get("description"), facts)
    for result in reply.get("organic") or []:
        yield _line(result.get("title"), result.get("snippet"), link=result.get("link"))


def _line(*parts: object, link: object = None) -> str:
    text = ": ".join(str(part) for part in parts if part)[:_LONGEST_SNIPPET]
    return " ".join((f"{text} ({str(link)[:100]})" if text and link else text).split())
