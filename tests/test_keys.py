"""Labels, ids and groups that hash by identity."""

import enum
from collections import namedtuple

import numpy as np
import pandas as pd
import pytest

from streamdml import InputError, MetricTransformer, OnlineDANN, OnlineITML, OnlineRCA
from streamdml.base.validation.evidence import checked_label
from streamdml.batch import DCA, LDA, SELF, Kernelized
from streamdml.neighbors import DANN, MetricKMeans, MetricKNN
from tests.helpers import blobs, refused, saved

X, Y = blobs(60)


class Boxed:
    """It compares by value and hashes by identity."""

    def __init__(self, value):
        self.value = value

    def __eq__(self, other):
        return self.value == getattr(other, "value", other)

    def __hash__(self):
        return id(self)


class Tensor(Boxed):
    """A stand-in for PyTorch's."""

    @property
    def shape(self):
        return np.shape(self.value)

    def item(self):
        if np.size(self.value) != 1:
            raise RuntimeError("a Tensor with several elements cannot be converted to Scalar")
        return np.asarray(self.value).item()


class Stock(enum.Enum):
    item = 1
    shape = 2


class Constant:
    def item(self):
        return 0


class Identical:
    def __eq__(self, other):
        return self is other

    __hash__ = object.__hash__


WRAPPERS = {
    "tensor": Tensor,
    "tensor of one": lambda value: Tensor([value]),
    "0-d array": np.array,
    "array of one": lambda value: np.array([value]),
}


@pytest.fixture(params=WRAPPERS)
def wrap(request):
    return WRAPPERS[request.param]


def objects(values):
    return np.fromiter(values, dtype=object)


def test_a_learner_unwraps_labels_and_ids(learner, wrap):
    expected, one, many = (learner(seed=0) for _ in range(3))
    expected.learn_many(X, Y, ids=range(100, 160))
    many.learn_many(X, list(map(wrap, Y)), ids=list(map(wrap, range(100, 160))))
    for id, (x, y) in enumerate(zip(X, Y, strict=True), 100):
        one.learn_one(x, wrap(y), id=wrap(id))
    assert saved(one) == saved(many) == saved(expected)


def test_the_other_online_estimators_unwrap_labels_and_groups(wrap):
    dann, step = OnlineDANN(), MetricTransformer(OnlineRCA())
    for x, y in zip(X, Y, strict=True):
        dann.learn_one(x, wrap(y))
        step.learn_one(x, wrap(y))
    for model in (dann, step.learner):
        assert sorted(model.predict_proba_one(X[0])) == [0, 1, 2, 3]
    plain, wrapped = OnlineITML(seed=0), OnlineITML(seed=0)
    for n, rows in enumerate(np.split(X, 6)):
        others = [1 - n % 2] if n else []
        plain.learn_chunklet(rows, group=n % 2, differs_from=others)
        wrapped.learn_chunklet(rows, group=wrap(n % 2), differs_from=map(wrap, others))
    assert saved(wrapped) == saved(plain)


def test_a_tuple_is_unwrapped_part_by_part(wrap):
    assert {checked_label(("a", (wrap(1),))) for _ in range(2)} == {("a", (1,))}
    assert checked_label(frozenset([Tensor(1)])) == frozenset([1])


@pytest.mark.parametrize("column", [list, objects, lambda values: pd.Series(objects(values))])
def test_batch_estimators_unwrap_labels_and_groups(wrap, column):
    few = np.where(np.arange(60) < 40, Y, -1)
    for model, y, method in [
        (LDA(), Y, "transform"),
        (SELF(random_state=0), few, "transform"),
        (Kernelized(LDA(), random_state=0), Y, "transform"),
        (DANN(), Y, "predict"),
        (MetricKNN(), Y, "predict"),
        (MetricKNN(LDA(), unlabeled=-1), few, "predict"),
        (MetricKMeans(LDA(), unlabeled=-1, n_init=1, random_state=0), few, "predict"),
    ]:
        expected = getattr(model.fit(X, y), method)(X)
        found = getattr(model.fit(X, column(map(wrap, y))), method)(X)
        np.testing.assert_array_equal(found, expected, strict=True)
    grouped = DCA().fit_chunklets(X, column(map(wrap, few)), [(wrap(0), wrap(1))])
    assert grouped.metric_ == DCA().fit_chunklets(X, few, [(0, 1)]).metric_


@pytest.mark.parametrize(
    ("label", "message"),
    [
        (Tensor([1, 2]), "single value"),
        (np.array([]), "single value"),
        (Tensor(np.nan), "missing"),
        (np.ma.array([1], mask=True), "missing"),
        (Boxed(1), "hashes by identity"),
        (("a", Boxed(1)), "hashes by identity"),
    ],
)
def test_what_cannot_be_unwrapped_is_refused(label, message):
    with refused(model := OnlineRCA(), message):
        model.learn_one(X[0], label)
    for estimator in (LDA(), MetricKNN(), DANN()):
        with pytest.raises(InputError, match=f"row 59.*{message}"):
            estimator.fit(X, [*Y[:-1], label])


@pytest.mark.parametrize(
    "constants",
    [
        list(Stock),
        [object(), object()],
        [Constant(), Constant()],
        [Identical(), Identical()],
        [np.ndarray, Tensor],
        [namedtuple("Line", "item shape")(n, "round") for n in range(2)],
    ],
)
def test_constants_stay_the_labels_that_they_are(constants):
    labels, model = [constants[y % 2] for y in Y], OnlineRCA(n_neighbors=1)
    model.learn_many(X, labels)
    assert all(model.predict_one(x) is label for x, label in zip(X, labels, strict=True))
    assert LDA().fit(X, labels).metric_ == LDA().fit(X, Y % 2).metric_
