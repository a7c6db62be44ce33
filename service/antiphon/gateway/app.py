"""The ASGI application."""

from typing import Any

from fastapi import FastAPI
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware

from antiphon import __version__
from antiphon.errors import AntiphonError
from antiphon.gateway import keyword_routes, metrics, playground_routes, status_routes
from antiphon.gateway.chat import adapter_routes, tokenizer_routes
from antiphon.gateway.chat import routes as chat
from antiphon.gateway.chat import socket as chat_socket
from antiphon.gateway.http.access import AccessControl
from antiphon.gateway.http.accounting import ResourceAccounting
from antiphon.gateway.http.disconnects import CancelOnDisconnect
from antiphon.gateway.http.error_responses import handle_error
from antiphon.gateway.http.examples import add_examples
from antiphon.gateway.http.redirects import RelativeRedirects
from antiphon.gateway.http.request_tracking import RequestTracker
from antiphon.gateway.lms import routes as lms
from antiphon.gateway.realtime import socket as realtime
from antiphon.gateway.responses import routes as responses
from antiphon.gateway.responses import socket as responses_socket
from antiphon.gateway.state import GatewayState
from antiphon.gateway.synthesis import routes as voice
from antiphon.gateway.transcription import routes as transcription
from antiphon.gateway.transcription import subtitle_routes
from antiphon_client.types.service import ErrorBody


class _App(FastAPI):
    def openapi(self) -> dict[str, Any]:
        return self.openapi_schema or add_examples(super().openapi())


def create_app(gateway: GatewayState) -> FastAPI:
    app = _App(
        title="Antiphon",
        version=__version__,
        docs_url=None,  # FastAPI's own pages load scripts from the internet
        redoc_url=None,
        responses={"4XX": {"model": ErrorBody}, "5XX": {"model": ErrorBody}},
    )
    app.state.gateway = gateway
    for module in (
        transcription,
        subtitle_routes,
        voice,
        realtime,
        chat,
        chat_socket,
        adapter_routes,
        tokenizer_routes,
        responses,
        responses_socket,
        lms,
        keyword_routes,
        status_routes,
        playground_routes,
    ):
        app.include_router(module.router)
        paths = (getattr(route, "path", "") for route in module.router.routes)
        metrics.declare_routes(
            path for path in paths if path.startswith("/v1/") or module is tokenizer_routes
        )
    for kind in (AntiphonError, HTTPException):
        app.add_exception_handler(kind, handle_error)
    app.add_middleware(RelativeRedirects)
    app.add_middleware(CancelOnDisconnect)
    app.add_middleware(ResourceAccounting, resources=gateway.resources)
    app.add_middleware(AccessControl, settings=gateway.settings)
    if origins := gateway.settings.http.allowed_origins:
        app.add_middleware(
            CORSMiddleware,
            allow_origins=origins,
            allow_methods=["*"],
            allow_headers=["*"],
            expose_headers=["Antiphon-Model", "Antiphon-Warnings", "Retry-After", "X-Request-ID"],
        )
    # The last one added sees a request first.
    app.add_middleware(RequestTracker, drain=gateway.drain)
    return app
