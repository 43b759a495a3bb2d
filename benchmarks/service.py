"""The ranking service, as a process on loopback."""

import contextlib
import itertools
import json
import re
import statistics
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.measures import Table, resident_megabytes, seconds
from streamdml.search import HybridRanker
from streamdml.stream.checkpoint import Checkpoint
from streamdml.stream.codec import encode_event
from streamdml.stream.folder import StateFolder
from tests.service.running import Served

_SCRIPT = """
local bodies, n = {}, 0
for line in io.lines("%s") do bodies[#bodies + 1] = wrk.format("POST", "/rerank", nil, line) end
request = function() n = n %% #bodies + 1; return bodies[n] end
"""
_MICROSECONDS = {"us": 1, "ms": 1e3, "s": 1e6}


def _impressions(vectors: np.ndarray, users: Iterator[int]) -> Iterator[dict]:
    """Synthetic: random lists, on which simulated users click by an item's first number."""
    random = np.random.default_rng(0)
    for user in users:
        query, *shown = random.integers(len(vectors), size=11)
        clicked = np.flatnonzero(random.random(10) < 0.05 * np.exp(vectors[shown, 0]))
        context = {"query": vectors[query % 1000], "user": f"u{user}", "scores": random.random(10)}
        yield {"results": np.array(shown), "clicked": clicked} | context


@contextlib.contextmanager
def _arriving(served: Served, events: Iterator[dict], a_second: int) -> Iterator[None]:
    bodies = [
        encode_event(each | {"type": "impression"}) for each in itertools.islice(events, 3000)
    ]
    done = threading.Event()

    def post() -> None:
        due = time.monotonic()
        for body in itertools.cycle(bodies):
            assert served.ask("/events", body)[0] == 200
            if done.wait((due := max(due + 1 / a_second, time.monotonic())) - time.monotonic()):
                return

    (thread := threading.Thread(target=post)).start()
    try:
        yield
    finally:
        done.set()
        thread.join()


def _wrk(url: str, *script: str) -> list[float]:
    """Return the median and the 99th percentile, in microseconds."""
    command = ["wrk", "-t1", "-c1", "-d10s", "--timeout=10s", "--latency", *script, url]
    said = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert "Non-2xx" not in said, said
    found = (re.search(rf"{share}%\s+([\d.]+)(\w+)", said) for share in (50, 99))
    return [float(each[1]) * _MICROSECONDS[each[2]] for each in found]


def service_latency(folder: Path) -> Table:
    """Reranking over HTTP.

    The ranker has 100,000 **synthetic** items of 384 numbers, and has learned 3,000 simulated
    impressions with no guard, so that its parts are in use. wrk sends requests in turn on one
    connection, for 10 seconds a row. Each has a query vector, a user, and 100 ids with scores.
    Where events arrive, they are 100 impressions a second, each in its own request. In the last
    row, a checkpoint begins a second after the last has ended. wrk allows for the requests that a
    stall has held back. The yardstick is the library's call plus `/health`, at their medians.
    """
    random = np.random.default_rng(0)
    vectors = random.normal(size=(100_000, 384)).astype(np.float32)
    ranker = HybridRanker(guard=False, seed=0)
    ranker.add_items(range(len(vectors)), vectors)
    events = _impressions(vectors, itertools.cycle(range(500)))
    for event in itertools.islice(events, 3000):
        ranker.learn_impression(**event)
    asked = [
        {"query": vectors[n].tolist(), "user": f"u{n}", "scores": random.random(100).tolist()}
        | {"candidates": random.integers(len(vectors), size=100).tolist()}
        for n in range(200)
    ]
    calls = sorted(1e6 * seconds(lambda: ranker.rerank(**each)) for each in asked * 10)  # noqa: B023
    rows = {"The library's call": [statistics.median(calls), calls[len(calls) * 99 // 100]]}
    with tempfile.TemporaryDirectory() as scratch:
        state, bodies, script = (Path(scratch, name) for name in ("state", "bodies", "post.lua"))
        with StateFolder(state) as store:
            store.save(Checkpoint(ranker))
        bodies.write_text("\n".join(map(json.dumps, asked)))
        script.write_text(_SCRIPT % bodies)
        with Served(state, "--checkpoint-every=1e6") as served:
            rows["An empty route, `/health`"] = _wrk(f"{served.url}/health")
            rows["`/rerank`"] = _wrk(served.url, f"-s{script}")
            with _arriving(served, events, 100):
                rows["With events arriving"] = _wrk(served.url, f"-s{script}")
        with Served(state, "--checkpoint-every=1") as served, _arriving(served, events, 100):
            rows["With events and checkpoints"] = _wrk(served.url, f"-s{script}")
    yardstick = sum(median for median, _ in list(rows.values())[:2])
    yield ["", "median (µs)", "99th percentile (µs)", "median over the yardstick"]
    for name, (median, tail) in rows.items():
        yield [name, f"{median:,.0f}", f"{tail:,.0f}", f"{median / yardstick:.2f}"]


def service_memory(folder: Path, count: int = 1_000_000) -> Table:
    """Memory of the service.

    A million **synthetic** impressions over 1,000 items of 16 numbers, each from a new user, in
    requests of 1,000. The ranker has its defaults, and so remembers 50,000 users.
    """
    vectors = np.random.default_rng(0).normal(size=(1000, 16)).astype(np.float32)
    events = (each | {"type": "impression"} for each in _impressions(vectors, itertools.count()))
    yield ["events", "resident (MB)", "in the folder (MB)"]
    with tempfile.TemporaryDirectory() as state, Served(state) as served:
        served.ask("/events", [{"type": "item", "id": n, "x": x} for n, x in enumerate(vectors)])
        for sent in range(1000, count + 1, 1000):
            assert (
                served.ask("/events", list(itertools.islice(events, 1000)))[1]["accepted"] == 1000
            )
            if sent % (count // 5) == 0:
                size = sum(path.stat().st_size for path in Path(state).glob("[ce]*")) / 2**20
                yield [f"{sent:,}", f"{resident_megabytes(served.process.pid):.0f}", f"{size:.0f}"]
