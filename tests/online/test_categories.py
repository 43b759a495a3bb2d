"""Text as categories, in dicts, frames and events."""

import json
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from river import preprocessing

from streamdml import AutoMetric, InputError, Metric, MetricRegressor, OnlineITML, OnlineNCA
from streamdml.base import limits
from streamdml.batch import LMNN, RCA
from streamdml.stream.codec import decode_event
from streamdml.stream.engine import Engine
from tests.helpers import accuracy, dicts, refused, saved

COLOURS = ["red", "green", "blue"]


def shirts(rows=300):
    """The colour alone gives the class."""
    random = np.random.default_rng(0)
    labels = random.integers(3, size=rows).tolist()
    return [
        {"size": random.normal(), "colour": COLOURS[y], "cut": "ab"[random.integers(2)]}
        for y in labels
    ], labels


POINTS, LABELS = shirts()


def test_text_is_learned_and_its_encoding_travels_in_the_metric(learner):
    model = learner(seed=0)
    assert accuracy(model, POINTS, LABELS) > 0.93
    metric = Metric.from_bytes(model.metric.to_bytes())
    assert {name: set(each) for name, each in metric.categories.items()} == {
        "colour": set(COLOURS),
        "cut": {"a", "b"},
    }
    for x in (POINTS[0], {"colour": "pink"}, {"colour": "", "size": 1}, {}):
        np.testing.assert_allclose(
            list(model.transform_one(x).values()), metric.transform(x), atol=1e-9
        )


@pytest.mark.parametrize(
    "make",
    [
        list,
        pd.DataFrame,
        pl.DataFrame,
        lambda points: pd.DataFrame(points).astype({"colour": "category"}),
        lambda points: pl.DataFrame(points).cast({"colour": pl.Categorical}),
    ],
)
def test_a_table_equals_its_rows_in_turn(make):
    one, many = OnlineNCA(seed=0), OnlineNCA(seed=0)
    for x, y in zip(POINTS, LABELS, strict=True):
        one.learn_one(x, y)
    many.learn_many(make(POINTS), LABELS)
    assert many.metric == one.metric
    assert list(many.predict_many(make(POINTS))) == LABELS


def test_events_equal_the_same_rows_in_python():
    class Lines(list):
        decode = staticmethod(decode_event)

    events = [{"type": "labeled", "x": x, "y": y} for x, y in zip(POINTS, LABELS, strict=True)]
    direct, engine = AutoMetric(seed=0), Engine(AutoMetric(seed=0), pytest.fail)
    engine.run(Lines(enumerate(json.dumps(event).encode() for event in events)))
    assert engine.counts.totals().accuracy == accuracy(direct, POINTS, LABELS)
    assert engine.model.metric == direct.metric


def test_pairs_take_categories():
    model, same = OnlineITML(seed=0), np.equal(LABELS[:150], LABELS[150:])
    model.learn_pairs(POINTS[:150], POINTS[150:], same)
    assert np.mean((model.predict_pairs(POINTS[:150], POINTS[150:]) > 0.5) == same) > 0.85


@pytest.mark.parametrize("x", [{"size": "large"}, {"size": "1,5"}, {7: "red"}])
def test_text_among_numbers_is_refused(x):
    model = OnlineNCA(seed=0)
    model.learn_many(POINTS, LABELS)
    with refused(model, "not a number"):
        model.learn_one(POINTS[0] | x, 0)


def test_digits_that_are_declared_or_stand_beside_words_are_categories():
    model = OnlineNCA(seed=0)
    for _ in range(3):  # The first "3" is a number, and a category must recur to be published.
        model.learn_one({"children": "3", "form": "complete"}, 0)
        model.learn_one({"children": "more", "form": "foster"}, 1)
        model.learn_many(pd.DataFrame({"zip": pd.Categorical(["10115", "20095"])}), [0, 1])
    assert model.metric.categories["children"] == ["more", "3"]
    assert model.metric.categories["zip"] == ["10115", "20095"]


@pytest.mark.filterwarnings("ignore:none of a point's features is known")
@pytest.mark.parametrize("others", [{}, {"size": 1.0}])
@pytest.mark.parametrize("blank", [None, "", np.nan])
def test_a_column_may_begin_empty(learner, blank, others):
    model = learner(seed=0)
    model.learn_one({"colour": blank} | others, 0)
    points = [{"colour": x["colour"]} | others for x in POINTS[:60]]
    assert accuracy(model, points, LABELS[:60]) > 0.8


