"""The maps that need no labels, and SELF, which needs few."""

import numpy as np
import pytest
from scipy import linalg
from scipy.spatial.distance import cdist
from scipy.stats import spearmanr
from sklearn import datasets, decomposition, manifold
from sklearn.base import clone
from sklearn.neighbors import kneighbors_graph
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

from streamdml import InputError, Metric
from streamdml.batch import LFDA, LLE, LPP, MDS, PCA, SELF, Isomap, KernelPCA, LaplacianEigenmaps
from streamdml.neighbors import MetricKNN
from tests.helpers import blobs

X, ALONG = datasets.make_s_curve(1200, noise=0.02, random_state=0)
OLD, NEW = X[:800], X[800:]
ON_GRAPH = [Isomap, LLE, LaplacianEigenmaps]


@pytest.fixture(params=[PCA, LPP, KernelPCA, MDS, *ON_GRAPH])
def method(request):
    return request.param(n_components=2)


@pytest.mark.filterwarnings("ignore:with n_neighbors")
def test_scikit_learns_checks(method):
    check_estimator(method, on_skip=None)


def test_scikit_learns_checks_on_precomputed_distances():
    waived = {"check_estimators_nan_inf": "its matrix has the wrong width, which is refused first"}
    check_estimator(MDS(metric="precomputed"), expected_failed_checks=waived, on_skip=None)


@pytest.mark.parametrize(
    "change",
    [np.asarray, lambda X: np.c_[X, np.ones(len(X))] * 1e-9, lambda X: X * 1e5 + 1e14],
    ids=["plain", "tiny, with a constant", "far from 0"],
)
def test_new_points_of_an_s_curve_keep_their_neighbours(method, change):
    placed = method.fit(change(OLD)).transform(change(NEW))
    assert manifold.trustworthiness(NEW, placed, n_neighbors=10) > 0.8


@pytest.mark.parametrize("kind", ON_GRAPH)
def test_the_graph_methods_unroll_it_even_with_copies_of_each_row(kind):
    placed = kind().fit(np.tile(OLD, (15, 1))).transform(NEW)
    assert max(abs(spearmanr(z, ALONG[800:]).statistic) for z in placed.T) > 0.99


def test_the_same_rows_give_the_same_map(method):
    again = clone(method).fit_transform(OLD)
    np.testing.assert_allclose(method.fit_transform(OLD), again, atol=1e-12)


def assert_same_columns(found, expected, tolerance=1e-7):
    signs = np.sign(np.sum(found * expected, axis=0))
    np.testing.assert_allclose(found * signs, expected, atol=tolerance * np.abs(expected).max())


@pytest.mark.parametrize("whiten", [False, True])
def test_pca_is_scikit_learns_and_ends_in_a_metric(whiten):
    metric = Metric.from_bytes(PCA(whiten=whiten).fit(OLD).metric_.to_bytes())
    expected = decomposition.PCA(whiten=whiten).fit(OLD).transform(NEW)
    assert_same_columns(metric.transform(NEW), expected)
    assert metric.events == 800


def test_whitening_leaves_out_directions_that_do_not_vary():
    Z = PCA(whiten=True).fit_transform(np.c_[OLD, OLD.sum(axis=1)])
    np.testing.assert_allclose(np.cov(Z.T), np.eye(3), atol=1e-9)


def test_lpp_solves_its_eigenproblem():
    links = kneighbors_graph(OLD, 10).toarray()
    A = (links + links.T) / 2
    D = np.diag(A.sum(axis=1))
    centred = OLD - np.average(OLD, axis=0, weights=D.diagonal())
    vectors = linalg.eigh(centred.T @ (D - A) @ centred, centred.T @ D @ centred)[1]
    assert_same_columns(LPP().fit(OLD).components_.T, vectors[:, :2] * np.sqrt(D.sum()))


def test_mds_from_distances_places_new_points_as_from_features():
    scaling = MDS(metric="precomputed").fit(cdist(OLD, OLD))
    assert_same_columns(scaling.transform(cdist(NEW, OLD)), MDS().fit(OLD).transform(NEW))
    blocks = cdist(OLD, OLD, "cityblock")
    centring = np.eye(800) - 1 / 800
    values, vectors = np.linalg.eigh(-0.5 * centring @ blocks**2 @ centring)
    expected = (vectors[:, -2:] * np.sqrt(values[-2:]))[:, ::-1]
    assert_same_columns(MDS(metric="precomputed").fit_transform(blocks), expected)


SQUARE = cdist(OLD[:9], OLD[:9])


@pytest.mark.parametrize(
    ("matrix", "message"),
    [
        (SQUARE[:5], "square"),
        (np.triu(SQUARE), "symmetric"),
        (np.exp(-SQUARE), "zeros on its diagonal"),
        (-SQUARE, "Negative"),
        (SQUARE**6, "lower n_components"),
    ],
)
def test_what_is_no_distance_matrix_is_refused(matrix, message):
    with pytest.raises(InputError, match=message):
        MDS(metric="precomputed", n_components=8 if "lower" in message else 2).fit(matrix)


