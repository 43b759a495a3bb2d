"""Held-out 3-NN accuracy of a solver, and of the distances that it has to beat."""

import dataclasses
import time
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.base import clone
from sklearn.neighbors import KNeighborsClassifier

from streamdml.batch.base import Solver
from streamdml.batch.evidence import NONE, Evidence, Partition, Rows
from streamdml.metric import Metric

Mask = NDArray[np.bool_]


class Score(NamedTuple):
    accuracy: float
    seconds: float


def folds(labels: Rows, count: int, seed: int) -> list[Mask]:
    """Deal the labelled rows, class by class, into test sets."""
    fold_of_row = np.full(len(labels), NONE)
    rows = Partition(labels, np.random.default_rng(seed)).rows
    fold_of_row[rows] = np.arange(len(rows)) % count
    return [fold_of_row == fold for fold in range(min(count, len(rows)))]


def solver_score(solver: Solver, evidence: Evidence, names: list[str] | None, test: Mask) -> Score:
    """Fit a copy of `solver` without the rows of `test`."""
    rest = evidence.without(test)
    start = time.perf_counter()
    metric = clone(solver)._fit_named(rest, names).metric_
    seconds = time.perf_counter() - start
    return Score(_accuracy(metric, evidence, test), seconds)


def euclidean_score(evidence: Evidence, test: Mask, *, standardize: bool) -> Score:
    spreads = evidence.points[~test].std(axis=0)
    scales = np.where(spreads > 0, spreads, 1) if standardize else 1
    centred = (evidence.points - evidence.points[~test].mean(axis=0)) / scales
    return Score(_accuracy(None, dataclasses.replace(evidence, points=centred), test), 0.0)


def _accuracy(metric: Metric | None, evidence: Evidence, test: Mask) -> float:
    Z = evidence.points if metric is None else metric.transform(evidence.points)
    train, labels = ~test & (evidence.labels != NONE), evidence.labels
    knn = KNeighborsClassifier(min(3, train.sum())).fit(Z[train], labels[train])
    return float(np.mean(knn.predict(Z[test]) == labels[test]))
