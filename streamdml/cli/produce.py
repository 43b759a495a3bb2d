"""`streamdml produce`"""

from typing import Annotated

from typer import Option

from streamdml.cli import console, flags
from streamdml.errors import InputError


def produce(
    file: flags.InputFile,
    brokers: flags.Brokers,
    topic: Annotated[str, Option(metavar="T", help="The topic. It is made if need be.")],
    label: flags.Label = None,
    drop: flags.Drop = None,
    compression: Annotated[
        str | None, Option(metavar="CODEC", help="gzip, lz4, snappy or zstd.")
    ] = None,
    kafka_config: flags.KafkaConfig = None,
    verbose: flags.Verbose = False,
    as_json: flags.Json = False,
) -> None:
    """Write a file's rows or events to a Kafka topic."""
    from streamdml.kafka.producer import EventWriter
    from streamdml.kafka.settings import read_options
    from streamdml.stream.files import event_source
    from streamdml.stream.text import open_text

    console.show_kafka_log(verbose)
    refusals, options = console.Refusals(), read_options(kafka_config)
    with open_text(file) as text, EventWriter(brokers, topic, compression, options) as writer:
        source = event_source(text, label, drop or ())
        with console.progress(text, lambda: f"{writer.delivered:,} events"):
            for line, record in source:
                try:
                    writer.write(source.encode(record))
                except InputError as error:
                    refusals(line, str(error))

    summary = {"topic": topic, "events": writer.delivered, "rejected": refusals.count}
    console.print_summary(summary, as_json)
    console.require_mostly_used(text, writer.delivered, refusals.count)
