"""The batch solvers."""

import csv
import os
import statistics
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from sklearn.preprocessing import MinMaxScaler
from threadpoolctl import threadpool_limits

from benchmarks import data
from benchmarks.measures import Table, resident_megabytes, seconds
from streamdml import Metric, batch
from streamdml.batch.catalog import SUPERVISED, make_solver

PUBLISHED = ["LDA", "LFDA", "ITML", "NCA", "LMNN", "MMC", "MCML"]
PEERS = {"LMNN": "mlpack_lmnn", "ITML": "metric_learn_itml", "NCA": "scikit_learn_nca"}
PEER_SECONDS = 150


def published(folder: Path) -> Table:
    with (folder / "published_3nn.csv").open() as file:
        table = list(csv.DictReader(file))
    names = ["Euclidean", *PUBLISHED]
    theirs = [statistics.mean(float(row[name]) for row in table) for name in names]
    ours = [published_mean(folder, name) for name in names]
    yield ["", *names, "mean of the seven"]
    for title, means in (("published", theirs), ("streamdml", ours)):
        yield [title, *(f"{mean:.4f}" for mean in [*means, statistics.mean(means[1:])])]


def published_mean(folder: Path, name: str) -> float:
    scores = []
    with np.load(folder / "published_folds.npz") as sets:
        for key in sorted({key.split("/")[0] for key in sets}):
            X, y, folds = (sets[f"{key}/{part}"] for part in ("X", "y", "fold"))
            for test in folds == np.arange(10)[:, None]:
                scaled = MinMaxScaler().fit(X[~test].astype(float)).transform(X.astype(float))
                split = data.Split(scaled[~test], y[~test], scaled[test], y[test])
                scores.append(
                    split.accuracy(None if name == "Euclidean" else _fit(name, split), "auto")
                )
    return statistics.mean(scores)


def solvers(folder: Path) -> Table:
    names = ["segment", "satimage", "letter", "optdigits", "isolet1", "mnist5k"]
    splits = [data.split(*data.load(folder, name)[:2]) for name in names]
    yield ["", *names]
    yield ["Euclidean", *(f"{split.accuracy():.3f}" for split in splits)]
    for solver in SUPERVISED:
        _fit(solver, splits[0])
        fits = [_timed(solver, split) for split in splits]
        yield [solver, *(f"{accuracy:.3f} in {time:.2g} s" for accuracy, time in fits)]


def peers(folder: Path) -> Table:
    yield ["", "", "accuracy", "the peer's", "seconds", "the peer's", "times as fast"]
    for solver, peer in PEERS.items():
        for name in ("segment", "satimage", "letter"):
            split = data.split(*data.load(folder, name)[:2])
            runs = [_timed(solver, split) for _ in range(4)][1:]
            accuracy, ours = runs[0][0], statistics.median(time for _, time in runs)
            metric, theirs = _peer(peer, split)
            over = "" if metric else "over "
            yield [
                *(solver, name, f"{accuracy:.3f}"),
                f"{split.accuracy(metric):.3f}" if metric else "ran out of time",
                *(f"{ours:.2g}", f"{over}{theirs:.3g}", f"{over}{theirs / ours:.0f}"),
            ]


def solver_memory(folder: Path) -> Table:
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        peaks = list(pool.map(_peak, SUPERVISED, [folder] * len(SUPERVISED)))
    yield ["", *SUPERVISED]
    yield ["peak resident set (MB)", *(f"{peak:.0f}" for peak in peaks)]


def large_lmnn(folder: Path, rows: int = 35_000, width: int = 164) -> Table:
    random = np.random.default_rng(0)
    y = random.integers(10, size=rows + 5000)
    X = random.normal(size=(len(y), width))
    X[:, :20] += 0.7 * random.normal(size=(10, 20))[y]
    X = X @ (random.normal(size=(width, width)) / np.sqrt(np.arange(1, width + 1))).T
    split = data.Split(X[:rows], y[:rows], X[rows:], y[rows:])
    batch.LMNN().fit(X[:500, :5], y[:500])
    solver = batch.LMNN(random_state=0)
    time = seconds(lambda: solver.fit(split.X, split.y))
    one_pass = seconds(lambda: _all_pairs(split.X))
    sizes = np.bincount(split.y)
    yield ["constraints", "seconds", "all-pairs passes", "converged", "3-NN", "Euclidean"]
    yield [
        *(f"{3 * sizes @ (rows - sizes):,}", f"{time:.0f}", f"{time / one_pass:.1f}"),
        *(
            str(solver.converged_),
            f"{split.accuracy(solver.metric_):.3f}",
            f"{split.accuracy():.3f}",
        ),
    ]


def solver_threads(folder: Path, rounds: int = 5) -> Table:
    split = data.split(*data.load(folder, "letter")[:2])
    yield ["", "3-NN", "seconds", "two threads: 3-NN", "seconds", "times as fast", "range of that"]
    for name in ("LMNN", "NCA"):
        _fit(name, split)
        laps: dict[int, list[tuple[float, float]]] = {1: [], 2: []}
        for threads in [1, 2] * rounds:
            with threadpool_limits(threads):
                laps[threads].append(_timed(name, split))
        ratios = sorted(one[1] / two[1] for one, two in zip(*laps.values(), strict=True))
        medians = [np.median(each, axis=0) for each in laps.values()]
        yield [
            name,
            *(cell for score, time in medians for cell in (f"{score:.3f}", f"{time:.2f}")),
            *(f"{statistics.median(ratios):.2f}", f"{ratios[0]:.2f} to {ratios[-1]:.2f}"),
        ]


def _all_pairs(X: np.ndarray) -> None:
    """Only the products, in blocks. Distances would take longer still."""
    for start in range(0, len(X), 512):
        X[start : start + 512] @ X.T


def _fit(name: str, split: data.Split) -> Metric:
    return make_solver(name, {}, seed=0).fit(split.X, split.y).metric_


def _timed(name: str, split: data.Split) -> tuple[float, float]:
    solver = make_solver(name, {}, seed=0)
    time = seconds(lambda: solver.fit(split.X, split.y))
    return split.accuracy(solver.metric_), time


def _peak(name: str, folder: Path) -> float:
    threadpool_limits(1)
    make_solver(name, {}, seed=0).fit(*data.load(folder, "letter")[:2])
    return resident_megabytes(peak=True)


def _peer(name: str, split: data.Split) -> tuple[Metric | None, float]:
    """metric-learn needs an older scikit-learn, so it and mlpack have their own environment."""
    python = sys.executable if name.startswith("scikit") else os.environ.get("STREAMDML_PEERS")
    if not python:
        sys.exit("Set STREAMDML_PEERS to a Python that has benchmarks/peers.txt installed.")
    one_thread = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    with tempfile.TemporaryDirectory() as folder:
        rows, result = Path(folder, "rows.npz"), Path(folder, "result.npz")
        np.savez(rows, X=split.X, y=split.y)
        command = [python, "-W", "ignore", Path(__file__).with_name("peer.py"), name, rows, result]
        with subprocess.Popen(command, stdout=subprocess.PIPE, env=one_thread) as process:
            process.stdout.readline()  # Its imports are done.
            try:
                process.communicate(timeout=PEER_SECONDS)
            except subprocess.TimeoutExpired:
                process.kill()
                return None, PEER_SECONDS
        with np.load(result) as found:
            return Metric(found["components"]), float(found["seconds"])
