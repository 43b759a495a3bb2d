"""Learning without labels: pairs, distances, triplets and chunklets."""

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from benchmarks.data import split
from streamdml import OnlineITML, OnlineLMNN, OnlineNCA, OnlineRCA
from streamdml.online.embedding import chunklets
from tests.helpers import (
    STEPWISE,
    assert_positive_definite,
    blobs,
    refused,
    state_of,
    trained,
)

A, B, C = np.eye(3, 6)
GROUPING = [OnlineITML, OnlineRCA]


@pytest.fixture(scope="module")
def data():
    return split(*blobs(1500, noise=20))


def test_pairs_alone_beat_euclidean_distance(data):
    model = OnlineITML()
    model.learn_pairs(*data.pairs(4000))
    assert data.accuracy(model.metric) > data.accuracy() + 0.05


@pytest.mark.parametrize("learner", GROUPING)
def test_similar_pairs_alone_beat_euclidean_distance(data, learner):
    model = learner()
    model.learn_pairs(*data.triplets(4000)[:2], similar=True)
    assert data.accuracy(model.metric) > data.accuracy() + 0.05


@pytest.mark.parametrize("rank", [None, 2])
@pytest.mark.parametrize("learner", STEPWISE)
def test_triplets_alone_beat_euclidean_distance(data, learner, rank):
    model = learner(n_components=rank, seed=0)
    for triplet in zip(*data.triplets(4000), strict=True):
        model.learn_triplet(*triplet)
    assert data.accuracy(model.metric) > data.accuracy() + 0.05


@pytest.mark.parametrize("learner", GROUPING)
def test_chunklets_alone_beat_euclidean_distance(data, learner):
    model, random = learner(), np.random.default_rng(0)
    for label in random.integers(4, size=800):
        model.learn_chunklet(random.choice(data.X[data.y == label], 4))
    assert data.accuracy(model.metric) > data.accuracy() + 0.05
    assert model.metric.events == 800


@pytest.mark.parametrize("unit", [1e-6, 1, 1e6])
def test_distances_recover_the_metric_behind_them(unit):
    random = np.random.default_rng(0)
    L = unit * (np.eye(5) + 0.5 * random.normal(size=(5, 5)))
    first, second = random.normal(size=(2, 5000, 5))
    model = OnlineITML()
    model.learn_pairs(first, second, distance=np.linalg.norm((first - second) @ L.T, axis=1))
    assert np.linalg.norm(model.metric.matrix - L.T @ L) < 0.01 * np.linalg.norm(L.T @ L)


@pytest.mark.slow
@pytest.mark.parametrize("similar", [True, False])
def test_a_million_pairs_of_one_kind_leave_a_sound_metric(data, similar):
    model, (first, second, _) = OnlineITML(), data.pairs(100_000)
    for _ in range(10):
        model.learn_pairs(first, second, similar)
    assert_positive_definite(model.metric)
    assert 0.1 < np.linalg.norm(model.metric.components) < 100


@pytest.mark.parametrize("rank", [None, 3])
@pytest.mark.parametrize("learner", GROUPING)
def test_batches_of_pairs_equal_single_pairs(data, learner, rank):
    first, second, similar = data.pairs(700)
    similar |= learner is OnlineRCA
    weights = np.arange(700) % 3
    one, many = learner(n_components=rank, seed=0), learner(n_components=rank, seed=0)
    for a, b, label, w in zip(first, second, similar, weights, strict=True):
        one.learn_pair(a, b, label, w=w)
    for part in np.split(np.arange(700), [1, 90, 90, 650]):
        many.learn_pairs(first[part], second[part], similar[part], w=weights[part])
    assert many.metric.to_bytes() == one.metric.to_bytes()


def test_the_window_follows_other_evidence(data):
    model = OnlineITML()
    model.learn_many(data.X[:200], data.y[:200])
    model.learn_pairs(*data.pairs(300))
    for x in data.X_test[:20]:
        assert model.kneighbors(x).ids == list(
            np.argsort(model.metric.distance(x, data.X[:200]))[:5]
        )


