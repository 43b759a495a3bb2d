"""The learned vote and the long-term memory."""

import copy
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.neighbors import KNeighborsClassifier

from benchmarks import predictions
from streamdml import AutoMetric, InputError, Metric, OnlineITML, OnlineNCA
from streamdml.base.model.counts import Counts
from streamdml.base.model.events import Chunklet, Labeled
from streamdml.compiled import vote
from streamdml.online.learner import core_of
from streamdml.stream.checkpoint import Checkpoint
from streamdml.stream.folder import StateFolder, resume
from tests.helpers import blobs, dicts, saved, saved_learning

X, Y = blobs(1500)


def hits(model, X, y):
    rows = list(zip(X, y.tolist(), strict=True))
    return predictions.hits(predictions.answers(model, rows), rows)


def chessboard(rows):
    points = np.random.default_rng(0).random((rows, 2))
    return points, (8 * points).astype(int).sum(axis=1) % 2


def frozen(n_neighbors, **options):
    """A learner whose metric stays Euclidean."""
    return OnlineNCA(n_neighbors, init=Metric(np.eye(6)), learning_rate=0, seed=0, **options)


@pytest.mark.parametrize("size", [5, 70, 300])
def test_each_span_votes_as_numpy_does(size):
    labels = np.random.default_rng(1).integers(4, size=700)
    model = frozen("auto", window_size=size, memory_size=1000)
    spans = [(8, 2), (64, 2), (256, 3), (size, 4), (10**6, 3)]
    for row in range(700):
        given = model.predict_proba_one(X[row])
        if row > 30 and row % 7 == 0:
            head = core_of(model).head
            distances, expected = np.linalg.norm(X[:row] - X[row], axis=1), []
            for number, (span, voters) in enumerate(spans):
                first = max(row - (min(span, size) if number < 4 else span), 0)
                order = first + distances[first:].argsort()
                for near in (order[:count] for count in vote.NEAREST[:voters]):
                    votes = np.bincount(labels[near], 1 / distances[near], 4)[list(given)]
                    expected.append(np.log1p(votes / votes.sum() / (0.3 / 4 + 0.02)))
            terms = head.terms(X[row].tobytes()).reshape(vote.VOTERS, -1)
            np.testing.assert_allclose(terms[:14, :4], expected, rtol=1e-4)
            odds = np.exp(head.weights[0] @ terms[: vote.VOTERS, :4])
            np.testing.assert_allclose(list(given.values()), odds / odds.sum())
        model.learn_one(X[row], labels[row])


def test_a_plain_vote_with_a_memory_is_knn_on_both():
    model = frozen(7, window_size=50, memory_size=500)
    model.learn_many(X[:400], Y[:400])
    expected = KNeighborsClassifier(7, weights="distance").fit(X[:400], Y[:400])
    order = list(model.predict_proba_one(X[0]))
    found = model.predict_proba_many(X[400:600])
    np.testing.assert_allclose(found, expected.predict_proba(X[400:600])[:, order], atol=1e-5)
    ids, _, distances = model.kneighbors(X[400:600], memory=True)
    assert ids == expected.kneighbors(X[400:600])[1].tolist()
    np.testing.assert_allclose(distances, expected.kneighbors(X[400:600])[0])
    assert (
        min(model.kneighbors(X[3], 100, memory=False).ids) == 350
        and model.kneighbors(X[3]).ids[0] == 3
    )


def test_the_memory_helps_and_keeps_rows_near_the_boundaries():
    points, labels = chessboard(8000)
    models = [OnlineITML("auto", window_size=400, memory_size=size, seed=0) for size in (0, 800)]
    without, with_it = (hits(model, points, labels)[-3000:].mean() for model in models)
    assert with_it > without + 0.03
    margins = np.abs(8 * points - np.rint(8 * points)).min(axis=1)
    kept = (index := core_of(models[1]).index).ids[index.memory_start :]
    assert len(kept) == 800 and margins[kept].mean() < 0.85 * margins.mean()


