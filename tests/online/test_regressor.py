"""`MetricRegressor`, on synthetic rows."""

import copy
import itertools
import pickle
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from river import checks, linear_model, preprocessing

from streamdml import AutoMetric, InputError, MetricRegressor, MetricTransformer, OnlineNCA
from streamdml.compiled import mlkr
from streamdml.online.learner import core_of
from tests.helpers import dicts, interrupted, predictions, refused, saved, saved_learning, waves

FORMATS = Path(__file__).parents[1] / "formats"
X, Y = waves(2000)
POINTS = dicts(X)


def errors(y=Y, *arguments, points=POINTS, **options):
    return predictions(MetricRegressor(*arguments, seed=0, **options), points, y) - y


def rmse(errors, start=1000):
    return np.sqrt(np.mean(np.square(errors[start:])))


def trained(rows=200, *arguments, **options):
    model = MetricRegressor(*arguments, seed=0, **options)
    model.learn_many(POINTS[:rows], Y[:rows])
    return model


USUAL = 0.2  # a bound on the RMSE, where the noise has 0.1 and the targets about 1


@pytest.mark.parametrize(
    "model", [MetricRegressor(), MetricRegressor(5), MetricTransformer(MetricRegressor())], ids=str
)
def test_rivers_checks_pass_with_nothing_waived(model):
    assert not model._unit_test_skips()
    checks.check_estimator(model)


@pytest.mark.parametrize("rank", [None, 3])
def test_the_metric_and_the_vote_each_cut_the_error(rank):
    plain = rmse(errors(Y, 5, n_components=rank))
    assert plain < 0.5 * rmse(errors(Y, 5, learning_rate=0))
    assert rmse(errors(n_components=rank)) < min(plain, USUAL)


def test_the_plain_vote_is_the_weighted_mean_of_its_neighbours():
    model = MetricRegressor(4, seed=0)
    weights = np.random.default_rng(0).uniform(0.5, 2, 300)
    model.learn_many(POINTS[:300], Y[:300], weights)
    ids, targets, distances = model.kneighbors(POINTS[400])
    assert targets == Y[ids].tolist()
    expected = np.average(targets, weights=weights[ids] / distances)
    assert model.predict_one(POINTS[400]) == pytest.approx(expected, abs=1e-4)


def test_the_step_follows_the_gradient_of_the_squared_error():
    random = np.random.default_rng(0)
    near, usual = random.uniform(0.5, 1.5, (4, 20)), np.array([300, 100.0, 100.0])
    squares = near[mlkr.SQUARES] = np.sort(near[mlkr.SQUARES])
    mlkr.differentiate(near, 20, 2.0, usual)

    def loss(logs):
        share = (np.exp(logs[:10]).mean() / squares[:10].mean()) ** mlkr.THROUGH_TEMPERATURE
        temperature = mlkr.TEMPERATURE * squares[:10].mean() * share
        weights = near[mlkr.WEIGHTS] * np.exp(-np.exp(logs) / temperature)
        return (2 - np.average(near[mlkr.TARGETS], weights=weights)) ** 2 / 2 / usual[1]

    steps = 1e-6 * np.eye(20)
    slopes = [(loss(np.log(squares) + h) - loss(np.log(squares) - h)) / 2e-6 for h in steps]
    np.testing.assert_allclose(near[mlkr.SLOPES], slopes, rtol=1e-4, atol=1e-10)


def test_a_map_that_euclidean_distance_beats_is_drawn_back_to_it():
    y = np.square(X).sum(axis=1)

    def late_error(stretch, learning_rate):
        model = MetricRegressor(5, learning_rate=learning_rate, seed=0)
        model.learn_many(X[:100], y[:100])
        core_of(model).restart(model.metric.components * np.geomspace(1, stretch, X.shape[1]))
        return np.std((predictions(model, X[100:], y[100:]) - y[100:])[-1000:])

    euclidean, stretched = late_error(1, 0.0), late_error(30, 0.0)
    drawn_back = late_error(30, 1e-6)  # Steps this short could not do it.
    assert stretched > 1.1 * euclidean
    assert drawn_back < (euclidean + stretched) / 2


