"""Records by their schemas, with no broker. CI runs these with the lowest and the newest client."""

import base64
import io
import json
import uuid
from datetime import UTC, datetime
from decimal import Decimal
from types import SimpleNamespace

import fastavro
import pytest
from confluent_kafka.schema_registry.confluent.types import decimal_pb2
from google.protobuf import (
    any_pb2,
    descriptor_pb2,
    descriptor_pool,
    message_factory,
    text_format,
    timestamp_pb2,
)

from streamdml import InputError, StreamError
from streamdml.base.model.events import Labeled
from streamdml.kafka.errors import Unavailable
from streamdml.kafka.registry import new_decoder
from tests.kafka.services import MAP, Registry

RECORD = {"row": {"features": [1.5, 2.0], "kind": 3}}


@pytest.fixture
def registry():
    with Registry() as registry:
        yield registry


def prepared(registry, value, map=MAP):
    decoder = new_decoder(map, registry.with_login)
    decoder.prepare([value])
    return decoder


def seen(registry, value):
    decoder = prepared(registry, value)
    return decoder.as_seen(decoder.fields(value))


def framed(id, payload):
    return b"\0" + id.to_bytes(4) + payload


def record_of(name, **fields):
    return {
        "type": "record",
        "name": name,
        "fields": [{"name": n, "type": t} for n, t in fields.items()],
    }


def avro(schema, record):
    fastavro.schemaless_writer(written := io.BytesIO(), schema, record)
    return written.getvalue()


def proto(text):
    return text_format.Parse(f'syntax: "proto3" {text}', descriptor_pb2.FileDescriptorProto())


def register(registry, file, *references):
    text = base64.b64encode(file.SerializeToString()).decode()
    return registry.register("PROTOBUF", text, *references)


def holder(name, **fields):
    listed = (
        f'field {{ name: "{field}" number: {number} type: TYPE_MESSAGE type_name: "{kind}" }}'
        for number, (field, kind) in enumerate(fields.items(), 1)
    )
    return f'message_type {{ name: "{name}" {" ".join(listed)} }}'


def as_field(number, data):
    return bytes([number << 3 | 2, len(data)]) + data


@pytest.mark.parametrize("form", ["avro", "protobuf"])
@pytest.mark.parametrize("in_header", [False, True])
def test_a_record_is_read_once_the_registry_is_back_and_then_without_it(form, in_header):
    headers = [] if in_header else None
    with Registry() as registry:
        (value,) = getattr(registry, form)([RECORD], headers=headers)
    decoder = new_decoder(MAP, registry.with_login)
    value = decoder.value_of(SimpleNamespace(value=value, headers=headers or ()))
    with pytest.raises(Unavailable, match="cannot get schema"):
        decoder.prepare([value])
    with registry:
        decoder.prepare([value])
    assert decoder.decode(value) == Labeled([1.5, 2.0], 3)


@pytest.mark.parametrize(("has_guids", "code"), [(False, 404), (False, 0), (True, 404)])
@pytest.mark.parametrize("stray", [b"\1" + b"x" * 20, b"\0" + b"\xff" * 20, b"\0" * 20])
def test_a_stray_record_is_refused_and_is_no_outage(registry, stray, has_guids, code):
    registry.has_guids, registry.no_route = has_guids, code
    with pytest.raises(InputError, match="is unknown to the registry"):
        prepared(registry, stray).decode(stray)


def test_a_proxys_404_is_an_outage(registry):
    registry.has_guids, registry.no_route = False, None
    with pytest.raises(Unavailable, match="HTTP 404"):
        prepared(registry, b"\1" + b"x" * 20)


def test_avros_logical_types_are_plain_to_an_expression_but_not_to_a_function(registry):
    schema = record_of(
        "Order",
        price={"type": "bytes", "logicalType": "decimal", "precision": 6, "scale": 2},
        number={"type": "bytes", "logicalType": "decimal", "precision": 20, "scale": 0},
        rate=[
            "null",
            record_of("io.debezium.data.VariableScaleDecimal", scale="int", value="bytes"),
        ],
        id={"type": "string", "logicalType": "uuid"},
        at={"type": "long", "logicalType": "timestamp-micros"},
        raw="bytes",
    )
    id, at = uuid.UUID(int=7), datetime(2026, 1, 31, 12, tzinfo=UTC)
    record = {"price": Decimal("31.99"), "number": Decimal(2**63 + 1), "id": id, "at": at}
    record |= {"rate": {"scale": 1, "value": b"\xfb"}, "raw": b"\xff"}
    value = framed(registry.register("AVRO", json.dumps(schema)), avro(schema, record))
    texts = {"id": str(id), "at": "2026-01-31T12:00:00Z", "raw": "/w=="}
    assert seen(registry, value) == {"price": 31.99, "number": 2**63 + 1, "rate": -0.5} | texts
    test = " && ".join(f"{name} == '{text}'" for name, text in texts.items())
    expression = f"{test} && {{type: 'labeled', x: [to_number(price), abs(rate)], y: id}}"
    assert prepared(registry, value, expression).decode(value) == Labeled([31.99, 0.5], str(id))

    def function(order):
        return {"type": "labeled", "x": [order["price"]], "y": order["at"].hour}

    assert prepared(registry, value, function).decode(value) == Labeled([31.99], 12)


