"""Synthetic data, and ways to drive and compare models."""

import contextlib
import pickle

import numpy as np
import pytest

from streamdml import InputError, OnlineITML, OnlineLMNN, OnlineNCA, OnlineRCA

STEPWISE = [OnlineITML, OnlineLMNN, OnlineNCA]
LEARNERS = [*STEPWISE, OnlineRCA]


def blobs(rows=600, noise=4, seed=0):
    """Four classes at the corners of a square in the last two columns, after `noise` others."""
    random = np.random.default_rng(seed)
    y = random.integers(4, size=rows)
    X = random.normal(size=(rows, noise + 2))
    X[:, -2:] += 4 * np.array([[0, 0], [0, 1], [1, 0], [1, 1]])[y]
    return X, y


def dicts(X):
    return [{f"f{j}": value for j, value in enumerate(row)} for row in X.tolist()]


def predictions(model, points, labels):
    """Predict, then learn, row by row."""
    predicted = []
    for x, y in zip(points, labels, strict=True):
        predicted.append(model.predict_one(x))
        model.learn_one(x, y)
    return predicted


def accuracy(model, points, labels):
    return np.mean(
        [p == y for p, y in zip(predictions(model, points, labels), labels, strict=True)]
    )


def trained(learner, rows=200, **options):
    model = learner(seed=0, **options)
    X, y = blobs(rows)
    model.learn_many(dicts(X), y)
    return model


def assert_positive_definite(metric):
    """Scaled to a unit diagonal first, so that the features' units do not matter."""
    lengths = np.linalg.norm(metric.components, axis=0)
    assert np.linalg.svd(metric.components / lengths, compute_uv=False).min() > 1e-7


@contextlib.contextmanager
def refused(model, match):
    """Expect an InputError that leaves `model` as it was."""
    before = pickle.dumps(model)
    with pytest.raises(InputError, match=match):
        yield
    assert pickle.dumps(model) == before


def as_csv(X, y):
    """A clean table with columns f0, f1, ... and then `kind`."""
    header = [*(f"f{j}" for j in range(X.shape[1])), "kind"]
    rows = [[*map(repr, x), f"c{label}"] for x, label in zip(X.tolist(), y, strict=True)]
    return "".join(",".join(row) + "\n" for row in [header, *rows])
