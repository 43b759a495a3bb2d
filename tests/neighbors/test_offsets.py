"""An offset in the columns changes no distance, and so no neighbour."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.base import clone

from streamdml import Metric, OnlineDANN
from streamdml.batch import LDA, Kernelized, KernelPCA
from streamdml.batch.evidence import Evidence, filled
from streamdml.neighbors import MetricKMeans, MetricKNN, scoring
from streamdml.neighbors.catalog import NAMES, make_method
from streamdml.search import QueryTransform
from tests.helpers import blobs, predictions

# Over 15 columns, scikit-learn searches by brute force. Adding an offset rounds none of these.
X, Y = blobs(160, noise=18)
X = np.round(X * 64) / 64
MIXING = Metric(np.random.default_rng(0).normal(size=(20, 20)))
METRICS = {"none": None, "zero centre": MIXING, "solver": LDA()}


@pytest.fixture(params=[1.7e9, -1e14])
def offset(request):
    return request.param * (np.arange(20) % 19 == 0)


@pytest.mark.parametrize("metric", METRICS.values(), ids=METRICS)
@pytest.mark.parametrize("options", [{}, {"weights": "distance"}, {"n_prototypes": 2}], ids=str)
def test_knn(metric, options, offset):
    near, far = (
        MetricKNN(metric, random_state=0, **options).fit(rows[::2], Y[::2])
        for rows in (X, X + offset)
    )
    queries = X[1::2]
    np.testing.assert_allclose(far.kneighbors(queries + offset), near.kneighbors(queries), 1e-9)
    np.testing.assert_array_equal(far.predict(queries + offset), near.predict(queries))


def test_knn_finds_the_true_neighbours_beside_an_outlier(offset):
    rows = np.vstack([X[:100] + offset, np.zeros(20)])
    distances, _ = MetricKNN().fit(rows, Y[:101]).kneighbors(X[100:] + offset)
    np.testing.assert_allclose(distances, np.sort(cdist(X[100:], X[:100]))[:, :5])


def test_knn_under_a_metric_that_normalizes():
    metric = Metric(MIXING.components, np.ones(20), normalize=True)
    distances, _ = MetricKNN(metric).fit(X[:100], Y[:100]).kneighbors(X[100:])
    expected = cdist(metric.transform(X[100:]), metric.transform(X[:100]))
    np.testing.assert_allclose(distances, np.sort(expected)[:, :5])


@pytest.mark.parametrize("metric", METRICS.values(), ids=METRICS)
def test_kmeans(metric, offset):
    near, far = (
        MetricKMeans(metric, n_clusters=4, random_state=0).fit(rows, Y) for rows in (X, X + offset)
    )
    np.testing.assert_array_equal(far.labels_, near.labels_)
    np.testing.assert_array_equal(far.predict(X + offset), near.labels_)
    assert far.inertia_ == pytest.approx(near.inertia_, rel=1e-9)


OTHERS = {
    "linear kernel PCA": KernelPCA(kernel="linear"),
    "laplacian kernel PCA": KernelPCA(kernel="laplacian"),
    "raw linear kernel": Kernelized(LDA(), kernel="linear", standardize=False, random_state=0),
    "raw RBF kernel": Kernelized(LDA(), standardize=False, random_state=0),
    "raw LDA": LDA(standardize=False),
}


@pytest.mark.parametrize("name", [*NAMES, *OTHERS])
def test_every_batch_method(name, offset):
    method = OTHERS[name] if name in OTHERS else make_method(name, {}, 0)
    near, far = (clone(method).fit(rows[:100], Y[:100]) for rows in (X, X + offset))
    if hasattr(method, "kneighbors"):
        found, expected = far.kneighbors(X[100:] + offset), near.kneighbors(X[100:])
        np.testing.assert_array_equal(found, expected)
    else:
        found, expected = (cdist(Z, Z) for Z in (far.transform(X + offset), near.transform(X)))
        np.testing.assert_allclose(found, expected, atol=1e-9 * expected.max())


@pytest.mark.parametrize("standardize", [False, True])
def test_the_scores_of_euclidean_distance(standardize, offset):
    labels = Y.astype(np.int32)
    rows = np.column_stack([X, np.arange(160) == 0])  # One fold has a constant column.
    for test in scoring.folds(Evidence(rows, labels), 4, 0):
        near, far = (
            scoring.euclidean_score(Evidence(each, labels), test, standardize=standardize)
            for each in (rows, rows + np.append(offset, 1.7e9 + 0.1))
        )
        assert far == near


def test_filling_leaves_a_constant_column_constant():
    rows = np.full((1000, 2), [1.7e9 + 0.1, np.nan])
    rows[0] = np.nan
    np.testing.assert_array_equal(filled(rows), np.full((1000, 2), [1.7e9 + 0.1, 0]))


def test_pairwise(offset):
    rows, L = X + offset, MIXING.components
    expected = cdist(X @ L.T, X @ L.T)
    np.testing.assert_allclose(MIXING.pairwise(rows), expected, 1e-12)
    np.testing.assert_allclose(MIXING.pairwise(rows[0], rows[1:]), expected[:1, 1:], 1e-12)
    assert MIXING.pairwise(rows[:0]).shape == (0, 0)


def test_a_query_transform(offset):
    expected = QueryTransform(MIXING, X)(X[:9])
    np.testing.assert_allclose(QueryTransform(MIXING, X + offset)(X[:9] + offset), expected, 1e-9)


def test_online_dann(offset):
    expected = predictions(OnlineDANN(), X, Y)
    assert predictions(OnlineDANN(), X + offset, Y) == expected


def test_a_pickle_without_an_origin_measures_from_where_it_did():
    knn = MetricKNN().fit(X, Y)
    knn._search.fit(X, Y)
    del knn._origin
    np.testing.assert_array_equal(knn.kneighbors(X, 1)[1].ravel(), np.arange(len(X)))
