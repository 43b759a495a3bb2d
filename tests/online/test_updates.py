"""Each update rule against a reference that shares no code with it."""

import numpy as np
import pytest
from scipy import linalg, optimize

from streamdml import Metric, OnlineITML, OnlineLMNN, OnlineNCA, OnlineRCA
from streamdml.compiled import itml, lmnn, nca, selection
from streamdml.online.learner import core_of
from tests.helpers import blobs, regularized, within_scatter

RATE = 0.08


def started(learner, seed):
    """A learner at a random L, and the generator that drew it."""
    random = np.random.default_rng(seed)
    L = np.eye(3) + 0.3 * random.normal(size=(3, 3))
    return learner(init=Metric(L), learning_rate=RATE), L, random


def logdet_minimum(M, v, target, rate):
    """Minimise `D_ld(A, M) + (η/2)(vᵀAv - t)²` over `A = BᵀB` with a general optimiser."""
    p, inverse = v @ M @ v, np.linalg.inv(M)
    eta = rate / (p * max(p, target))

    def loss(flat):
        A = flat.reshape(M.shape).T @ flat.reshape(M.shape)
        divergence = np.trace(A @ inverse) - np.linalg.slogdet(A @ inverse)[1] - len(M)
        return divergence + eta / 2 * (v @ A @ v - target) ** 2

    start = linalg.cholesky(M).ravel()
    B = optimize.minimize(loss, start, jac="3-point", options={"gtol": 1e-9}).x.reshape(M.shape)
    return B.T @ B


def numerical_gradient(loss, L):
    steps = 1e-6 * np.eye(L.size).reshape(-1, *L.shape)
    return np.reshape([(loss(L + step) - loss(L - step)) / 2e-6 for step in steps], L.shape)


def lmnn_loss(near, far, start):
    margin = lmnn.MARGIN * start[0].mean()
    hinges = np.maximum(0, margin + near[:, None] - far)
    return (1 - lmnn.PUSH) * near.mean() + lmnn.PUSH * hinges.mean()


def nca_loss(near, far, start):
    temperature = nca.TEMPERATURE * min(start[0].mean(), start[1].mean())
    same, other = np.exp(-near / temperature).sum(), np.exp(-far / temperature).sum()
    return -temperature * np.log(same / (same + other))


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("distance", [0, 0.3, 4, 100])
def test_itml_takes_the_exact_logdet_step(seed, distance):
    model, L, random = started(OnlineITML, seed)
    a, b = random.normal(size=(2, 3))
    model.learn_pair(a, b, distance=distance)
    expected = logdet_minimum(L.T @ L, a - b, distance**2, itml.DISTANCE_BOOST * RATE)
    np.testing.assert_allclose(model.metric.matrix, expected, atol=1e-6)
    assert not np.allclose(expected, L.T @ L, atol=1e-3)


@pytest.mark.parametrize("seed", range(3))
def test_itml_takes_two_exact_steps_for_a_triplet(seed):
    model, L, random = started(OnlineITML, seed)
    near, far = sorted(random.normal(size=(2, 3)), key=lambda v: -np.linalg.norm(L @ v))
    model.learn_triplet(np.zeros(3), near, far)
    middle = np.linalg.norm(L @ near) * np.linalg.norm(L @ far)
    pulled = logdet_minimum(L.T @ L, near, middle / itml.GAP, RATE)
    pushed = logdet_minimum(pulled, far, middle * itml.GAP, RATE)
    np.testing.assert_allclose(model.metric.matrix, pushed, atol=1e-6)


def test_itml_leaves_satisfied_evidence_alone():
    model = OnlineITML(init=Metric(np.eye(2)))
    for length in np.linspace(1, 2, 30):
        model.learn_pair([0, 0], [length, 0], similar=True)
        model.learn_pair([0, 0], [0, length], similar=False)
    before = model.metric.matrix
    assert before[0, 0] < 1 < before[1, 1]
    model.learn_pair([0, 0], [0.01, 0], similar=True)
    model.learn_pair([0, 0], [0, 50], similar=False)
    model.learn_triplet([0, 0], [0.1, 0], [0, 5])
    np.testing.assert_array_equal(model.metric.matrix, before)


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize(("rule", "loss"), [(lmnn, lmnn_loss), (nca, nca_loss)])
def test_slopes_match_finite_differences(seed, rule, loss):
    squared = np.random.default_rng(seed).uniform(1, 4, size=7)
    start = np.split(squared, [3])
    expected = numerical_gradient(lambda p: loss(p[:3], p[3:], start), squared)
    slopes = np.full(7, np.nan)
    rule.differentiate(squared, 3, slopes)
    np.testing.assert_allclose(slopes, expected, atol=1e-7)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("learner", "loss", "kept"),
    [(OnlineLMNN, lmnn_loss, lmnn.TARGETS), (OnlineNCA, nca_loss, nca.CANDIDATES)],
)
def test_a_label_steps_along_the_preconditioned_gradient(seed, learner, loss, kept):
    model, _, random = started(learner, seed)
    X, y = random.normal(size=(40, 3)), np.arange(40) % 2
    model.learn_many(X, y)
    L, x = model.metric.components, random.normal(size=3)
    model.learn_one(x, 0)

    def squares(L, rows):
        return np.square((rows - x) @ L.T).sum(axis=1)

    sides = [X[y == c][np.argsort(squares(L, X[y == c]))[:kept]] for c in (0, 1)]
    start = [squares(L, side) for side in sides]
    gradient = numerical_gradient(lambda A: loss(*(squares(A, s) for s in sides), start), L)
    step, downhill = model.metric.components - L, -gradient @ L.T @ L
    np.testing.assert_allclose(
        step / np.linalg.norm(step), downhill / np.linalg.norm(downhill), atol=1e-4
    )
    assert np.linalg.norm(step @ np.linalg.inv(L), 2) <= RATE