def test_a_target_in_time_order_is_followed():
    walk = np.random.default_rng(0).normal(size=2000).cumsum()
    assert rmse(errors(walk)) < 1.1 * rmse(np.diff(walk))


@pytest.mark.parametrize(("scale", "offset"), [(1e-9, 0), (1e12, 0), (1, 1e12), (-1e90, 0)])
def test_the_targets_unit_and_origin_do_not_matter(scale, offset):
    assert rmse(errors(scale * Y + offset) / scale) == pytest.approx(rmse(errors()), rel=0.05)


@pytest.mark.parametrize("vote", ["auto", 5])
@pytest.mark.parametrize("value", [0.0, 0.1, 1e12])
def test_a_constant_target_is_predicted_exactly(vote, value):
    assert not errors(np.full(300, value), vote, points=POINTS[:300])[1:].any()


@pytest.mark.parametrize("y", [np.exp(2 * Y), np.maximum(Y - np.quantile(Y, 0.95), 0)])
def test_a_heavy_tail_and_mostly_zeros_are_learned(y):
    found = errors(y)
    assert rmse(found) < 0.6 * y.std() and (found + y).min() >= 0


@pytest.mark.parametrize("vote", ["auto", 5])
@pytest.mark.parametrize(("row", "value"), [(0, 1e12), (5, -1e100), (12, 999), (900, 1e12)])
def test_one_outlier_target_does_no_lasting_harm(vote, row, value):
    y = Y.copy()
    y[row] = value
    found, start = errors(y, vote), max(row + 1, 500)
    assert rmse(found, start) < 1.1 * rmse(errors(Y, vote), start)


def test_a_new_level_is_not_taken_for_an_outlier():
    assert rmse(errors(Y + 1e6 * (np.arange(2000) > 300), window_size=200), 1700) < 2 * USUAL


@pytest.mark.parametrize("y", [None, np.nan, np.inf, 1e101, 10**400, "1.5", "cheap", [1, 2], 1j])
def test_a_bad_target_is_refused(y):
    model = trained(30)
    with refused(model, "target"):
        model.learn_one(POINTS[0] | {"new": 1}, y)
    with refused(model, "row 1.*target"):
        model.learn_many(POINTS[:2], [1.0, y])


def test_any_kind_of_number_is_a_target():
    model = MetricRegressor(1)
    assert model.predict_one({"a": 0}) == 0 and model.predict_many([{"a": 0}]).tolist() == [0]
    for a, y in enumerate([1, True, np.float32(2.5), Decimal("3.5"), np.array([4])]):
        model.learn_one({"a": a}, y)
    assert model.predict_many(pd.DataFrame({"a": range(5)})).tolist() == [1, 1, 2.5, 3.5, 4]


def test_categories_and_missing_values():
    kinds = np.random.default_rng(0).integers(3, size=600)
    points = [
        {"kind": "abc"[k], "size": x if x > -1 else None}
        for k, x in zip(kinds, X[:, 0], strict=False)
    ]
    assert rmse(errors(10.0 * kinds, points=points), 100) < 0.5


def test_it_explains_and_forgets():
    model = trained(100, window_size=40)
    text = model.debug_one(POINTS[3])
    assert float(text.split()[1]) == pytest.approx(model.predict_one(POINTS[3]))
    assert "local fits" in text and text.splitlines()[3].split()[:2] == ["3", str(Y[3])]
    model.forget([3, 90])
    assert set(model.kneighbors(POINTS[3], 100, memory=True).ids) == set(range(100)) - {3, 90}
    assert Y[3].tobytes() not in saved(model) and Y[4].tobytes() in saved(model)
    model.forget(range(100))
    assert model.predict_one(POINTS[0]) == 0


def test_it_is_a_step_before_another_regressor():
    step = MetricTransformer(MetricRegressor(n_components=2, seed=0))
    pipeline = step | preprocessing.StandardScaler() | linear_model.LinearRegression()
    y = X[:, 0] - X[:, 1]
    assert rmse(predictions(pipeline, POINTS, y) - y) < 0.3 * y.std()


