"""Each method against its paper's formula, solved some other way."""

import itertools
import threading

import cvxpy as cp
import numpy as np
import pytest
import scipy.linalg
from scipy.optimize import approx_fprime
from scipy.spatial.distance import cdist
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from threadpoolctl import threadpool_info, threadpool_limits

from streamdml import batch
from streamdml.batch import itml, lmnn, mcml, mmc, nca, relative, search
from streamdml.batch.descent import MapObjective
from streamdml.batch.evidence import Partition, as_rows
from streamdml.compiled import losses
from tests.helpers import blobs

RANDOM = np.random.default_rng(0)
Y = np.arange(18) % 3
X = (RANDOM.normal(size=(18, 3)) + 1.2 * np.eye(3)[Y]) @ RANDOM.normal(size=(3, 3))
PAIRS = as_rows(list(itertools.combinations(range(18), 2)), 2)
A, B = X[PAIRS[:, 0]], X[PAIRS[:, 1]]
SAME = Y[PAIRS[:, 0]] == Y[PAIRS[:, 1]]
EXACT = {"standardize": False, "tol": 1e-12, "max_iter": 20_000}


def squares(M, V):
    return cp.sum(cp.multiply(V @ M, V), axis=1)


def assert_optimal(objective, M, found, constraints=(), within=1e-4):
    # With its default, longer steps, Clarabel stalls at the edge of a cone on some processors.
    problem = cp.Problem(cp.Minimize(objective), list(constraints))
    optimum = problem.solve(solver="CLARABEL", max_step_fraction=0.9)
    M.value = found
    assert objective.value == pytest.approx(optimum, rel=within)


def psd():
    return cp.Variable((3, 3), PSD=True)


@pytest.mark.parametrize("push", [0.2, 0.5])
def test_lmnn(push):
    distances = cdist(X, X) + np.where(np.equal.outer(Y, Y) & ~np.eye(18, dtype=bool), 0, np.inf)
    targets = [(i, j) for i in range(18) for j in np.argsort(distances[i])[:2]]
    i, j, k = np.array([(i, j, k) for i, j in targets for k in np.flatnonzero(Y[i] != Y)]).T
    M, pulled = psd(), np.array([X[i] - X[j] for i, j in targets])
    hinges = cp.pos(1 + squares(M, X[i] - X[j]) - squares(M, X[i] - X[k]))
    objective = (1 - push) * cp.sum(squares(M, pulled)) + push * cp.sum(hinges)
    solver = batch.LMNN(n_neighbors=2, push=push, retarget=0, regularization=0, **EXACT)
    assert_optimal(objective, M, solver.fit(X, Y).metric_.matrix, within=1e-3)


def test_lmnn_finds_every_impostor_of_a_row_that_has_more_than_its_share(monkeypatch):
    rows, y = blobs(400, noise=1)
    y[:3] = (y[:3] + 1) % 4
    options = {"retarget": 0, "tol": 1e-9, "random_state": 0}
    expected = batch.LMNN(**options).fit(rows, y).metric_.matrix
    monkeypatch.setattr(lmnn, "_MOST_IMPOSTORS", 6000)
    found = batch.LMNN(**options).fit(rows, y).metric_.matrix
    np.testing.assert_allclose(found, expected, atol=0.003 * expected.max())


@pytest.mark.parametrize("gamma", [0.1, 5])
def test_itml_with_its_slack_variables_and_a_prior(gamma):
    prior, M, slack = np.cov(X.T) + np.eye(3), psd(), cp.Variable(len(PAIRS))
    ratios, p = slack / np.where(SAME, 2.0, 30.0), squares(M, A - B)
    objective = cp.trace(M @ np.linalg.inv(prior)) - cp.log_det(M)
    objective += gamma * cp.sum(ratios - cp.log(ratios))
    bounds = [p[SAME] <= slack[SAME], p[~SAME] >= slack[~SAME]]
    cp.Problem(cp.Minimize(objective), bounds).solve(solver="CLARABEL")
    solver = batch.ITML(gamma=gamma, prior=prior, squared_bounds=(2, 30), tol=1e-12)
    np.testing.assert_allclose(solver.fit_pairs(A, B, SAME).metric_.matrix, M.value, rtol=2e-3)


