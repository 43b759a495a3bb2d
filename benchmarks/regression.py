"""Regression: `MetricRegressor` against River's regressors, and MLKR against metric-learn's."""

import functools
import statistics
from pathlib import Path

import numpy as np
import pandas as pd
from river import forest, neighbors
from sklearn.neighbors import KNeighborsRegressor

from benchmarks import data, peer_runs
from benchmarks.measures import Table, exact_baselines, seconds
from benchmarks.predictions import LONGEST, UNSCORED
from streamdml import Metric, MetricRegressor
from streamdml.batch import MLKR
from streamdml.stream.timing import Rows, scored


def _river_best(folder: Path) -> pd.Series:
    table = pd.read_csv(folder / "river_reference.csv").dropna(subset="rmse_over_std")
    return table.groupby("stream").rmse_over_std.min()


def _errors(learner: MetricRegressor, rows: Rows) -> dict[str, float]:
    """What `streamdml learn` would report, but for the first rows."""
    with exact_baselines():
        scored(learner, rows[:UNSCORED])
        return scored(learner, rows[UNSCORED:]).errors()


def regression(folder: Path) -> Table:
    """Against River's regressors.

    `MetricRegressor` predicts and then learns each of a stream's first 10,000 rows, from dicts.
    RMSE leaves out the first 100. River's figure is the best of its k-NN and its two forests for
    that stream, measured once in the same way with River 0.27, over the target's standard
    deviation.

    The next three columns are RMSE over River's best. "Euclidean" is the same vote and memory on
    standardised features, so the gap to it is what the metric earns. "Repeat" predicts the previous
    target. The last column is for the plain vote of five: its RMSE under the learned metric, over
    that under standardised Euclidean distance.
    """
    yield ["", "River's best", "`MetricRegressor`", "Euclidean", "repeat", "plain vote"]
    lines = []
    for name, best in _river_best(folder).items():
        rows = data.stream(folder, name)[:LONGEST]
        y = np.array([target for _, target in rows], np.float64)
        voted, plain = (_errors(MetricRegressor(vote, seed=0), rows) for vote in ("auto", 5))
        repeat = np.sqrt(np.mean(np.diff(y)[UNSCORED - 1 :] ** 2))
        ratios = np.array([voted["rmse"], voted["euclidean_vote_rmse"], repeat]) / (best * y.std())
        lines.append([best, *ratios, plain["rmse"] / plain["baseline_rmse"]])
        yield [name.removeprefix("reg_"), *(f"{figure:.3f}" for figure in lines[-1])]
    yield ["geometric mean", *(f"{figure:.3f}" for figure in np.exp(np.log(lines).mean(axis=0)))]


def _estimate(model: object, rows: Rows, errors: list[float]) -> None:
    for x, y in rows:
        errors.append((model.predict_one(x) or 0.0) - y)
        model.learn_one(x, y)


def regression_speed(folder: Path) -> Table:
    """The speed of `MetricRegressor`.

    The time to predict and then learn a row, on those of [these streams](#regression) that have 8
    to 21 features. River's k-NN is `KNNRegressor` with `LazySearch` over 1,000 rows, with no
    scaler, and AMF is its `AMFRegressor`. The three take turns for 250 rows each. In brackets is
    the RMSE over the target's standard deviation.
    """
    yield ["", "features", "µs a row", "k-NN", "AMF", "times k-NN's rate", "times AMF's"]
    for name in _river_best(folder).index:
        rows = data.stream(folder, name)[:LONGEST]
        if not 8 <= len(rows[0][0]) <= 21:
            continue
        _estimate(MetricRegressor(), rows[:50], [])
        knn = neighbors.KNNRegressor(engine=neighbors.LazySearch(window_size=1000))
        models = MetricRegressor(seed=0), knn, forest.AMFRegressor(seed=0)
        costs, errors = np.zeros(3), ([], [], [])
        for start in range(0, len(rows), 250):
            for place, model in enumerate(models):
                part = rows[start : start + 250]
                costs[place] += seconds(functools.partial(_estimate, model, part, errors[place]))
        rmse = np.sqrt(np.square(errors)[:, UNSCORED:].mean(axis=1)) / np.std([y for _, y in rows])
        cells = map("{:.0f} ({:.2f})".format, 1e6 * costs / len(rows), rmse)
        ratios = (f"{ratio:.1f}" for ratio in costs[1:] / costs[0])
        yield [name.removeprefix("reg_"), str(len(rows[0][0])), *cells, *ratios]


def mlkr_peer(folder: Path) -> Table:
    """Batch MLKR against metric-learn's.

    Of 2,000 random rows, or all if they are fewer, 70% are fitted, with standardised features. The
    figure is the held-out RMSE of 5-NN, over the target's standard deviation. Both solvers have
    their defaults. The peer is metric-learn 0.7, run once with a limit of 90 seconds, and our time
    is the median of three fits after a warm-up.
    """
    yield ["", "Euclidean", "`MLKR`", "the peer", "seconds", "the peer's seconds", "times as fast"]
    for name in ("concrete", "kin8nm", "california", "cpu_act", "elevators", "power_plant"):
        X, y, _ = data.load(folder, f"reg_{name}")
        chosen = np.random.default_rng(0).permutation(len(y))[:2000]
        split, solver = (
            data.split(X[chosen], (y[chosen] - y.mean()) / y.std()),
            MLKR(random_state=0),
        )
        times = [seconds(functools.partial(solver.fit, split.X, split.y)) for _ in range(4)]
        ours, (metric, theirs) = (
            statistics.median(times[1:]),
            peer_runs.fit("metric_learn_mlkr", split, 90),
        )
        errors = [
            _held_out(split, each) for each in (Metric(np.eye(X.shape[1])), solver.metric_, metric)
        ]
        over = "" if metric else "over "
        yield [name, *errors, f"{ours:.2g}", f"{over}{theirs:.3g}", f"{over}{theirs / ours:.0f}"]


def _held_out(split: data.Split, metric: Metric | None) -> str:
    if metric is None:
        return "ran out of time"
    knn = KNeighborsRegressor().fit(metric.transform(split.X), split.y)
    errors = knn.predict(metric.transform(split.X_test)) - split.y_test
    return f"{np.sqrt(np.mean(errors**2)):.3f}"
