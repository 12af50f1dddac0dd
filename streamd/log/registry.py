"""The client of a Confluent-compatible Schema Registry, which fetches the schemas that a decoder asks for."""

import asyncio
import re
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
from streamd.events.formats.framing import Registered, SchemaId, Schemas, SchemasNeededError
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
_BUSY = (408, 429, 502, 503, 504)
_CONTEXT = re.compile(r":\.[^:]*:")
"""How a subject begins if it is outside the default context, where the same id means another schema."""
_DESCRIPTOR = {"format": "serialized"}
"""Asked this way, a registry gives Protobuf compiled, so that no compiler is needed here."""


class RegistrySettings(Settings):
    """A Schema Registry, for topics of Avro, Protobuf or JSON Schema."""

    url: HttpUrl
    """The address of a registry with Confluent's API, such as `http://localhost:8081`."""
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


class _Version(msgspec.Struct):
    subject: str
    version: int
    name: str = ""
    """Of a reference, what the schema that refers to it calls it."""

    @property
    def path(self) -> str:
        return f"subjects/{quote(self.subject, safe='')}/versions/{self.version}"


class _Answer(msgspec.Struct, rename="camel"):
    schema: str
    schema_type: str | None = None
    references: list[_Version] | None = None


class _NoAnswerError(UnavailableError):
    """The registry, or something in its place, answered with an error."""

    def __init__(self, registry: str, status: int) -> None:
        super().__init__(f"{registry} gave no schema (HTTP {status}); if this lasts, check `schema_registry.url`")
        self.status = status


