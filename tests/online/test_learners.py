"""What every online learner promises."""

import copy
import pickle

import numpy as np
import pytest
from sklearn.neighbors import KNeighborsClassifier

from streamdml import Metric, OnlineITML, OnlineRCA
from tests.helpers import (
    SINGLE,
    STEPWISE,
    accuracy,
    assert_positive_definite,
    blobs,
    dicts,
    predictions,
    saved_learning,
    trained,
)


def test_beats_euclidean_distance_among_noise(learner):
    X, y = blobs(1500, noise=20)
    euclidean = accuracy(OnlineITML(learning_rate=0), X, y)
    assert accuracy(learner(), X, y) > euclidean + 0.05


@pytest.mark.parametrize("rank", [None, 1, 3])
@pytest.mark.parametrize("noise", [0, 3, 5])
def test_neighbors_are_found_under_the_current_metric(learner, rank, noise):
    X, y = blobs(700, noise)
    model = learner(5, window_size=300, n_components=rank, seed=0)
    for row, (x, label) in enumerate(zip(X, y, strict=True)):
        if row % 23 == 22:
            ids = np.arange(max(row - 300, 0), row)
            distances = model.metric.distance(x, X[ids])
            best = np.argsort(distances)[:5]
            found = model.kneighbors(x)
            assert (found.ids, found.labels) == (ids[best].tolist(), y[ids[best]].tolist())
            np.testing.assert_allclose(found.distances, distances[best])

            knn = KNeighborsClassifier(weights="distance").fit(model.transform_many(X[ids]), y[ids])
            expected = knn.predict_proba(model.metric.transform([x]))[0]
            shares = model.predict_proba_one(x)
            np.testing.assert_allclose([shares[c] for c in knn.classes_], expected, atol=5e-3)
            assert model.predict_one(x) == max(shares, key=shares.get)
        model.learn_one(x, label)


def test_transform_is_the_metrics(learner):
    model, x = trained(learner), {"f0": 1, "f4": 2, "f5": None, "unknown": 3}
    np.testing.assert_allclose(list(model.transform_one(x).values()), model.metric.transform(x))


def test_before_any_learning(learner):
    model, x = learner(), {"a": 1, "b": 2}
    assert model.predict_one(x) is None
    assert model.predict_proba_one(x) == {}
    assert model.transform_one(x) == {0: 0, 1: 0}
    assert model.kneighbors(x) == ([], [], [])
    assert model.predict_pair(x, x) == 0.5
    assert model.metric.components.shape == (0, 0)


def test_a_metric_is_a_snapshot(learner):
    model = trained(learner)
    metric, data = model.metric, model.metric.to_bytes()
    model.learn_many(*blobs(100, seed=1))
    assert metric.to_bytes() == data != model.metric.to_bytes()


def test_predicting_changes_nothing(learner):
    model, x = trained(learner), {"f0": 1e9, "new": 1}
    before = saved_learning(model)
    for method in (
        model.predict_one,
        model.predict_proba_one,
        model.transform_one,
        model.kneighbors,
    ):
        method(x)
    for method in (model.predict_many, model.predict_proba_many, model.transform_many):
        method([x])
    model.predict_pair(x, {})
    assert saved_learning(model) == before


def read_only_copy(model):
    """As joblib hands a model to its workers."""
    buffers = []
    data = pickle.dumps(model, protocol=5, buffer_callback=buffers.append)
    frozen = [buffer.raw().tobytes() for buffer in buffers]
    return pickle.loads(data, buffers=frozen)


@pytest.mark.parametrize("rank", [None, 2])
@pytest.mark.parametrize(
    "duplicate",
    [
        copy.deepcopy,
        lambda model: pickle.loads(pickle.dumps(model)),
        lambda model: model.clone(include_attributes=True),
        read_only_copy,
    ],
)
def test_a_copy_carries_on_exactly(learner, rank, duplicate):
    model = trained(learner, n_components=rank)
    copied, (X, y) = duplicate(model), blobs(700, seed=1)
    assert predictions(copied, X, y) == predictions(model, X, y)
    assert copied.metric.to_bytes() == model.metric.to_bytes()


def test_features_keep_their_first_order_but_key_order_changes_no_number(learner):
    X, y = blobs()
    forward, backward = learner(seed=0), learner(seed=0)
    forward.learn_many(dicts(X), y)
    backward.learn_many([dict(reversed(x.items())) for x in dicts(X)], y)
    assert backward.metric.feature_names == ["f5", "f4", "f3", "f2", "f1", "f0"]
    np.testing.assert_array_equal(backward.metric.components[:, ::-1], forward.metric.components)
    assert backward.transform_one(X[0, ::-1]) == forward.transform_one(X[0])


