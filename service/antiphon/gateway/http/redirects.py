"""Makes the router's redirects relative: only the client knows a proxy's scheme and prefix."""

from urllib.parse import quote

from starlette.datastructures import MutableHeaders
from starlette.status import HTTP_307_TEMPORARY_REDIRECT
from starlette.types import ASGIApp, Message, Receive, Scope, Send


class RelativeRedirects:
    """Middleware. The only redirects are those that take a final slash away, or add one."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_relative(message: Message) -> None:
            if message.get("status") == HTTP_307_TEMPORARY_REDIRECT:
                MutableHeaders(scope=message)["location"] = _location(scope)
            await send(message)

        await self._app(scope, receive, send_relative)


def _location(scope: Scope) -> str:
    path, sent, query = scope["path"], scope["raw_path"], scope["query_string"].decode("latin-1")
    folder = "../" * (len(sent) - len(sent.rstrip(b"/"))) or "./"
    name = quote(path.rstrip("/").rpartition("/")[2]) + ("" if path.endswith("/") else "/")
    return folder + name + (f"?{query}" if query else "")
