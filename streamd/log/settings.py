"""The `kafka` block. Its keys are librdkafka's, with underscores for dots."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, HttpUrl, SecretStr, field_validator, model_validator

from streamd.settings import Duration, Settings

_SERVER = re.compile(r"(?:[\w.-]+|\[[0-9a-fA-F:.]+\])(?::(\d{1,5}))?")
_PASSWORD_KEYS = ("sasl_username", "sasl_password")
_OAUTH_KEYS = ("sasl_oauthbearer_token_endpoint_url", "sasl_oauthbearer_client_id", "sasl_oauthbearer_client_secret")


def _split(servers: Any) -> Any:
    return [server.strip() for server in servers.split(",")] if isinstance(servers, str) else servers


class KafkaSettings(Settings):
    """How to reach a Kafka cluster."""

    bootstrap_servers: Annotated[
        tuple[str, ...], Field(min_length=1), BeforeValidator(_split, json_schema_input_type=str | list[str])
    ]
    """One or more brokers as `host:port`: a list, or a string with commas."""
    security_protocol: Literal["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"] | None = None
    """By default `SASL_SSL` with a `sasl_mechanism`, `SSL` with any `ssl_` key, and otherwise `PLAINTEXT`."""
    ssl_ca_location: Path | None = None
    """A PEM file of the authorities to trust, in place of the system's. Host names are always checked."""
    ssl_certificate_location: Path | None = None
    """The client's PEM certificate, for mutual TLS. A renewed file is used from the next connection on."""
    ssl_key_location: Path | None = None
    """The client's PEM key, unless the certificate's file holds it."""
    ssl_key_password: SecretStr | None = None
    """The password of an encrypted key."""
    sasl_mechanism: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER"] | None = None
    """How to log in."""
    sasl_username: str | None = None
    """For PLAIN and SCRAM."""
    sasl_password: SecretStr | None = None
    """For PLAIN and SCRAM."""
    sasl_oauthbearer_token_endpoint_url: HttpUrl | None = None
    """Where to get tokens, by OAuth's client credentials grant. For a private authority, set `SSL_CERT_FILE`."""
    sasl_oauthbearer_client_id: str | None = None
    """The OAuth client."""
    sasl_oauthbearer_client_secret: SecretStr | None = None
    """The OAuth client's secret."""
    sasl_oauthbearer_scope: str | None = None
    """The scope to ask for."""
    sasl_oauthbearer_extensions: dict[str, str] = Field(default_factory=dict)
    """Sent to the broker with the token, such as Confluent Cloud's `logicalCluster` and `identityPoolId`."""
    session_timeout: Annotated[Duration, Field(ge=1000, le=3_600_000)] = 10_000
    """How long an instance may be silent before the others take over its work."""

    @property
    def protocol(self) -> str:
        """The security protocol in force."""
        implied = "SASL_SSL" if self.sasl_mechanism else "SSL" if self._given("ssl_") else "PLAINTEXT"
        return self.security_protocol or implied

    def _given(self, prefix: str) -> list[str]:
        return [key for key, value in self if key.startswith(prefix) and value]

    @field_validator("security_protocol", "sasl_mechanism", mode="before")
    @classmethod
    def _any_case(cls, value: Any) -> Any:
        return value.upper() if isinstance(value, str) else value

    @field_validator("bootstrap_servers")
    @classmethod
    def _check_servers(cls, servers: tuple[str, ...]) -> tuple[str, ...]:
        for place, server in enumerate(servers, 1):
            match = _SERVER.fullmatch(server)
            if not match or not 0 < int(match[1] or 9092) < 65536:
                # The value is not quoted: a URL written here by mistake may hold a password.
                raise ValueError(f"server {place} is not host:port, such as localhost:9092")
        return servers

    @model_validator(mode="after")
    def _check_security(self) -> Self:
        """A security setting that would be ignored is an error."""
        tls, sasl = self._given("ssl_"), self._given("sasl_")
        if tls and not self.protocol.endswith("SSL"):
            raise ValueError(f"{tls[0]} needs security_protocol SSL or SASL_SSL")
        if (self.ssl_key_location or self.ssl_key_password) and not self.ssl_certificate_location:
            raise ValueError("a client key needs ssl_certificate_location")
        if not sasl and not self.protocol.startswith("SASL"):
            return self
        if not self.sasl_mechanism:
            raise ValueError("SASL needs a sasl_mechanism: PLAIN, SCRAM-SHA-256, SCRAM-SHA-512 or OAUTHBEARER")
        if not self.protocol.startswith("SASL"):
            raise ValueError("sasl_mechanism needs security_protocol SASL_SSL or SASL_PLAINTEXT")
        oauth = self.sasl_mechanism == "OAUTHBEARER"
        if missing := [key for key in (_OAUTH_KEYS if oauth else _PASSWORD_KEYS) if key not in sasl]:
            raise ValueError(f"sasl_mechanism {self.sasl_mechanism} needs {' and '.join(missing)}")
        if unused := [key for key in sasl if key.startswith(_PASSWORD_KEYS if oauth else "sasl_oauthbearer_")]:
            raise ValueError(f"sasl_mechanism {self.sasl_mechanism} does not use {unused[0]}")
        return self
