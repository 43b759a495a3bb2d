"""Awkward data that must just work, and bad data that must be refused."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from streamdml import InputError, Metric, OnlineITML, OnlineRCA
from tests.helpers import (
    LEARNERS,
    SINGLE,
    STEPWISE,
    accuracy,
    assert_positive_definite,
    blobs,
    dicts,
    predictions,
    refused,
    trained,
)

X, Y = blobs()


def altered(rows, column, value):
    table = X.copy()
    table[rows, column] = value
    return table


AWKWARD = {
    "constant columns": np.c_[X, np.zeros(600), np.full(600, 1e9)],
    "collinear columns": np.c_[X, X[:, -1], X[:, -1] - 2 * X[:, -2]],
    "a timestamp": np.c_[X, 1.7e18 + 1e9 * np.arange(600)],
    "a column that wakes late": np.c_[X, 1e12 * X[:, 0][::-1] * (np.arange(600) > 300)],
    "a column that is nearly always 0": np.c_[X, np.arange(600) % 97 == 0],
    "missing values": altered(slice(None, None, 3), 0, np.nan),
    "a column that is always missing": altered(slice(None), 0, np.nan),
    "an outlier among the noise": altered(100, 0, 1e149),
    "duplicate rows": np.repeat(X[:300], 2, axis=0),
}


@pytest.mark.parametrize("case", AWKWARD)
def test_awkward_tables(learner, case):
    model = learner(seed=0)
    labels = np.repeat(Y[:300], 2) if case == "duplicate rows" else Y
    # AutoMetric serves raw distance until then, and needs some rows to see that it has failed.
    is_caught_out = (learner.__name__, case) == ("AutoMetric", "a column that wakes late")
    assert accuracy(model, AWKWARD[case], labels) > (0.85 if is_caught_out else 0.87)
    assert_positive_definite(model.metric)


@pytest.mark.parametrize("rank", [None, 2])
@pytest.mark.parametrize("units", [1e-9, 1e12, [1e-9, 1e12, 1, 1e-3, 1e12, 1e-9]])
@pytest.mark.parametrize("learner", SINGLE)  # They do to AutoMetric's raw Euclidean distance.
def test_units_and_offsets_do_not_matter(learner, units, rank):
    plain = predictions(learner(seed=0, n_components=rank), X, Y)
    scaled = predictions(learner(seed=0, n_components=rank), (X + 1e6) * units, Y)
    assert np.mean(np.equal(plain, scaled)) > 0.99


@pytest.mark.parametrize("learner", STEPWISE)
@pytest.mark.parametrize("row", [0, 1, 5, 10, 11, 100])
def test_an_outlier_does_not_flatten_a_useful_feature(learner, row):
    assert accuracy(learner(), altered(row, -1, -1e30), Y) > 0.87


def test_a_batch_in_which_features_appear_equals_its_rows(learner):
    points = dicts(X)
    for x in points[:100]:
        del x["f5"]
    one, many = learner(seed=0), learner(seed=0)
    predictions(one, points, Y)
    many.learn_many(points, Y)
    assert many.metric == one.metric


def test_pairs_in_which_features_appear_equal_single_pairs():
    first, second = [{"a": 1}, {"a": 2}, {"a": 4, "b": 1}], [{"a": 3}, {"c": 1}, {"a": 0, "b": 5}]
    one, many = OnlineITML(seed=0), OnlineITML(seed=0)
    for a, b in zip(first, second, strict=True):
        one.learn_pair(a, b, distance=2)
    many.learn_pairs(first, second, distance=2)
    assert many.metric == one.metric


def test_labels_must_be_a_column(learner):
    model = learner()
    with refused(model, "y must be a series"):
        model.learn_many(X, "kind")


@pytest.mark.parametrize("table", [[{"F0": 1}], pd.DataFrame(X)], ids=["dict", "frame"])
def test_points_with_no_known_feature_get_a_warning(learner, table):
    with pytest.warns(UserWarning, match="none of a point's features is known"):
        trained(learner).predict_many(table)


def test_one_column(learner):
    assert accuracy(learner(), dicts(X[:, -1:]), Y % 2) > 0.93


def test_more_columns_than_rows(learner):
    table, labels = blobs(40, noise=200)
    model = learner()
    model.learn_many(table, labels)
    assert model.predict_many(table).tolist() == labels.tolist()
    assert_positive_definite(model.metric)


@pytest.mark.parametrize("labels", [np.zeros(600), np.arange(600)], ids=["one class", "singletons"])
def test_nothing_to_contrast(learner, labels):
    model = learner()
    model.learn_many(X, labels)
    assert model.predict_one(X[7]) == labels[7]
    assert_positive_definite(model.metric)


def test_identical_points_teach_nothing():
    model = OnlineITML(init=Metric(np.eye(6)))
    model.learn_pair(X[0], X[0], False)
    model.learn_pair(X[0], X[0], distance=3)
    model.learn_triplet(X[0], X[1], X[0])
    model.learn_chunklet([X[0], X[0]])
    np.testing.assert_array_equal(model.metric.components, np.eye(6))


@pytest.mark.parametrize("rank", [None, 3])
def test_features_appear_and_disappear(learner, rank):
    table, labels = blobs(2000)
    points = dicts(table)
    for x in points[:300]:
        del x["f4"], x["f5"]
    for x in points[600:]:
        del x["f0"]
    model = learner(n_components=rank, seed=0)
    model.learn_many(points[:1700], labels[:1700])
    assert accuracy(model, points[1700:], labels[1700:]) > 0.87


def test_keys_of_any_type(learner):
    keys = [3, "3", ("a", 1), 2.5, None, frozenset([1])]
    assert accuracy(learner(), [dict(zip(keys, x, strict=True)) for x in X], Y) > 0.87


@pytest.mark.parametrize("missing", [None, np.nan, np.float32("nan"), pd.NA])
def test_missing_is_as_absent(learner, missing):
    absent, marked = trained(learner), trained(learner)
    x = dicts(X)[0]
    marked.learn_one(x | {"f4": missing}, 1)
    del x["f4"]
    absent.learn_one(x, 1)
    assert marked.metric == absent.metric


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ("tall", "'tall', not a number"),
        ([1, 2], r"\[1, 2\], not a number"),
        (1j, "1j, not a number"),
        (-np.inf, "infinite"),
        (np.float32("inf"), "infinite"),
        (1e200, ".* too large"),
        pytest.param(10**5000, ".* too large", id="huge"),
    ],
)
def test_a_bad_value_is_refused_by_its_features_name(learner, value, message):
    good = dicts(X)[0]
    # To a learner that has had no number there, a word is a category.
    for model in (
        trained(learner, 1) if message.startswith("'tall") else learner(),
        trained(learner),
    ):
        for bad in (good | {"f2": value}, {"new": 1} | good | {"f2": value}):
            with refused(model, f"feature 'f2' is {message}"):
                model.learn_one(bad, "new label")
            with refused(model, "row 1: feature 'f2'"):
                model.learn_many([good, bad], [0, 1])
            with refused(model, "feature 'f2'"):
                model.predict_one(bad)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((X[0, :5], 0), "length 5 does not fit the 6 features"),
        ((X[:1], 0), "a dict or a 1-D vector"),
        ((None, 0), "a dict or a 1-D vector"),
        ((sparse.csr_array(X[:1]), 0), "toarray"),
        (({"a": 1}, 0), "'a' is unknown.*plain vectors"),
        ((altered(0, 3, np.inf)[0], 0), "feature 3 is infinite"),
        ((X[0], None), "label is missing"),
        ((X[0], np.nan), "label is missing"),
        ((X[0], ["a"]), "not hashable"),
        ((X[0], 0, -1.0), "a weight must"),
        ((X[0], 0, 1, {}), "the id"),
    ],
)
def test_a_bad_row_is_refused(learner, arguments, message):
    model = learner()
    model.learn_many(X[:20], Y[:20])
    with refused(model, message):
        model.learn_one(*arguments)


@pytest.mark.parametrize(
    "option",
    [
        {"n_neighbors": 0},
        {"window_size": 1.5},
        {"n_components": True},
        {"seed": -1},
        {"init": "metric.safetensors"},
        {"learning_rate": np.nan},
        {"forgetting": 1},
        {"ridge": 0},
    ],
)
def test_a_bad_option_is_refused_by_name(option):
    (name,) = option
    with pytest.raises(InputError, match=name):
        (OnlineRCA if name in ("forgetting", "ridge") else OnlineITML)(**option)


@pytest.mark.parametrize("point", [np.ones(20_000), dict.fromkeys(range(20_000), 1.0)])
def test_too_many_features_point_to_n_components(learner, point):
    model = learner()
    tracemalloc.start()
    with refused(model, "20,000 features.*n_components"):
        model.learn_one(point, 0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20e6

    model = learner(n_components=4)
    model.learn_one(point, 0)
    assert model.metric.components.shape == (4, 20_000)


values = st.none() | st.floats(-1e150, 1e150) | st.sampled_from([0, 1, 1e-300, 1e150, -1e150])
points = st.dictionaries(st.sampled_from("abcd"), values)
events = st.tuples(
    st.sampled_from(["label", "similar", "dissimilar", "distance", "triplet", "chunklet"]),
    st.lists(points, min_size=3, max_size=3),
    st.integers(0, 2),
    st.sampled_from([1, 1, 1, 0, 1e-300, 1e100]),
)


@pytest.mark.filterwarnings("ignore:none of a point's features", "ignore:these rows look sparse")
@pytest.mark.parametrize("learner", LEARNERS)
@given(st.lists(events, max_size=30), st.none() | st.integers(1, 3), st.integers(1, 30))
def test_no_accepted_evidence_breaks_a_model(learner, events, rank, repeats):
    model = learner(window_size=10, n_components=rank, seed=0)
    for kind, (a, b, c), number, w in events * repeats:
        teach, arguments, options = {
            "label": (model.learn_one, (a, number), {}),
            "similar": (model.learn_pair, (a, b, True), {}),
            "dissimilar": (model.learn_pair, (a, b, False), {}),
            "distance": (model.learn_pair, (a, b), {"distance": number}),
            "triplet": (model.learn_triplet, (a, b, c), {}),
            "chunklet": (model.learn_chunklet, ([a, b, c],), {"group": number}),
        }[kind]
        try:
            teach(*arguments, **options, w=w)
        except InputError as error:
            assert "cannot learn from" in str(error)
    assert np.isfinite(model.metric.components).all()
    for _, (a, b, _), _, _ in events:
        shares = model.predict_proba_one(a)
        assert not shares or sum(shares.values()) == pytest.approx(1)
        assert 0 <= model.predict_pair(a, b) <= 1
