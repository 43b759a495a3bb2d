"""`streamdml preview`"""

import contextlib
import itertools
from collections.abc import Generator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from streamdml.cli import console, flags
from streamdml.errors import InputError, brief, printable

if TYPE_CHECKING:
    from streamdml.stream.decoder import Decoder

_WIDEST = 1000  # characters of a record or an event


def preview(
    file: Annotated[Path | None, Argument(metavar="FILE", help="JSON lines; - for stdin.")] = None,
    brokers: flags.SomeBrokers = None,
    topic: Annotated[str | None, Option(metavar="T", help="Or a topic.")] = None,
    map: flags.Map = None,
    schema_registry: flags.SchemaRegistry = None,
    count: Annotated[int, Option(metavar="N", min=1, help="How many records to show.")] = 5,
    kafka_config: flags.KafkaConfig = None,
    as_json: flags.Json = False,
) -> None:
    """Show the first records, and the events that they become. It touches no state or group."""
    from streamdml.kafka.registry import new_decoder
    from streamdml.stream.decoder import shown

    if (file is None) == (topic is None) or (brokers is None) != (topic is None):
        raise InputError("name a file, or give --brokers and --topic")
    if file is not None and schema_registry is not None:
        raise InputError("--schema-registry is for a topic")
    decoder = new_decoder(map, schema_registry)
    records = _lines(file) if file else _records(str(brokers), str(topic), kafka_config, decoder)
    with contextlib.closing(records):
        results = [
            {"at": at} | _tried(decoder, value) for at, value in itertools.islice(records, count)
        ]
    if as_json:
        print(shown({"records": results}))
    for result in () if as_json else results:
        print(printable(f"{result['at']}: {shown(result.get('record'))[:_WIDEST]}"))
        said = [f"event: {shown(event)[:_WIDEST]}" for event in result.get("events", ())]
        for line in (
            [f"rejected: {result['reason']}"] if "reason" in result else said or ["skipped"]
        ):
            print(printable(f"  {line}"))
    if not results:
        console.note("note: there is no record")
    elif all("reason" in result for result in results):
        raise InputError("none of these records gives an event")


def _tried(decoder: "Decoder", value: bytes | None) -> dict[str, Any]:
    import msgspec

    from streamdml.stream.codec import encode_event
    from streamdml.stream.decoder import several

    result: dict[str, Any] = {}
    try:
        if value:
            result["record"] = value.decode(errors="replace")  # if it cannot be read
            result["record"] = decoder.as_seen(decoder.fields(value))
        events: Any = several(decoder.decode(value))
        fields = (msgspec.json.decode(encode_event(event)) for event in events)
        result["events"] = [{n: v for n, v in each.items() if v is not None} for each in fields]
        for event in result["events"]:
            _require_flat_points(event)
    except InputError as error:
        result["reason"] = str(error)
    return result


def _require_flat_points(event: dict[str, Any]) -> None:
    for point in [*event.values(), *event.get("points", ())]:
        for name, value in point.items() if isinstance(point, dict) else ():
            if isinstance(value, dict | list):
                raise InputError(
                    f"feature {brief(name)} is nested, but a point must be flat: gather its "
                    "fields in --map, as in merge(order, {age: customer.age})"
                )


def _lines(path: Path) -> Generator[tuple[str, bytes | None], None, None]:
    from streamdml.tables.source import open_input

    with open_input(path) as file:
        yield from ((f"line {line}", value) for line, value in file.json_lines())


def _records(
    brokers: str, topic: str, config: Path | None, decoder: "Decoder"
) -> Generator[tuple[str, bytes | None], None, None]:
    from streamdml.kafka.cluster import Cluster
    from streamdml.kafka.reader import read_through
    from streamdml.kafka.settings import checked_topic, read_options

    cluster = Cluster(brokers, read_options(config))
    polls = read_through(cluster, checked_topic(topic), {})
    with cluster.for_one_command(), contextlib.closing(polls):
        for record in itertools.chain.from_iterable(polls):
            decoder.prepare([value := decoder.value_of(record)])
            yield f"{topic}/{record.partition}/{record.offset}", value
