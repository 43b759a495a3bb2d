"""Small stand-ins on loopback for a Schema Registry and a token endpoint, and records for them."""

import base64
import json
import threading
import time
import urllib.error
import urllib.request
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from confluent_kafka.schema_registry import (
    SchemaRegistryClient,
    header_schema_id_serializer,
    prefix_schema_id_serializer,
    topic_subject_name_strategy,
)
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format

from tests.kafka.broker import free_port
from tests.kafka.runs import PASSWORD

LOGIN = f"alice:{PASSWORD}"
MAP = "{type: 'labeled', x: row.features, y: row.kind}"


def get(port, route):
    """Return the status and the text of a local server's answer, or None while it is not there."""
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with opener.open(f"http://127.0.0.1:{port}{route}") as answer:
            return answer.status, answer.read().decode()
    except urllib.error.HTTPError as answer:
        with answer:
            return answer.status, answer.read().decode()
    except OSError:
        return None, ""


class Service:
    """A server that wants `LOGIN`, and answers with what `answer` returns."""

    def __init__(self):
        self.port, self._server = free_port(), None
        self.url = f"http://127.0.0.1:{self.port}"

    def __enter__(self):
        service = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                status, fields = 401, {"error_code": 401, "message": "Unauthorized"}
                if (
                    self.headers["Authorization"]
                    == f"Basic {base64.b64encode(LOGIN.encode()).decode()}"
                ):
                    path, _, query = self.path.partition("?")
                    status, fields = service.answer(path.split("/")[1:], query, body)
                self.send_response(status)
                self.end_headers()
                self.wfile.write(json.dumps(fields).encode())

            do_POST = do_GET

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", self.port), Handler)
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()


class TokenEndpoint(Service):
    life, status = 600, 200

    def answer(self, path, query, body):
        assert b"grant_type=client_credentials" in body
        if self.status != 200:
            return self.status, {}
        parts = {"alg": "none"}, {"sub": "alice", "iat": time.time() - 5, "exp": time.time() + 600}
        coded = (base64.urlsafe_b64encode(json.dumps(part).encode()).decode() for part in parts)
        self.token = "".join(f"{part.rstrip('=')}." for part in coded)
        return 200, {"access_token": self.token, "expires_in": self.life}


class Registry(Service):
    """The routes that confluent-kafka's clients use, with the faults of Confluent's older releases.

    `format=serialized` fails for Avro and JSON Schema, and is ignored on a subject's versions.
    """

    def __init__(self):
        super().__init__()
        self.schemas, self.with_login = [], self.url.replace("//", f"//{LOGIN}@")
        self.has_guids, self.no_route = True, 404  # Apicurio's code is 0, and a proxy has none.

    def answer(self, path, query, body):
        if body:
            given = json.loads(body) | {"subject": urllib.parse.unquote(path[1])}
            self.schemas += [given] * (given not in self.schemas)
            id = self.schemas.index(given) + 1
        elif path[1] == "guids" and self.has_guids:
            id = uuid.UUID(path[-1]).int
        elif path[1] == "guids" or int(path[-1]) >= 2**31:
            return 404, {"error_code": self.no_route, "message": "HTTP 404 Not Found"}
        else:
            id = int(path[-1])  # A schema's version is its id too.
        if not 0 < id <= len(self.schemas):
            return 404, {"error_code": 40403, "message": "Schema not found"}
        found = self.schemas[id - 1] | {"id": id, "version": id, "guid": str(uuid.UUID(int=id))}
        is_serialized = path[0] == "schemas" and "format=serialized" in query
        if found.get("schemaType") != "PROTOBUF":
            return (500, {"error_code": 500, "message": "Error"}) if is_serialized else (200, found)
        return 200, found if is_serialized else found | {"schema": 'syntax = "proto3";'}

    def client(self):
        return SchemaRegistryClient({"url": self.url, "basic.auth.user.info": LOGIN})

    def register(self, kind, text, *references):
        """Add a schema, with references that are each a name and an id. Return its id."""
        named = [
            {"name": name, "subject": self.schemas[id - 1]["subject"], "version": id}
            for name, id in references
        ]
        subject = f"subject-{len(self.schemas)}"
        self.schemas += [
            {"schemaType": kind, "schema": text, "references": named, "subject": subject}
        ]
        return len(self.schemas)

    def avro(self, records, *more_fields, headers=None):
        """With a list as `headers`, the schema's id goes there and not before each value."""
        features = {"name": "features", "type": {"type": "array", "items": "double"}}
        row = {
            "type": "record",
            "name": "Row",
            "fields": [features, {"name": "kind", "type": "long"}],
        }
        fields = [*more_fields, {"name": "row", "type": row}]
        schema = json.dumps({"type": "record", "name": "Record", "fields": fields})
        serialize = AvroSerializer(self.client(), schema, conf=_options(headers))
        return _serialized(serialize, records, headers)

    def protobuf(self, records, headers=None):
        """The row's type is in a file of its own, and the record's is not its file's first."""
        pool = descriptor_pool.DescriptorPool()
        for text in (
            """name: "row.proto" syntax: "proto3" message_type { name: "Row"
               field { name: "features" number: 1 type: TYPE_DOUBLE label: LABEL_REPEATED }
               field { name: "kind" number: 2 type: TYPE_INT64 } }""",
            """name: "records.proto" syntax: "proto3" dependency: "row.proto"
               message_type { name: "Other" } message_type { name: "Record"
               field { name: "row" number: 1 type: TYPE_MESSAGE type_name: ".Row" } }""",
        ):
            pool.Add(text_format.Parse(text, descriptor_pb2.FileDescriptorProto()))
        kind = message_factory.GetMessageClass(pool.FindMessageTypeByName("Record"))
        serialize = ProtobufSerializer(kind, self.client(), _options(headers))
        return _serialized(serialize, [kind(**record) for record in records], headers)


def _options(headers):
    place = prefix_schema_id_serializer if headers is None else header_schema_id_serializer
    return {"schema.id.serializer": place, "subject.name.strategy": topic_subject_name_strategy}


def _serialized(serialize, records, headers):
    context = SerializationContext("rows", MessageField.VALUE, written := {})
    values = [serialize(record, context) for record in records]
    if headers is not None:
        headers += written.items()
    return values


def nested(X, y):
    return [
        {"row": {"features": x, "kind": k}} for x, k in zip(X.tolist(), y.tolist(), strict=True)
    ]