def test_a_late_category_joins_and_a_saved_learner_carries_on(learner):
    model = learner(seed=0)
    model.learn_many(POINTS, LABELS)
    copy = pickle.loads(pickle.dumps(model))
    for each in (model, copy):
        each.learn_many([x | {"colour": "pink"} for x in POINTS[:30]], [3] * 30)
    assert saved(copy) == saved(model)
    assert model.predict_one(POINTS[40] | {"colour": "pink"}) == 3


@pytest.mark.parametrize("repeats", [1, 2])
def test_a_column_of_ids_is_bounded_and_gets_one_warning(repeats):
    model, (points, labels) = OnlineNCA(n_components=4, seed=0), shirts(700)
    with pytest.warns(UserWarning, match="'order' looks like ids") as caught:
        for row, (x, y) in enumerate(zip(points, labels, strict=True)):
            model.learn_one(x | {"order": f"o{row // repeats}"}, y)
    assert len(caught) == 1
    known = model.known_features.encoding.columns["order"]
    counts = len(known), len(model.metric.categories.get("order", ()))
    assert counts == ((32, 0), (limits.MOST_CATEGORIES,) * 2)[repeats - 1]


@pytest.mark.parametrize("solver", [LMNN, RCA])
def test_batch_solvers_take_frames_with_categories(solver):
    frame = pd.DataFrame(POINTS).astype({"cut": "category"})
    fitted = solver().fit(frame, LABELS)
    encoded = pd.get_dummies(frame, prefix_sep="=", dtype=float)[fitted.metric_.feature_names]
    expected = solver().fit(encoded, LABELS).transform(encoded)
    np.testing.assert_allclose(fitted.transform(frame), expected, atol=1e-6)
    np.testing.assert_allclose(fitted.metric_.transform(POINTS), expected, atol=1e-6)
    with pytest.raises(InputError, match="not a number"):
        fitted.transform(frame.assign(size="large"))


def words(rows):
    picked = np.random.default_rng(0).integers(40, size=(rows, 3))
    return [{f"w{word}": 0.5 + word / 100 for word in row} for row in picked]


def one_hot(rows):
    encoder = preprocessing.OneHotEncoder(drop_zeros=True)
    texts = [{"colour": x["colour"], "cut": x["cut"]} for x in POINTS[:rows]]
    return [encoder.learn_one(x) or encoder.transform_one(x) for x in texts]


@pytest.mark.filterwarnings("ignore:none of a point's features is known")
@pytest.mark.parametrize("make", [words, one_hot])
def test_rows_that_look_sparse_get_one_warning(make):
    model = OnlineNCA(seed=0)
    with pytest.warns(UserWarning, match="use AutoMetric or SparseMetric") as caught:
        model.learn_many(make(200), LABELS[:200])
    assert sum("look sparse" in str(each.message) for each in caught) == 1


@pytest.mark.parametrize("word", ["NA", "n/a", "?"])
def test_a_first_word_for_missing_does_not_make_categories_of_numbers(learner, word):
    model = learner(seed=0)
    model.learn_one({"size": 0.0, "age": word}, 0)
    points = [{"size": x["size"], "age": y + 0.5} for x, y in zip(POINTS, LABELS, strict=True)]
    assert accuracy(model, points, LABELS) > 0.9
    assert not model.metric.categories


def test_a_late_category_is_0_in_earlier_rows(learner):
    model = learner(seed=0, window_size=100, memory_size=200)
    model.learn_many(POINTS, LABELS)
    for _ in range(3):
        model.learn_one(POINTS[0] | {"colour": "pink"}, 3)
    for row, memory in [(299, False), (10, True)]:
        ids, _, distances = model.kneighbors(POINTS[row], memory=memory)
        assert (ids[0], distances[0]) == (row, pytest.approx(0, abs=1e-6))


@pytest.mark.parametrize("kind", [AutoMetric, OnlineNCA, MetricRegressor])
@pytest.mark.parametrize("width", [1, 4])
def test_noisy_labels_do_not_let_an_idle_category_drown_the_numbers(kind, width):
    random, model = np.random.default_rng(0), kind(seed=0)
    for x in dicts(random.normal(size=(6000, width))):
        label = (x["f0"] > 0.5) != (random.random() < 0.25)
        model.learn_one(x | {"shop": "ABC"[random.integers(3)]}, int(label))
    metric = model.metric
    weights = np.linalg.norm(metric.components, axis=0) * metric.feature_scales
    assert metric.feature_names[weights.argmax()] == "f0"
    assert model.score_one(x | {"f0": 50.0, "shop": "A"}) > 0.95
