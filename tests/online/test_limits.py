"""A learner that has been trained holds the limits that a new one does."""

import pytest

from streamdml import AutoMetric, MetricRegressor, OnlineDANN, OnlineITML, OnlinePCA, SparseMetric
from streamdml.base import limits
from streamdml.base.model.events import Chunklet
from tests.helpers import LEARNERS, blobs, dicts, refused, trained

POINT = dicts(blobs(1)[0])[0]
KINDS = [*LEARNERS, MetricRegressor, SparseMetric]


def nested(levels):
    key = "core"
    for _ in range(levels):
        key = (key,)
    return key


TOO_LARGE = pytest.mark.parametrize(
    "key",
    [nested(limits.DEEPEST_KEY + 1), nested(5000), 10**5000, ("a", -(10**5000))],
    ids=["deep", "deeper than the stack", "long", "long within"],
)


@pytest.mark.parametrize("value", [1.0, "text"])
@pytest.mark.parametrize("kind", [OnlineITML, AutoMetric, SparseMetric])  # one for each schema
def test_a_row_of_too_many_new_names_is_refused(kind, value):
    model, row = trained(kind, 20), {f"n{n}": value for n in range(limits.MOST_FEATURES + 1)}
    with refused(model, "over the limit"):
        model.learn_one(row, 0)


@TOO_LARGE
@pytest.mark.parametrize("rows", [0, 20])
@pytest.mark.parametrize("kind", KINDS)
def test_a_key_that_could_not_be_saved_is_refused(kind, rows, key):
    model, many = trained(kind, rows), dict.fromkeys(map(str, range(50)), 1.0)
    calls = [
        lambda: model.learn_one(POINT, key),
        lambda: model.learn_one(POINT, 0, id=key),
        lambda: model.learn_one(POINT | {key: 1.0}, 0),
        lambda: model.learn_one(POINT | many | {key: 1.0}, 0),
        lambda: model.learn_many([POINT, POINT | {key: 1.0}], [0, 1]),
        lambda: model.forget([key]),
    ]
    if kind in LEARNERS and Chunklet in model.traits.takes:
        calls.append(lambda: model.learn_chunklet([POINT], group=key))
    for call in calls:
        with refused(model, "limit"):
            call()


@TOO_LARGE
def test_the_other_models_refuse_such_a_name(key):
    for model, label in [(OnlinePCA(), ()), (OnlineDANN(), (0,))]:
        with refused(model, "limit"):
            model.learn_one({key: 1.0}, *label)


@pytest.mark.parametrize("kind", [*LEARNERS, SparseMetric])
def test_the_deepest_key_is_saved(kind, tmp_path):
    model, key = kind(), nested(limits.DEEPEST_KEY)
    model.learn_one({key: 1.0}, key, id=key)
    model.save(tmp_path / "learner")
    assert kind.load(tmp_path / "learner").kneighbors({key: 1.0})[:2] == ([key], [key])


def test_a_chunklet_is_limited_in_python_too():
    model, count = trained(LEARNERS[0], 20), limits.MOST_POINTS + 1
    with refused(model, "points in a chunklet"):
        model.learn_chunklet(blobs(count)[0])
    with refused(model, "groups in differs_from"):
        model.learn_chunklet([POINT], differs_from=range(count))