def test_it_learns_how_recent_its_neighbours_should_be(learner):
    labels = (Y + np.arange(len(Y)) // 100) % 4
    learned, plain = (hits(learner(each, seed=0), X, labels)[500:].mean() for each in ("auto", 5))
    assert learned > plain + 0.2


def test_its_probabilities_are_calibrated_under_noise():
    (points, labels), random = blobs(5000), np.random.default_rng(1)
    labels = np.where(random.random(5000) < 0.4, random.integers(4, size=5000), labels)
    rows = list(zip(points, labels.tolist(), strict=True))
    found = predictions.answers(AutoMetric(seed=0), rows)
    said = np.mean([max(each.values()) for each in found[1000:]])
    assert said == pytest.approx(predictions.hits(found, rows)[1000:].mean(), abs=0.03)
    assert predictions.log_loss(found, rows) < 1.1  # The least that is possible is about 1.


def test_after_a_swap_of_labels_the_memory_does_not_slow_recovery():
    points, labels = blobs(5000)
    labels[3000:] = 3 - labels[3000:]
    with_it, without = (
        hits(AutoMetric(window_size=500, memory_size=size, seed=0), points, labels)[3000:].mean()
        for size in (None, 0)
    )
    assert with_it > without - 0.005


@pytest.mark.parametrize(
    "labels", [0 * Y, np.arange(len(Y)), np.sort(Y)], ids=["one", "new", "sorted"]
)
def test_any_order_of_classes_gives_probabilities_above_zero(labels):
    rows = list(zip(X, labels.tolist(), strict=True))
    for each in predictions.answers(AutoMetric(window_size=100, seed=0), rows)[1:]:
        assert min(each.values()) > 0 and sum(each.values()) == pytest.approx(1)


def test_the_vote_follows_a_metric_that_pairs_have_moved():
    model = OnlineITML(5, window_size=20, memory_size=400, seed=0)
    model.learn_many(X[:300], Y[:300])
    before = model.predict_many(X[300:])
    model.learn_pairs(X[:-1], X[1:], np.abs(X[:-1, 0] - X[1:, 0]) < 0.5)
    mapped = model.metric.transform(X)
    expected = KNeighborsClassifier(5, weights="distance").fit(mapped[:300], Y[:300])
    assert np.mean(model.predict_many(X[300:]) == expected.predict(mapped[300:])) > 0.99
    assert np.mean(before == model.predict_many(X[300:])) < 0.95


def feed(model, start, stop, reads=False):
    for row, x in enumerate(dicts(X[start:stop]), start):
        x |= {"late": row % 3} if row > 320 else {"brief": 1.0} if row == 30 else {}
        if reads:
            model.predict_one([50.0] * 6 + [0] * (model.known_features.width - 6))
        model.learn_one(x, Y[row] if row % 3 else f"junk{row}")
        if row % 40 == 0:
            model.learn_pair(x, x | {"f0": 3}, True)
        if row % 170 == 0:
            model.forget([row - 3, row - 60])
    return model


def test_it_resumes_exactly_and_readers_have_no_say(learner, tmp_path):
    learner = learner if Chunklet in learner.traits.takes else OnlineITML
    model = feed(learner("auto", window_size=30, seed=0), 0, 300)
    model.save(tmp_path / "model")
    copies = learner.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))
    expected = saved_learning(feed(model, 300, 700))
    assert [saved_learning(feed(each, 300, 700, each is copies[0])) for each in copies] == [
        expected
    ] * 2


