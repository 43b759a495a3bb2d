"""A sentinel among the cells, and rows that are marked as having no class."""

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_wine
from sklearn.pipeline import make_pipeline

from streamdml.batch import LDA, LMNN, NCA, SELF
from streamdml.neighbors import MetricKNN


@pytest.mark.parametrize("solver", [LMNN(random_state=0), NCA(random_state=0), LDA()], ids=repr)
def test_one_wild_cell_does_not_hide_its_column(solver):
    X = np.random.default_rng(0).normal(size=(600, 4))
    y = X[:, 2] > 0
    X[0, 2] = 999_999
    assert MetricKNN(solver).fit(X[:400], y[:400]).score(X[400:], y[400:]) > 0.9


def test_unlabelled_rows_do_not_vote_in_a_pipeline():
    X, y = load_wine(return_X_y=True)
    few = np.where(np.arange(len(y)) % 5, -1, y)
    assert make_pipeline(SELF(random_state=0), MetricKNN()).fit(X, few).score(X, y) > 0.8


@pytest.mark.parametrize("classes", [[-1, 1], [-1, 0, 1], [-2, -1, 0, 1, 2]])
def test_minus_one_is_a_class_among_signed_ones(classes):
    assert MetricKNN().fit(np.c_[classes], classes).classes_.tolist() == classes


def test_a_solver_learns_from_a_column_of_times():
    frame = pd.DataFrame({"at": pd.date_range("2026-01-01", periods=400, freq="5h")})
    is_day = frame["at"].dt.hour.between(6, 17)
    assert MetricKNN(LDA()).fit(frame[:300], is_day[:300]).score(frame[300:], is_day[300:]) > 0.9
