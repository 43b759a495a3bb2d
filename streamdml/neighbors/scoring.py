"""Held-out 3-NN accuracy or RMSE of a method, and of the distances that it has to beat."""

import time
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.base import clone
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor

from streamdml.base.metric import central_point
from streamdml.base.validation.values import Floats
from streamdml.batch.base import Map, fit_evidence, map_points
from streamdml.batch.evidence import NONE, Evidence, Partition
from streamdml.neighbors.local import LocalKNN

Mask = NDArray[np.bool_]

VOTERS = 3


class Score(NamedTuple):
    """The measure on one fold, and the time that the method took."""

    value: float
    seconds: float


def measure_of(evidence: Evidence) -> str:
    return "rmse" if len(evidence.targets) else "accuracy"


def folds(evidence: Evidence, count: int, seed: int) -> list[Mask]:
    """Return a mask of the test rows for each fold of the labelled rows. Classes are stratified."""
    labels = np.zeros_like(evidence.labels) if len(evidence.targets) else evidence.labels
    fold_of_row = np.full(len(labels), NONE)
    rows = Partition(labels, np.random.default_rng(seed)).rows
    fold_of_row[rows] = np.arange(len(rows)) % count
    return [fold_of_row == fold for fold in range(min(count, len(rows)))]


def method_score(
    method: Map | LocalKNN, evidence: Evidence, names: list[str] | None, test: Mask
) -> Score:
    """Fit a copy of `method` without the rows of `test`, and score it on them."""
    rest, copy, X = evidence.without(test), clone(method), evidence.points
    start = time.perf_counter()
    if isinstance(method, LocalKNN):
        copy.fit(rest.points, rest.labels)
        # It does its work as it predicts, so that is timed too.
        accuracy = float(copy.score(X[test], evidence.labels[test]))
        return Score(accuracy, time.perf_counter() - start)
    fit_evidence(copy, rest, names)
    seconds = time.perf_counter() - start
    return Score(_measured(map_points(copy, X), evidence, test), seconds)


def euclidean_score(evidence: Evidence, test: Mask, *, standardize: bool) -> Score:
    # The rounding of a large mean would give a constant column a spread.
    points = evidence.points - central_point(evidence.points[~test])
    spreads = points[~test].std(axis=0)
    scales = np.where(spreads > 0, spreads, 1) if standardize else 1
    centred = (points - points[~test].mean(axis=0)) / scales
    return Score(_measured(centred, evidence, test), 0.0)


def _measured(Z: Floats, evidence: Evidence, test: Mask) -> float:
    labels, y = evidence.labels, evidence.targets
    if len(y):
        regressor = KNeighborsRegressor(min(VOTERS, (~test).sum())).fit(Z[~test], y[~test])
        return float(np.sqrt(np.mean(np.square(regressor.predict(Z[test]) - y[test]))))
    train = ~test & (labels != NONE)
    knn = KNeighborsClassifier(min(VOTERS, train.sum())).fit(Z[train], labels[train])
    return float(np.mean(knn.predict(Z[test]) == labels[test]))
