"""The classifiers whose distance differs from place to place."""

import pickle

import numpy as np
import pytest
from scipy.optimize import approx_fprime
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.svm import SVC
from sklearn.utils.estimator_checks import check_estimator

from benchmarks.local import plain_dann
from streamdml import InputError
from streamdml.batch import LDA, LMNN, SubDANN
from streamdml.batch.evidence import Partition
from streamdml.compiled.search import kth_least
from streamdml.neighbors import DANN, FlexibleKNN, MetricKNN, MultiMetricLMNN, SVMWeightedKNN
from streamdml.neighbors.multimetric import _Terms
from streamdml.neighbors.svm import _Boundary
from tests.helpers import blobs, rings

X, Y = blobs(300, noise=6)
X_TEST, Y_TEST = blobs(400, noise=6, seed=1)
CLASSIFIERS = [
    *(DANN(), DANN(diagonal=True, n_rounds=2), DANN(n_components=2, random_state=0)),
    *(FlexibleKNN(), FlexibleKNN(method="scythe"), SVMWeightedKNN()),
    *(MultiMetricLMNN(random_state=0), MultiMetricLMNN(n_parts=3, random_state=0)),
]


@pytest.fixture(params=CLASSIFIERS, ids=repr)
def classifier(request):
    return clone(request.param)


@pytest.mark.slow
def test_scikit_learns_checks(classifier):
    check_estimator(classifier, on_skip=None)


@pytest.mark.parametrize("seed", range(3))
def test_each_beats_euclidean_distance_on_rings_among_noise(classifier, seed):
    rows, labels = rings(1800, seed=seed)
    ours, plain = (
        model.fit(rows[:800], labels[:800]).score(rows[800:], labels[800:])
        for model in (classifier, MetricKNN())
    )
    assert ours >= plain + 0.02


def test_sub_dann_finds_the_plane_of_the_rings_where_lda_cannot():
    rows, labels = rings(1000)
    for solver, low, high in ((SubDANN(n_components=2, random_state=0), 0.95, 1), (LDA(), 0, 0.6)):
        L = solver.fit(rows, labels).components_
        assert low < np.square(L[:, :2]).sum() / np.square(L).sum() < high


def test_sub_dann_does_not_sphere_the_classes_away_in_wide_data():
    labels = np.arange(200) % 3
    rows = np.random.default_rng(0).normal(size=(200, 600)) + labels[:, None] / 2
    assert MetricKNN(SubDANN()).fit(rows[:100], labels[:100]).score(rows[100:], labels[100:]) > 0.95


@pytest.mark.parametrize(
    "options",
    [{}, {"epsilon": 0.05}, {"shrinkage": 0.001}, {"diagonal": True}, {"rounds": 3}],
    ids=str,
)
def test_dann_finds_the_neighbours_that_its_formula_does(options):
    mix = np.random.default_rng(0).normal(size=(8, 8))
    rows, queries, options = X @ mix, X_TEST[:100] @ mix, {"shrinkage": 0.2} | options
    expected = [plain_dann(rows, Y, query, 60, **options) for query in queries]
    options["n_rounds"] = options.pop("rounds", 1)
    found = DANN(standardize=False, **options).fit(rows, Y).kneighbors(queries)
    np.testing.assert_array_equal(found, expected)


def test_kth_least_with_ties_and_extremes():
    values = np.float32([3, 0, np.inf, 1e-44, 3, 0, 7.5, 3, 1e38])
    assert [kth_least(values, k) for k in range(1, 10)] == sorted(values)


@pytest.mark.parametrize("method", ["machete", "scythe"])
def test_a_flexible_neighbourhood_narrows_along_what_matters_at_the_query(method):
    """On the left, the class depends on column 1 alone. On the right, on column 2."""
    rows = np.random.default_rng(0).uniform(-1, 1, (4000, 3))
    labels = np.where(rows[:, 0] < 0, rows[:, 1] > 0, 2 + (rows[:, 2] > 0))
    queries = [[-0.5, 0.1, 0], [0.5, 0, 0.1]]
    flexible, plain = (
        model.fit(rows, labels).predict_proba(queries)[[0, 1], [1, 3]]
        for model in (FlexibleKNN(method=method, n_neighbors=200), MetricKNN(n_neighbors=200))
    )
    assert (flexible > plain + 0.1).all()


@pytest.mark.parametrize("classes", [2, 4])
def test_the_svms_boundaries_are_scikit_learns(classes):
    svm = SVC(gamma=0.1, decision_function_shape="ovo").fit(X, Y % classes)
    expected = svm.decision_function(X_TEST).reshape(len(X_TEST), -1).T
    for pair, values in zip(np.transpose(np.triu_indices(classes, 1)), expected, strict=True):
        boundary = _Boundary(svm, *pair)
        found, gradients = boundary.at(X_TEST)
        np.testing.assert_allclose(found, values, atol=1e-9)
        slopes = approx_fprime(X_TEST[0], lambda x, f=boundary.at: f(x[None])[0][0])
        np.testing.assert_allclose(gradients[0], slopes, atol=1e-6)


def test_svm_weights_of_no_sharpness_are_euclidean_distance():
    found = SVMWeightedKNN(sharpness=0, standardize=False).fit(X, Y).kneighbors(X_TEST)
    np.testing.assert_array_equal(found, MetricKNN().fit(X, Y).kneighbors(X_TEST)[1])


