"""The status page. It is static: its scripts poll the same API that any client can."""

from pathlib import Path

from fastapi import APIRouter, HTTPException, Request, Response
from fastapi.staticfiles import StaticFiles

from streamd import charts

_STATIC = Path(__file__).with_name("static")
_FILES = {path.name: path for path in (charts.STYLESHEET, *charts.scripts(), *_STATIC.glob("*.js"))}
_HEADERS = {
    "content-security-policy": charts.content_security_policy("'self'", connect_src="'self'", frame_ancestors="'none'"),
    "cache-control": "no-cache",  # a browser keeps the file, and asks whether an upgrade has changed it
}

router = APIRouter(include_in_schema=False)


@router.get("/")
async def page(request: Request) -> Response:
    return _serve(_STATIC / "index.html", request)


@router.get("/static/{name}")
async def static(name: str, request: Request) -> Response:
    if name not in _FILES:
        raise HTTPException(404)
    return _serve(_FILES[name], request)


def _serve(path: Path, request: Request) -> Response:
    response = StaticFiles().file_response(path, path.stat(), request.scope)
    response.headers.update(_HEADERS)
    return response
