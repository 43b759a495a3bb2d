"""AutoMetric, against Euclidean distance. It has the plain vote of five rows here."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from benchmarks import data
from benchmarks.measures import Table
from benchmarks.online import SMALL, STREAMS
from benchmarks.yardstick import euclideans
from streamdml import AutoMetric, OnlineITML


def hits(model: Any, X: NDArray, y: NDArray) -> NDArray:
    """Predict, then learn, row by row."""
    right = []
    for x, label in zip(X, y.tolist(), strict=True):
        right.append(model.predict_one(x) == label)
        model.learn_one(x, label)
    return np.array(right)


def with_noise(X: NDArray, y: NDArray, share: float, seeds: int = 5) -> tuple[float, float, int]:
    """Return the gain on the better Euclidean distance, the standard error, and most switches."""
    scores, switches = [], []
    for seed in range(seeds):
        random, model = np.random.default_rng(seed), AutoMetric(5, seed=seed)
        noisy = np.where(random.random(len(y)) < share, random.choice(np.unique(y), len(y)), y)
        scores.append([hits(each, X, noisy).mean() for each in (model, *euclideans())])
        switches.append(model.counts["switches"])
    ours, *theirs = np.mean(scores, axis=0)
    best = max(theirs)
    return ours - best, np.sqrt(best * (1 - best) / len(y) / seeds), max(switches)


def auto_noise(folder: Path, rows: int = 5000) -> Table:
    """Noisy labels.

    Some or all labels are replaced by random ones, in at most the first 5,000 rows of each set.
    Each cell is `AutoMetric` less the better Euclidean distance, in points, as the mean of five
    seeds, with the binomial standard error of that mean. Beside it are the most switches in any one
    run.
    """
    yield ["", "30% random", "most switches", "all random", "most switches"]
    for name in [*STREAMS[:7], *SMALL]:  # The wide ones would take many minutes.
        X, y, _ = data.load(folder, name)
        cells = [name]
        for share in (0.3, 1):
            gain, error, switches = with_noise(X[:rows], y[:rows], share)
            cells += [f"{100 * gain:+.2f} ± {100 * error:.2f}", str(switches)]
        yield cells


def auto_constraints(folder: Path, count: int = 20_000) -> Table:
    """Choosing without labels.

    As for the [single learners](#constraints), drawn at random, but only 5,000 from isolet1. In
    brackets is the map that was served at the end. A chunklet is an anchor and its near
    partner. `AutoMetric` serves what wins on the evidence, and so can still lose in 3-NN accuracy.
    """
    yield ["", "Euclidean", "from pairs", "from triplets", "from chunklets"]
    for name in ["letter", "isolet1", "segment", "optdigits", "satimage"]:
        split = data.split(*data.load(folder, name)[:2])
        models = [AutoMetric(5, seed=0) for _ in range(3)]
        drawn = count // 4 if name == "isolet1" else count
        models[0].learn_pairs(*split.pairs(drawn))
        for anchor, near, far in zip(*split.triplets(drawn), strict=True):
            models[1].learn_triplet(anchor, near, far)
            models[2].learn_chunklet([anchor, near])
        cells = (f"{split.accuracy(model.metric):.3f} ({model.leader})" for model in models)
        yield [name, f"{split.accuracy():.3f}", *cells]


def swapping(
    rows: int, informative: int, noise: int, seed: int, *, swaps: bool = True
) -> tuple[NDArray, NDArray]:
    """Eight classes. Halfway, the informative features and some of the others change places."""
    random = np.random.default_rng(seed)
    y, X = random.integers(8, size=rows), random.normal(size=(rows, informative + noise))
    X[:, :informative] += 2 * random.normal(size=(8, informative))[y]
    X /= X.std(axis=0)
    if swaps:
        X[rows // 2 :] = X[rows // 2 :, ::-1]
    return X, y


def auto_drift(folder: Path, seeds: int = 5) -> Table:
    """Drift.

    A synthetic stream of eight classes, whose four informative features change places with noise
    features after 10,000 rows. The figures are the accuracy over the three windows of 1,000 rows
    before that, and over each one after, as the mean of five seeds.
    """
    yield ["", "", "before", *(f"window {number}" for number in range(1, 5))]
    for informative, noise in ((4, 4), (4, 28)):
        models = {
            "AutoMetric": lambda: AutoMetric(5, seed=0),
            "with no detector": lambda: AutoMetric(5, drift_detector=None, seed=0),
            "OnlineITML": lambda: OnlineITML(seed=0),
        }
        streams = [swapping(20_000, informative, noise, seed) for seed in range(seeds)]
        problem = f"{informative} of {informative + noise} features"
        for name, make in models.items():
            runs = [hits(make(), X[:14_000], y[:14_000]) for X, y in streams]
            windows = np.mean(runs, axis=0).reshape(14, -1).mean(axis=1)
            yield [problem, name, *(f"{s:.3f}" for s in (windows[7:10].mean(), *windows[10:]))]


def periodic_solves(folder: Path, rows: int = 7000) -> Table:
    """Periodic solves.

    `AutoMetric`'s [stream accuracy](#accuracy) with a solve every 500 rows, over at most the first
    7,000 rows of each set. A solver can cost accuracy, as a result that wins by chance is served
    for a while.
    """
    solvers = [None, "itml", "lmnn", "nca"]
    yield ["", *(solver or "no solver" for solver in solvers)]
    for name in ["letter", "segment", "optdigits", "satimage", "weather", "outdoor"]:
        X, y, _ = data.load(folder, name)
        models = (AutoMetric(5, solver=solver, solve_every=500, seed=0) for solver in solvers)
        yield [name, *(f"{hits(model, X[:rows], y[:rows]).mean():.3f}" for model in models)]
