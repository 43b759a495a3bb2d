"""Features that do not recur cost nothing for long, and real ones join."""

import copy

import numpy as np
import pandas as pd
import pytest

from streamdml import AutoMetric, OnlineITML, OnlineRCA
from streamdml.base.model.protocol import blank_like
from tests.helpers import LEARNERS, after_a_round, blobs, dicts, refused, saved, trained

X, LABELS = blobs(1000)
POINTS, NAMES = dicts(X), tuple(f"f{j}" for j in range(6))


def junk(count, start=0):
    return {f"junk{number}": float(number) for number in range(start, start + count)}


def names(model):
    return tuple(model.metric.feature_names)


@pytest.mark.parametrize("learner", LEARNERS)
def test_an_event_with_thousands_of_new_keys_teaches_as_if_it_had_none(learner):
    model, usual = trained(learner, window_size=100), trained(learner, window_size=100)
    model.learn_one(POINTS[0] | junk(3000), 0)
    usual.learn_one(POINTS[0], 0)
    assert model.metric.to_bytes() == usual.metric.to_bytes()
    for each in (model, usual):
        each.learn_many(POINTS[:200], LABELS[:200])
    assert saved(model) == saved(usual)


@pytest.mark.parametrize("options", [{}, {"n_components": 3}, {"n_components": 7}])
@pytest.mark.parametrize("learner", LEARNERS)
def test_an_id_as_a_key_leaves_no_feature_and_a_real_one_still_joins(learner, options):
    model = learner(seed=0, window_size=100, **options)
    for row, (x, y) in enumerate(zip(POINTS, LABELS, strict=True)):
        model.learn_one(x | junk(1, row) | ({"real": row % 3} if row >= 500 else {}), y)
        assert model.known_features.width <= 6 + 9
        if row == 501:
            assert model.known_features.names == (*NAMES, "real")
    assert names(model) == model.known_features.names == (*NAMES, "real")
    assert np.mean(model.predict_many(POINTS[:200]) == LABELS[:200]) > 0.8


@pytest.mark.parametrize("learner", LEARNERS)
def test_junk_in_the_first_event_is_soon_dropped(learner):
    model = learner(seed=0)
    model.learn_one(junk(100) | POINTS[0], 0)
    model.learn_many(POINTS[:6], LABELS[:6])
    assert model.known_features.names == NAMES


def test_a_few_new_features_join_at_once_and_many_when_they_recur():
    model = trained(OnlineITML)
    model.learn_one(POINTS[0] | junk(2), 0)
    assert (model.known_features.width, names(model)) == (8, NAMES)
    model.learn_one(POINTS[0] | junk(50), 0)
    assert len(names(model)) == 8
    model.learn_pair(POINTS[0] | junk(50), POINTS[1], True)
    assert len(names(model)) == 56


def test_an_established_feature_stays_however_long_it_is_missing():
    model = OnlineITML(window_size=10)
    model.learn_many([x | {"old": 1, "empty": None} for x in POINTS[:16]], LABELS[:16])
    model.learn_many(POINTS, LABELS)
    assert names(model) == (*NAMES, "old", "empty")


def test_a_frames_new_columns_join_as_they_would_row_by_row():
    model, usual, rows = (
        trained(OnlineITML),
        trained(OnlineITML),
        [x | junk(50) for x in POINTS[:3]],
    )
    rows[2]["f0"] = None
    model.learn_many(pd.DataFrame(rows).convert_dtypes(), [0, 1, 2])
    usual.learn_many(rows, [0, 1, 2])
    assert len(names(model)) == 56 and model.metric.to_bytes() == usual.metric.to_bytes()


def test_a_bad_value_is_refused_even_under_a_name_that_would_only_wait():
    model = trained(OnlineITML)
    with refused(model, "'colour'"):
        model.learn_one(POINTS[0] | junk(50) | {"colour": [1]}, 0)
    with refused(model, "n_components"):
        model.learn_many([POINTS[0] | junk(1), *[POINTS[0] | junk(3000)] * 2], [0, 1, 2])


@pytest.mark.parametrize("learner", LEARNERS)
def test_dropping_a_feature_keeps_the_distances_on_the_others(learner):
    model = trained(learner, 2000, window_size=100)
    for row in range(3):
        model.learn_one(POINTS[row] | {"stray": row}, LABELS[row])
    model.learn_many(POINTS[:200], LABELS[:200])
    before = model.metric
    model.learn_one(POINTS[0], LABELS[0], w=1e-9)
    assert (before.feature_names[-1], names(model)) == ("stray", NAMES)
    assert np.allclose(model.metric.matrix, before.matrix[:6, :6], atol=0.06 * before.matrix.max())
    model.roll_back_to(before)
    assert np.allclose(model.metric.matrix, before.matrix[:6, :6])


@pytest.mark.parametrize("learner", LEARNERS)
def test_a_batch_and_a_resume_are_exact_while_features_come_and_go(learner):
    points = [x | junk([0, 1, 0, 0, 20][row % 5], row // 7) for row, x in enumerate(POINTS[:60])]
    points += POINTS[60:400]
    whole, resumed = learner(seed=0, window_size=50), learner(seed=0, window_size=50)
    whole.learn_many(points, LABELS[:400])
    for row, x in enumerate(points):
        resumed.learn_one(x, LABELS[row])
        resumed = copy.deepcopy(resumed) if row % 9 == 0 else resumed
    assert names(whole) == NAMES and saved(whole) == saved(resumed)


def test_auto_gets_its_euclidean_candidates_back():
    model = trained(AutoMetric, n_components=6, window_size=100)
    model.learn_one(POINTS[0] | junk(1), 0)
    assert "standardized" not in model.scores
    model.learn_many(POINTS, LABELS)
    assert model.scores["standardized"] > 0.8


@pytest.mark.parametrize("learner", [OnlineITML, OnlineRCA, AutoMetric])
def test_a_group_takes_on_only_established_features(learner):
    model, other = trained(learner), trained(learner)
    other.learn_many([x | {"real": row} for row, x in enumerate(POINTS[:20])], LABELS[:20])
    other.learn_one(POINTS[0] | junk(3), 0)
    after_a_round(model, other)
    merged = blank_like(model)
    merged.merger().merge([each.merger().summarize() for each in (model, other)])
    assert names(merged) == (*NAMES, "real") and "junk0" not in names(model)
