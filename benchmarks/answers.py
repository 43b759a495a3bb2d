"""Rows that are answered at once, and learned when their labels come."""

import contextlib
import http.client
import itertools
import json
import tempfile
import threading
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks import data, late
from benchmarks.measures import Table, resident_megabytes, seconds
from benchmarks.streaming import running_broker
from streamdml import AutoMetric, MetricRegressor
from streamdml.stream.codec import encode_event
from tests.kafka.runs import Job
from tests.service.running import Served

_DELAY = 1000  # rows


def _events(folder: Path, count: int, delay: int = _DELAY) -> Iterator[dict]:
    rows = data.stream(folder, "letter")
    for n in range(count):
        yield {"type": "predict", "id": f"row-{n}", "x": rows[n % len(rows)][0]}
        if n >= delay:
            yield {"type": "label", "id": f"row-{n - delay}", "y": rows[(n - delay) % len(rows)][1]}


def _batches(events: Iterator[dict], size: int) -> Iterator[bytes]:
    while batch := list(itertools.islice(events, size)):
        yield encode_event(batch)  # type: ignore[arg-type]


def _latencies(served: Served, bodies: list[bytes]) -> str:
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", served.port)) as connection:

        def ask(body: bytes) -> None:
            connection.request("POST", "/predict", body)
            assert json.load(connection.getresponse())["prediction"] is not None

        times = [1e3 * seconds(lambda body=body: ask(body)) for body in bodies]  # type: ignore[misc]
    return "{:.1f} ms, and {:.1f} ms at the 99th percentile".format(
        *np.quantile(times, [0.5, 0.99])
    )


@contextlib.contextmanager
def _learning(served: Served, bodies: Iterator[bytes], pause: float) -> Iterator[None]:
    done = threading.Event()

    def post() -> None:
        while not done.wait(pause):
            assert served.ask("/events", next(bodies))[0] == 200

    (thread := threading.Thread(target=post)).start()
    try:
        yield
    finally:
        done.set()
        thread.join()


def answer_rates(folder: Path, count: int = 20_000) -> Table:
    """Rates and latency.

    `AutoMetric` answers letter's rows, as dicts of 16 features, and each label comes 1,000 rows
    later. For Kafka, the time is the whole call for 20,000 rows, with a real broker on the same
    cores. `/events` gets the same events in requests of 500. `/predict` is then asked 3,000 times
    in turn on one connection, while ten more events come every 20 ms.
    """
    yield ["", "measured"]
    with running_broker() as broker:
        job = Job(broker, Path(tempfile.mkdtemp(dir=broker.folder)))
        job.create(list(map(encode_event, _events(folder, count))))
        took = seconds(lambda: job.run(AutoMetric(seed=0), predictions=job.published))
        assert len(broker.read(job.published)) == count == job.model.metric.events + _DELAY
    yield ["Through Kafka", f"{count / took:,.0f} rows a second, each answered and learned"]
    events = _events(folder, 10 * count)
    bodies = list(itertools.islice(_batches(events, 500), count // 250))
    with tempfile.TemporaryDirectory() as state, Served(state, "--learner=auto") as served:
        took = seconds(lambda: [served.ask("/events", body)[1]["accepted"] for body in bodies])
        yield ["`/events`", f"{500 * len(bodies) / took:,.0f} events a second"]
        rows = [x for x, _ in data.stream(folder, "letter")[:3000]]
        with _learning(served, _batches(events, 10), 0.02):
            yield ["`/predict`", _latencies(served, [encode_event({"x": x}) for x in rows])]
            stored = [encode_event({"x": x, "id": n}) for n, x in enumerate(rows)]
            yield ["`/predict` with an id", _latencies(served, stored)]


def waiting_rows(folder: Path, count: int = 1_000_000) -> Table:
    """A million waiting rows.

    The service has learned 5,000 of letter's rows, and then answers a million more that get no
    label, in requests of 1,000. It makes a checkpoint every 5 seconds. The last column is what it
    wrote for each checkpoint, beside its log.
    """
    yield ["waiting", "µs a row", "resident (MB)", "in the folder (MB)", "written (MB)"]
    flags = "--learner=auto", "--checkpoint-every=5"
    with tempfile.TemporaryDirectory() as state, Served(state, *flags) as served:
        history = data.stream(folder, "letter")[:5000]
        served.ask("/events", [{"type": "labeled", "x": x, "y": y} for x, y in history])
        bodies = _batches(_events(folder, count, delay=count), 1000)
        for part in range(1, 6):
            took, began, written = 0.0, time.time(), {}
            for body in itertools.islice(bodies, count // 5000):
                took += seconds(lambda body=body: served.ask("/events", body))  # type: ignore[misc]
                files = _files(state)
                written |= {name: size for name, (size, at) in files.items() if at > began}
            saves = sum(name.startswith("checkpoint") for name in written)
            sizes = sum(size for size, _ in files.values()), sum(written.values()) / saves
            figures = (
                5e6 * took / count,
                resident_megabytes(served.process.pid),
                *np.divide(sizes, 2**20),
            )
            yield [f"{part * count // 5:,}", *(f"{figure:.0f}" for figure in figures)]


def _files(state: str) -> dict[str, tuple[int, float]]:
    found = {}
    for path in Path(state).glob("*.safetensors"):
        with contextlib.suppress(FileNotFoundError):
            found[path.name] = path.stat().st_size, path.stat().st_mtime
    return found


def reported_error(folder: Path) -> Table:
    """The reported error.

    The flights go through a real broker in the order of their real times, with each delay known at
    landing. The RMSE that `consume` reports, in minutes, stands beside one from its topic of
    answers.
    """
    flights, events, sent = late.stream(folder, "flights_minutes"), [], 0
    for row, ((x, _), known) in enumerate(zip(flights.rows, flights.known.tolist(), strict=True)):
        due, sent = flights.order[sent:known].tolist(), known
        events += [{"type": "label", "id": n, "y": flights.rows[n][1]} for n in due]
        events.append({"type": "predict", "id": row, "x": x})
    with running_broker() as broker:
        job = Job(broker, Path(tempfile.mkdtemp(dir=broker.folder)))
        job.create(list(map(encode_event, events)))
        summary = job.run(MetricRegressor(seed=0), predictions=job.published)
        said = [json.loads(record.value)["prediction"] for record in broker.read(job.published)]
    errors = [said[n] - flights.rows[n][1] for n in flights.order[:sent] if said[n] is not None]
    figures = summary["rmse"], np.sqrt(np.mean(np.square(errors))), summary["trivial_rmse"]
    yield ["reported", "from the topic", "the trivial answer's", "mean delay in rows"]
    yield [*(f"{figure:.6f}" for figure in figures), str(summary["delay"])]