@pytest.mark.parametrize("prior", ["identity", "covariance"])
def test_itml_ends_where_the_papers_bregman_projections_do(prior):
    M = np.eye(3) if prior == "identity" else np.linalg.inv(np.cov(np.r_[A, B].T, bias=True))
    slacks, duals = np.where(SAME, 1.0, 8.0), np.zeros(len(SAME))
    for _, (n, v) in itertools.product(range(1500), enumerate(A - B)):
        sign, p = 1 if SAME[n] else -1, v @ M @ v
        alpha = min(duals[n], sign * (1 / p - 1 / slacks[n]) / 2)
        slacks[n], duals[n] = 1 / (1 / slacks[n] + sign * alpha), duals[n] - alpha
        M = M + sign * alpha / (1 - sign * alpha * p) * np.outer(M @ v, M @ v)
    solver = batch.ITML(gamma=1, prior=prior, squared_bounds=(1, 8), tol=1e-12)
    np.testing.assert_allclose(solver.fit_pairs(A, B, SAME).metric_.matrix, M, rtol=1e-3)


@pytest.mark.parametrize("diagonal", [False, True])
def test_mmc(diagonal):
    unknown = cp.Variable(3, nonneg=True) if diagonal else psd()
    p = squares(cp.diag(unknown) if diagonal else unknown, A - B)
    found = batch.MMC(diagonal=diagonal, regularization=0, **EXACT).fit(X, Y).metric_
    assert found.distance(A[~SAME], B[~SAME]).mean() == pytest.approx(1)
    M = np.diag(found.matrix) if diagonal else found.matrix
    assert_optimal(cp.sum(p[SAME]), unknown, M, [cp.mean(cp.sqrt(p[~SAME])) >= 1])


def test_mcml():
    M, objective = psd(), 0
    for i in range(18):
        others = np.arange(18) != i
        p = squares(M, X[others] - X[i])
        objective += cp.mean(p[Y[others] == Y[i]]) + cp.log_sum_exp(-p) - np.log(5)
    assert_optimal(objective, M, batch.MCML(regularization=0, **EXACT).fit(X, Y).metric_.matrix)


def test_logistic_metric():
    axes = np.linalg.eigh(np.cov(X.T))[1]
    unknowns, signs = cp.Variable(4, nonneg=True), np.where(SAME, 1, -1)
    margins = ((A - B) @ axes) ** 2 @ unknowns[:3] - unknowns[3]
    solver = batch.LogisticMetric(regularization=0, **EXACT).fit(X, Y)
    found = [*np.diag(axes.T @ solver.metric_.matrix @ axes), solver.squared_threshold_]
    assert_optimal(cp.sum(cp.logistic(cp.multiply(signs, margins))), unknowns, found)


def test_relative_metric():
    anchors = X / np.sqrt(X.var(axis=0).mean())  # The unit that C is in.
    near, far = np.roll(anchors, 3, axis=0), np.roll(anchors, 1, axis=0)
    w = cp.Variable(3, nonneg=True)
    hinges = cp.pos(1 + ((anchors - near) ** 2 - (anchors - far) ** 2) @ w)
    found = batch.RelativeMetric(C=2, **EXACT).fit_triplets(anchors, near, far).metric_.matrix
    assert_optimal(cp.sum_squares(w) / 2 + 2 * cp.sum(hinges), w, np.diag(found), within=1e-3)


def on_pairs(loss):
    def on_rows(Z):
        value, slopes = loss(losses.squared_distances(Z, PAIRS))
        return value, losses.pair_gradient(Z, PAIRS, slopes)

    return on_rows


