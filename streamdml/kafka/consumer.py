"""Learning from Kafka topics."""

import contextlib
import logging
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from streamdml.base.model.events import Item, Labeled
from streamdml.base.model.protocol import Model, blank_like
from streamdml.base.signals import stop_on_signals
from streamdml.base.storage.disk import FilePath, require_writable
from streamdml.errors import InputError
from streamdml.kafka import monitor as monitoring
from streamdml.kafka.cluster import Cluster
from streamdml.kafka.group.worker import Worker
from streamdml.kafka.lone import Consumer
from streamdml.kafka.plan import Plan
from streamdml.kafka.publisher import Publisher
from streamdml.kafka.registry import new_decoder
from streamdml.kafka.settings import Brokers, Options, checked_name, checked_topic
from streamdml.kafka.start import Start, checked_start
from streamdml.stream.checkpoint import Checkpoint, checked_seconds
from streamdml.stream.dead_letters import DEFAULT_FILE
from streamdml.stream.decoder import Map
from streamdml.stream.folder import StateFolder, resume
from streamdml.stream.history import PIN
from streamdml.stream.options import Asked
from streamdml.stream.store import FolderStore
from streamdml.stream.warm_up.ahead import compiling, warm_ups_of

_log = logging.getLogger("streamdml")


def consume(
    learner: Model | Asked,
    *,
    brokers: Brokers,
    topics: str | Sequence[str],
    group: str,
    state: FilePath | None = None,
    state_topic: str | None = None,
    items: str | None = None,
    publish: str | None = None,
    name: str = "default",
    dead_letter_topic: str | None = None,
    dead_letter_file: FilePath | None = None,
    checkpoint_every: float = 5,
    until_idle: float | None = None,
    skip_lost: bool = False,
    monitor: int | str | None = None,
    kafka_options: Options | None = None,
    stop: threading.Event | None = None,
    map: Map | None = None,
    schema_registry: str | None = None,
    start: Start = "earliest",
    dedupe: bool = False,
    from_state: FilePath | None = None,
    predictions: str | None = None,
    max_waiting: int | None = None,
    label_window: float | None = None,
) -> dict[str, Any]:
    """Teach `learner` every event in some topics, exactly once, until stopped.

    Return the counts of the whole run, across restarts. Brokers that are away are waited for.
    What needs a person raises `StreamError`, and loses nothing. If most of the recent records were
    rejected, the result has a `failure` that says why.

    Parameters
    ----------
    learner
        It learns in place. If `state` holds a checkpoint, it first takes on the saved state, and
        must have the same class and shape. With a `state_topic` it is the pattern for each
        partition's learner, and gets the group's metric on return.
    brokers
        `"host:port"`, or several.
    topics
        All of their partitions are read, from the start or from the checkpoint.
    group
        The consumer group. Only workers with the same `state_topic` may share it.
    state, state_topic
        Where checkpoints go: a folder for one consumer, or a compacted topic for any number.
    items
        For a ranker: a compacted topic of items, which is always read before the others.
    publish, name
        A topic for each new metric, and the key that it goes under.
    dead_letter_topic, dead_letter_file
        Where records that cannot be used go. By default, dead-letters.jsonl in `state`, or the
        topic named as `state_topic` with `-dead-letters` after it.
    checkpoint_every
        Seconds between checkpoints, and so between published metrics.
    until_idle
        Return once everything is read, and nothing has come for this many seconds.
    skip_lost
        Warn and carry on where unread records were deleted, or a topic was made anew.
    monitor
        A port on 127.0.0.1, or `"host:port"`, for /metrics and /health.
    kafka_options
        kafka-python's options, as for TLS and SASL.
    stop
        Set it to checkpoint and return. Without one, SIGTERM and Ctrl-C do that, if this is the
        main thread.
    map
        A JMESPath expression or a function, from one of your records to an event, a list of
        events, or None to pass over it.
    schema_registry
        The URL of a Schema Registry, for records in Avro or Protobuf.
    start
        Where a new state starts to read: "earliest", "latest", or a time.
    dedupe
        Drop an event whose `id` is among the last 100,000, even if it differs from the earlier one.
    from_state
        A state folder that a new `state_topic` carries on from.
    predictions
        A topic for the answer to each `predict` event, under its record's key.
    max_waiting, label_window
        How many rows may wait for their labels, and for how many seconds. A new state has
        1,000,000 and 30 days.

    """
    if (state is None) == (state_topic is None):
        raise InputError("the state goes in a folder or in a topic: give --state or --state-topic")
    if from_state is not None and state_topic is None:
        raise InputError("--from-state moves a folder's state to a --state-topic")
    if dead_letter_topic is not None and dead_letter_file is not None:
        raise InputError("dead letters go to a topic or to a file, not to both")
    if state_topic is not None and dead_letter_topic is None and dead_letter_file is None:
        dead_letter_topic = f"{checked_topic(state_topic)}-dead-letters"
    asked = Asked.of(learner)
    model = asked.model
    if state_topic is not None:
        model.merger()  # It refuses a model that has none.
    if items is not None and Item not in model.traits.takes:
        raise InputError("a topic of items is for --learner feedback or hybrid")
    if predictions is not None and Labeled not in model.traits.takes:
        raise InputError("a ranker gives no predictions: see streamdml serve")
    Checkpoint(model).limit_waiting(max_waiting, label_window)  # It refuses wrong ones.
    checked_name(name, "model's name")
    if publish is None and name != "default":
        raise InputError("a name is the key of published metrics, but there is no topic to publish")
    address = None if monitor is None else monitoring.checked_address(monitor)
    plan = Plan(
        _checked_topics(topics, items, state_topic, publish, dead_letter_topic, predictions),
        checked_name(group, "group"),
        checked_seconds(checkpoint_every, "checkpoint_every"),
        new_decoder(map, schema_registry),
        Cluster(brokers, kafka_options),
        dead_letter_topic or Path(dead_letter_file or Path(state or "") / DEFAULT_FILE),
        skip_lost,
        None if until_idle is None else checked_seconds(until_idle, "until_idle"),
        items,
        checked_start(start),
        bool(dedupe),
        predictions,
        (max_waiting, label_window),
    )
    publisher = None if publish is None else Publisher(plan.cluster, publish, name, plan.group)

    with contextlib.ExitStack() as stack:
        stop = stop or stack.enter_context(stop_on_signals())
        folder = None if state is None else stack.enter_context(StateFolder(state))
        if isinstance(plan.dead_letters, Path):
            require_writable(plan.dead_letters)
        loop: Consumer | Worker
        if folder is None:
            moving = None if from_state is None else _saved_in(from_state, asked, plan)
            loop = Worker(plan, str(state_topic), asked, publisher, moving)
        else:
            checkpoint = resume(folder, asked)
            checkpoint.require_map("topics", plan.decoder.setting, folder)
            checkpoint.limit_waiting(*plan.waiting)
            stack.callback(model.close)
            loop = Consumer(plan, folder, checkpoint, publisher)
        if address is not None:
            stack.enter_context(monitoring.serving(loop.status, *address))
        # Compiling in the loop would hold up the group, and could cost this member its place.
        for _ in compiling(warm_ups_of(model)):
            if stop.is_set():
                break
        summary = loop.run(stop)
    totals = summary.totals
    if totals.rejected > totals.events:
        _log.warning(
            "%s of the %s records were rejected: the dead letters in %s give the reasons",
            *(f"{totals.rejected:,}", f"{totals.rejected + totals.events:,}"),
            plan.new_dead_letters(),
        )
    return summary.to_json()


def _saved_in(state: FilePath, asked: Asked, plan: Plan) -> Checkpoint:
    """Return the checkpoint of a folder that is to move to a state topic."""
    if FolderStore(state).read(PIN) is not None:
        raise InputError(
            f"a revision is pinned in {state}, and a pin does not move: unpin it first"
        )
    with StateFolder(state) as folder:
        checkpoint = resume(folder, Asked(blank_like(asked.model), asked.given))
    checkpoint.require_map("topics", plan.decoder.setting, folder)
    asked.start_with(checkpoint.model.settings())
    return checkpoint


def _checked_topics(inputs: str | Sequence[str], *outputs: str | None) -> list[str]:
    topics = list(
        dict.fromkeys(map(checked_topic, [inputs] if isinstance(inputs, str) else inputs))
    )
    if not topics:
        raise InputError("there must be at least one topic to read")
    written = [checked_topic(topic) for topic in outputs if topic is not None]
    if len({*topics, *written}) < len(topics) + len(written):
        raise InputError(
            "events, items, state, metrics, answers and dead letters each need their own topic"
        )
    return topics
