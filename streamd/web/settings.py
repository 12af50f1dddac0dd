"""Where HTTP listens, and who may call it."""

import ipaddress
import socket
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, HttpUrl, SecretStr, model_validator

from streamd.settings import Settings


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def _with_host(listen: Any) -> Any:
    return f"127.0.0.1:{listen}" if str(listen).isdecimal() else listen  # a variable gives a port as text


def _sendable(token: SecretStr) -> SecretStr:
    text = token.get_secret_value().strip()  # a secret that was read from a file often ends in a newline
    if not (text and text.isascii() and text.isprintable()):
        raise ValueError("a token must be printable ASCII, and not empty")
    return SecretStr(text)


def _linkable(url: HttpUrl) -> HttpUrl:
    if url.username or url.password or url.query is not None or url.fragment is not None:
        raise ValueError("each alert's link starts with it, so leave out any login, `?` or `#`")
    return url


class HttpSettings(Settings):
    listen: Annotated[str, BeforeValidator(_with_host)] = "127.0.0.1:8700"
    """The address, as `HOST:PORT`, or a port on loopback. Any address but loopback needs `token`."""
    token: Annotated[SecretStr, Field(min_length=1), AfterValidator(_sendable)] | None = None
    """If set, everything but the probes and `/metrics` needs `Authorization: Bearer TOKEN`."""
    advertise: HttpUrl | None = None
    """The URL at which other instances reach this one. By default, made from `listen` and the machine's name."""
    external_url: Annotated[HttpUrl, AfterValidator(_linkable)] | None = None
    """The URL at which people reach the status page, for the links in alerts. By default, the advertised one."""

    @property
    def host(self) -> str:
        return self.listen.rpartition(":")[0].strip("[]") or "0.0.0.0"

    @property
    def port(self) -> int:
        return int(self.listen.rpartition(":")[2])

    def url(self, port: int) -> str:
        """This instance's URL, given the port that it got."""
        if self.advertise:
            return str(self.advertise).rstrip("/")
        host = socket.getfqdn() if self.host in ("0.0.0.0", "::") else self.host
        return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"

    @model_validator(mode="after")
    def _check(self) -> Self:
        _, colon, port = self.listen.rpartition(":")
        if not (colon and port.isdecimal() and int(port) < 65536):
            raise ValueError(f"`listen` is {self.listen!r}; write HOST:PORT, such as 127.0.0.1:8700")
        if self.token is None and not is_loopback(self.host):
            raise ValueError(
                f"listening on {self.listen} would open the models to the network; "
                "add `token: ${STREAMD_TOKEN}`, or listen on 127.0.0.1"
            )
        return self
