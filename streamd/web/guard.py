"""Who may call, and how much they may send. Every request passes here first."""

import hmac
from base64 import b64decode
from contextlib import suppress
from urllib.parse import urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from streamd.web.api import Json
from streamd.web.settings import HttpSettings, is_loopback

MAX_BODY_BYTES = 1 << 20
PEER_PATH = "/-/call"
"""Where instances ask each other. A body that is passed on grows by being quoted."""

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

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if refusal := self._refusal(scope, Headers(scope=scope)):
            return await refusal(scope, receive, send)
        MutableHeaders(scope=scope)["content-type"] = "application/json"  # every body is, whatever `curl -d` says
        allowed = MAX_BODY_BYTES * (8 if scope["path"] == PEER_PATH else 1)

        async def receive_within_limit() -> Message:
            nonlocal allowed
            message = await receive()
            if (allowed := allowed - len(message.get("body", b""))) < 0:
                raise HTTPException(413, f"the body is larger than {MAX_BODY_BYTES:,} bytes")
            return message

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], *_HEADERS]
            await send(message)

        with suppress(ClientDisconnect):  # a caller that hangs up is no fault of the server's
            await self._app(scope, receive_within_limit, send_with_headers)
        return None

    def _refusal(self, scope: Scope, headers: Headers) -> Json | None:
        if scope["path"] in _PROBES:
            return None
        if _is_cross_site(scope, headers):
            return Json({"error": "requests from other web sites are refused"}, 403)
        if not self._token:
            # A web site can point its own name at 127.0.0.1, and so pass for the same origin.
            if not is_loopback(_host_name(headers.get("host", "localhost"))):
                return Json({"error": "call this server as localhost, or set `http.token`"}, 403)
        elif scope["path"] != "/metrics" and not hmac.compare_digest(_credential(headers), self._token):
            challenge = 'Basic realm="streamd"' if "text/html" in headers.get("accept", "") else "Bearer"
            return Json({"error": "send `Authorization: Bearer TOKEN`"}, 401, {"www-authenticate": challenge})
        return None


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
