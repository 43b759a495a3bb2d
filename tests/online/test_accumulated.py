"""What lags behind the steps: a map that takes a block of pairs at once, and the index."""

import copy
import pickle

import numpy as np
import pytest

from streamdml import FormatError, Metric, OnlineITML, OnlineRCA
from streamdml.base.storage import State
from streamdml.compiled import itml
from streamdml.compiled.layout import Scalar
from streamdml.online.learner import core_of
from tests.helpers import (
    SINGLE,
    STEPWISE,
    after_a_round,
    blobs,
    dicts,
    predictions,
    regularized,
    saved,
    state_of,
    wide_pairs,
    with_new_feature,
    with_peer_rows,
    within_scatter,
)


def reloaded(model, folder):
    model.save(folder / "learner")
    return type(model).load(folder / "learner")


def is_in_block(model):
    return "embedding.block.terms" in state_of(model).arrays


def assert_close(model, other):
    L, expected = model.metric.components, other.metric.components
    np.testing.assert_allclose(L, expected, atol=1e-9 * np.abs(expected).max(), rtol=0)


# Blocks of pairs


def blocked_and_single(**options):
    """Two learners that have had the same pairs. The first is in the middle of a block."""
    models, (A, B, similar) = [OnlineITML(seed=0, **options) for _ in range(2)], wide_pairs(410)
    core_of(models[1]).embedding._block.learn = itml.learn_pairs
    for model in models:
        model.learn_pairs(dicts(A), dicts(B), similar)
    assert [is_in_block(model) for model in models] == [True, False]
    return models


@pytest.mark.parametrize("width", [64, 67])
def test_a_block_is_a_run_of_exact_rank_one_steps(width):
    random = np.random.default_rng(0)
    L = np.eye(width) + 0.03 * random.normal(size=(width, width))
    A, B = random.normal(size=(2, 400, width))
    distances = np.linalg.norm((A - B) @ L.T, axis=1) * random.uniform(0.7, 1.4, 400)
    weights = random.uniform(0.5, 2, 400)
    model = OnlineITML(init=Metric(L), learning_rate=0.04)
    model.learn_pairs(A, B, distance=distances, w=weights)
    assert is_in_block(model)

    for step, (v, t, w) in enumerate(zip(A - B, distances**2, weights, strict=True)):
        u = L @ v
        p = u @ u
        eta = itml.DISTANCE_BOOST * 0.04 * w / np.sqrt(1 + step / (10 * width)) / (p * max(p, t))
        q = 2 * p / (1 - eta * t * p + np.sqrt((1 - eta * t * p) ** 2 + 4 * eta * p * p))
        L = L + (np.sqrt(q / p) - 1) / p * np.outer(u, u @ L)
    np.testing.assert_allclose(model.metric.components, L, atol=1e-12, rtol=0)


@pytest.mark.parametrize("rank", [None, 63])
def test_every_answer_counts_the_steps_of_an_open_block(rank):
    blocked, single = blocked_and_single(n_components=rank)
    assert_close(blocked, single)
    a, b = X = wide_pairs(2, seed=1)[0]
    np.testing.assert_allclose(blocked.transform_many(X), single.transform_many(X))
    assert blocked.transform_one(a) == pytest.approx(single.transform_one(a))
    assert blocked.predict_pair(a, b) == pytest.approx(single.predict_pair(a, b))


INTERRUPTIONS = {
    "a label": lambda model, X: model.learn_many(X, [0, 1, 0]),
    "a triplet": lambda model, X: model.learn_triplet(*X),
    "a chunklet": lambda model, X: model.learn_chunklet(X),
    "a new feature": lambda model, X: model.learn_pair(X[0] | {"new": 1}, X[1], False),
    "a jump in scale": lambda model, X: model.learn_chunklet([{"f0": 9.0**n} for n in range(6)]),
    "a restart": lambda model, X: core_of(model).restart(np.eye(len(X[0]))),
    "a round": lambda model, X: after_a_round(model, model),
    "peer rows": lambda model, X: with_peer_rows(model, np.eye(2, len(X[0])), [0, 1]),
}


