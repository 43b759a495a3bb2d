"""`streamdml consume`"""

from pathlib import Path
from typing import Annotated

from typer import Context, Option

from streamdml.base.signals import stop_on_signals
from streamdml.cli import console, flags
from streamdml.errors import StreamError


def consume(
    context: Context,
    brokers: flags.Brokers,
    topic: Annotated[list[str], Option(metavar="T", help="A topic of events. Repeatable.")],
    group: Annotated[str, Option(metavar="G", help="The consumer group.")],
    state: Annotated[
        Path | None, Option(metavar="DIR", help="A folder for one consumer's checkpoints.")
    ] = None,
    state_topic: Annotated[
        str | None, Option(metavar="T", help="Or a compacted topic, for any number of workers.")
    ] = None,
    from_state: Annotated[
        Path | None, Option(metavar="DIR", help="A folder that a new state topic carries on from.")
    ] = None,
    map: flags.Map = None,
    schema_registry: flags.SchemaRegistry = None,
    start: Annotated[
        str, Option(metavar="WHEN", help="Where a new state starts: earliest, latest or a time.")
    ] = "earliest",
    dedupe: Annotated[
        bool, Option("--dedupe", help="Drop an event with a recent id, even if it differs.")
    ] = False,
    learner: flags.Learner = "auto",
    solver: flags.PeriodicSolver = None,
    solve_every: flags.SolveEvery = None,
    kinds: flags.Kinds = None,
    settings: flags.Settings = None,
    init: flags.Init = None,
    seed: flags.Seed = 0,
    items: Annotated[
        str | None, Option(metavar="TOPIC", help="A compacted topic of items, for a ranker.")
    ] = None,
    predictions: Annotated[
        str | None, Option(metavar="TOPIC", help="A topic for the answers to predict events.")
    ] = None,
    max_waiting: flags.MaxWaiting = None,
    label_window: flags.LabelWindow = None,
    publish: Annotated[
        str | None, Option(metavar="TOPIC", help="A topic for each new metric.")
    ] = None,
    name: Annotated[str, Option(metavar="KEY", help="The model's name in that topic.")] = "default",
    out: flags.Out = None,
    dead_letter_topic: Annotated[
        str | None, Option(metavar="TOPIC", help="A topic for records that cannot be used.")
    ] = None,
    dead_letter_file: Annotated[
        Path | None,
        Option(metavar="FILE", help="Or a file. By default they go beside the state."),
    ] = None,
    checkpoint_every: flags.CheckpointEvery = 5,
    until_idle: Annotated[
        float | None, Option(metavar="SECONDS", help="Exit when nothing has come for this long.")
    ] = None,
    skip_lost: flags.SkipLost = False,
    monitor: Annotated[
        str | None,
        Option(metavar="[HOST:]PORT", help="Serve /metrics and /health, by default on 127.0.0.1."),
    ] = None,
    kafka_config: flags.KafkaConfig = None,
    verbose: flags.Verbose = False,
    as_json: flags.Json = False,
) -> None:
    """Learn from Kafka topics, each event exactly once, and answer rows, until stopped."""
    # Before the slow imports, so that even an early SIGTERM is a clean exit.
    with stop_on_signals() as stop:
        from streamdml import kafka
        from streamdml.base.model.report import RunSummary
        from streamdml.base.storage.disk import require_writable
        from streamdml.kafka.settings import read_options

        console.log_as_a_service(verbose)
        if out is not None and out.parent != state:
            require_writable(out)
        asked = flags.asked_model(
            context,
            learner,
            settings,
            init,
            seed=seed,
            solver=solver,
            solve_every=solve_every,
            kinds=flags.parsed_kinds(kinds),
        )
        model = asked.model
        result = kafka.consume(
            asked,
            brokers=brokers,
            topics=flags.listed(topic),
            group=group,
            state=state,
            state_topic=state_topic,
            items=items,
            publish=publish,
            name=name,
            dead_letter_topic=dead_letter_topic,
            dead_letter_file=dead_letter_file,
            checkpoint_every=checkpoint_every,
            until_idle=until_idle,
            skip_lost=skip_lost,
            monitor=monitor,
            kafka_options=read_options(kafka_config),
            stop=stop,
            map=map,
            schema_registry=schema_registry,
            start=start,
            dedupe=dedupe,
            from_state=from_state,
            predictions=predictions,
            max_waiting=max_waiting,
            label_window=label_window,
        )
        summary = RunSummary.from_json(result, type(model.report()))
        if summary.failure and until_idle is not None:
            console.print_summary(summary, as_json)
            raise StreamError(summary.failure)
        if out is not None and summary.totals.events:
            model.metric.save(out)
        elif out is not None:
            console.note(f"note: nothing was learned, so {out} was not written")
        console.print_summary(summary, as_json)
    console.ignore_late_signals()