class Registry:
    """With no settings it only decodes, and a record that needs a schema is rejected with advice."""

    def __init__(self, settings: RegistrySettings | None) -> None:
        self._settings = settings
        self._name = f"the Schema Registry at {settings and settings.url}"
        self._client: httpx.AsyncClient | None = None
        self._found: dict[tuple[SchemaId, str], Registered] = {}
        self._absent: set[tuple[SchemaId, str]] = set()
        self._absent_until = 0.0

    async def decode_some(self, decoder: Decoder, records: Records) -> tuple[int, Batch]:
        """Raises `UnavailableError`, having rejected nothing, if a schema is needed and the registry is down."""
        return await self._supply(records.topic, decoder.schemas, lambda: decoder.decode_some(records))

    async def decode_all(self, decoder: Decoder, records: Records) -> AsyncIterator[tuple[Records, Batch]]:
        """The records in as many batches as they need."""
        while len(records):
            count, batch = await self.decode_some(decoder, records)
            yield records.cut(0, count), batch
            records = records.cut(count, len(records))

    async def sample(
        self, format: Format, values: Sequence[bytes | None], envelope: bool = True, topic: str = ""
    ) -> list[dict[str, Any]]:
        """The records' events as plain dicts, without the bad. With no `envelope`, Debezium's are the rows alone."""
        schemas = Schemas()
        return await self._supply(topic, schemas, lambda: sample_events(format, values, schemas, envelope))

    async def guess_format(self, values: Sequence[bytes | None], topic: str = "") -> Format | None:
        """The format of most of the records."""
        schemas = Schemas()
        return await self._supply(topic, schemas, lambda: sample_format(values, schemas))

    async def check(self) -> None:
        """Raises unless the registry answers and accepts the credentials."""
        if self._settings:
            await self._get("schemas/ids/1", {}, _Answer)

    async def close(self) -> None:
        if self._client:
            await self._client.aclose()

    async def _supply(self, topic: str, schemas: Schemas, read: Callable[[], Result]) -> Result:
        """What `read` gives, once `schemas` has all that it asks for."""
        if not self._settings:
            return read()
        schemas.fetched = True
        schemas.forget_unknown()
        while True:
            try:
                return read()
            except SchemasNeededError as needed:
                for name, part in needed.ids.items():
                    schemas.add(name, await self._schema(name, f"{topic}-{part}"))

    async def _schema(self, name: SchemaId, subject: str) -> Registered | None:
        if time.monotonic() > self._absent_until:
            self._absent, self._absent_until = set(), time.monotonic() + ABSENCE
        asked = name, subject
        if asked not in self._absent and asked not in self._found:
            if schema := await (self._by_id(name, subject) if isinstance(name, int) else self._by_guid(name)):
                self._found[asked] = schema
            else:
                self._absent.add(asked)
        return self._found.get(asked)

    async def _by_id(self, number: int, subject: str) -> Registered | None:
        """The topic's subject tells the registry which context is meant. A producer may have used another name."""
        path = f"schemas/ids/{number}"
        return await self._fetch(path, {"subject": subject}) or await self._fetch(path, {})

    async def _by_guid(self, guid: SchemaId) -> Registered | None:
        try:
            return await self._fetch(f"schemas/guids/{guid}", {})
        except _NoAnswerError as error:
            if error.status != 404:
                raise
        await self.check()  # So it is there, and too old for GUIDs.
        return None

    async def _fetch(self, path: str, query: dict[str, str]) -> Registered | None:
        if not (answer := await self._get(path, query, _Answer)):
            return None
        kind, references = answer.schema_type or "AVRO", dict[str, str]()
        home = await self._home(path, query) if answer.references and kind != "JSON" else None
        if kind == "PROTOBUF":
            answer = await self._descriptor(path, query, home)
        if kind != "JSON":
            await self._follow(answer, home, _DESCRIPTOR if kind == "PROTOBUF" else {}, references, set())
        return Registered(kind, answer.schema, references)

    async def _home(self, path: str, query: dict[str, str]) -> _Version | None:
        """A subject that has the schema, if the registry tells."""
        try:
            homes = await self._get(f"{path}/versions", query | {"deleted": "true"}, list[_Version])
        except _NoAnswerError as error:
            if error.status in _BUSY:
                raise
            return None
        return homes[0] if homes else None

    async def _descriptor(self, path: str, query: dict[str, str], home: _Version | None) -> _Answer:
        """Karapace compiles a schema that has imports only when it is asked by subject."""
        status = 404
        for place in [path, home.path] if home else [path]:
            try:
                if answer := await self._get(place, query | _DESCRIPTOR | {"deleted": "true"}, _Answer):
                    return answer
            except _NoAnswerError as error:
                if (status := error.status) in _BUSY:
                    raise
        await self._get(path, query, _Answer)  # If this fails too, the registry is failing, and that may pass.
        raise StreamdError(
            f"{self._name} has the Protobuf schema {path}, but gives no descriptor of it (HTTP {status} for "
            "`format=serialized`); upgrade the registry, or register the schema without imports"
        )

    async def _follow(
        self, answer: _Answer, home: _Version | None, query: dict[str, str], found: dict[str, str], seen: set[str]
    ) -> None:
        """Add what a schema refers to, each after what it needs itself. A reference stays in its schema's context."""
        context = home and _CONTEXT.match(home.subject)
        for reference in answer.references or ():
            if reference.name not in seen:
                seen.add(reference.name)
                if context and not _CONTEXT.match(reference.subject):
                    reference.subject = context[0] + reference.subject
                if inner := await self._get(reference.path, query | {"deleted": "true"}, _Answer):
                    await self._follow(inner, reference, query, found, seen)
                    found[reference.name] = inner.schema

    async def _get(self, path: str, query: dict[str, str], kind: type[Result]) -> Result | None:
        """None only if the registry itself says that there is no such thing: a proxy's 404 must reject nothing."""
        import httpx

        assert self._settings
        self._client = self._client or _connect(self._settings)
        registry = self._name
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
                return msgspec.json.decode(response.content, type=kind)
            if status == 404 and response.json()["error_code"] in _NO_SUCH_THING:
                return None
        except (ValueError, msgspec.DecodeError, KeyError, TypeError):
            pass
        raise _NoAnswerError(registry, status)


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
