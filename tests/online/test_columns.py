"""Labels, targets, weights and ids that come as a table of one column."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from streamdml import AutoMetric, MetricRegressor, MetricTransformer, OnlineNCA, SparseMetric
from tests.helpers import blobs, dicts, refused, saved

X, Y = blobs(60)
COLUMNS = {
    "array": lambda values: np.array(values)[:, None],
    "lists": lambda values: [[value] for value in values],
    "pandas": pd.DataFrame,
    "polars": lambda values: pl.DataFrame({"v": values}),
    "pyarrow": lambda values: pa.table({"v": values}),
}


@pytest.mark.parametrize("column", COLUMNS.values(), ids=COLUMNS)
@pytest.mark.parametrize(
    ("kind", "y"),
    [(AutoMetric, Y), (SparseMetric, Y.astype(str)), (MetricRegressor, X[:, 0])],
    ids=["numbered", "named", "targets"],
)
def test_one_column_is_learned_as_its_values(kind, y, column):
    given = [y.tolist(), np.linspace(0.5, 1, 60).tolist(), [f"row{n}" for n in range(60)]]
    model, expected = kind(seed=0), kind(seed=0)
    model.learn_many(dicts(X), *map(column, given))
    expected.learn_many(dicts(X), *given)
    assert saved(model) == saved(expected)


@pytest.mark.parametrize("column", COLUMNS.values(), ids=COLUMNS)
def test_a_step_passes_over_the_gaps_in_one_column(column):
    labels = [None if n % 3 == 0 else str(label) for n, label in enumerate(Y)]
    step, expected = (MetricTransformer(OnlineNCA(seed=0)) for _ in range(2))
    step.learn_many(X, column(labels))
    expected.learn_many(X, labels)
    assert saved(step.learner) == saved(expected.learner)


def test_two_columns_are_refused():
    with refused(model := OnlineNCA(), "y must have one column, not 2"):
        model.learn_many(X, pd.DataFrame({"a": Y, "b": Y}))
    with refused(model, "row 0"):
        model.learn_many(X, np.c_[Y, Y])
