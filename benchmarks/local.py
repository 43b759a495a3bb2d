"""The local, kernel and semi-supervised methods."""

from pathlib import Path

import numpy as np
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks import data
from benchmarks.measures import Table, seconds
from streamdml import OnlineDANN
from streamdml.batch import LFDA, SELF, Kernelized
from streamdml.neighbors import MetricKNN
from streamdml.neighbors.catalog import make_method, title
from streamdml.stream.timing import predict_then_learn

KERNEL_FORMS = ["kernel-itml", "kernel-rca", "kernel-dca", "kernel-lfda", "kernel-lmnn"]


def local(folder: Path, rows: int = 7000) -> Table:
    """Local and kernel methods.

    The splits of the [linear solvers](#solvers), but from only the first 7,000 rows of letter, with
    three neighbours. The time is for fitting and for predicting the test part, in one run.
    """
    names = ["segment", "satimage", "letter", "optdigits"]
    sets = (data.load(folder, name) for name in names)
    splits = [data.split(X[:rows], y[:rows]) for X, y, _ in sets]
    methods = [(name, {}) for name in ("multi-metric-lmnn", "dann", "svm-weighted-knn")]
    methods += [("flexible-knn", {"method": method}) for method in ("machete", "scythe")]
    yield ["", *names]
    yield ["Euclidean", *(f"{split.accuracy():.3f}" for split in splits)]
    for name, options in methods + [(name, {}) for name in KERNEL_FORMS]:
        method = make_method(name, options, seed=0)
        is_map = isinstance(method, Kernelized)
        model = make_pipeline(method, MetricKNN(n_neighbors=3)) if is_map else method
        _tried(model, splits[0])
        yield [" ".join([title(method), *options.values()]), *(_tried(model, s) for s in splits)]


def _tried(model, split: data.Split) -> str:
    scores = []
    time = seconds(lambda: scores.append(model.fit(*split[:2]).score(*split[2:])))
    return f"{scores[0]:.3f} in {time:.1f} s"


def online_dann(folder: Path) -> Table:
    """DANN on streams.

    The [stream accuracy](#accuracy) of `OnlineDANN`.
    """
    names = ["letter", "segment", "optdigits", "satimage", "elec2", "weather"]
    yield ["", *names]
    runs = [predict_then_learn(OnlineDANN(), data.stream(folder, name)) for name in names]
    yield ["accuracy", *(f"{run.accuracy:.3f}" for run in runs)]


def plain_dann(X, y, query, size, shrinkage=0.1, epsilon=1.0, rounds=1, diagonal=False):
    """Return a query's five nearest rows, by the paper's formulas as they stand."""
    offsets, identity = X - query, np.eye(X.shape[1])
    distances = np.linalg.norm(offsets, axis=1)
    for _ in range(rounds):
        near = np.argpartition(distances, size - 1)[:size]
        weights = (1 - (distances[near] / distances[near].max() / 1.001**0.5) ** 3) ** 3
        weights /= weights.sum()
        mean, within, between = weights @ X[near], 0, 0
        for label in np.unique(y[near]):
            own = y[near] == label
            rows, shares = X[near[own]], weights[own]
            center = shares @ rows / shares.sum()
            within = within + (rows - center).T * shares @ (rows - center)
            between = between + shares.sum() * np.outer(center - mean, center - mean)
        within = within * identity if diagonal else within
        within = (1 - shrinkage) * within + shrinkage * within.diagonal().mean() * identity
        values, vectors = np.linalg.eigh(within)
        root = vectors / np.sqrt(values) @ vectors.T
        metric = root @ (root @ between @ root + epsilon * identity) @ root
        distances = np.sqrt(np.sum(offsets @ metric * offsets, axis=1))
    best = np.argpartition(distances, 4)[:5]
    return best[np.argsort(distances[best])]


def few_labels(folder: Path) -> Table:
    """Few labels.

    3-NN from ten labelled rows a class, on all other rows, standardised. LFDA sees only the
    labelled rows, and SELF all. Each figure is the mean of ten draws.
    """
    yield ["", "Euclidean", "LFDA", "SELF"]
    for name in ("optdigits", "satimage", "segment", "letter"):
        yield [name, *(f"{mean:.3f}" for mean in few_label_scores(folder, name).mean(axis=0))]


def few_label_scores(folder: Path, name: str, draws: int = 10) -> np.ndarray:
    """For each draw of ten labels a class: 3-NN on the rest, by Euclidean, LFDA and SELF."""
    X, y, _ = data.load(folder, name)
    X, y, scores = StandardScaler().fit_transform(X), np.unique(y, return_inverse=True)[1], []
    for random in map(np.random.default_rng, range(draws)):
        known = np.zeros(len(y), bool)
        for label in np.unique(y):
            known[random.choice(np.flatnonzero(y == label), 10, replace=False)] = True
        split = data.Split(X[known], y[known], X[~known], y[~known])
        solvers = LFDA().fit(*split[:2]), SELF(random_state=0).fit(X, np.where(known, y, -1))
        scores.append([split.accuracy(), *(split.accuracy(each.metric_) for each in solvers)])
    return np.array(scores)
