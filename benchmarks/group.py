"""Groups of workers, against a real broker on the same machine."""

import itertools
import random
import resource
import signal
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks import data
from benchmarks.measures import Table, processor_seconds, seconds
from benchmarks.streaming import pair_events, running_broker
from streamdml import AutoMetric, OnlineITML, OnlineLMNN, OnlineNCA, OnlineRCA
from streamdml.kafka import produce
from streamdml.stream.checkpoint import Checkpoint
from tests.kafka.broker import Broker, unique
from tests.kafka.runs import finished
from tests.kafka.teams import Team, difference, labeled

_PARTITIONS = 6


def group_quality(folder: Path) -> Table:
    """A group against one process.

    Held-out 3-NN accuracy under the last metric that two workers publish, after one replay at full
    speed of the training rows on six partitions. Keyed by class, some of optdigits' partitions and
    most of segment's and satimage's have one class. Each figure is one run, and a group's vary
    between runs.
    """
    yield ["", "", "Euclidean", "one process", "rows in turn", "keyed by class"]
    with running_broker() as broker:
        for name in ("letter", "optdigits", "segment", "satimage"):
            split = data.split(*data.load(folder, name)[:2])
            topics = []
            for keys in (np.arange(len(split.y)), np.unique(split.y, return_inverse=True)[1]):
                topics.append((team := _team(broker)).topic)
                team.send_rows(split.X, split.y, keys % _PARTITIONS)
            for kind in (OnlineITML, OnlineLMNN, OnlineNCA, AutoMetric):
                (alone := kind(seed=0)).learn_many(split.X, split.y)
                metrics = [None, alone.metric]
                for topic in topics:
                    team = _team(broker, topic)
                    team.run_together([kind(seed=0), kind(seed=0)])
                    metrics.append(team.revisions()[-1][1])
                yield [name, kind.__name__, *(f"{split.accuracy(each):.3f}" for each in metrics)]


def group_rate(folder: Path, labels: int = 150_000, wide_pairs: int = 60_000) -> Table:
    """A second worker.

    Workers of one thread each on six partitions, from their start to their exit, imports included.
    They share the cores with the broker. There are 150,000 of letter's rows, with the plain vote,
    and 60,000 pairs of isolet1's 617 features as `$f32`. Each figure is one run.
    """
    X, y, _ = data.load(folder, "letter")
    rows = itertools.islice(itertools.cycle(zip(X, y.tolist(), strict=True)), labels)
    X, y, _ = data.load(folder, "isolet1")
    pairs = data.split(X.astype(np.float32), y).pairs(wide_pairs)
    yield [
        *("work", "workers", "seconds", "events a second", "times one worker"),
        *("processor seconds: workers", "broker"),
    ]
    with running_broker() as broker:
        for title, learner, events in (
            ("letter's labels", "auto", ({"type": "labeled", "x": x, "y": y} for x, y in rows)),
            ("isolet1's pairs", "itml", pair_events(*pairs)),
        ):
            topic = _team(broker).topic
            count, times = produce(events, brokers=broker.address, topic=topic), []
            for workers in (1, 2):
                team, before = _team(broker, topic), _used(broker)
                times.append(seconds(lambda: _work(team, workers, learner, count)))  # noqa: B023
                yield [
                    *(f"{title}, `{learner}`", str(workers), f"{times[-1]:.0f}"),
                    *(f"{count / times[-1]:,.0f}", f"{times[0] / times[-1]:.2f}"),
                    *(f"{used:.0f}" for used in _used(broker) - before),
                ]


def group_faults(folder: Path, passes: int = 15) -> Table:
    """Joins, kills and pauses.

    `rca` workers on six partitions, committing every 0.2 s. Letter is sent 15 times, and within a
    second of each pass a worker joins, gets SIGKILL, is paused for 13 s, or gets SIGTERM. The error
    is the largest difference from the matrix of one `OnlineRCA`, over its largest entry.
    """
    X, y, _ = data.load(folder, "letter")
    events, alone, chance = labeled(X, y), OnlineRCA(), random.Random(0)
    faults = dict.fromkeys(("joins", "kills", "pauses", "departures"), 0)
    with running_broker() as broker:
        team = _team(broker)
        flags = ["--checkpoint-every", 0.2]
        workers = [team.start(*flags, learner="rca") for _ in range(2)]
        try:
            for number in range(passes):
                team.send(events, partitions=range(_PARTITIONS))
                alone.learn_many(X, y)
                time.sleep(chance.uniform(0, 1))
                fault = ("joins", "kills", "joins", "pauses", "departures")[number % 5]
                faults[fault] += 1
                if fault == "joins":
                    workers.append(team.start(*flags, learner="rca"))
                elif fault == "pauses":
                    (paused := workers[0]).send_signal(signal.SIGSTOP)
                    time.sleep(13)  # Its session ends after 10.
                    paused.send_signal(signal.SIGCONT)
                else:
                    workers.pop(0).send_signal(
                        signal.SIGKILL if fault == "kills" else signal.SIGTERM
                    )
            for worker in workers:
                worker.terminate()
            summary, _ = finished(team.start("--until-idle", 1, learner="rca"))
        finally:
            team.end_processes()
        numbers, metrics = zip(*team.revisions(), strict=True)
    yield [*faults, "sent", "counted", "in the last revision", "revisions", "all rising", "error"]
    counts = passes * len(events), summary["events"], metrics[-1].events, len(numbers)
    is_rising = (np.diff([numbers, [metric.events for metric in metrics]]) > 0).all()
    yield [
        *(f"{count:,}" for count in (*faults.values(), *counts)),
        *("yes" if is_rising else "no", f"{difference(metrics[-1], alone.metric):.0e}"),
    ]


def group_sizes(_: Path) -> Table:
    """Size of the state.

    One partition's, with a full window of synthetic labelled rows.
    """
    yield ["features", "learner", "checkpoint (MB)", "summary (MB)"]
    for width, kind in itertools.product((16, 384), (OnlineITML, OnlineRCA, AutoMetric)):
        X, model = np.random.default_rng(0).normal(size=(3000, width)), kind(seed=0)
        model.learn_many(X, np.arange(len(X)) % 10)
        summary = sum(array.nbytes for array in model.merger().summarize().arrays.values())
        sizes = len(Checkpoint(model).to_bytes()), summary
        yield [str(width), kind.__name__, *(f"{size / 1e6:.2g}" for size in sizes)]


def _team(broker: Broker, topic: str | None = None) -> Team:
    team = Team(broker, Path(tempfile.mkdtemp(dir=broker.folder)))
    team.topic = topic or broker.topic(_PARTITIONS, unique())
    return team


def _work(team: Team, workers: int, learner: str, count: int) -> None:
    try:
        flags = "--until-idle", 0, "--set", "n_neighbors=5"
        started = [team.start(*flags, learner=learner) for _ in range(workers)]
        assert all(finished(process)[0]["events"] == count for process in started)
    finally:
        team.end_processes()


def _used(broker: Broker) -> np.ndarray:
    """By the processes that have ended, and by the broker."""
    ended = resource.getrusage(resource.RUSAGE_CHILDREN)
    return np.array([ended.ru_utime + ended.ru_stime, processor_seconds(broker.pid)])
