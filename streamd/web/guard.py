"""Who may call, and how much they may send. Every request passes here first."""

import asyncio
import hmac
from base64 import b64decode
from contextlib import AsyncExitStack, suppress
from urllib.parse import urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.responses import HTMLResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from streamd.web import page
from streamd.web.api import Json
from streamd.web.settings import HttpSettings, is_loopback

MAX_BODY_BYTES = 1 << 20
PEER_PATH = "/-/call"
"""Where instances ask each other."""
_PEER_BODY_BYTES = 8 * MAX_BODY_BYTES
"""A body that is passed on grows by being quoted."""
_SMALL_BODY_BYTES = 16 << 10
_LARGE_AT_ONCE = 4
"""A body takes many times its size while it is answered, so the larger ones take turns."""
_TURN_SECONDS = 20.0

_LOG_IN = "Reload this page, and log in with any name, and <code>http.token</code> as the password."
_PROBES = ("/-/healthy", "/-/ready")
_HEADERS = [
    (b"x-content-type-options", b"nosniff"),
    (b"x-frame-options", b"DENY"),
    (b"cross-origin-resource-policy", b"same-origin"),
]


class Guard:
    def __init__(self, app: ASGIApp, settings: HttpSettings) -> None:
        self._app = app
        self._token = settings.token and settings.token.get_secret_value().encode()
        # Apart, or two instances whose turns were all passing calls on would wait for each other.
        self._callers, self._peers = asyncio.Semaphore(_LARGE_AT_ONCE), asyncio.Semaphore(_LARGE_AT_ONCE)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if refusal := self._refusal(scope, Headers(scope=scope)):
            return await refusal(scope, receive, send)
        MutableHeaders(scope=scope)["content-type"] = "application/json"  # every body is, whatever `curl -d` says
        from_peer, received, has_turn = scope["path"] == PEER_PATH, 0, False

        async def receive_within_limit() -> Message:
            nonlocal received, has_turn
            message = await receive()
            received += len(message.get("body", b""))
            if received > (_PEER_BODY_BYTES if from_peer else MAX_BODY_BYTES):
                raise HTTPException(413, f"the body is larger than {MAX_BODY_BYTES:,} bytes")
            if received > _SMALL_BODY_BYTES and not has_turn:
                await _take_turn(self._peers if from_peer else self._callers, turn)
                has_turn = True
            return message

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], *_HEADERS]
            elif has_turn and not message.get("more_body"):
                # The server holds an empty last part back until the caller has taken the rest, and so keeps the turn.
                await send({**message, "more_body": True})
                message = {"type": message["type"]}
            await send(message)

        async with AsyncExitStack() as turn:
            with suppress(ClientDisconnect):  # a caller that hangs up is no fault of the server's
                await self._app(scope, receive_within_limit, send_with_headers)
        return None

    def _refusal(self, scope: Scope, headers: Headers) -> Response | None:
        if scope["path"] in _PROBES:
            return None
        if _is_cross_site(scope, headers):
            return Json({"error": "requests from other web sites are refused"}, 403)
        if not self._token:
            # A web site can point its own name at 127.0.0.1, and so pass for the same origin.
            if not is_loopback(_host_name(headers.get("host", "localhost"))):
                return Json({"error": "call this server as localhost, or set `http.token`"}, 403)
        elif scope["path"] != "/metrics" and not hmac.compare_digest(_credential(headers), self._token):
            return _challenge(scope, headers)
        return None


def _challenge(scope: Scope, headers: Headers) -> Response:
    """The status page has a form to sign in by. For the API's own pages, a browser asks for a login."""
    if scope["path"] == "/":
        return HTMLResponse(page.markup(), 401, {"www-authenticate": "Bearer"})
    if "text/html" in headers.get("accept", ""):
        return HTMLResponse(_LOG_IN, 401, {"www-authenticate": 'Basic realm="streamd"'})
    return Json({"error": "send `Authorization: Bearer TOKEN`"}, 401, {"www-authenticate": "Bearer"})


async def _take_turn(turns: asyncio.Semaphore, until: AsyncExitStack) -> None:
    try:
        async with asyncio.timeout(_TURN_SECONDS):
            await until.enter_async_context(turns)
    except TimeoutError:
        raise HTTPException(503, "too many large requests at once", {"retry-after": "1"}) from None


def _is_cross_site(scope: Scope, headers: Headers) -> bool:
    if site := headers.get("sec-fetch-site"):
        follows_link = scope["method"] == "GET" and headers.get("sec-fetch-dest") == "document"
        return site not in ("same-origin", "none") and not follows_link
    origin = headers.get("origin")
    return origin is not None and origin.partition("://")[2] != headers.get("host")


def _host_name(host: str) -> str:
    try:
        return urlsplit(f"//{host}").hostname or ""
    except ValueError:
        return ""


def _credential(headers: Headers) -> bytes:
    """The bearer token; or the password, which is how a browser can send one."""
    scheme, _, credential = headers.get("authorization", "").partition(" ")
    if scheme.lower() == "basic":
        with suppress(ValueError):
            return b64decode(credential).partition(b":")[2]
    return credential.strip().encode("latin-1") if scheme.lower() == "bearer" else b""
