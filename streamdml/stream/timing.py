"""Timing a classifier on a stream, for comparisons with River's k-NN."""

import time
from collections.abc import Sequence
from typing import Any, NamedTuple

from river import neighbors, preprocessing

from streamdml.base.model.counts import Counts
from streamdml.base.model.events import Labeled
from streamdml.base.model.outputs import Scored
from streamdml.base.model.protocol import Model

Rows = Sequence[tuple[dict[Any, Any], Any]]


class Timing(NamedTuple):
    """A classifier's accuracy and speed on a stream."""

    accuracy: float
    rows_per_second: float


def river_knn(*, scaled: bool) -> Any:
    """Return River's fastest k-NN at our defaults. Its scaler costs speed, and adds accuracy."""
    knn = neighbors.KNNClassifier(n_neighbors=5, engine=neighbors.LazySearch(window_size=1000))
    return preprocessing.StandardScaler() | knn if scaled else knn


def predict_then_learn(model: Any, rows: Rows) -> Timing:
    """Time progressive validation. Unlike in River's, a row with no prediction counts as wrong."""
    correct, start = 0, time.perf_counter()
    for x, y in rows:
        correct += model.predict_one(x) == y
        model.learn_one(x, y)
    return Timing(correct / len(rows), len(rows) / (time.perf_counter() - start))


def scored(model: Model, rows: Sequence[tuple[Any, Any]]) -> Counts:
    """Apply labelled rows, and return the counts that `streamdml learn` would report."""
    counts = Counts(events=len(rows))
    add = counts.add_number if model.traits.takes_numbers else counts.add_label
    for number, (x, y) in enumerate(rows):
        for output in model.apply(Labeled(x, y), number):
            if type(output) is Scored:
                add(output)
    return counts
