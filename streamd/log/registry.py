"""The client of a Confluent-compatible Schema Registry, which fetches the schemas that a decoder asks for."""

import asyncio
import ssl
import time
from collections.abc import AsyncIterator, Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeVar
from urllib.parse import quote

import msgspec
from pydantic import HttpUrl, SecretStr, model_validator

from streamd.errors import StreamdError, UnavailableError
from streamd.events.batch import Batch, Records
from streamd.events.decoder import Decoder
from streamd.events.formats.framing import Registered, Schemas, SchemasNeededError
from streamd.events.samples import sample_events, sample_format
from streamd.events.schema import Format
from streamd.settings import Settings

if TYPE_CHECKING:  # slow to import, and every command loads this module for its settings
    import httpx

Result = TypeVar("Result")

DEADLINE = 10.0
"""Seconds for one request."""
ABSENCE = 2.0
"""Seconds for which an unknown id is not asked for again."""
_NO_SUCH_THING = (40401, 40402, 40403)  # subject, version, schema


class RegistrySettings(Settings):
    """A Schema Registry, for topics of Avro, Protobuf or JSON Schema."""

    url: HttpUrl
    """Such as `http://localhost:8081`."""
    username: str | None = None
    """For basic authentication; on Confluent Cloud, the API key."""
    password: SecretStr | None = None
    """For basic authentication; on Confluent Cloud, the API secret."""
    ssl_ca_location: Path | None = None
    """A PEM file of the authorities to trust. By default, the system's."""
    ssl_certificate_location: Path | None = None
    """A PEM file with the client's certificate, for mutual TLS."""
    ssl_key_location: Path | None = None
    """A PEM file with its private key, if the certificate's file lacks it."""

    @model_validator(mode="after")
    def _check_credentials(self) -> Self:
        if self.url.username or self.url.password:
            raise ValueError("give the credentials as `username` and `password`, so that the URL can be logged")
        if (self.username is None) != (self.password is None):
            raise ValueError("give both `username` and `password`")
        if self.ssl_key_location and not self.ssl_certificate_location:
            raise ValueError("`ssl_key_location` needs `ssl_certificate_location`")
        return self


class _Reference(msgspec.Struct):
    name: str
    subject: str
    version: int


class _Answer(msgspec.Struct, rename="camel"):
    schema: str
    schema_type: str | None = None
    references: list[_Reference] | None = None


