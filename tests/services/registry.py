"""A stand-in for Confluent's Schema Registry: the few calls that its serializers and streamd make."""

import base64
import json
from http.server import BaseHTTPRequestHandler
from urllib.parse import parse_qs, unquote, urlsplit

from tests.services.loopback import LoopbackServer


class MockRegistry(LoopbackServer):
    """A context manager. Set `answer` to a status and a body to make every call give it."""

    def __init__(self, credentials=None, tls=None):
        self.schemas, self.subjects, self.requests = [], {}, []
        self.answer = None
        self._authorization = credentials and f"Basic {base64.b64encode(credentials.encode()).decode()}"
        super().__init__(_Handler)
        self._server.registry = self
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self._server.server_port}"

    def register(self, subject, schema):
        """Gives the schema's id."""
        if schema not in self.schemas:
            self.schemas.append(schema)
        number = self.schemas.index(schema) + 1
        if number not in self.subjects.setdefault(subject, []):
            self.subjects[subject].append(number)
        return number

    def respond(self, target, authorization, body):
        self.requests.append(target)
        if self.answer:
            return self.answer
        if self._authorization and authorization != self._authorization:
            return 401, {"error_code": 401}
        url = urlsplit(target)
        serialized = parse_qs(url.query).get("format") == ["serialized"]
        match [unquote(part) for part in url.path.split("/")[1:]]:
            case ["schemas", "ids", number] if 0 < int(number) <= len(self.schemas):
                return 200, self._schema(int(number), serialized)
            case ["schemas", "ids", _]:
                return 404, {"error_code": 40403}
            case ["subjects", subject, "versions"] | ["subjects", subject] if body:
                return 200, self._version(subject, self.register(subject, body), True)
            case ["subjects", subject, "versions", version] if subject in self.subjects:
                return 200, self._version(subject, self.subjects[subject][int(version) - 1], serialized)
        return 404, {"error_code": 40401}

    def _schema(self, number, serialized):
        schema = dict(self.schemas[number - 1])
        if schema.get("schemaType") == "AVRO":
            del schema["schemaType"]
        if schema.get("schemaType") == "PROTOBUF" and not serialized:
            schema["schema"] = 'syntax = "proto3";'  # the real one gives source text unless asked otherwise
        return schema

    def _version(self, subject, number, serialized):
        version = self.subjects[subject].index(number) + 1
        return self._schema(number, serialized) | {"subject": subject, "id": number, "version": version}


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "null")
        status, answer = self.server.registry.respond(self.path, self.headers.get("Authorization"), body)
        content = json.dumps(answer).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    do_POST = do_GET

    def log_message(self, *_):
        pass
