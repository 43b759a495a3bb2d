"""The batch solver for regression."""

import tracemalloc

import numpy as np
import pytest
from scipy import optimize, special
from scipy.spatial.distance import cdist
from sklearn.neighbors import KNeighborsRegressor
from sklearn.utils.estimator_checks import check_estimator

from streamdml import InputError
from streamdml.batch import LMNN, MLKR, Kernelized
from tests.helpers import waves

X, Y = waves(900)


def held_out_rmse(solver, y=Y):
    Z = X if solver is None else solver.fit(X[:600], y[:600]).transform(X)
    errors = KNeighborsRegressor().fit(Z[:600], Y[:600]).predict(Z[600:]) - Y[600:]
    return np.sqrt(np.mean(errors**2))


def papers_loss(Z, y):
    squares = cdist(Z, Z, "sqeuclidean") + np.diag(np.full(len(Z), np.inf))
    return np.square(special.softmax(-squares, axis=1) @ y - y).mean()


@pytest.mark.parametrize("rank", [None, 1])
def test_scikit_learns_checks(rank):
    check_estimator(MLKR(n_components=rank), on_skip=None)


@pytest.mark.parametrize("rank", [None, 2])
def test_it_cuts_the_error_of_euclidean_neighbours(rank):
    assert held_out_rmse(MLKR(n_components=rank, random_state=0)) < 0.4 * held_out_rmse(None)


def test_its_loss_is_the_papers_and_its_gradient_that_of_finite_differences():
    Z, y = X[:30, :3].copy(), Y[:30]
    loss = MLKR()._loss_near(y, Z)
    value, gradient = loss(Z)
    assert value == pytest.approx(15 * np.log1p(papers_loss(Z, y) / 1e-4))
    steps = 1e-6 * np.eye(90).reshape(90, 30, 3)
    slopes = [(loss(Z + step)[0] - loss(Z - step)[0]) / 2e-6 for step in steps]
    np.testing.assert_allclose(gradient.ravel(), slopes, atol=1e-5)


def test_it_ends_at_a_minimum_of_the_papers_loss():
    rows, y = X[:80, :3], Y[:80]
    L = MLKR(n_candidates=80, regularization=0, tol=1e-8).fit(rows, y).components_
    best = optimize.minimize(lambda A: papers_loss(rows @ A.reshape(3, 3).T, y), L.ravel())
    assert papers_loss(rows @ L.T, y) == pytest.approx(best.fun, rel=0.01)


@pytest.mark.parametrize("y", [1e-9 * Y, 1e90 * Y, Y + 1e12, np.r_[1e12, Y[1:]]])
def test_units_offsets_and_one_outlier_target_do_not_matter(y):
    assert held_out_rmse(MLKR(random_state=0), y) < 0.4 * held_out_rmse(None)


def test_a_constant_target_leaves_euclidean_distance():
    assert held_out_rmse(MLKR(), np.ones(900)) == pytest.approx(held_out_rmse(None), rel=0.05)


def test_its_kernel_form_takes_numbers():
    solver = Kernelized(MLKR(n_components=4, tol=1e-2), n_landmarks=60, random_state=0)
    assert held_out_rmse(solver) < held_out_rmse(None)


@pytest.mark.parametrize("bad", [None, np.nan, np.inf, "1.5"])
def test_a_bad_target_is_refused_by_its_row(bad):
    with pytest.raises(InputError, match=r"row 3.*target"):
        MLKR().fit(X[:4], [1, 2, 3, bad])


def test_a_solver_for_classes_names_the_cure():
    with pytest.raises(InputError, match="use MLKR"):
        LMNN().fit(X, Y)


def test_it_holds_no_array_of_all_pairs():
    MLKR().fit(X[:50], Y[:50])
    tracemalloc.start()
    MLKR(tol=0.1).fit(*waves(6000))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 6000**2 / 2