class Registry:
    """With no settings it only decodes, and a record that needs a schema is rejected with advice."""

    def __init__(self, settings: RegistrySettings | None) -> None:
        self._settings = settings
        self._client: httpx.AsyncClient | None = None
        self._found: dict[int, Registered] = {}
        self._absent: set[int] = set()
        self._absent_until = 0.0

    async def decode_some(self, decoder: Decoder, records: Records) -> tuple[int, Batch]:
        """Raises `UnavailableError`, having rejected nothing, if a schema is needed and the registry is down."""
        return await self._supply(decoder.schemas, lambda: decoder.decode_some(records))

    async def decode_all(self, decoder: Decoder, records: Records) -> AsyncIterator[tuple[Records, Batch]]:
        """The records in as many batches as they need."""
        while len(records):
            count, batch = await self.decode_some(decoder, records)
            yield records.cut(0, count), batch
            records = records.cut(count, len(records))

    async def sample(
        self, format: Format, values: Sequence[bytes | None], envelope: bool = True
    ) -> list[dict[str, Any]]:
        """The records' events as plain dicts, without the bad. With no `envelope`, Debezium's are the rows alone."""
        schemas = Schemas()
        return await self._supply(schemas, lambda: sample_events(format, values, schemas, envelope))

    async def guess_format(self, values: Sequence[bytes | None]) -> Format | None:
        """The format of most of the records."""
        schemas = Schemas()
        return await self._supply(schemas, lambda: sample_format(values, schemas))

    async def check(self) -> None:
        """Raises unless the registry answers and accepts the credentials."""
        if self._settings:
            await self._get("schemas/ids/1")

    async def close(self) -> None:
        if self._client:
            await self._client.aclose()

    async def _supply(self, schemas: Schemas, read: Callable[[], Result]) -> Result:
        """What `read` gives, once `schemas` has all that it asks for."""
        if not self._settings:
            return read()
        schemas.fetched = True
        schemas.forget_unknown()
        while True:
            try:
                return read()
            except SchemasNeededError as needed:
                for number in needed.ids:
                    schemas.add(number, await self._schema(number))

    async def _schema(self, number: int) -> Registered | None:
        if time.monotonic() > self._absent_until:
            self._absent, self._absent_until = set(), time.monotonic() + ABSENCE
        if number in self._absent:
            return None
        if number not in self._found:
            if not (answer := await self._get(f"schemas/ids/{number}")):
                self._absent.add(number)
                return None
            kind, references = answer.schema_type or "AVRO", dict[str, str]()
            # Asked this way, a registry gives Protobuf as a compiled descriptor, so that no compiler is needed here.
            query = {"format": "serialized"} if kind == "PROTOBUF" else {}
            if query and not (answer := await self._get(f"schemas/ids/{number}", query)):
                return None
            if kind != "JSON":
                await self._follow(answer, query, references, set())
            self._found[number] = Registered(kind, answer.schema, references)
        return self._found[number]

    async def _follow(self, answer: _Answer, query: dict[str, str], found: dict[str, str], seen: set[str]) -> None:
        """Add what a schema refers to, each after what it needs itself."""
        for reference in answer.references or ():
            if reference.name not in seen:
                seen.add(reference.name)
                path = f"subjects/{quote(reference.subject, safe='')}/versions/{reference.version}"
                if inner := await self._get(path, query | {"deleted": "true"}):
                    await self._follow(inner, query, found, seen)
                    found[reference.name] = inner.schema

    async def _get(self, path: str, query: dict[str, str] | None = None) -> _Answer | None:
        """None only if the registry itself says that there is no such thing: a proxy's 404 must reject nothing."""
        import httpx

        assert self._settings
        self._client = self._client or _connect(self._settings)
        registry = f"the Schema Registry at {self._settings.url}"
        try:
            async with asyncio.timeout(DEADLINE):
                response = await self._client.get(path, params=query)
        except (httpx.HTTPError, TimeoutError, ssl.SSLError) as error:
            if "CERTIFICATE_VERIFY_FAILED" in str(error):
                raise StreamdError(f"{registry} is not trusted ({error}); check `ssl_ca_location`") from None
            raise UnavailableError(f"{registry} does not answer: {str(error) or type(error).__name__}") from None
        status = response.status_code
        if status in (401, 403):
            raise StreamdError(f"{registry} refused access (HTTP {status}); check `username` and `password`")
        try:
            if response.is_success:
                return msgspec.json.decode(response.content, type=_Answer)
            if status == 404 and response.json()["error_code"] in _NO_SUCH_THING:
                return None
        except (ValueError, msgspec.DecodeError, KeyError, TypeError):
            pass
        raise UnavailableError(f"{registry} gave no schema (HTTP {status}); if this lasts, check `schema_registry.url`")


def _connect(settings: RegistrySettings) -> "httpx.AsyncClient":
    import httpx

    try:
        context = ssl.create_default_context(cafile=settings.ssl_ca_location)
        if settings.ssl_certificate_location:
            context.load_cert_chain(settings.ssl_certificate_location, settings.ssl_key_location, password="")
    except OSError as error:
        raise StreamdError(f"schema_registry: cannot load the certificates or the key: {error}") from None
    auth = (settings.username or "", settings.password.get_secret_value()) if settings.password else None
    return httpx.AsyncClient(base_url=str(settings.url), auth=auth, verify=context, timeout=DEADLINE)