def test_avros_references_under_a_union(registry):
    money = record_of("shop.Money", cents="long")
    first = "shop.Money", registry.register("AVRO", json.dumps(money))
    kinds = {name: record_of(name, sum="shop.Money") for name in ("shop.Sale", "shop.Refund")}
    named = [(n, registry.register("AVRO", json.dumps(kind), first)) for n, kind in kinds.items()]
    id = registry.register("AVRO", json.dumps(list(kinds)), *named)
    assert seen(registry, framed(id, b"\2" + avro(money, {"cents": 5}))) == {"sum": {"cents": 5}}


def test_an_avro_schema_that_does_not_parse_refuses_only_its_records(registry):
    value = framed(registry.register("AVRO", '"nothing"'), b"\0")
    with pytest.raises(InputError, match="cannot be read by its schema"):
        prepared(registry, value).decode(value)


def test_connects_decimal_under_a_json_schema(registry):
    total = {"title": "org.apache.kafka.connect.data.Decimal", "connect.parameters": {"scale": "2"}}
    schema = {"properties": {"total": {"oneOf": [{"type": "null"}, total]}}}
    value = framed(registry.register("JSON", json.dumps(schema)), b'{"total": "DH8=", "n": "DH8="}')
    assert seen(registry, value) == {"total": 31.99, "n": "DH8="}


@pytest.mark.parametrize("folder", ["type", "types"])
def test_confluents_decimal_is_a_number_also_in_a_reference(registry, folder):
    imports = f'dependency: "confluent/{folder}/decimal.proto" dependency: "confluent/meta.proto"'
    line = register(registry, proto(imports + holder("Line", price=".confluent.type.Decimal")))
    order = holder("Order", line=".Line", total=".confluent.type.Decimal")
    id = register(registry, proto(f'{imports} dependency: "l.proto" {order}'), ("l.proto", line))
    price = decimal_pb2.Decimal(value=(-3199).to_bytes(2, signed=True), scale=2).SerializeToString()
    value = framed(id, b"\0" + as_field(1, as_field(1, price)) + as_field(2, price))
    assert seen(registry, value) == {"line": {"price": -31.99}, "total": -31.99}


@pytest.mark.parametrize(
    ("kind", "payload", "expected"),
    [
        ("other.Thing", b"\xff", {"type_url": "x/other.Thing", "value": "/w=="}),
        ("Note", b"\xff", {"type_url": "x/Note", "value": "/w=="}),
        ("Note", b"", {"@type": "x/Note", "sent_at": None}),
        (
            "google.protobuf.Timestamp",
            b"",
            {"@type": "x/google.protobuf.Timestamp", "value": "1970-01-01T00:00:00Z"},
        ),
    ],
)
def test_no_any_and_no_extreme_time_refuses_a_record(registry, kind, payload, expected):
    pool, built_in = descriptor_pool.DescriptorPool(), (any_pb2, timestamp_pb2)
    file = proto(
        'name: "order.proto"'
        + "".join(f' dependency: "{each.DESCRIPTOR.name}" ' for each in built_in)
        + holder("Order", extra=".google.protobuf.Any", at=".google.protobuf.Timestamp")
        + holder("Note", sent_at=".google.protobuf.Timestamp")
    )
    for each in built_in:
        pool.AddSerializedFile(each.DESCRIPTOR.serialized_pb)
    pool.Add(file)
    order = message_factory.GetMessageClass(pool.FindMessageTypeByName("Order"))(
        extra={"type_url": f"x/{kind}", "value": payload}, at={"seconds": 10**15}
    )
    value = framed(register(registry, file), b"\0" + order.SerializeToString())
    assert seen(registry, value) == {"extra": expected, "at": {"seconds": 10**15, "nanos": 0}}


def test_a_registry_that_gives_no_descriptor_stops_the_run(registry):
    with pytest.raises(StreamError, match="Protobuf schema in the registry cannot be used"):
        prepared(registry, framed(registry.register("PROTOBUF", "message A {}"), b"\0"))


def test_a_tombstones_key_is_read_by_its_schema(registry):
    schema, key = record_of("Key", id="long"), io.BytesIO()
    fastavro.schemaless_writer(key, schema, {"id": 17})
    record = SimpleNamespace(
        key=framed(registry.register("AVRO", json.dumps(schema)), key.getvalue())
    )
    assert prepared(registry, record.key).key_of(record) == b'{"id": 17}'