OWN = as_rows([[j for j in range(18) if j != i and Y[j] == Y[i]] for i in range(18)], 5)
RIVALS = as_rows([np.flatnonzero(Y[i] != Y) for i in range(18)], 12)
LOSSES = {
    "LMNN": lambda Z: losses.margin_loss(
        Z, OWN, np.arange(19) * 12, RIVALS.ravel(), Y / 3, 0.3, 0, len(Z)
    ),
    "NCA": lambda Z: losses.softmax_loss(Z, np.hstack([OWN, RIVALS]), 5, 0.05, 0, len(Z)),
    "MCML": lambda Z: mcml._collapse(Z, Partition(np.r_[Y[:-1], 9])),
    "MMC": on_pairs(lambda squares: mmc._loss(squares, 40)),
    "ITML": itml._Bounded.joined((PAIRS[SAME], 0, 1), (PAIRS[~SAME], 3, np.inf)).loss,
}


def assert_gradient(function, point):
    numeric = approx_fprime(point.ravel(), lambda flat: function(flat.reshape(point.shape))[0])
    np.testing.assert_allclose(function(point)[1].ravel(), numeric, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("rank", [2, 3])
@pytest.mark.parametrize("name", LOSSES)
def test_gradients(name, rank):
    objective = MapObjective(X, 0.7, np.eye(3))
    L = np.random.default_rng(1).normal(size=(rank, 3)) / 2
    assert_gradient(lambda L: objective(LOSSES[name], L), L)


def test_the_gradient_of_relative_comparisons():
    assert_gradient(lambda w: relative._loss(X, 2, 0.5, w), np.array([0.3, 0.1, 0.7]))


def test_ncas_loss_is_that_of_the_paper():
    P = np.exp(-cdist(X, X, "sqeuclidean")) - np.eye(18)
    chances = (P * np.equal.outer(Y, Y)).sum(axis=1) / P.sum(axis=1)
    assert LOSSES["NCA"](X)[0] == pytest.approx(-np.log((chances + 0.05) / 1.05).sum())


def test_searches_agree_with_all_pairs():
    random = np.random.default_rng(0)
    classes = Partition(np.repeat(np.arange(4), [1, 3, 2100, 300]))
    Z = random.normal(size=(2404, 5)) + 1e4
    same = np.equal.outer(*[classes.ranges[:, 0]] * 2)
    all_pairs = cdist(Z, Z, "sqeuclidean") + np.diag(np.full(2404, np.inf))
    for find, allowed in ((search.nearest_own, same), (search.nearest_negatives, ~same)):
        found = find(Z, classes, 3)
        distances = np.where(found < 0, np.inf, np.take_along_axis(all_pairs, found, 1))
        expected = np.sort(np.where(allowed, all_pairs, np.inf))[:, :3]
        np.testing.assert_allclose(distances, expected, atol=1e-4)
    radii = random.uniform(0, 2, 2404)
    inside, _ = search.negatives_within(Z, classes, radii, 2404, 2, 2)
    disputed = np.setxor1d(inside, np.flatnonzero(~same & (all_pairs < radii[:, None])))
    assert len(inside) > 5000
    assert np.allclose(all_pairs.ravel()[disputed], radii[disputed // 2404], atol=1e-4)


CLOSED = {"standardize": False, "shrinkage": 0}
RESIDUALS = X - np.array([X[c == Y].mean(axis=0) for c in range(3)])[Y]


def assert_matrix(solver, expected):
    np.testing.assert_allclose(solver.metric_.matrix, expected, rtol=1e-6, atol=1e-9)


def test_rca():
    assert_matrix(batch.RCA(**CLOSED).fit(X, Y), np.linalg.inv(RESIDUALS.T @ RESIDUALS / 18))


def test_lda_is_scikit_learns():
    W = LinearDiscriminantAnalysis(solver="eigen").fit(X[1:], Y[1:]).scalings_[:, :2]
    assert_matrix(batch.LDA(**CLOSED).fit(X[1:], Y[1:]), W @ W.T)


def test_dca():
    groups = np.r_[np.arange(16) % 4, 0, 0]
    means = np.array([X[groups == g].mean(axis=0) for g in range(4)])
    V = means[[0, 2]] - means[[1, 3]]
    within = np.mean([np.cov(X[groups == g].T, bias=True) for g in range(4)], axis=0)
    W = scipy.linalg.eigh(V.T @ V, within)[1][:, 1:]
    assert_matrix(batch.DCA(**CLOSED).fit_chunklets(X, groups, [(0, 1), (2, 3)]), W @ W.T)


def test_kissme():
    V = (A - B) * np.where(SAME, 1, 2)[:, None]
    inverses = [np.linalg.inv(v.T @ v / len(v)) for v in (V[SAME], V[~SAME])]
    assert_matrix(batch.KISSME(**CLOSED).fit_pairs(B + V, B, SAME), inverses[0] - inverses[1])


@pytest.mark.parametrize("affinity", ["local", "knn", "gaussian"])
def test_lfda(affinity):
    rows, y = X[1:], Y[1:]
    distances, same = cdist(rows, rows), np.equal.outer(y, y)
    widths = np.sort(np.where(same, distances, np.inf))[:, 2]
    near = distances <= widths[:, None]
    affinities = {
        "local": np.exp(-(distances**2) / np.outer(widths, widths)),
        "knn": near | near.T,
        "gaussian": np.exp(-(distances**2) / 1.5**2),
    }[affinity]
    sizes, V = same.sum(axis=1), rows[:, None] - rows
    weights = np.where(same, affinities * (1 / 17 - 1 / sizes), 1 / 17), same * affinities / sizes
    values, W = scipy.linalg.eigh(*(np.einsum("ij,ija,ijb->ab", w, V, V) / 2 / 17 for w in weights))
    solver = batch.LFDA(affinity=affinity, n_neighbors=2, bandwidth=1.5, **CLOSED)
    assert_matrix(solver.fit(rows, y), W * values @ W.T)


def test_penalized_lda_is_diagonal_lda_at_0_and_sparse_above():
    spreads = RESIDUALS.std(axis=0)
    means = (X - RESIDUALS - X.mean(axis=0)) / spreads
    W = np.linalg.eigh(means.T @ means)[1][:, 1:] / spreads[:, None]
    assert_matrix(batch.PenalizedLDA(penalty=0).fit(X, Y), W @ W.T)
    wide, y = np.random.default_rng(0).normal(size=(60, 500)), np.arange(60) % 2
    wide[:, :5] += 2 * y[:, None]
    chosen = np.flatnonzero(batch.PenalizedLDA(penalty=0.22).fit(wide, y).components_)
    assert chosen.tolist() == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("solver", [batch.LMNN, batch.NCA])
def test_two_threads_find_what_one_does(solver, monkeypatch):
    X, y = blobs(2400)
    y[y == 1] = 0  # A class with blocks of its own.
    names, sift = set(), search.sift

    def noting(*arguments):
        names.add(threading.current_thread().name)
        sift(*arguments)

    monkeypatch.setattr(search, "sift", noting)
    found = []
    for count in (1, 2):
        with threadpool_limits(count):
            before = threadpool_info()
            found.append(solver(random_state=0).fit(X, y).metric_.matrix)
            assert threadpool_info() == before
        assert any(name.startswith("streamdml") for name in names) == (count == 2)
    np.testing.assert_allclose(*found, rtol=0, atol=1e-6 * found[0].max())


def test_nca_converges_where_rounding_takes_its_loss_under_zero(monkeypatch):
    loss = nca.softmax_loss

    def rounded(*arguments):
        value, gradient = loss(*arguments)
        return value - 1e-9, gradient

    monkeypatch.setattr(nca, "softmax_loss", rounded)
    labels = np.arange(30) % 2
    apart = labels[:, None] + np.random.default_rng(0).normal(0, 0.01, (30, 3))
    assert batch.NCA(regularization=0, random_state=0).fit(apart, labels).n_iter_ < 20