@pytest.mark.parametrize("options", [{}, {"n_neighbors": 3}, {"n_components": 2}])
@pytest.mark.parametrize("cut", [0, 12, 45, 700])
def test_a_loaded_regressor_carries_on_exactly(cut, options, tmp_path):
    model = trained(cut, window_size=300, **options)
    model.save(tmp_path / "model")
    loaded, rest = MetricRegressor.load(tmp_path / "model"), (POINTS[cut:1100], Y[cut:1100])
    assert predictions(loaded, *rest) == predictions(model, *rest)
    assert saved(loaded) == saved(model)
    assert saved_learning(model) == saved_learning(trained(1100, window_size=300, **options))


@pytest.mark.slow
def test_an_interrupt_at_any_line_leaves_the_rows_before_it_learned():
    start, whole, seen = trained(10), trained(16), set()
    for line in itertools.count(0, 11):
        model = copy.deepcopy(start)
        if not interrupted(lambda: model.learn_many(POINTS[10:16], Y[10:16]), line):  # noqa: B023
            break
        seen.add(done := model.metric.events)
        model.learn_many(POINTS[done:16], Y[done:16])
        assert saved(model) == saved(whole)
    assert seen >= set(range(10, 16))


@pytest.mark.slow
def test_a_solvers_better_map_is_taken_also_after_a_resume():
    model = trained(600, 5, learning_rate=0, solver="mlkr", solve_every=500)
    both = model, pickle.loads(pickle.dumps(model))
    for each in both:
        found = predictions(each, POINTS[600:990], Y[600:990]) - Y[600:990]
        # The result comes after 150 rows, and then has to win its tests.
        assert rmse(found, 200) < 0.6 * rmse(found[:150], 0)
        assert each.report().to_json()["switches"] == 1
        each.close()
    assert saved(both[0]) == saved(both[1])


@pytest.mark.parametrize(("kind", "solver"), [(MetricRegressor, "lmnn"), (AutoMetric, "mlkr")])
def test_a_solver_for_the_other_task_is_refused(kind, solver):
    with pytest.raises(InputError, match="MLKR is the solver for MetricRegressor"):
        kind(solver=solver)


def test_a_classifier_says_once_that_fractions_look_like_regression():
    model = OnlineNCA(seed=0)
    predictions(model, POINTS[:100], np.arange(100.0))
    with pytest.warns(UserWarning, match="like regression: use MetricRegressor") as caught:
        predictions(model, POINTS[:100], Y[:100])
    assert len(caught) == 1


def test_its_format_opens():
    """It was made by `trained(60, window_size=40)`."""
    model = MetricRegressor.load(FORMATS / "MetricRegressor-2.safetensors")
    assert model.kneighbors(POINTS[5], 1, memory=True) == ([5], [Y[5]], [0])
    assert rmse(predictions(model, POINTS[60:], Y[60:]) - Y[60:]) < 2 * USUAL


def test_a_new_level_is_followed_better_than_by_the_previous_target():
    random = np.random.default_rng(0)
    rows = random.normal(size=(1500, 4))
    y = rows[:, 0] + random.normal(0, 0.1, 1500) + 100 * (np.arange(1500) >= 1000)
    errors = predictions(MetricRegressor(seed=0), rows, y) - y
    assert np.abs(errors[1100:]).mean() < np.abs(np.diff(y[1100:])).mean()


def estimates_made_early(y, delay):
    model, found = MetricRegressor(seed=0), []
    for row in range(len(y)):
        found.append(model.predict_one({"t": row}))
        if row >= delay:
            model.learn_one({"t": row - delay}, y[row - delay])
    return np.array(found)


@pytest.mark.parametrize("slope", [0.01, -0.01])
def test_late_estimates_follow_a_trend_beyond_the_targets_that_it_has(slope):
    y = slope * np.arange(2000) + np.random.default_rng(0).normal(0, 0.1, 2000)
    assert rmse(estimates_made_early(y, 100) - y, 1000) < 0.2  # Its latest label is 1 off.


def test_an_amount_that_runs_out_gets_no_negative_estimate():
    assert estimates_made_early(np.maximum(1000.0 - np.arange(1500), 0), 100).min() == 0
