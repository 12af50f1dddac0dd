"""Where alerts are delivered."""

from typing import Annotated, Any, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, SecretStr, model_validator

from streamd.settings import Settings


def _check_url(url: SecretStr) -> SecretStr:
    text = url.get_secret_value()
    try:
        parts = urlsplit(text)
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:  # its message would quote the URL
        valid = False
    if not valid or not text.isprintable() or " " in text:
        raise ValueError("write a URL that starts with http:// or https://, such as http://localhost:9093")
    return url


def _check_header(value: SecretStr) -> SecretStr:
    text = value.get_secret_value().strip()
    if not (text and text.isascii() and text.isprintable()):
        raise ValueError("write one line of ASCII text, such as `Bearer ${TOKEN}`")
    return SecretStr(text)


def _as_list(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


Url = Annotated[SecretStr, AfterValidator(_check_url)]
"""A secret, because a URL may hold a password or a token."""


class ReceiverSettings(Settings):
    """How streamd proves who it is."""

    authorization: Annotated[SecretStr, AfterValidator(_check_header)] | None = None
    """The value of the Authorization header, such as `Bearer ${TOKEN}`."""
    username: str | None = None
    """For basic authentication."""
    password: SecretStr | None = None
    """For basic authentication."""

    @model_validator(mode="after")
    def _check_login(self) -> Self:
        if (self.username is None) != (self.password is None):
            raise ValueError("give both `username` and `password`, or neither")
        if self.authorization and self.username:
            raise ValueError("give either `authorization`, or `username` and `password`")
        return self


class AlertmanagerSettings(ReceiverSettings):
    """Sends incidents to Alertmanager's v2 API."""

    url: Annotated[
        tuple[Url, ...], Field(min_length=1), BeforeValidator(_as_list, json_schema_input_type=str | list[str])
    ]
    """Its address, such as `http://localhost:9093`. For a cluster, list every member."""


class WebhookSettings(ReceiverSettings):
    """Posts each alert as JSON."""

    url: Url
    """Where to post."""
