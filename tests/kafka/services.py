"""Small stand-ins on loopback for a Schema Registry and a token endpoint, and records for them."""

import base64
import json
import threading
import time
import urllib.error
import urllib.request
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format

from tests.kafka.broker import free_port
from tests.kafka.runs import PASSWORD

LOGIN = f"alice:{PASSWORD}"
MAP = "{type: 'labeled', x: row.features, y: row.kind}"
CONTEXT = SerializationContext("rows", MessageField.VALUE)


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
                    status, fields = service.answer(
                        self.path.partition("?")[0].split("/")[1:], body
                    )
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
    def answer(self, path, body):
        assert b"grant_type=client_credentials" in body
        parts = {"alg": "none"}, {"sub": "alice", "iat": time.time() - 5, "exp": time.time() + 600}
        coded = (base64.urlsafe_b64encode(json.dumps(part).encode()).decode() for part in parts)
        self.token = "".join(f"{part.rstrip('=')}." for part in coded)
        return 200, {"access_token": self.token, "expires_in": 600}


class Registry(Service):
    """The routes that confluent-kafka's serializers and deserializers use."""

    def __init__(self):
        super().__init__()
        self.schemas, self.with_login = [], self.url.replace("//", f"//{LOGIN}@")

    def answer(self, path, body):
        if body:
            given = json.loads(body) | {"subject": urllib.parse.unquote(path[1])}
            self.schemas += [given] * (given not in self.schemas)
            id = self.schemas.index(given) + 1
        else:
            id = int(path[-1])  # A schema's version is its id too.
        if not 0 < id <= len(self.schemas):
            return 404, {"error_code": 40403, "message": "Schema not found"}
        return 200, self.schemas[id - 1] | {"id": id, "version": id}

    def client(self):
        return SchemaRegistryClient({"url": self.url, "basic.auth.user.info": LOGIN})

    def avro(self, records, *more_fields):
        features = {"name": "features", "type": {"type": "array", "items": "double"}}
        row = {
            "type": "record",
            "name": "Row",
            "fields": [features, {"name": "kind", "type": "long"}],
        }
        fields = [*more_fields, {"name": "row", "type": row}]
        schema = json.dumps({"type": "record", "name": "Record", "fields": fields})
        serialize = AvroSerializer(self.client(), schema)
        return [serialize(record, CONTEXT) for record in records]

    def protobuf(self, records):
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
        serialize = ProtobufSerializer(kind, self.client())
        return [serialize(kind(**record), CONTEXT) for record in records]


def nested(X, y):
    return [
        {"row": {"features": x, "kind": k}} for x, k in zip(X.tolist(), y.tolist(), strict=True)
    ]
