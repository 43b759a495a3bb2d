"""Which map AutoMetric serves, on synthetic streams."""

import pickle

import numpy as np
import pytest
from river import drift

from benchmarks.auto import euclideans, hits, swapping, with_noise
from benchmarks.data import split
from streamdml import AutoMetric, InputError, Metric, OnlineITML, OnlineLMNN
from streamdml.online.guard.drift import detectors
from streamdml.online.learner import core_of
from tests.helpers import blobs, mixed_events, refused, state_of, taught, trained

LEARNED = {"itml", "lmnn", "kept"}


@pytest.fixture(scope="module")
def data():
    return split(*blobs(1500, noise=20))


@pytest.mark.slow
def test_the_scores_are_those_that_each_map_gets_alone():
    X, y = blobs(321, noise=10)
    model, reviews = AutoMetric(drift_detector=None, seed=0), []
    core_of(model).guard.on_review = lambda guard, events: reviews.append(events)
    hits(model, X, y)
    alone = dict(zip(["euclidean", "standardized"], euclideans(), strict=True))
    alone |= {"lmnn": OnlineLMNN(seed=0)}
    fading = np.repeat(0.5 ** ((reviews[-1] - np.array(reviews)) / 3000), np.diff([1, *reviews]))
    for name, each in alone.items():
        expected = np.average(hits(each, X, y)[1 : reviews[-1]], weights=fading)
        # The guard's scales are a few rows old, and its learned map restarts once.
        gap = 1e-9 if name == "euclidean" else 0.02
        assert model.scores[name] == pytest.approx(expected, abs=gap), name
    others = [score for name, score in model.scores.items() if name != model.leader]
    assert model.lead == model.scores[model.leader] - max(others)
    assert list(model.scores.values()) == sorted(model.scores.values(), reverse=True)


def test_raw_distance_is_served_where_units_mean_something():
    X, y = blobs(600, noise=200)
    X[:, :-2] *= 0.01
    ours = hits(model := AutoMetric(seed=0), X, y)
    assert model.changes[0].detail == "from lmnn to euclidean"
    assert ours[100:].sum() >= hits(euclideans()[0], X, y)[100:].sum() - 3


def test_raw_distance_is_soon_left_when_a_huge_feature_wakes():
    X, y = blobs(600, noise=200)
    X[:, :-2] *= 0.01
    X[300:, 0] *= 1e12
    hits(model := AutoMetric(seed=0), X[:300], y[:300])
    assert model.leader == "euclidean"
    hits(model, X[300:428], y[300:428])
    assert model.leader in LEARNED
    assert hits(model, X[428:], y[428:]).mean() > 0.85


@pytest.mark.parametrize("share", [0.3, 1])
@pytest.mark.slow
def test_random_labels_cost_nothing_and_start_no_flapping(share):
    gain, error, switches = with_noise(*blobs(4000, noise=8), share)
    assert gain > -2 * error
    assert switches <= 6


@pytest.mark.parametrize("evidence", ["pairs", "similar", "distances", "triplets", "chunklets"])
def test_each_kind_of_evidence_alone_finds_a_better_metric(data, evidence):
    model, (anchors, near, far) = AutoMetric(seed=0), data.triplets(3000)
    if evidence == "pairs":
        model.learn_pairs(*data.pairs(3000))
    elif evidence == "similar":
        model.learn_pairs(anchors, near, True)
    elif evidence == "distances":
        model.learn_pairs(anchors, far, distance=np.linalg.norm((anchors - far)[:, -2:], axis=1))
    for triplet in zip(anchors, near, far, strict=True):
        if evidence == "triplets":
            model.learn_triplet(*triplet)
        elif evidence == "chunklets":
            model.learn_chunklet(triplet[:2])
    assert model.leader in LEARNED
    assert model.scores[model.leader] > model.scores["standardized"] + 0.02
    assert data.accuracy(model.metric) > data.accuracy() + 0.05


def test_euclidean_distance_takes_the_unit_of_given_distances():
    model, (A, B) = AutoMetric(seed=0), np.random.default_rng(0).normal(size=(2, 3000, 4))
    distances = 100 * np.linalg.norm(A - B, axis=1)
    model.learn_pairs(A, B, distance=distances)
    assert model.leader == "euclidean"
    np.testing.assert_allclose(model.metric.distance(A, B), distances)


def test_random_pair_labels_score_no_better_than_chance(data):
    """They would, if a learner were tested on pairs that it had learned from."""
    model, random = AutoMetric(seed=0), np.random.default_rng(0)
    model.learn_pairs(*random.normal(size=(2, 6000, 40)), random.random(6000) < 0.5)
    assert max(abs(score - 0.5) for score in model.scores.values()) < 0.02


