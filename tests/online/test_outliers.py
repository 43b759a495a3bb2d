"""No few events, however far out, do lasting harm."""

import functools

import numpy as np
import pytest
from river import datasets

from streamdml import OnlineITML, OnlineRCA
from streamdml.base import limits
from streamdml.base.model.events import Chunklet, Triplet
from streamdml.compiled.layout import Column
from streamdml.online.learner import core_of
from tests.helpers import LEARNERS, SINGLE, accuracy, blobs, dicts, saved, takes, trained

pytestmark = pytest.mark.slow

WINDOW, BEFORE, AFTER, SCORED = 300, 1000, 3000, 3000
X, LABELS = blobs(BEFORE + AFTER + SCORED, noise=6)
POINTS = dicts(X)


def outcome(learner, points, outlying=(), **options):
    """Return the accuracy ten windows after the `outlying` events, and the model."""
    model = learner(window_size=WINDOW, seed=0, **options)
    for place, (x, y) in enumerate(zip(points[:-SCORED], LABELS, strict=False)):
        for event in [event for at, event in outlying if at == place]:
            event(model)
        model.learn_one(x, y)
    return accuracy(model, points[-SCORED:], LABELS[-SCORED:]), model


@functools.cache
def clean(learner):
    return outcome(learner, POINTS)


def outlying_point(random):
    point = dict(POINTS[random.integers(BEFORE)])
    for name in random.choice(list(point), random.integers(4)):
        point[str(name)] = random.choice([999999, -1e149, 1e-300, 1.7e9, 30, 100, None])
    junk = random.choice([0, 0, 1, 5, 80])
    return point | {f"junk{random.integers(100)}": random.normal() * 1e6 for _ in range(junk)}


def outlying_event(random, model):
    a, b, c = (outlying_point(random) for _ in range(3))
    w = random.choice([1, 1, 1.7e9, 1e100, 1e-100])
    label = random.choice(np.array([0, 1, "junk", 2.5, -1], object))
    events = [lambda model: model.learn_one(a, label, w)] * 3
    if takes(model, Triplet):
        events.append(lambda model: model.learn_triplet(a, b, c, w))
    if takes(model, Chunklet):
        events.append(lambda model: model.learn_chunklet([a, b, c], w))
        events.append(lambda model: model.learn_pair(a, b, True, w=w))
    if takes(model, Triplet) and takes(model, Chunklet):
        events.append(lambda model: model.learn_pair(a, b, distance=w, w=w))
    return events[random.integers(len(events))]


@pytest.mark.filterwarnings("ignore:none of a point's features is known")
@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("learner", LEARNERS)
def test_ten_windows_after_any_few_events_all_is_as_without_them(learner, seed):
    random, (expected, usual) = np.random.default_rng(seed), clean(learner)
    start = [0, 5, 100, BEFORE - 50][seed % 4]
    places = start + random.integers([1, 50][seed // 4 % 2], size=5)
    outlying = [(place, outlying_event(random, usual)) for place in places]
    score, model = outcome(learner, POINTS, outlying)
    assert score >= expected - 0.005
    assert len(saved(model)) <= 2 * len(saved(usual))
    # A row's cost follows from these.
    assert model.metric.components.shape == usual.metric.components.shape
    assert len(model.predict_proba_one(POINTS[0])) <= 2 * 4


@pytest.mark.parametrize(("factor", "offset"), [(1e-3, 0), (1e3, 0), (0.1, 0), (1, 1e6), (1.8, 32)])
@pytest.mark.parametrize("column", [0, -1])
@pytest.mark.parametrize("learner", LEARNERS)
def test_a_change_of_unit_is_followed(learner, column, factor, offset):
    changed = X.copy()
    changed[BEFORE:, column] = factor * X[BEFORE:, column] + offset
    assert outcome(learner, dicts(changed))[0] >= clean(learner)[0] - 0.005


@pytest.mark.parametrize("learner", LEARNERS)
def test_outliers_leave_the_scales_and_the_baseline_as_they_were(learner):
    spoiled, usual = trained(learner, 500), trained(learner, 500)
    point = dict.fromkeys(usual.metric.feature_names)
    for value in range(999_995, 1_000_000):
        spoiled.learn_one(point | {"f5": value}, 0)
    moments = slice(Column.COUNT, Column.MOVE_VARIANCE + 1)
    before, after = (core_of(each).embedding.columns[moments] for each in (usual, spoiled))
    assert np.array_equal(after, before)


@pytest.mark.parametrize("usual", [1e-3, 1.0, 1e4])
@pytest.mark.parametrize("learner", LEARNERS)
def test_an_event_counts_for_at_most_twenty_usual_ones(learner, usual):
    def metric_after(times):
        model = learner(seed=0, window_size=50)
        model.learn_many(X[:5000], LABELS[:5000], usual)
        if takes(model, Triplet):
            model.learn_triplet(X[0], X[0] + 3, X[0] + [0.1] * 8, times * usual)
        else:
            model.learn_pair(X[0], X[0] + 3, True, w=times * usual)
        model.learn_many(X[:600], LABELS[:600], usual)
        return model.metric.components

    assert np.array_equal(metric_after(21), metric_after(1e30))
    if usual <= 1 and learner in SINGLE:  # A step has a bound of its own.
        assert not np.array_equal(metric_after(1), metric_after(21))


def test_classes_that_do_not_recur_are_dropped_and_the_others_keep_their_sums():
    model, usual = OnlineRCA(window_size=100), OnlineRCA(window_size=100)
    for row in range(2000):
        model.learn_one(X[row], f"junk{row}")
        assert len(core_of(model).head.labels) <= 700
    for each in (model, usual):
        each.learn_many(X[:2000], LABELS[:2000])
    assert len(model.predict_proba_one(X[0])) <= 64
    assert np.allclose(model.metric.matrix, usual.metric.matrix, rtol=0.05, atol=0.01)
    assert np.mean(model.predict_many(X[-500:]) == usual.predict_many(X[-500:])) > 0.99


@pytest.mark.parametrize("learner", LEARNERS)
def test_a_real_class_joins_after_more_junk_labels_than_the_limit(learner, monkeypatch):
    monkeypatch.setattr(limits, "MOST_CLASSES", 120)
    model = learner(window_size=100, seed=0)
    model.learn_many(X[:500], range(500))
    model.learn_one(X[500], "real")
    assert model.predict_one(X[500]) == "real"
    assert [model.predict_one(x) for x in X[450:500]] == list(range(450, 500))
    assert len(model.predict_proba_one(X[0])) <= 120


def test_a_class_that_was_common_outlives_a_long_absence():
    model = OnlineITML(window_size=100)
    model.learn_many(X[:100], range(100))
    model.learn_many(X[:200], ["common"] * 200)
    model.learn_many(X[:5000], np.arange(5000) % 80)
    assert "common" in model.predict_proba_one(X[0]) and 90 not in model.predict_proba_one(X[0])


@pytest.mark.parametrize("learner", LEARNERS)
def test_equal_rows_vote_equally(learner):
    rows = list(datasets.Phishing())
    model, learned = learner(5, seed=0), learner("auto", seed=0)
    for x, y in rows:
        learned.learn_one(x, y)
        model.learn_one(x, y)
    for number, (x, _) in enumerate(rows[:30]):
        point = x | {"age_of_domain": 0.3 + number / 100}
        for label in (True, True, True, False):
            model.learn_one(point, label)
            learned.learn_one(point, label)
        assert learned.predict_one(point) is True
        assert model.predict_proba_one(point)[True] == pytest.approx(0.75, abs=0.02)