@pytest.mark.parametrize("evidence", ["labels", "other"])
def test_predict_pair_is_a_fair_probability(data, learner, evidence):
    model = learner(seed=0)
    if evidence == "labels":
        model.learn_many(data.X, data.y)
    elif learner is OnlineRCA:
        model.learn_pairs(*data.triplets(2000)[:2], True)
    elif learner is OnlineITML:
        model.learn_pairs(*data.pairs(2000))
    else:
        for triplet in zip(*data.triplets(2000), strict=True):
            model.learn_triplet(*triplet)
    first, second, similar = split(*blobs(1500, noise=20, seed=1)).pairs(600)
    chances = np.array([model.predict_pair(a, b) for a, b in zip(first, second, strict=True)])
    # The reference is fitted to these very pairs, so it is about as good as the distances allow.
    distances = np.log(model.metric.distance(first, second))[:, None]
    fitted = LogisticRegression(C=1e6).fit(distances, similar).predict_proba(distances)[:, 1]
    assert np.mean((chances - similar) ** 2) < np.mean((fitted - similar) ** 2) + 0.04
    assert (np.diff(chances[np.argsort(distances[:, 0])]) <= 0).all()
    assert model.predict_pair(first[0], first[0]) > 0.99


def test_itml_turns_chunklets_into_pairs():
    a, b, c, d, e = blobs(5)[0]
    grouped, paired = OnlineITML(), OnlineITML()
    grouped.learn_chunklet([a, b], group="one")
    grouped.learn_chunklet([c], group="one")
    grouped.learn_chunklet([d, e], differs_from=["one"])
    paired.learn_pairs([a, b, d, d, e], [b, c, e, c, c], [True, True, True, False, False])
    np.testing.assert_array_equal(grouped.metric.components, paired.metric.components)


@pytest.mark.parametrize("learner", GROUPING)
def test_a_differs_from_that_cannot_be_used_is_reported(learner):
    with pytest.warns(UserWarning, match="differs_from"):
        learner().learn_chunklet([A, B], differs_from=["unseen"])


@pytest.mark.parametrize("learner", GROUPING)
def test_open_chunklets_are_bounded_and_saved(learner, monkeypatch, tmp_path):
    monkeypatch.setattr(chunklets, "MOST_OPEN", 10)
    X, model = blobs(60)[0], learner(seed=0)
    for number, x in enumerate(X[:50]):
        model.learn_chunklet([x], group=("g", number))
    model.save(tmp_path / "learner")
    loaded = learner.load(tmp_path / "learner")
    table = "chunklets" if isinstance(loaded, OnlineRCA) else "last_points"
    assert len(state_of(loaded).values["embedding"][table]["names"]) == 10
    for each in (model, loaded):
        for x in X[50:]:
            each.learn_chunklet([x], group=("g", 45))
    assert loaded.metric == model.metric


@pytest.mark.parametrize(
    ("learner", "kind", "teach"),
    [
        (OnlineLMNN, "pairs", lambda model: model.learn_pair(A, B, True)),
        (OnlineLMNN, "chunklets", lambda model: model.learn_chunklet([A, B])),
        (OnlineNCA, "pairs", lambda model: model.learn_pairs([A], [B], [False])),
        (OnlineNCA, "chunklets", lambda model: model.learn_chunklet([A, B])),
        (OnlineRCA, "triplets", lambda model: model.learn_triplet(A, B, C)),
        (OnlineRCA, "distances", lambda model: model.learn_pair(A, B, distance=1)),
        (OnlineRCA, "dissimilar pairs", lambda model: model.learn_pairs([A, A], [B, C], [1, 0])),
    ],
)
def test_evidence_that_a_learner_cannot_use_is_refused_by_name(learner, kind, teach):
    for model in (learner(), trained(learner)):
        with refused(model, f"{learner.__name__} cannot learn from {kind}"):
            teach(model)


@pytest.mark.parametrize(
    ("message", "teach"),
    [
        ("either similar or distance", lambda model: model.learn_pair(A, B)),
        ("not both", lambda model: model.learn_pair(A, B, True, distance=1)),
        ("True or False", lambda model: model.learn_pair(A, B, "no")),
        ("True or False", lambda model: model.learn_pair(A, B, 1.5)),
        ("a distance must", lambda model: model.learn_pair(A, B, distance=-1)),
        ("a weight must", lambda model: model.learn_triplet(A, B, C, w=np.nan)),
        ("length 2", lambda model: model.learn_triplet(A, B, [1, 2])),
        ("'new' is 1j", lambda model: model.learn_pair({"other": 1}, {"new": 1j}, True)),
        ("A has 2 rows", lambda model: model.learn_pairs([A, B], [C], True)),
        ("similar has 1 values", lambda model: model.learn_pairs([A, B], [C, C], [True])),
        ("at least one point", lambda model: model.learn_chunklet([])),
        ("from itself", lambda model: model.learn_chunklet([A], group=1, differs_from=[1])),
        ("list of groups", lambda model: model.learn_chunklet([A], differs_from="g2")),
    ],
)
def test_bad_evidence_is_refused(message, teach):
    for model in (OnlineITML(), trained(OnlineITML)):
        with refused(model, message):
            teach(model)
