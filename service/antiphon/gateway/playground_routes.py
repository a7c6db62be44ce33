"""The playground and the OpenAPI page: fixed files, which hold nothing of the service's own."""

from importlib.resources import files
from pathlib import Path

from fastapi import APIRouter, Request, Response
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException
from starlette.staticfiles import StaticFiles

from antiphon import clips

router = APIRouter(include_in_schema=False)

_PLAYGROUND = Path(str(files("antiphon"))) / "playground"
_SWAGGER = Path(str(files("fastapi_swagger.resources")))

_SAMPLES = (
    ("At the pharmacy", clips.MEDICINES, clips.MEDICINES_KEYWORDS),
    ("An unusual name", clips.NAME, clips.NAME_KEYWORDS),
    ("Everyday words", clips.WALK, ()),
)

# Only what is listed here is served, so no caller's path ever reaches the disk.
_ASSETS = {
    **{
        path.relative_to(_PLAYGROUND).as_posix(): path
        for pattern in ("*.js", "*.css", "*.svg")
        for path in _PLAYGROUND.rglob(pattern)
    },
    **{f"clips/{clip.path.name}": clip.path for _, clip, _ in _SAMPLES},
    **{f"swagger/{name}": _SWAGGER / name for name in ("swagger-ui-bundle.js", "swagger-ui.css")},
}

# A browser runs no module of a wrong type, and some systems' own tables have wrong ones.
_MEDIA_TYPES = {
    ".html": "text/html; charset=utf-8",
    ".js": "text/javascript; charset=utf-8",
    ".css": "text/css; charset=utf-8",
    ".svg": "image/svg+xml",
    ".flac": "audio/flac",
}

_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
    "img-src 'self' data:; media-src blob:; base-uri 'none'; form-action 'none'; "
    "frame-ancestors 'none'"
)
# With this the browser itself refuses to turn any string into markup. Swagger UI needs to.
_NO_MARKUP = "; require-trusted-types-for 'script'; trusted-types 'none'"


def is_page(path: str) -> bool:
    return path in ("/", "/docs") or path.startswith("/assets/")


@router.api_route("/", methods=["GET", "HEAD"])
def playground(request: Request) -> Response:
    return _file(_PLAYGROUND / "index.html", request, _POLICY + _NO_MARKUP)


@router.api_route("/docs", methods=["GET", "HEAD"])
def docs(request: Request) -> Response:
    return _file(_PLAYGROUND / "docs.html", request)


@router.get("/assets/samples.json")
def samples() -> Response:
    return JSONResponse(
        [
            {"title": title, "url": f"assets/clips/{clip.path.name}", "keywords": keywords}
            for title, clip, keywords in _SAMPLES
        ]
    )


@router.api_route("/assets/{name:path}", methods=["GET", "HEAD"])
def asset(name: str, request: Request) -> Response:
    if name not in _ASSETS:
        raise HTTPException(404)
    return _file(_ASSETS[name], request)


def _file(path: Path, request: Request, policy: str = _POLICY) -> Response:
    """Browsers ask again each time, so that an upgrade never mixes old modules with new."""
    response = StaticFiles().file_response(path, path.stat(), request.scope)
    response.headers.update(
        {
            "Cache-Control": "no-cache",
            "Content-Security-Policy": policy,
            "Content-Type": _MEDIA_TYPES[path.suffix],
            "Referrer-Policy": "same-origin",
            "X-Content-Type-Options": "nosniff",
        }
    )
    return response