@pytest.mark.parametrize("name", INTERRUPTIONS)
def test_what_comes_within_a_block_loses_no_step(name):
    models, (A, B, similar) = blocked_and_single(), wide_pairs(100, seed=1)
    for model in models:
        INTERRUPTIONS[name](model, dicts(A[:3]))
    assert_close(*models)
    for model in models:
        model.learn_pairs(dicts(A), dicts(B), similar)
    assert_close(*models)


@pytest.mark.parametrize("rank", [None, 63])
@pytest.mark.parametrize("said", ["labels", "similar only", "distances"])
def test_batches_saves_and_reads_change_no_bit_of_wide_pairs(rank, said, tmp_path):
    A, B, similar = wide_pairs(500)
    A[::7, 3], A[300:, 5] = np.nan, 50 * A[300:, 5]
    name = "distance" if said == "distances" else "similar"
    values = {"labels": similar, "similar only": similar | True, "distances": 9 - 4 * similar}
    whole, model = (OnlineITML(n_components=rank, seed=0) for _ in range(2))
    whole.learn_pairs(A, B, **{name: values[said]})

    cuts = np.unique([47, 48, 96, 97, 144, *np.random.default_rng(0).integers(1, 500, 25)])
    for turn, part in enumerate(np.split(np.arange(500), cuts)):
        if turn % 2:
            model.learn_pairs(A[part], B[part], **{name: values[said][part]})
        else:
            for i in part:
                model.learn_pair(A[i], B[i], **{name: values[said][i]})
        (
            model.metric,
            model.transform_one(A[0]),
            model.predict_pair(A[0], B[0]),
            model.merger().summarize(),
        )
        if turn % 3:
            model = (
                reloaded(model, tmp_path) if turn % 3 == 1 else pickle.loads(pickle.dumps(model))
            )
    assert saved(model) == saved(whole)


@pytest.mark.parametrize("shape", [(2, 47, 66), (2, 49, 66), (2, 1, 65), (3, 1, 66), (2,)])
def test_steps_that_no_block_could_hold_are_refused(shape, tmp_path):
    model = blocked_and_single()[0]
    values, arrays = state_of(model)
    wrong = State(values, arrays | {"embedding.block.terms": np.zeros(shape)})
    (tmp_path / "wrong").write_bytes(model.traits.format.pack(wrong))
    with pytest.raises(FormatError):
        OnlineITML.load(tmp_path / "wrong")


# The index's lag


def lagging(learner, width=5, **options):
    """A learner whose index lags behind its map, the rows that it has had, and some more."""
    X, y = blobs(100 * width + 900, noise=width - 2)
    model, count = learner(seed=0, **options), 100 * width + 300
    model.learn_many(dicts(X[:count]), y[:count])
    while not lag_of(model):
        model.learn_one(X[count], y[count])
        count += 1
    return model, (X[:count], y[:count]), (X[count:], y[count:])


def lag_of(model):
    embedding = core_of(model).embedding
    followed = embedding.index.view if embedding.champion is None else embedding._own_view
    scales = embedding.index.units[1]
    gap = (embedding.components - followed.components) * scales
    return np.linalg.norm(gap) / np.linalg.norm(followed.components * scales)


@pytest.mark.parametrize("learner", SINGLE)
def test_the_lag_stays_short_and_is_made_up(learner):
    model, _, (X, y) = lagging(learner)
    lags = []
    for x, label in zip(X, y, strict=True):
        model.learn_one(x, label)
        lags.append(lag_of(model))
    assert 0.01 < max(lags) < 0.15
    assert 0 in lags


@pytest.mark.parametrize("width", [2, 5, 21])
def test_rcas_metric_is_exact_while_the_index_lags(width):
    model, (X, y), _ = lagging(OnlineRCA, width)
    covariance = regularized(within_scatter(X, y, np.ones(len(X))), X, len(X) - 4)
    np.testing.assert_allclose(model.metric.matrix @ covariance, np.eye(width), atol=1e-10)
    np.testing.assert_allclose(
        list(model.transform_one(X[0]).values()), model.metric.transform(X[0])
    )


