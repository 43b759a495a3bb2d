"""`streamdml produce`"""

from typing import Annotated

from typer import Option

from streamdml.cli import console, flags
from streamdml.cli.reading import with_table_flags
from streamdml.errors import InputError
from streamdml.tables.reading import Reading


@with_table_flags
def produce(
    file: flags.InputFile,
    reading: Reading,
    brokers: flags.Brokers,
    topic: Annotated[str, Option(metavar="T", help="The topic. It is made if need be.")],
    shuffle: flags.Shuffle = False,
    seed: flags.Seed = 0,
    sparse: Annotated[
        bool, Option("--sparse", help="Send only what is not 0, for --learner sparse.")
    ] = False,
    regression: Annotated[
        bool, Option("--regression", help="Send the labels as numbers, for --learner regressor.")
    ] = False,
    compression: Annotated[
        str | None, Option(metavar="CODEC", help="gzip, lz4, snappy or zstd.")
    ] = None,
    kafka_config: flags.KafkaConfig = None,
    verbose: flags.Verbose = False,
    as_json: flags.Json = False,
) -> None:
    """Write a file's rows or events to a Kafka topic."""
    from streamdml.base.model.counts import Counts
    from streamdml.kafka.producer import EventWriter
    from streamdml.kafka.settings import read_options
    from streamdml.stream.files import Shuffled, event_source, sparse_event_source
    from streamdml.stream.records import process
    from streamdml.tables.source import open_input

    if sparse and regression:
        raise InputError("no learner takes both --sparse and --regression")
    console.show_kafka_log(verbose)
    counts, options = Counts(), read_options(kafka_config)
    with (
        open_input(file, reading.encoding) as text,
        EventWriter(brokers, topic, compression, options) as writer,
    ):
        if sparse:
            source = sparse_event_source(text, reading)
        else:
            source = event_source(text, reading, "numbers" if regression else "as found")
        if (sparse or regression) and not source.columns:
            flag = "--sparse" if sparse else "--regression"
            raise InputError(f"{flag} is for tables, and {text.name} holds events")
        source = Shuffled(source, seed) if shuffle else source

        def send(data: bytes, line: int) -> int:
            writer.write(data)
            return 1

        with console.progress(text, lambda: f"{writer.delivered:,} events"):
            try:
                process(source, source.encode, send, counts, console.Refusals())
            except InputError as error:
                raise InputError(
                    f"{error} ({counts.events:,} events before it were sent)"
                ) from None

    console.note_if_sorted(text, source)
    totals = counts.totals()
    console.print_result({"topic": topic} | totals.to_json(), f"{topic}: {totals}", as_json)
    console.require_mostly_used(text, totals.events, totals.rejected)