@pytest.mark.parametrize("noise", [30, 300])
def test_n_components_finds_two_columns_among_noise(learner, noise):
    X, y = blobs(2000, noise)
    model = learner(n_components=2, seed=0)
    model.learn_many(X[:1500], y[:1500])
    assert model.metric.components.shape == (2, noise + 2)
    assert accuracy(model, X[1500:], y[1500:]) > 0.85


@pytest.mark.parametrize("learner", STEPWISE)
def test_n_components_finds_a_new_subspace_after_drift(learner):
    X, y = blobs(6000, noise=20)
    model = learner(n_components=2, seed=0)
    model.learn_many(X[:2000], y[:2000])
    model.learn_many(X[2000:5500, ::-1], y[2000:5500])
    assert accuracy(model, X[5500:, ::-1], y[5500:]) > 0.88


def test_forgetting_lets_rca_follow_drift():
    X, y = blobs(6000, noise=10)
    X[4000:] = X[4000:, ::-1]
    scores = []
    for model in (OnlineRCA(), OnlineRCA(forgetting=0.003)):
        model.learn_many(X[:5500], y[:5500])
        scores.append(accuracy(model, X[5500:], y[5500:]))
    assert scores[1] > scores[0] + 0.02


@pytest.mark.parametrize("rank", [None, 2])
def test_outputs_do_not_flip(learner, rank):
    model = trained(learner, rows=1000, n_components=rank)
    X, y = blobs(1500, seed=1)
    for start in range(0, 1500, 50):
        before = model.transform_many(X)
        model.learn_many(X[start : start + 50], y[start : start + 50])
        after = model.transform_many(X)
        assert (np.sum(before * after, axis=0) > 0).all()


@pytest.mark.parametrize("rank", [None, 2])
def test_init_is_served_at_once_and_gives_a_head_start(learner, rank):
    X, y = blobs(3200, noise=20)
    teacher = learner(n_components=rank, seed=0)
    teacher.learn_many(X[:3000], y[:3000])
    model = learner(init=teacher.metric)
    np.testing.assert_array_equal(model.metric.components, teacher.metric.components)
    np.testing.assert_allclose(model.transform_many(X), teacher.metric.transform(X))
    cold = accuracy(learner(n_components=rank, seed=0), X[3000:3100], y[3000:3100])
    assert accuracy(model, X[3000:3100], y[3000:3100]) > cold + 0.05


def test_an_init_that_is_blind_to_the_signal_recovers(learner):
    X, y = blobs(4000)
    model = learner(init=Metric(np.diag([1, 1, 1, 1, 0, 0])))
    model.learn_many(X[:3500], y[:3500])
    assert accuracy(model, X[3500:], y[3500:]) > 0.88
    assert_positive_definite(model.metric)


def test_an_init_learns_a_feature_that_was_constant_when_it_was_made(learner):
    X, y = blobs(1500)
    teacher = learner()
    teacher.learn_many(X[:300] * [1, 1, 1, 1, 1, 0], y[:300])
    model = learner(init=teacher.metric)
    model.learn_many(X[:1000], y[:1000])
    assert accuracy(model, X[1000:], y[1000:]) > 0.9


def test_init_is_cut_to_its_strongest_directions(learner):
    model = learner(init=Metric(np.diag([1, 5, 3])), n_components=2)
    np.testing.assert_allclose(model.metric.matrix, np.diag([0, 25, 9]), atol=1e-12)


def test_a_cosine_init_stays_cosine(learner):
    X, y = blobs()
    model = learner(init=Metric(np.eye(6), normalize=True))
    model.learn_many(X, y)
    assert model.metric.normalize
    assert model.kneighbors(7 * X[3], 1).distances == pytest.approx([0], abs=1e-9)


@pytest.mark.parametrize("learner", SINGLE)  # AutoMetric may serve one that takes no steps.
def test_a_weight_scales_the_step_and_the_vote(learner):
    model, x = trained(learner), np.array([3, 0, 0, 0, 2, 2])
    steps, votes = [], []
    for w in (0, 0.1, 1):
        copied = copy.deepcopy(model)
        copied.learn_one(x, 3, w=w)
        steps.append(np.linalg.norm(copied.metric.matrix - model.metric.matrix))
        votes.append(copied.predict_proba_one(x + 0.1)[3])
    assert 0 == steps[0] < steps[1] < steps[2]
    assert votes[0] < votes[1] < votes[2]


@pytest.mark.slow
def test_a_long_run_stays_sound_in_the_same_memory(learner):
    X, y = blobs(10_000)
    model = learner(seed=0)
    model.learn_many(X, y)
    early, size = accuracy(model, *blobs(2000, seed=1)), model._raw_memory_usage
    for _ in range(15 if learner in SINGLE else 3):  # AutoMetric is all of those at once.
        model.learn_many(X, y)
    assert accuracy(model, *blobs(2000, seed=1)) > early - 0.01
    assert model._raw_memory_usage < 1.05 * size
    assert_positive_definite(model.metric)
