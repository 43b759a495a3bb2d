"""The parts of a refresh that bring the features' scales, and what rests on them, up to date."""

import math

import numpy as np
from numpy.typing import NDArray

from streamdml.compiled.jit import entry, inlined
from streamdml.compiled.layout import Column, Floats
from streamdml.compiled.moments import REACH, drop_old_tails

# A feature that has not varied gets this many times the widest scale. It then barely counts, yet
# the metric stays positive definite.
IDLE_SCALE = 1e3


@entry
def mark_varied(columns: Floats, out: NDArray[np.bool_]) -> None:
    for j in range(len(out)):
        out[j] = has_varied(columns, j)


@entry
def standardize(columns: Floats, out: Floats) -> None:
    """Write, in one row, the weights that divide each feature by its standard deviation."""
    for j in range(columns.shape[1]):
        spread = math.sqrt(columns[Column.VARIANCE, j]) * has_varied(columns, j)
        out[0, j] = 1 / (spread or columns[Column.SCALE, j])


@entry
def mark_restarted(columns: Floats) -> None:
    """Bring HAS_RESTARTED up to date, for a caller that needs it before `update_columns`."""
    drop_old_tails(columns)


@entry
def update_columns(columns: Floats) -> None:
    """Bring each feature's centre and scale up to date. L must follow."""
    drop_old_tails(columns)
    widest = 0.0
    for j in range(columns.shape[1]):
        spread, middle = math.sqrt(columns[Column.MOVE_VARIANCE, j]), columns[Column.MOVE_MEAN, j]
        columns[Column.SCALE, j], columns[Column.HAS_RESTARTED, j] = spread, 0
        widest = max(widest, spread if has_varied(columns, j) else 0.0)
        if columns[Column.COUNT, j]:
            # The mean, unless an outlier has dragged it away from all the other values.
            reach = REACH * spread
            center = min(max(columns[Column.MEAN, j], middle - reach), middle + reach)
            columns[Column.CENTER, j] = center
    for j in range(columns.shape[1]):
        if not has_varied(columns, j):
            columns[Column.SCALE, j] = IDLE_SCALE * widest if widest else 1.0


@entry
def typical_weight(components: Floats, columns: Floats, features: NDArray[np.bool_]) -> float:
    """Return how far one scale's step in one of `features` moves a mapped point, as an RMS."""
    total, count = 0.0, 0
    for r in range(len(components)):
        for j in range(len(features)):
            total += (components[r, j] * columns[Column.SCALE, j]) ** 2 if features[j] else 0.0
    for is_counted in features:
        count += is_counted
    return math.sqrt(total / count) if total else 1.0


@inlined
def has_varied(columns: Floats, j: int) -> bool:
    """Tell whether a feature has varied by more than rounding error."""
    rounding = max(1e-15 * abs(columns[Column.MOVE_MEAN, j]), 1e-100)
    return bool(math.sqrt(columns[Column.MOVE_VARIANCE, j]) > rounding)