def test_forget_reaches_the_memory():
    model = AutoMetric(window_size=50, seed=0)
    model.learn_many(X[:200], [*Y[:20], "alone", *Y[21:200]], ids=[f"r{n}." for n in range(200)])
    assert X[20].tobytes() in saved(model) and "r20." in model.debug_one(X[20])
    model.forget(["r20."])
    assert X[20].tobytes() not in saved(model) and b"r20." not in saved(model)
    assert "alone" not in model.predict_proba_one(X[20])
    model.forget([f"r{n}." for n in range(150, 200)])
    assert model.kneighbors(X[0], memory=False).ids == [] and model.predict_one(X[0]) == Y[0]


@pytest.mark.parametrize("n_neighbors", ["auto", 5])
def test_a_table_gets_the_answers_of_its_rows(learner, n_neighbors):
    model, points = learner(n_neighbors, window_size=100, seed=0), dicts(X)
    model.learn_many(points[:400], Y[:400])
    frame = pd.DataFrame(points[400:])
    assert model.predict_many(frame).tolist() == list(map(model.predict_one, points[400:]))
    assert model.predict_proba_many(frame).to_dict("records") == list(
        map(model.predict_proba_one, points[400:])
    )
    assert model.kneighbors(frame[:200]).ids == [model.kneighbors(x).ids for x in points[400:600]]


def test_debug_one_names_the_rows_and_the_features_that_count():
    model, points = AutoMetric(seed=0), dicts(X)
    assert "no labelled row" in model.debug_one(points[0])
    model.learn_many(points[1:], Y[1:])
    first, _, _, *rows = model.debug_one(points[0]).splitlines()
    assert first.startswith(f"Prediction: {model.predict_one(points[0])} ")
    assert [int(row.split()[0]) for row in rows] == model.kneighbors(points[0], memory=True).ids
    assert {row.split()[4] for row in rows} <= {"f4", "f5"}


def test_a_run_reports_the_same_vote_under_euclidean_distance():
    (points, labels), counts, alone = blobs(1500, noise=30), Counts(), AutoMetric(seed=0)
    model = AutoMetric(seed=0)
    for x, y in zip(points, labels.tolist(), strict=True):
        counts.add_label(*model.apply(Labeled(x, y), 0))
    totals = counts.totals()
    assert totals.accuracy == hits(alone, points, labels).mean()
    assert totals.baseline_accuracy < totals.euclidean_vote_accuracy < totals.accuracy
    assert saved(copy.deepcopy(model)) == saved(model)


def test_a_state_with_the_earlier_default_keeps_its_vote(tmp_path):
    with StateFolder(tmp_path) as folder:
        folder.save(Checkpoint(AutoMetric(5)))
        resume(folder, learner := AutoMetric())
        assert learner.n_neighbors == 5 and core_of(learner).head.is_plain
        resume(folder, learner := AutoMetric(3))
        assert learner.n_neighbors == 3


def test_a_saved_vote_opens():
    """It is `AutoMetric(window_size=40, seed=0)` after the first 150 rows, given as events."""
    model = AutoMetric.load(Path(__file__).parents[1] / "formats" / "AutoMetric-vote-2.safetensors")
    assert model.kneighbors(X[7], 1, memory=True).ids == [7]
    assert hits(model, X[150:], Y[150:]).mean() > 0.9


@pytest.mark.parametrize(
    "options", [{"n_neighbors": "many"}, {"memory_size": -1}, {"memory_size": 1.5}]
)
def test_bad_options_are_refused(learner, options):
    with pytest.raises(InputError, match=next(iter(options))):
        learner(**options)


@pytest.mark.parametrize("known", range(2, 12))
def test_a_vote_that_is_turned_on_later_has_room_for_each_new_class(known):
    """The loops check no index, and would write past the end of a table that is too short."""
    model, (X, _) = OnlineITML(window_size=50, learning_rate=0, seed=0), blobs(1040)
    model.learn_many(X[:1000], np.arange(1000) % known)
    model.n_neighbors = "auto"
    for label, x in enumerate(X[1000:], known):
        assert len(core_of(model).head.table) > label
        model.learn_one(x, label)
