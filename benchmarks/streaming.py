"""The Kafka consumer, against a real broker on the same machine."""

import contextlib
import functools
import itertools
import json
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

import confluent_kafka
import numpy as np
from kafka import KafkaConsumer, TopicPartition

from benchmarks import data
from benchmarks.measures import Table, resident_megabytes, seconds
from streamdml import AutoMetric, OnlineITML
from streamdml.kafka import produce
from streamdml.stream.codec import encode_event
from tests.kafka.broker import Broker, eventually
from tests.kafka.runs import Job, finished
from tests.kafka.services import MAP, Registry, nested
from tests.kafka.teams import labeled


def kafka_rate(folder: Path, count: int = 300_000, rounds: int = 3) -> Table:
    """Events a second.

    A learner reads one partition from a real broker, which has the same cores. The consumer's time
    is the whole call: connecting, learning, checkpoints and publishing. Its fixed part would weigh
    less in a longer run. There are 300,000 pairs of letter's rows. Of isolet1's first 384 features,
    `OnlineITML` gets 30,000 and `AutoMetric` 10,000. The bare loop is kafka-python with `crc32c`,
    only counting records. The two take turns for three rounds, and the table has the medians.
    """
    narrow = data.split(*data.load(folder, "letter")[:2]).pairs(count)
    X, y, _ = data.load(folder, "isolet1")
    wide = data.split(X[:, :384].astype(np.float32), y)
    yield ["pairs", "learner", "a second", "compared with", "a second", "share", "range of that"]
    with running_broker() as broker:
        job = _loaded(broker, pair_events(*narrow))
        for learner in (OnlineITML, AutoMetric):
            cells = _rates(job, learner, narrow, rounds, against_polls=True)
            yield ["16 features, as arrays", *cells]
        for learner, fewer in ((OnlineITML, count // 10), (AutoMetric, count // 30)):
            job = _loaded(broker, pair_events(*(pairs := wide.pairs(fewer))))
            cells = _rates(job, learner, pairs, rounds, against_polls=False)
            yield ["384 features, as `$f32`", *cells]


def _rates(job: Job, learner: type, pairs: tuple, rounds: int, *, against_polls: bool) -> list[str]:
    learner().learn_pairs(*(part[:1000] for part in pairs))
    count, laps = len(pairs[0]), []
    rival = (lambda: _poll(job, count)) if against_polls else lambda: learner().learn_pairs(*pairs)
    for _ in range(rounds):
        job.state = Path(tempfile.mkdtemp(dir=job.folder))
        ours = seconds(lambda: job.run(learner(seed=0), publish=job.published))
        assert job.model.metric.events == count
        laps.append((ours, seconds(rival)))
    shares = sorted(theirs / ours for ours, theirs in laps)
    rates = [f"{count / statistics.median(times):,.0f}" for times in zip(*laps, strict=True)]
    return [
        *(learner.__name__, rates[0], "a bare poll loop" if against_polls else "`learn_pairs`"),
        *(rates[1], f"{statistics.median(shares):.0%}", f"{shares[0]:.0%} to {shares[-1]:.0%}"),
    ]


def record_rates(folder: Path, count: int = 100_000) -> Table:
    """Your own records.

    `OnlineITML` reads 100,000 of letter's labelled rows, as arrays, from one partition of a real
    broker. The time is the whole call, and the better of two. The registry is a stand-in on
    loopback, which is asked once.
    """
    X, y, _ = data.load(folder, "letter")
    X, y = np.resize(X, (count, X.shape[1])), np.resize(np.unique(y, return_inverse=True)[1], count)
    records = nested(X, y)
    yield ["records", "a second"]
    with running_broker() as broker, Registry() as registry:
        with_schemas = {"map": MAP, "schema_registry": registry.with_login}
        for name, values, options in (
            ("Our own events", labeled(X, y), {}),
            ("Nested JSON, with `--map`", list(map(encode_event, records)), {"map": MAP}),
            ("Avro, with `--map`", registry.avro(records), with_schemas),
            ("Protobuf, with `--map`", registry.protobuf(records), with_schemas),
        ):
            job, laps = Job(broker, Path(tempfile.mkdtemp(dir=broker.folder))), []
            job.create(values)
            for lap in range(2):
                job.state = job.folder / f"state-{lap}"
                laps.append(seconds(functools.partial(job.run, **options)))
                assert job.model.metric.events == count
            yield [name, f"{count / min(laps):,.0f}"]


def kafka_memory(folder: Path, count: int = 2_000_000) -> Table:
    """Memory over a backlog.

    The consumer process, with `OnlineITML`, working off a backlog of two million events on three
    partitions, and publishing every second. They come from letter: seven pairs in ten, and a label,
    a triplet and a chunklet.
    """
    with running_broker() as broker:
        job = _backlog(broker, _mixed(folder), count, partitions=3)
        process = job.start("--publish", job.published, "--checkpoint-every", 1)
        marks, memory = range(count // 10, count + 1, count // 10), []
        try:
            for mark in marks:
                eventually(lambda: (s := job.saved()) and s.counts.events >= mark, 600)  # noqa: B023
                memory.append(resident_megabytes(process.pid))
        finally:
            job.end_processes()
    yield ["events (millions)", *(f"{mark / 1e6:g}" for mark in marks)]
    yield ["resident set (MB)", *(f"{megabytes:.0f}" for megabytes in memory)]


def kafka_kills(folder: Path, count: int = 500_000, kills: int = 20) -> Table:
    """Killed twenty times.

    The [same kinds of event](#kafka_memory). The consumer makes a checkpoint every 0.1 s. After
    each start it gets SIGKILL at random, within 0.3 s of first saving new events. A kill is
    mid-stream if the last event was not yet saved. The last published metric is compared with that
    of `streamdml learn` on the same events. With several partitions the order differs from the
    file's, and so does the metric.
    """
    events, moments = _mixed(folder), random.Random(0)
    yield [
        "partitions",
        "kills",
        "of them mid-stream",
        "events sent",
        "counted",
        "same as the file",
    ]
    with running_broker() as broker:
        file, unbroken = broker.folder / "events.jsonl", broker.folder / "unbroken"
        file.write_bytes(b"\n".join(itertools.islice(itertools.cycle(events), count)))
        learn = [sys.executable, "-m", "streamdml", "learn", file, "--out", unbroken]
        learn += ["--learner", "itml"]
        subprocess.run(learn, check=True, capture_output=True)
        for partitions in (1, 6):
            job, reached = _backlog(broker, events, count, partitions), [0]
            flags = ["--publish", job.published, "--checkpoint-every", 0.1, "--until-idle", 1]
            for _ in range(kills):
                job.start(*flags)
                try:
                    job.await_saved(min(reached[-1] + 1, count))
                    time.sleep(moments.uniform(0, 0.3))
                finally:
                    job.end_processes()
                reached.append(job.saved().counts.events)
            summary, _ = finished(job.start(*flags))
            is_same = broker.read(job.published)[-1].value == unbroken.read_bytes()
            yield [
                *(str(partitions), str(kills), str(len(set(reached) - {0, count}))),
                *(f"{count:,}", f"{summary['events']:,}", "bit for bit" if is_same else "no"),
            ]


@contextlib.contextmanager
def running_broker() -> Iterator[Broker]:
    with tempfile.TemporaryDirectory() as folder:
        broker = Broker(folder)
        try:
            broker.start()
            yield broker
        finally:
            broker.kill()


def _job(broker: Broker, partitions: int) -> Job:
    job = Job(broker, Path(tempfile.mkdtemp(dir=broker.folder)))
    job.create(partitions=partitions)
    return job


def _loaded(broker: Broker, events: Iterable[dict]) -> Job:
    job = _job(broker, partitions=1)
    produce(events, brokers=broker.address, topic=job.topic)
    return job


def _backlog(broker: Broker, events: list[bytes], count: int, partitions: int) -> Job:
    """Cycle through the events. librdkafka writes millions in seconds, and `produce` in minutes."""
    job = _job(broker, partitions)
    settings = {"bootstrap.servers": broker.address, "enable.idempotence": True}
    producer = confluent_kafka.Producer(settings | {"batch.size": 256 << 10})
    for number in range(count):
        producer.produce(job.topic, events[number % len(events)], partition=number % partitions)
        if number % 50_000 == 0:
            producer.flush()
    producer.flush()
    return job


def _poll(job: Job, count: int) -> None:
    """Only count the records, with larger polls than the default, as the consumer has."""
    consumer = KafkaConsumer(bootstrap_servers=job.broker.address, max_poll_records=2000)
    with contextlib.closing(consumer):
        consumer.assign([TopicPartition(job.topic, 0)])
        consumer.seek_to_beginning()
        while count:
            count -= sum(map(len, consumer.poll(500).values()))


def pair_events(A: np.ndarray, B: np.ndarray, similar: np.ndarray) -> Iterator[dict]:
    for a, b, label in zip(A, B, similar, strict=True):
        yield {"type": "pair", "a": a, "b": b, "similar": label}


def _mixed(folder: Path, count: int = 100_000) -> list[bytes]:
    """Of every ten events, one is labelled, one a triplet, one a chunklet and seven are pairs."""
    split = data.split(*data.load(folder, "letter")[:2])
    triplets = zip(*(part.round(3).tolist() for part in split.triplets(count)), strict=True)
    rows = itertools.cycle(zip(split.X.round(3).tolist(), split.y.tolist(), strict=True))
    events = []
    for number, ((anchor, near, far), (x, y)) in enumerate(zip(triplets, rows, strict=False)):
        kinds = [
            {"type": "labeled", "x": x, "y": y},
            {"type": "triplet", "anchor": anchor, "near": near, "far": far},
            {"type": "chunklet", "points": [anchor, near]},
            *[{"type": "pair", "a": anchor, "b": near, "similar": True}] * 3,
            *[{"type": "pair", "a": anchor, "b": far, "similar": False}] * 4,
        ]
        events.append(json.dumps(kinds[number % 10]).encode())
    return events