def test_eigenmaps_keep_known_rows_where_the_graph_put_them_and_new_ones_beside_them():
    links = kneighbors_graph(OLD, 10)
    expected = manifold.spectral_embedding((links + links.T) / 2, n_components=2, random_state=1)
    fitted = LaplacianEigenmaps().fit(OLD)
    assert_same_columns(fitted.transform(OLD), expected)
    assert_same_columns(fitted.transform(OLD + 1e-9), expected, tolerance=0.08)


@pytest.mark.parametrize("rows", [60, 600])
@pytest.mark.parametrize("kind", ON_GRAPH)
def test_a_disconnected_graph_is_reported_and_its_parts_stay_apart(kind, rows):
    parts = np.arange(rows) % 3
    points = X[:rows] + 100 * np.eye(3)[parts]
    with pytest.warns(UserWarning, match="3 unconnected parts.*raise n_neighbors"):
        placed = kind().fit(points).transform(points + 0.01)
    assert MetricKNN().fit(placed[::2], parts[::2]).score(placed[1::2], parts[1::2]) == 1


def test_isomap_refuses_a_graph_in_shreds():
    with pytest.raises(InputError, match="unconnected parts: raise n_neighbors"):
        Isomap(n_neighbors=1).fit(X)


@pytest.mark.parametrize("kind", [KernelPCA, *ON_GRAPH])
def test_row_limits(kind):
    with pytest.raises(InputError, match="200,000 are over its limit of 10,000"):
        kind().fit(np.random.default_rng(0).normal(size=(200_000, 3)))
    with pytest.raises(InputError, match="different rows, not 2"):
        kind().fit(X[:2])


@pytest.mark.parametrize(
    ("rows", "message"),
    [(X * 0, "every row is the same"), (X[:1], "one row"), (X * np.nan, "is NaN")],
)
def test_refusals(method, rows, message):
    with pytest.raises(InputError, match=message):
        method.fit(rows)


def test_self_is_lfda_and_pca_at_its_two_ends():
    rows, labels = blobs(300)
    rows = rows @ np.random.default_rng(0).normal(size=(6, 6))
    partly = np.where(np.arange(300) < 80, labels, -1)
    lfda = LFDA(standardize=False).fit(rows[:80], labels[:80]).components_
    assert_same_columns(SELF(beta=0, standardize=False).fit(rows, partly).components_.T, lfda.T)
    ours = SELF(beta=1, standardize=False).fit(rows, partly).components_
    assert_same_columns(ours.T / np.linalg.norm(ours, axis=1), PCA().fit(rows).components_.T)


def test_self_leans_on_labels_or_on_variance_as_the_data_call_for():
    random, labels = np.random.default_rng(0), np.arange(2000) % 2
    partly = np.where(np.arange(2000) < 60, labels, -1)
    slanted = random.normal(size=(2000, 1)) * 3 + 0.1 * random.normal(size=(2000, 2))
    slanted[:, 0] += labels
    assert SELF(random_state=0).fit(slanted, partly).beta_ < 0.1
    wide = random.normal(size=(2000, 100)) + 0.35 * labels[:, None]
    solver = SELF(n_components=1, random_state=0).fit(wide, partly)
    alone = LFDA(n_components=1).fit(wide[:60], labels[:60])
    ours, theirs = (
        MetricKNN(each.metric_).fit(wide[:60], labels[:60]).score(wide[60:], labels[60:])
        for each in (solver, alone)
    )
    assert ours > theirs + 0.02


@pytest.mark.parametrize("none", [-1, None])
def test_unlabelled_rows_do_not_vote(none):
    rows, labels = blobs(400)
    partly = [label if row >= 340 else none for row, label in enumerate(labels.tolist())]
    knn = MetricKNN(SELF(random_state=0)).fit(rows, partly)
    assert knn.score(rows, labels) > 0.88
    assert knn.kneighbors(rows[350:351], 1)[1] == 350
    pipeline = make_pipeline(SELF(random_state=0), MetricKNN(unlabeled=-1)).fit(rows, partly)
    np.testing.assert_array_equal(pipeline.predict(rows), knn.predict(rows))


def test_one_outlier_does_not_flatten_a_kernel():
    spoiled = np.r_[OLD, [[1e9, 0, 0]]]
    assert 1 / 4 < KernelPCA().fit(spoiled).gamma_ / KernelPCA().fit(OLD).gamma_ < 1


def test_every_spelling_of_unlabeled():
    rows, labels = blobs(200)
    partly = np.where(np.arange(200) < 60, labels, -1)
    expected = SELF(random_state=0).fit(rows, partly).metric_
    for spelled in (
        partly.astype(str),
        partly.astype(float).astype(str),
        np.where(partly < 0, np.nan, partly),
    ):
        assert SELF(random_state=0).fit(rows, spelled).metric_ == expected
    assert SELF(random_state=0, unlabeled=9).fit(rows, partly + 10).metric_ == expected
    with pytest.raises(InputError, match="one class or group beside the unlabeled rows"):
        SELF().fit(rows, np.where(labels > 1, 1, -1))