@pytest.mark.parametrize("kind", ["pairs", "triplets"])
@pytest.mark.parametrize("nonsense", ["random", "reversed"])
@pytest.mark.parametrize("length", [500, 5000])
def test_a_good_metric_is_back_within_a_window_of_a_burst(data, kind, nonsense, length):
    model, random = AutoMetric(seed=0), np.random.default_rng(0)
    wrong = np.zeros(5000 + length, bool)
    wrong[4000:-1000] = nonsense == "reversed" or random.random(length) < 0.5
    A, B, similar = data.pairs(len(wrong))
    anchors, near, far = data.triplets(len(wrong))
    for row, is_wrong in enumerate(wrong):
        if row == 4000:
            before = data.accuracy(model.metric)
        if kind == "pairs":
            model.learn_pair(A[row], B[row], bool(similar[row] != is_wrong))
        else:
            model.learn_triplet(anchors[row], *[near[row], far[row]][:: -1 if is_wrong else 1])
    assert before > data.accuracy() + 0.08
    assert data.accuracy(model.metric) > before - 0.02


@pytest.mark.slow
def test_accuracy_is_back_three_windows_after_features_swap():
    """The old level is that of the same rows without a swap, as some windows are just harder."""
    models, losses = [AutoMetric(seed=seed) for seed in range(4)], []
    for model in models:
        steady = hits(model.clone(), *swapping(10_000, 4, 28, model.seed, swaps=False))
        losses.append(1.0 * steady - hits(model, *swapping(10_000, 4, 28, model.seed)))
    windows = np.mean(losses, axis=0).reshape(10, 1000).mean(axis=1)
    assert windows[5] > 0.04
    assert windows[8:].mean() < 0.02
    for model in models:
        (first, *_) = (change.events for change in model.changes if change.kind == "drift")
        assert 5000 < first < 5300


def test_a_detector_speeds_the_recovery():
    X, y = swapping(12_000, 4, 28, 0)
    watched, blind = (hits(AutoMetric(drift_detector=d, seed=0), X, y) for d in ("adwin", None))
    assert watched[6000:7000].mean() > blind[6000:7000].mean() + 0.02


@pytest.mark.parametrize("name", detectors())
def test_each_of_rivers_detectors_notices_and_survives_a_save(name, tmp_path):
    X, y = blobs(1400)
    y[1000:] = np.random.default_rng(0).integers(4, size=400)
    hits(model := AutoMetric(drift_detector=detectors()[name](), seed=0), X[:1010], y[:1010])
    model.save(tmp_path / "model")
    loaded = AutoMetric.load(tmp_path / "model")
    for each in (model, loaded):
        hits(each, X[1010:], y[1010:])
    assert any(change.kind == "drift" and change.events > 1000 for change in model.changes)
    assert (loaded.changes, loaded.metric) == (model.changes, model.metric)


@pytest.mark.parametrize("cut", [0, 1, 333, 1499])
def test_a_copy_carries_on_exactly_through_every_kind_of_evidence(cut, tmp_path):
    events, model = mixed_events(1500), AutoMetric(window_size=100, seed=0)
    taught(events[:cut], model)
    model.save(tmp_path / "model")
    copies = AutoMetric.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))
    expected = taught(events[cut:], model)
    for copy in copies:
        assert (taught(events[cut:], copy), copy.scores) == (expected, model.scores)


def test_a_batch_of_pairs_equals_its_rows(data):
    A, B, similar = data.pairs(1500)
    whole, single = AutoMetric(window_size=100, seed=0), AutoMetric(window_size=100, seed=0)
    whole.learn_pairs(A, B, similar)
    for a, b, label in zip(A, B, similar.tolist(), strict=True):
        single.learn_pair(a, b, label)
    assert pickle.dumps(state_of(whole)) == pickle.dumps(state_of(single))


def test_a_good_init_outlives_nonsense_from_the_start(data):
    good, random = Metric(np.diag([0.01] * 20 + [1, 1])), np.random.default_rng(0)
    model, (A, B, _) = AutoMetric(init=good, seed=0), data.pairs(3000)
    model.learn_pairs(A, B, random.random(3000) < 0.5)
    model.learn_pairs(*data.pairs(500))
    assert data.accuracy(model.metric) > data.accuracy(good) - 0.02


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"drift_detector": "magic"}, "no drift detector 'magic'"),
        ({"drift_detector": drift.ADWIN}, "one of River's"),
        ({"solver": "magic"}, "no solver 'magic'"),
        ({"solver": OnlineITML()}, "a batch solver"),
        ({"solve_every": 0}, "solve_every"),
        ({"solve_every": 10, "solve_delay": 11}, "solve_delay"),
        ({"solve_timeout": "long"}, "solve_timeout"),
        ({"sample_size": 1}, "sample_size"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        AutoMetric(**options)


def test_refused_evidence_changes_no_score():
    taught(mixed_events(100), model := AutoMetric(seed=0))
    with refused(model, "not a number"):
        model.learn_triplet({"f0": 1}, {"new": 1}, {"f0": "x"})
    with refused(model, "similar"):
        model.learn_pair({"f0": 1}, {"f0": 2})


def test_a_map_with_no_rival_has_no_lead():
    model = trained(AutoMetric, 100, n_components=2)
    assert list(model.scores) == ["lmnn"] and model.lead == 0