@pytest.mark.parametrize("width", [3, 21])
def test_neighbors_agree_with_the_metric_while_the_index_lags(learner, width):
    model, (X, _), (queries, _) = lagging(learner, width, window_size=301)
    ids = np.arange(len(X) - 301, len(X))
    for x in queries[:30]:
        distances = model.metric.distance(x, X[ids])
        found, best = model.kneighbors(x, memory=False), np.argsort(distances)[:5]
        assert found.ids == ids[best].tolist()
        np.testing.assert_allclose(found.distances, distances[best])


@pytest.mark.parametrize("rank", [None, 2])
def test_the_lagging_map_is_saved_and_copied(learner, rank, tmp_path):
    model, _, (X, y) = lagging(learner, n_components=rank)
    copies = reloaded(model, tmp_path), pickle.loads(pickle.dumps(model)), copy.deepcopy(model)
    expected = predictions(model, X, y)
    for copied in copies:
        assert predictions(copied, X, y) == expected
        assert copied.metric.to_bytes() == model.metric.to_bytes()


@pytest.mark.parametrize("width", [5, 130])
@pytest.mark.parametrize("learner", SINGLE)
def test_a_new_feature_loses_no_step(learner, width):
    model = learner(seed=0)
    X, y = blobs(330, noise=width - 2)
    model.learn_many(dicts(X), y)
    embedding = core_of(model).embedding
    expected = (
        embedding.components.copy() if learner is OnlineRCA else embedding.latest_components()
    )
    with_new_feature(model)
    np.testing.assert_allclose(embedding.components[:width, :width], expected)
    assert not lag_of(model)


def live_matrix(model):
    components = core_of(model).embedding.exact_components()
    return components.T @ components


@pytest.mark.parametrize("width", [5, 130])
@pytest.mark.parametrize("learner", STEPWISE)
def test_a_group_learns_from_rounds_of_one_row(learner, width):
    """A wide map's step is not taken yet when the round's average replaces it."""
    model, (X, y) = learner(seed=0, learning_rate=0.05), blobs(750, noise=width - 2)
    model.learn_many(X[150:], y[150:])
    alone, start = copy.deepcopy(model), live_matrix(model)
    alone.learn_many(X[:150], y[:150])
    for x, label in zip(X[:150], y[:150], strict=True):
        model.learn_one(x, label)
        after_a_round(model, model)
    moved = [np.linalg.norm(live_matrix(each) - start) for each in (model, alone)]
    assert moved[0] > 0.7 * moved[1] > 0


@pytest.mark.parametrize("width", [5, 130])
def test_a_restart_drops_the_old_maps_steps(learner, width):
    (model := learner(seed=0)).learn_many(*blobs(330, noise=width - 2))
    core_of(model).restart(np.eye(width))
    assert not lag_of(model)
    np.testing.assert_array_equal(core_of(model).embedding.latest_components(), np.eye(width))


def test_a_batch_of_pairs_is_neither_changed_nor_kept():
    A, B = np.random.default_rng(0).normal(size=(2, 300, 64))
    similar = np.arange(300) % 2 == 0
    expected, model = OnlineITML(seed=0), OnlineITML(seed=0)
    expected.learn_pairs(A.copy(), B.copy(), similar)
    A.flags.writeable = False
    model.learn_pairs(A, B, similar)
    B[:] = 0
    assert model.metric.to_bytes() == expected.metric.to_bytes()


@pytest.mark.parametrize("evidence", ["labels", "triplets"])
def test_only_blocks_of_pairs_put_off_the_pull_toward_the_prior(evidence):
    X, model = np.random.default_rng(0).normal(size=(700, 3, 64)), OnlineITML(seed=0)
    for points in X:
        if evidence == "labels":
            model.learn_one(points[0], bool(points[0, 0] > 0))
        else:
            model.learn_triplet(*points)
    assert core_of(model).embedding.scalars[Scalar.SPECTRUM_SHRUNK_AT] >= 512
