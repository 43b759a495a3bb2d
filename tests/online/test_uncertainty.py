"""Intervals, novelty, and rows that are far from all others. The rows are synthetic."""

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from streamdml import AutoMetric, InputError, MetricRegressor, OnlineITML, OnlineNCA, SparseMetric
from tests.helpers import blobs, dicts, waves


@pytest.mark.parametrize("vote", ["auto", 5])
@pytest.mark.parametrize(("delay", "coverage"), [(0, 0.8), (50, 0.8), (0, 0.5)])
def test_intervals_cover_their_share_and_widen_with_the_noise(vote, delay, coverage):
    random, model, bounds = np.random.default_rng(0), MetricRegressor(vote, seed=0), []
    X = random.normal(size=(3000, 2))
    y = X[:, 0] + np.where(is_noisy := X[:, 1] > 0, 1, 0.1) * random.normal(size=3000)
    for row, x in enumerate(X):
        bounds.append(model.predict_interval_one(x, coverage))
        if row >= delay:
            model.learn_one(X[row - delay], y[row - delay])
    assert bounds[0] == (-np.inf, np.inf)
    (low, high), y, is_noisy = np.transpose(bounds[500:]), y[500:], is_noisy[500:]
    assert np.mean((low <= y) & (y <= high)) == pytest.approx(coverage, abs=0.03)
    assert (high - low)[is_noisy].mean() > 2 * (high - low)[~is_noisy].mean()


def test_a_far_row_gets_an_interval_as_wide_as_the_targets():
    (X, y), model = waves(1000), MetricRegressor(seed=0)
    model.learn_many(X, y)
    low, high = model.predict_interval_one(1000 * X[0])
    assert np.mean((low <= y) & (y <= high)) >= 0.79


@pytest.mark.parametrize("coverage", [0, 1, 80, np.nan, "most"])
def test_a_bad_coverage_is_refused(coverage):
    with pytest.raises(InputError, match="coverage"):
        MetricRegressor().predict_interval_one({"a": 1}, coverage)


@pytest.mark.parametrize("kind", [AutoMetric, OnlineNCA, MetricRegressor])
def test_novelty_is_even_for_ordinary_rows_and_high_for_others(kind):
    (X, y), model = blobs(4000), kind(seed=0)
    assert model.score_one(X[0]) == 0
    model.learn_many(X[:3000], y[:3000])
    usual = np.array([model.score_one(x) for x in X[3000:]])
    odd = [model.score_one(x) for x in X[3000:3100] + 6 * np.eye(6)[np.arange(100) % 6] - 30]
    assert np.mean(usual > 0.95) == pytest.approx(0.05, abs=0.03)
    assert roc_auc_score([0] * 1000 + [1] * 100, [*usual, *odd]) > 0.8
    assert model.score_one(X[2999]) == 0


def test_texts_of_other_words_are_novel():
    words, model = np.random.default_rng(0).integers(60, size=(2000, 5)), SparseMetric(seed=0)
    texts = [dict.fromkeys(each.tolist(), 1.0) for each in words]
    model.learn_many(texts[:1500], words[:1500, 0] % 3)
    assert 0.01 < np.mean([model.score_one(text) > 0.95 for text in texts[1500:]]) < 0.09
    assert model.score_one({0: 1.0, 100: 1.0, 101: 1.0, 102: 1.0}) > 0.95


@pytest.mark.parametrize("kind", [AutoMetric, SparseMetric])
def test_a_row_far_from_all_gets_the_classes_shares(kind):
    (X, y), model = blobs(1000), kind(seed=0)
    rows = [dict(enumerate(x)) for x in X]
    model.learn_many(rows, y := y == 0)
    far = {"unknown": 1.0} if kind is SparseMetric else dict(enumerate(1000 * X[0]))
    assert model.predict_proba_one(far)[True] == pytest.approx(y.mean(), abs=0.07)


@pytest.mark.parametrize("vote", ["auto", 5])
def test_a_recurring_code_for_a_missing_target_has_no_say(vote):
    (X, y), random = waves(2500), np.random.default_rng(0)
    coded = np.where(random.random(2500) < 0.1, random.choice([-999, 9999], 2500), y)
    errors = []
    for targets in (y, coded):
        (model := MetricRegressor(vote, seed=0)).learn_many(X[:2000], targets[:2000])
        errors.append(np.std(model.predict_many(X[2000:]) - y[2000:]))
    assert errors[1] < 1.1 * errors[0]


def test_a_rare_far_target_counts_if_the_features_foretell_it():
    (X, y), model = waves(2500), MetricRegressor(seed=0)
    is_rare = np.arange(2500) % 50 == 0
    X, y = np.c_[X, is_rare], np.where(is_rare, 999, y)
    model.learn_many(X[:2000], y[:2000])
    assert np.median(model.predict_many(X[2000::50])) > 900


@pytest.mark.parametrize("kind", [AutoMetric, OnlineITML, MetricRegressor])
@pytest.mark.parametrize("text", [{}, {"note": "the same few words in every single row"}])
@pytest.mark.filterwarnings("ignore:.*(unknown|known feature)")
def test_a_row_with_no_known_field_gets_the_trivial_answer_and_not_the_mean_rows(kind, text):
    model, X = kind(seed=0), np.random.default_rng(0).normal(size=(600, 2))
    y = (np.hypot(*X.T) < 0.7).astype(int)  # The rare class is in the middle.
    for x, label in zip(dicts(X), y.tolist(), strict=True):
        model.learn_one(x | text, label)
    blank, middle = {"f0": None, "f1": np.nan}, {"f0": 0.0, "f1": 0.0}
    usual = pytest.approx(y.mean()) if kind is MetricRegressor else 0
    assert model.predict_one(blank) == model.answer(blank)["prediction"] == usual
    assert list(model.predict_many([blank, middle])) == [usual, pytest.approx(1, abs=0.1)]
    assert model.score_one(blank) == 1
    if kind is MetricRegressor:
        assert model.predict_interval_one(blank) == (0, 1)
    else:
        shares = model.predict_proba_one(blank)
        assert shares[1] == pytest.approx(y.mean())
        assert model.predict_proba_many([blank]).tolist() == [list(shares.values())]


def test_rows_that_are_all_missing_can_be_a_class_of_their_own():
    model = AutoMetric(seed=0)
    for number in range(200):
        model.learn_one(*(({"a": number, "b": 1}, "read") if number % 5 else ({"a": None}, "lost")))
    assert model.predict_one({"a": None}) == "lost"
