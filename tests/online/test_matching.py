"""Probabilities that a pair is similar, and their prior."""

import numpy as np
import pytest

from streamdml import InputError, OnlineITML, SparseMetric
from tests.helpers import blobs, dicts


def judged(count, seed):
    """Pairs of which one in ten is a noisy copy."""
    random = np.random.default_rng(seed)
    A, B, similar = *random.normal(size=(2, count, 6)), random.random(count) < 0.1
    B[similar] = A[similar] + 0.6 * B[similar]
    return dicts(A), dicts(B), similar


def f1(found, truth):
    return 2 * (found & truth).sum() / (found.sum() + truth.sum())


@pytest.fixture(params=[OnlineITML, SparseMetric])
def model(request):
    model = request.param(seed=0)
    model.learn_pairs(*judged(1500, 0))
    return model


def test_the_observed_prior_gives_nearly_the_best_f1(model):
    A, B, similar = judged(1500, 1)
    chances = model.predict_pairs(A, B)
    best = max(f1(chances >= threshold, similar) for threshold in chances)
    assert (
        f1(chances > 0.5, similar) > best - 0.05 > f1(model.predict_pairs(A, B, 0.5) > 0.5, similar)
    )
    assert chances[3] == pytest.approx(model.predict_pair(A[3], B[3], prior="observed"))


def test_a_prior_multiplies_the_odds(model):
    A, B, _ = judged(20, 1)
    even, rare = model.predict_pairs(A, B, 0.5), model.predict_pairs(A, B, prior=0.1)
    np.testing.assert_allclose(rare / (1 - rare), even / (1 - even) / 9)


@pytest.mark.parametrize("prior", [0, 1.0, -0.1, np.nan, "half", None])
def test_a_bad_prior_is_refused(prior):
    with pytest.raises(InputError, match="prior must be"):
        OnlineITML().predict_pair([1], [2], prior=prior)


def test_labelled_rows_leave_a_calibration_from_pairs_alone():
    model, (A, B, _) = OnlineITML(learning_rate=0, seed=0), judged(50, 1)
    model.learn_pairs(*judged(1500, 0))
    before = model.predict_pairs(A, B)
    model.learn_many(judged(300, 2)[0], blobs(300)[1])
    np.testing.assert_allclose(model.predict_pairs(A, B), before, atol=0.03)
