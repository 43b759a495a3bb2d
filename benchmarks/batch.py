"""The batch solvers."""

import csv
import statistics
from pathlib import Path

import numpy as np
from sklearn.preprocessing import MinMaxScaler

from benchmarks import data, peer_runs
from benchmarks.local import KERNEL_FORMS
from benchmarks.measures import Table, in_new_process, resident_megabytes, seconds
from streamdml import Metric, batch
from streamdml.batch.catalog import SUPERVISED, make_solver
from streamdml.neighbors.catalog import make_method

PUBLISHED = ["LDA", "LFDA", "ITML", "NCA", "LMNN", "MMC", "MCML"]
# Each solver's peer in peer.py, and the seconds that it is allowed.
PEERS = {
    "LMNN": ("mlpack_lmnn", 240),
    "ITML": ("metric_learn_itml", 900),
    "NCA": ("scikit_learn_nca", 60),
}


def published(folder: Path) -> Table:
    """Against published results.

    Mean 3-NN accuracy over 13 UCI sets, in the ten folds and with the min-max scaling of J. L.
    Suárez's pyDML-Stats, beside the results published there.
    """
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
    """Every linear solver.

    3-NN accuracy on the test part of a standardised 70/30 split, and the time of one fit.
    """
    names = ["segment", "satimage", "letter", "optdigits", "isolet1", "mnist5k"]
    splits = [data.split(*data.load(folder, name)[:2]) for name in names]
    yield ["", *names]
    yield ["Euclidean", *(f"{split.accuracy():.3f}" for split in splits)]
    for solver in SUPERVISED:
        _fit(solver, splits[0])
        fits = [_timed(solver, split) for split in splits]
        yield [solver, *(f"{accuracy:.3f} in {time:.2g} s" for accuracy, time in fits)]


def peers(folder: Path) -> Table:
    """Against other libraries.

    The [same splits](#solvers). The peers are mlpack 4.8's LMNN (L-BFGS, k = 3), metric-learn 0.7's
    `ITML_Supervised` and scikit-learn's NCA, otherwise at their defaults. Each runs once, with a
    limit of 240, 900 and 60 seconds respectively. Our time is the median of three fits after a
    warm-up. The command installs `benchmarks/peers.txt` into `.venv-peers`, unless
    `STREAMDML_PEERS` names a Python that has them.
    """
    yield [
        *("", "", "accuracy", "the peer's accuracy"),
        *("seconds", "the peer's seconds", "times as fast"),
    ]
    for solver, (peer, limit) in PEERS.items():
        for name in ("segment", "satimage", "letter"):
            split = data.split(*data.load(folder, name)[:2])
            runs = [_timed(solver, split) for _ in range(4)][1:]
            accuracy, ours = runs[0][0], statistics.median(time for _, time in runs)
            metric, theirs = peer_runs.fit(peer, split, limit)
            over = "" if metric else "over "
            yield [
                *(solver, name, f"{accuracy:.3f}"),
                f"{split.accuracy(metric):.3f}" if metric else "ran out of time",
                *(f"{ours:.2g}", f"{over}{theirs:.3g}", f"{over}{theirs / ours:.0f}"),
            ]


def solver_memory(folder: Path) -> Table:
    """Memory of a fit.

    The resident set of a process for each solver, fitting all 20,000 rows of letter. Before the fit
    it holds Python, its libraries and the data. The kernel forms have 300 landmarks.
    """
    yield ["", "before the fit (MB)", "peak (MB)"]
    for name in [*SUPERVISED, *KERNEL_FORMS]:
        yield [name, *(f"{size:.0f}" for size in in_new_process(_memory, name, folder))]


def large_lmnn(folder: Path, rows: int = 35_000, width: int = 164) -> Table:
    """LMNN with billions of constraints.

    A synthetic problem: 35,000 rows, 164 mixed features, 10 overlapping classes and k = 3. A fit
    that converges ends with a search of all pairs that finds no impostor missing. A pass is the
    blocked double-precision product of all rows with all rows, timed in the same run. Accuracy is
    on 5,000 further rows.
    """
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


def _memory(name: str, folder: Path) -> tuple[float, float]:
    X, y, _ = data.load(folder, "letter")
    solver = (make_method if name in KERNEL_FORMS else make_solver)(name, {}, seed=0)
    before = resident_megabytes()
    solver.fit(X, y)
    return before, resident_megabytes(peak=True)
