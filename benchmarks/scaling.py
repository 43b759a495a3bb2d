"""How the cost of a row grows with the features and with the window."""

import itertools
import time
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from benchmarks.auto import hits, swapping
from benchmarks.measures import Table
from benchmarks.online import LEARNERS
from streamdml import OnlineITML, OnlineRCA
from streamdml.online.classifier import Classifier

_PERIOD = 1024  # The longest between two of a learner's refreshes, in rows.
_SETTLING = 2 * _PERIOD  # They are more frequent at first.


def feature_scaling(
    _: Path, widths: tuple[int, ...] = (256, 512, 1024, 2048, 4096), periods: int = 3
) -> Table:
    """Cost against features.

    The time of `predict_one` and `learn_one` for a row that is an array, with `n_components=16`,
    and in brackets the accuracy. The stream is synthetic: eight classes, eight informative
    features, and noise in the rest. After 2,048 rows, which fill the window of 1,000, the widths
    take turns for three periods of 1,024 rows. The time is the mean over all three, so periodic
    refreshes count. A cost that is linear in the features would give a ratio of 16.
    """
    yield ["", *(f"{width:,}" for width in widths), f"{widths[-1]:,} over {widths[0]:,}"]
    streams = [_synthetic(_SETTLING + periods * _PERIOD, width) for width in widths]
    for learner in LEARNERS:
        models = [learner(n_components=16, seed=0) for _ in widths]
        costs, cells = _steady_costs(models, streams, periods)
        yield [learner.__name__, *cells, f"{costs[-1] / costs[0]:.1f}"]


def window_scaling(
    _: Path, windows: tuple[int, ...] = (1000, 10_000, 100_000), periods: int = 4
) -> Table:
    """Cost against the window.

    [The same](#feature_scaling) at 16 features with no `n_components`, once the window is full,
    over four periods of the same rows. Filling the largest window is slow, so only two learners are
    run. A cost that is linear in the window would give ratios of 10, 10 and 100. A row scans 64
    bytes for each in the window, so a ratio jumps where the window outgrows a processor's cache.
    """
    steps = [*itertools.pairwise(range(len(windows))), (0, -1)]
    titles = (f"{windows[large]:,} over {windows[small]:,}" for small, large in steps)
    yield ["", *(f"{window:,}" for window in windows), *titles]
    X, y = _synthetic(max(*windows, _SETTLING) + periods * _PERIOD, 16)
    lengths = [max(window, _SETTLING) + periods * _PERIOD for window in windows]
    streams = [(X[-length:], y[-length:]) for length in lengths]
    for learner in (OnlineITML, OnlineRCA):
        models = [learner(window_size=window, seed=0) for window in windows]
        costs, cells = _steady_costs(models, streams, periods)
        ratios = (f"{costs[large] / costs[small]:.1f}" for small, large in steps)
        yield [learner.__name__, *cells, *ratios]


def _synthetic(rows: int, width: int) -> tuple[NDArray, NDArray]:
    return swapping(rows, informative=8, noise=width - 8, seed=0, swaps=False)


def _steady_costs(
    models: list[Classifier], streams: list[tuple[NDArray, NDArray]], periods: int
) -> tuple[NDArray, list[str]]:
    """Time the last periods of each model's stream, in turn. Return µs a row, and the cells."""
    timed = periods * _PERIOD
    for model, (X, y) in zip(models, streams, strict=True):
        model.learn_many(X[:-timed], y[:-timed])
        model.predict_one(X[0])
    costs, scores = np.zeros((2, len(models)))
    for start in range(-timed, 0, _PERIOD):
        for place, (model, (X, y)) in enumerate(zip(models, streams, strict=True)):
            began = time.perf_counter()
            right = hits(model, X[start:][:_PERIOD], y[start:][:_PERIOD])
            costs[place] += 1e6 * (time.perf_counter() - began) / timed
            scores[place] += right.sum() / timed
    return costs, [
        f"{cost:.0f} µs ({score:.2f})" for cost, score in zip(costs, scores, strict=True)
    ]