def test_the_multi_metric_loss_is_the_sum_over_all_triplets_and_has_its_gradient():
    random, labels = np.random.default_rng(0), np.repeat(np.int32([0, 1, 2]), [6, 7, 2])
    rows, parts = random.normal(size=(15, 3)), random.integers(2, size=15, dtype=np.int32)
    maps, terms = random.normal(size=(2, 3, 3)), _Terms(rows, parts, Partition(labels), 2, 0.3)
    assert terms.search(maps) > 0 == terms.search(maps)
    p = np.square(np.einsum("jab,ijb->ija", maps[parts], rows[:, None] - rows)).sum(axis=2)
    expected = 0
    for i in range(15):
        own = [j for j in np.argsort(np.square(rows - rows[i]).sum(1)) if labels[j] == labels[i]]
        for j in own[1:3]:
            hinges = np.maximum(0, 1 + p[i, j] - p[i, labels != labels[i]])
            expected += 0.7 * p[i, j] + 0.3 * hinges.sum()
    value, gradient = terms.loss(maps)
    assert value == pytest.approx(expected)
    slopes = approx_fprime(maps.ravel(), lambda flat: terms.loss(flat.reshape(2, 3, 3))[0])
    np.testing.assert_allclose(gradient.ravel(), slopes, rtol=1e-4, atol=1e-3)


def test_several_metrics_beat_one_where_classes_are_stretched_differently():
    random = np.random.default_rng(0)
    labels = random.integers(4, size=2400)
    rows = random.normal(size=(2400, 8)) * np.where(np.eye(4).repeat(2, axis=1), 0.15, 1)[labels]
    several, one = (
        model.fit(rows[:600], labels[:600]).score(rows[600:], labels[600:])
        for model in (MultiMetricLMNN(random_state=0), MetricKNN(LMNN(random_state=0)))
    )
    assert several > one + 0.02


def test_a_spent_budget_still_classifies():
    with pytest.warns(ConvergenceWarning, match="MultiMetricLMNN did not converge within max_iter"):
        model = MultiMetricLMNN(max_iter=2).fit(X, Y)
    assert (model.n_iter_, model.converged_) == (2, False)
    assert model.score(X_TEST, Y_TEST) > 0.8


@pytest.mark.parametrize(
    "change",
    [
        pytest.param(change, id=name)
        for name, change in {
            "constant columns": lambda X: np.c_[np.full(len(X), 0.1), X, np.zeros(len(X))],
            "a singular covariance": lambda X: np.c_[X, X[:, -1] - X[:, -2], X],
            "units and offsets": lambda X: (X + 1000) * np.logspace(-9, 10, 8),
            "a few values": lambda X: np.round(X / 2),
        }.items()
    ],
)
def test_awkward_columns(classifier, change):
    assert classifier.fit(change(X), Y).score(change(X_TEST), Y_TEST) > 0.8


@pytest.mark.parametrize(
    ("rows", "labels"),
    [
        pytest.param(X + 1000 * np.eye(8)[Y], Y, id="one class in each neighbourhood"),
        pytest.param(np.eye(4)[Y], Y, id="each class a point"),
        pytest.param(np.tile(X[:40] + 99 * np.eye(8)[Y[:40]], 30), Y[:40], id="more columns"),
        pytest.param(np.array([[0, 0], [0.1, 0.2], [9, 5]]), [0, 0, 1], id="three rows"),
    ],
)
def test_degenerate_neighbourhoods(classifier, rows, labels):
    classifier.set_params(n_neighbors=1).fit(rows, labels)
    np.testing.assert_array_equal(classifier.predict(rows), labels)
    far = classifier.set_params(n_neighbors=9).fit(rows, labels).predict_proba(rows * 1e140 - 1e9)
    np.testing.assert_allclose(far.sum(axis=1), 1)


def test_dann_without_shrinkage_on_a_singular_covariance():
    model = DANN(shrinkage=0).fit(np.c_[X, X, Y == 1], Y)
    assert model.score(np.c_[X_TEST, X_TEST, Y_TEST == 1], Y_TEST) > 0.85


def test_text_labels_and_pickling(classifier):
    names = np.array(["d", "c", "b", "a"])
    copy = pickle.loads(pickle.dumps(classifier.fit(X, names[Y])))
    assert copy.classes_.tolist() == ["a", "b", "c", "d"]
    assert copy.score(X_TEST, names[Y_TEST]) > 0.85


@pytest.mark.parametrize(
    ("rows", "labels", "message"),
    [
        (X, np.zeros(300), "only one class"),
        (X, Y + 0.5, "continuous"),
        (X, [None, *Y[1:]], "row 0: the label is missing"),
        (X, Y[1:], "299 values for 300 rows"),
        (np.where(X[7, 2] == X, np.nan, X), Y, "row 7: feature 2 is NaN"),
        (X * 0, Y, "every row is the same"),
    ],
)
def test_refusals(classifier, rows, labels, message):
    with pytest.raises(InputError, match=message):
        classifier.fit(rows, labels)


@pytest.mark.parametrize(
    "model",
    [
        *(DANN(epsilon=0), DANN(n_rounds=0), DANN(neighborhood_size=1), DANN(n_components=9)),
        *(FlexibleKNN(keep=1), FlexibleKNN(method="axe"), SVMWeightedKNN(sharpness=-1)),
        MultiMetricLMNN(n_parts=0),
    ],
    ids=repr,
)
def test_a_wrong_option_is_refused_by_name(model):
    with pytest.raises(InputError, match=repr(model).split("(")[1].split("=")[0]):
        model.fit(X, Y)