def correlated(rows):
    X, y = blobs(rows, noise=2)
    return X @ np.random.default_rng(1).normal(size=(4, 4)) * [1, 10, 0.1, 1], y


@pytest.mark.parametrize("evidence", ["labels", "chunklets", "extended chunklets", "pairs"])
def test_rca_inverts_the_batch_covariance(evidence):
    X, groups = correlated(300)
    model = OnlineRCA()
    if evidence == "labels":
        model.learn_many(X, groups)
    elif evidence == "chunklets":
        for group in range(4):
            model.learn_chunklet(X[groups == group])
    elif evidence == "extended chunklets":
        for x, group in zip(X, groups, strict=True):
            model.learn_chunklet([x], group=group)
    else:
        groups = np.arange(300) // 2
        model.learn_pairs(X[::2], X[1::2], True)
    covariance = regularized(within_scatter(X, groups, np.ones(300)), X, 300 - len(set(groups)))
    np.testing.assert_allclose(model.metric.matrix, np.linalg.inv(covariance), rtol=1e-9)


def test_rca_is_exact_between_refreshes_whatever_the_order():
    X, y = correlated(340)
    X = np.c_[X, np.zeros((340, 2))]
    X[[5, 338], -1] = 1, 5  # One feature never varies, and one seldom.
    one, other = OnlineRCA(), OnlineRCA()
    one.learn_many(X, y)
    other.learn_many(X[::-1], y[::-1])
    moved = [0, 1, 2, 3, 5]
    covariance = regularized(within_scatter(X, y, np.ones(340)), X, 336)[np.ix_(moved, moved)]
    matrix = one.metric.matrix
    np.testing.assert_allclose(matrix[np.ix_(moved, moved)], np.linalg.inv(covariance), rtol=1e-9)
    np.testing.assert_allclose(matrix, other.metric.matrix, rtol=1e-9, atol=1e-15)
    np.testing.assert_allclose(list(one.transform_one(X[0]).values()), one.metric.transform(X[0]))


def test_rca_weights_and_forgetting_match_a_weighted_covariance():
    X, y = correlated(300)
    given = np.random.default_rng(0).uniform(0.5, 2, size=300)
    model = OnlineRCA(forgetting=0.01)
    model.learn_many(X, y, w=given)
    core_of(model).embedding.refresh()
    weights = given * 0.99 ** np.arange(299, -1, -1)
    freedom = weights.sum() - weights[np.unique(y, return_index=True)[1]].sum()
    covariance = regularized(within_scatter(X, y, weights), X, freedom)
    np.testing.assert_allclose(model.metric.matrix, np.linalg.inv(covariance), rtol=1e-9)


def test_rca_keeps_fishers_directions():
    X, y = correlated(300)
    model = OnlineRCA(n_components=2)
    model.learn_many(X, y)
    core_of(model).embedding.refresh()
    within = regularized(within_scatter(X, y, np.ones(300)), X, 296)
    fisher = linalg.eigh(np.cov(X.T), within)[1][:, -2:]
    np.testing.assert_allclose(model.metric.matrix, fisher @ fisher.T, rtol=1e-7)


@pytest.mark.parametrize("rows", [0, 1, 127, 128, 129, 1000])
@pytest.mark.parametrize("wanted", [1, 5, 2000])
def test_nearest_is_a_stable_sort(rows, wanted):
    squared = np.random.default_rng(0).choice([0, 1e-30, 0.5, 1, 2, np.inf], rows).astype("f4")
    expected = np.argsort(squared, kind="stable")[:wanted]
    np.testing.assert_array_equal(selection.nearest(squared, wanted), expected)
