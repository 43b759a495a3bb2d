"""The cost of learning at the widths of embeddings."""

import functools
from collections.abc import Callable
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from benchmarks import data
from benchmarks.measures import Table, seconds
from streamdml import AutoMetric, OnlineITML, OnlineLMNN, OnlineRCA

_TURN = 250  # rows


def _scanner(X: NDArray) -> Callable[[], None]:
    """Return a function that scans for each of `_TURN` rows."""
    rows, width = X[:1000].astype(np.float32), X.shape[1]
    matrix = np.random.default_rng(0).normal(size=(width, width)).astype(np.float32)
    mapped = rows @ matrix.T
    halves = np.square(mapped).sum(axis=1) / 2

    def scan() -> None:
        for row in rows[:_TURN]:
            np.argpartition(halves - mapped @ (matrix @ row), 5)[:5]

    return scan


def _predict_and_learn(model: object, X: NDArray, y: list, hits: list[bool]) -> None:
    for x, label in zip(X, y, strict=True):
        hits.append(model.predict_one(x) == label)
        model.learn_one(x, label)


def wide_rows(folder: Path) -> Table:
    """Labelled embeddings.

    Each learner, at its defaults, predicts and then learns each row, from vectors. The yardstick is
    a *scan*, in which NumPy maps a row by a fixed square matrix in single precision, picks the 5
    nearest of 1,000 rows, and learns nothing. The two take turns for 250 rows each, over the
    whole stream. The rows of
    1,536 features are **synthetic**: the cosines of random projections of banking77's embeddings.

    `AutoMetric` reads its memory of up to 4,000 older rows as well as its window, and tests other
    maps on some rows. From about 700 features these no longer fit the processor's cache together,
    while a scan's arrays still do.
    """
    X, y, _ = data.load(folder, "banking77")
    random = np.random.default_rng(0)
    lifted = np.cos(X @ random.normal(size=(384, 1536)) + random.uniform(0, 2 * np.pi, 1536))
    streams = {
        "banking77": (X[:10_000], y),
        "mnist5k": data.load(folder, "mnist5k")[:2],
        "synthetic": (lifted[:3000], y),
    }
    yield ["", "", "features", "rows", "accuracy", "ms a row", "scans a row"]
    for name, (X, y) in streams.items():
        scan = _scanner(X)
        for kind in (OnlineLMNN, AutoMetric):
            _predict_and_learn(kind(seed=0), X[:40], y[:40].tolist(), [])
            model, hits, costs = kind(seed=0), [], []
            for start in range(0, len(X), _TURN):
                part = X[start : start + _TURN], y[start : start + _TURN].tolist()
                turn = functools.partial(_predict_and_learn, model, *part, hits)
                costs.append((seconds(turn), seconds(scan)))
            own, scans = np.sum(costs, axis=0)
            yield [
                *(name, kind.__name__, f"{X.shape[1]:,}", f"{len(X):,}", f"{np.mean(hits):.3f}"),
                *(f"{1e3 * own / len(X):.2f}", f"{own / scans:.1f}"),
            ]


def _transform(model: object, rows: list) -> None:
    for row in rows:
        model.transform_one(row)


def transform_speed(folder: Path) -> Table:
    """Mapping a point.

    The microseconds of `transform_one` on a dict, after 1,500 rows. "Learning" has a `learn_one`
    between any two calls, as in a pipeline, and only the calls are timed. "Serving" has none.
    """
    yield ["", "features", "", "`OnlineITML`", "`OnlineRCA`", "ratio"]
    for name in ("letter", "optdigits", "banking77"):
        rows, models = data.stream(folder, name)[:2500], (OnlineITML(seed=0), OnlineRCA(seed=0))
        costs = np.zeros((len(rows), 2))
        for number, (x, y) in enumerate(rows):
            for which, model in enumerate(models):
                model.learn_one(x, y)
                costs[number, which] = seconds(functools.partial(model.transform_one, x))
        points = [x for x, _ in rows[-1000:]]
        calls = [functools.partial(_transform, model, points) for model in models]
        serving = np.min([list(map(seconds, calls)) for _ in range(3)], axis=0)
        for mode, (itml, rca) in (("learning", costs[-1000:].sum(axis=0)), ("serving", serving)):
            cells = f"{1e3 * itml:.1f}", f"{1e3 * rca:.1f}", f"{rca / itml:.1f}"
            yield [name, str(len(points[0])), mode, *cells]
