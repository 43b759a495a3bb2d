import copy
import hashlib
import json
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
import safetensors
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.spatial.distance import cosine, mahalanobis

from streamdml import InputError, Metric

numbers = st.floats(-1e3, 1e3)
scalars = st.text() | st.integers() | st.floats(allow_nan=False, allow_infinity=False)
names = scalars | st.booleans() | st.tuples(scalars, st.tuples(st.booleans()))


@st.composite
def metrics(draw):
    rank, width = draw(st.integers(1, 5)), draw(st.integers(1, 5))
    return Metric(
        draw(arrays(float, (rank, width), elements=numbers)),
        draw(arrays(float, width, elements=numbers)),
        draw(st.none() | st.lists(names, min_size=width, max_size=width, unique=True)),
        feature_scales=draw(st.none() | arrays(float, width, elements=numbers)),
        events=draw(st.integers(0, 2**60)),
    )


@pytest.fixture
def metric():
    return Metric([[1, 2, 0], [0, 1, 3]], [1, 1, 1], ["b", "a", "c"])


@given(metrics(), st.data())
def test_axioms(metric, data):
    a, b, c = data.draw(arrays(float, (3, len(metric.center)), elements=numbers))
    assert metric.distance(a, a) == 0
    assert metric.distance(a, b) == metric.distance(b, a) >= 0
    assert metric.distance(a, c) <= metric.distance(a, b) + metric.distance(b, c) + 1e-6
    mapped = np.linalg.norm(metric.transform(a) - metric.transform(b))
    assert metric.distance(a, b) == pytest.approx(mapped, abs=1e-6)


@given(metrics())
def test_bytes_give_back_the_same_metric(metric):
    loaded = Metric.from_bytes(metric.to_bytes())
    assert loaded == metric
    assert hash(loaded) == hash(metric)
    assert repr(loaded.feature_names) == repr(metric.feature_names)  # repr tells 1 from True
    assert loaded.to_bytes() == metric.to_bytes()


def test_distances_agree_with_scipy():
    L, A, B = np.random.default_rng(0).normal(size=(3, 4, 4))
    metric = Metric(L)
    expected = np.array([[mahalanobis(a, b, L.T @ L) for b in B] for a in A])
    np.testing.assert_allclose(metric.matrix, L.T @ L)
    np.testing.assert_allclose(metric.pairwise(A, B), expected)
    np.testing.assert_allclose(metric.distance(A, B), np.diag(expected))
    np.testing.assert_allclose(metric.squared_distance(A[0], B), expected[0] ** 2)


@pytest.mark.parametrize("make", [list, pd.DataFrame, pl.DataFrame])
def test_tables_are_matched_by_name(metric, make):
    table = make(
        [{"note": "x", "c": 2.0, "a": 3, "b": 4}, {"note": "y", "c": None, "a": 1, "b": 2}]
    )
    np.testing.assert_array_equal(metric.transform(table), [[7, 5], [1, 0]])


@pytest.mark.parametrize(
    "point",
    [{"b": 4}, {"b": 4, "a": None, "c": np.nan}, [4, None, np.nan], pd.Series({"c": 1, "b": 4})],
)
def test_a_missing_value_is_the_centers(metric, point):
    assert metric.transform(point).tolist() == [3, 0]


def test_a_large_offset_costs_no_precision():
    assert Metric([[1 / 3]]).distance([1.7e15], [1.7e15 + 3]) == 1


def test_normalize_gives_cosine_distance():
    metric = Metric(np.eye(3), normalize=True)
    assert metric.squared_distance([1, 2, 3], [-5, 0, 9]) == pytest.approx(
        2 * cosine([1, 2, 3], [-5, 0, 9])
    )
    with pytest.raises(InputError, match="length zero"):
        metric.transform([0, 0, 0])


@pytest.mark.parametrize(
    ("points", "message"),
    [
        ({"a": "1.5 kg"}, "'a' is '1.5 kg', not a number"),
        ([1, "x", 3], "'a' is 'x'"),
        (np.array([[1, 2, 3], [1, 2, np.inf]]), "row 1: feature 'c' is infinite"),
        ([1, 2], "length 2 does not fit the 3 features"),
        ([[1, 2, 3], [1, 2]], "row 1: a vector of length 2"),
        (pd.DataFrame({"a": [1.0, 1e200]}), "'a' is 1e.200, too large"),
        (pl.DataFrame({"a": ["one"]}), "'a' is 'one'"),
        (pd.DataFrame({"x": [1]}), "none of the columns"),
        ("abc", "a point is a dict"),
    ],
)
def test_bad_points_are_refused(metric, points, message):
    with pytest.raises(InputError, match=message):
        metric.transform(points)


@pytest.mark.parametrize(
    "arguments",
    [([1, 2],), ([[np.nan]],), ([[1]], [0, 0]), ([[1, 1]], None, "aa"), ([[1]], None, "ab")],
)
def test_bad_parts_are_refused(arguments):
    with pytest.raises(InputError):
        Metric(*arguments)


@pytest.mark.parametrize(
    "copied", [lambda m: m, copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))]
)
def test_immutable(metric, copied):
    metric = copied(metric)
    with pytest.raises(ValueError, match="read-only"):
        metric.components[0, 0] = 9
    with pytest.raises(AttributeError):
        metric.center = None


def test_the_file_is_as_documented(metric, tmp_path):
    path = tmp_path / "metric.safetensors"
    metric.save(path)
    with safetensors.safe_open(path, "np") as file:
        assert sorted(file.keys()) == ["center", "components"]
        np.testing.assert_array_equal(file.get_tensor("components"), metric.components)
        values = json.loads(file.metadata()["streamdml"])
    checksum = values.pop("checksum")
    blank = path.read_bytes().replace(checksum.encode(), b"0" * 64, 1)
    assert hashlib.sha256(blank).hexdigest() == checksum
    assert values == {
        "events": 0,
        "feature_names": ["b", "a", "c"],
        "feature_scales": None,
        "format_version": 3,
        "kind": "mahalanobis",
        "learner": None,
        "normalize": False,
        "sparse": False,
    }
