"""Kernel forms of the solvers."""

import tracemalloc

import numpy as np
import pytest
import sklearn
from scipy.spatial.distance import pdist
from sklearn.metrics.pairwise import pairwise_kernels, rbf_kernel
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

from streamdml import InputError
from streamdml.batch import DCA, ITML, LDA, LFDA, LMNN, PCA, RCA, SELF, Kernelized, KernelPCA
from streamdml.neighbors import MetricKNN
from tests.helpers import rings

X, Y = rings(1200, noise=4)


def score(mapped):
    return MetricKNN().fit(mapped[:500], Y[:500]).score(mapped[500:], Y[500:])


@pytest.mark.parametrize("solver", [LDA(), ITML(), PCA()], ids=repr)
def test_scikit_learns_checks(solver):
    check_estimator(Kernelized(solver, n_landmarks=20), on_skip=None)


@pytest.mark.parametrize(("noise", "floor"), [(0, 0.98), (8, 0.92)])
def test_kernel_lda_separates_the_rings_along_one_direction(noise, floor):
    rows, labels = rings(2000, noise=noise)
    hits = []
    for solver in (Kernelized(LDA(), random_state=0), LDA()):
        (z,) = solver.fit(rows[:1000], labels[:1000]).transform(rows[1000:]).T
        hits.append(max(np.mean((z > 0) == labels[1000:]), np.mean((z < 0) == labels[1000:])))
    assert hits[0] > floor
    assert hits[1] < 0.6


def test_with_every_row_a_landmark_kernel_itml_is_the_update_of_the_gram_matrix():
    rows, labels, upper, lower = X[:30, :2], Y[:30], 0.3, 1.5
    first, second = np.arange(30).repeat(2), (np.arange(30)[:, None] + [1, 7]).ravel() % 30
    similar = labels[first] == labels[second]

    K, duals = rbf_kernel(rows, gamma=0.7), np.zeros(60)
    slacks = np.where(similar, upper, lower)
    for _ in range(500):
        for c, (i, j, s) in enumerate(zip(first, second, 2 * similar - 1, strict=True)):
            Ke = K[:, i] - K[:, j]
            p = Ke[i] - Ke[j]
            alpha = min(duals[c], s / 2 * (1 / p - 1 / slacks[c]))
            duals[c], slacks[c] = duals[c] - alpha, 1 / (1 / slacks[c] + s * alpha)
            K = K + s * alpha / (1 - s * alpha * p) * np.outer(Ke, Ke)
    expected = (K.diagonal()[:, None] + K.diagonal() - 2 * K)[np.triu_indices(30, 1)]

    solver = ITML(squared_bounds=(upper, lower), gamma=1, tol=1e-13)
    kernel = Kernelized(solver, gamma=0.7, standardize=False)
    Z = kernel.fit_pairs(rows[first], rows[second], similar).transform(rows)
    np.testing.assert_allclose(pdist(Z, "sqeuclidean"), expected, rtol=1e-4)
    assert np.abs(expected - (2 - 2 * np.exp(-0.7 * pdist(rows, "sqeuclidean")))).max() > 0.5


@pytest.mark.parametrize("kind", [ITML, RCA, DCA, LFDA, LMNN, SELF])
def test_a_kernel_form_places_new_points_better_than_euclidean_distance(kind):
    kernel = Kernelized(kind(), n_landmarks=150, random_state=0).fit(X[:500], Y[:500])
    assert score(kernel.transform(X)) > score(X) + 0.02


def test_triplets_and_chunklets_go_to_a_solver_that_takes_them():
    inner, outer = X[:500][Y[:500] == 0][:200], X[:500][Y[:500] == 1][:200]
    anchors, far = np.r_[inner, outer], np.r_[outer, inner]
    near = np.r_[inner[::-1], outer[::-1]]
    kernel = Kernelized(ITML(), random_state=0).fit_triplets(anchors, near, far)
    assert score(kernel.transform(X)) > score(X) + 0.02
    kernel = Kernelized(DCA(), random_state=0).fit_chunklets(X[:500], Y[:500], [(0, 1)])
    assert score(kernel.transform(X)) > score(X) + 0.02
    assert not hasattr(Kernelized(LDA()), "fit_pairs")


@pytest.mark.parametrize(
    "kernel", ["rbf", "laplacian", "poly", "linear", "cosine", lambda a, b: (a @ b) ** 2]
)
def test_with_every_row_a_landmark_distances_are_the_kernels(kernel):
    rows = X[:40] + 1
    options = {} if callable(kernel) else {"gamma": 0.3, "degree": 2}
    K = pairwise_kernels(rows, metric=kernel, filter_params=True, **options)
    expected = (K.diagonal()[:, None] + K.diagonal() - 2 * K)[np.triu_indices(40, 1)]
    for model in (Kernelized(PCA(), standardize=False), KernelPCA(n_components=39)):
        Z = model.set_params(kernel=kernel, **options).fit_transform(rows)
        np.testing.assert_allclose(pdist(Z, "sqeuclidean"), expected, rtol=1e-5)


def test_the_same_seed_gives_the_same_map_in_any_units():
    units = np.logspace(-9, 10, 6)
    plain = Kernelized(LFDA(), random_state=0).fit_transform(X, Y)
    scaled = Kernelized(LFDA(), random_state=0).fit_transform((X + 1000) * units, Y)
    np.testing.assert_allclose(pdist(scaled[:50]), pdist(plain[:50]), rtol=1e-5)


def test_in_a_grid_search_with_frames_between_the_steps():
    pipeline = make_pipeline(Kernelized(LFDA(), random_state=0), MetricKNN())
    grid = {"kernelized__gamma": [0.1, 50], "kernelized__solver__n_components": [2]}
    with sklearn.config_context(transform_output="pandas"):
        search = GridSearchCV(pipeline, grid, cv=2, error_score="raise").fit(X, Y)
    assert search.best_params_["kernelized__gamma"] == 0.1
    assert search.best_score_ > 0.9


def test_it_never_holds_all_pairs_of_rows():
    rows, labels = rings(12_000)
    tracemalloc.start()
    try:
        Kernelized(LDA()).fit_transform(rows, labels)
        assert tracemalloc.get_traced_memory()[1] < 12_000**2 * 2
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (Kernelized("itml"), "solver must be"),
        (Kernelized(LDA(), kernel="sigmoid"), "kernel must be"),
        (Kernelized(LDA(), gamma=-1), "gamma must be"),
        (Kernelized(LDA(), kernel="poly", degree=999), "overflow"),
        (Kernelized(LDA(), n_landmarks=5001), "over the limit of 5,000"),
        (Kernelized(LFDA(n_components=301)), "more than the 300 landmarks"),
    ],
)
def test_refusals(model, message):
    with pytest.raises(InputError, match=message):
        model.fit(*rings(5001))


def test_a_kernel_form_is_no_metric():
    with pytest.raises(InputError, match="put it in a Pipeline"):
        MetricKNN(Kernelized(LDA())).fit(X, Y)
