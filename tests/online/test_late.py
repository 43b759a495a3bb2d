"""Labels that come late, in batches, in order or only as corrections. The rows are synthetic."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
from river import evaluate, feature_extraction, imblearn, metrics, preprocessing
from typer.testing import CliRunner

from streamdml import AutoMetric, MetricRegressor, OnlineITML, SparseMetric
from streamdml.cli import app
from streamdml.online.learner import core_of
from tests.helpers import blobs, dicts, saved, state_of, waves


def in_runs(count=4000):
    """Two classes that overlap, of which the next row nearly always has the same."""
    random = np.random.default_rng(0)
    labels = np.cumsum(random.random(count) < 0.03) % 2
    points = random.normal(size=(count, 4)) + np.outer(2 * labels - 1, [1, 0, 0, 0])
    return list(zip(dicts(points), labels.tolist(), strict=True))


def slow_series(count=3000):
    """Targets that the features say nothing of, and that are near the last but not the 100th."""
    random, level, targets = np.random.default_rng(0), 0.0, []
    for _ in range(count):
        targets.append(level := 0.9 * level + random.normal())
    return list(zip(dicts(random.normal(size=(count, 3))), targets, strict=True))


def score(model, rows, delay=None, measure=metrics.Accuracy):
    return evaluate.progressive_val_score(rows, model, measure(), delay=delay).get()


@pytest.mark.parametrize("is_scaled", [False, True])
def test_the_vote_leans_on_the_last_label_only_if_that_is_fresh(is_scaled):
    def model():
        return (
            preprocessing.StandardScaler() | AutoMetric(seed=0) if is_scaled else AutoMetric(seed=0)
        )

    assert score(model(), in_runs()) > 0.95
    assert score(model(), in_runs(), delay=100) > score(AutoMetric(5, seed=0), in_runs(), delay=100)


def test_texts_are_found_again_though_their_weights_have_moved():
    words = np.random.default_rng(0).integers(40, size=(600, 6))
    texts = [(" ".join(f"word{n}" for n in each), int(each[0] % 2)) for each in words]
    score(model := feature_extraction.TFIDF() | SparseMetric(seed=0), texts[:300])
    assert core_of(model[-1]).mode(1) == (False, True)
    score(model, texts, delay=50)
    assert 30 < core_of(model[-1]).timing.delay <= 50


def test_late_targets_are_no_worse_than_their_mean():
    rows = slow_series()
    spread = np.std([y for _, y in rows])
    assert score(MetricRegressor(seed=0), rows, None, metrics.RMSE) < 0.5 * spread
    y, model, errors = np.array([y for _, y in rows]), MetricRegressor(seed=0), []
    for place in range(100, len(rows)):
        model.learn_one(*rows[place - 100])
        answers = model.predict_one(rows[place][0]), y[: place - 99].mean()
        errors.append(answers - y[place])
    ours, trivial = np.sqrt(np.mean(np.square(errors[200:]), axis=0))  # once late labels have come
    assert ours < 1.02 * trivial


def test_labels_that_come_at_night_sorted_by_outcome():
    (X, y), model, hits = blobs(3000), AutoMetric(seed=0), []
    for day in np.arange(3000).reshape(-1, 200):
        hits.append(np.mean(model.predict_many(X[day]) == y[day]))
        model.learn_many(X[night := day[y[day].argsort()]], y[night])
    assert (
        np.mean(hits[1:]) > score(AutoMetric(seed=0), zip(dicts(X), y.tolist(), strict=True)) - 0.01
    )


@pytest.mark.parametrize("was_predicted", [False, True])
def test_a_model_that_learned_sorted_rows_predicts_all_classes(was_predicted):
    (X, y), model = blobs(3000), AutoMetric(window_size=200, seed=0)
    order = y[:2400].argsort()
    if was_predicted:
        score(model, zip(dicts(X[order]), y[order].tolist(), strict=True))
    else:
        model.learn_many(X[order], y[order])
    (shuffled := model.clone()).learn_many(X[:2400], y[:2400])
    found, usual = (np.mean(each.predict_many(X[2400:]) == y[2400:]) for each in (model, shuffled))
    assert found > usual - 0.025
    assert min(np.bincount(model.kneighbors(X[0], 1000).labels)) > 150


def test_a_regressor_that_learned_sorted_rows_estimates_all_targets():
    (X, y), model = waves(2500), MetricRegressor(seed=0)
    model.learn_many(X[order := y[:2000].argsort()], y[order])
    assert np.std(model.predict_many(X[2000:]) - y[2000:]) < 0.5 * y.std()


def test_corrections_alone_leave_it_calibrated():
    (rows := in_runs(9000)).sort(key=lambda row: row[0]["f3"] * 1e6 % 1)
    model = AutoMetric(seed=0)
    model.learn_many(*map(list, zip(*rows[:2000], strict=True)))
    for x, y in rows[2000:4000]:
        if model.predict_one(x) != y:
            model.learn_one(x, y)
    found = [(model.predict_proba_one(x), y) for x, y in rows[4000:]]
    accuracy = np.mean([each[y] > 0.5 for each, y in found])
    assert accuracy > 0.78
    assert np.mean([max(each.values()) for each, _ in found]) == pytest.approx(accuracy, abs=0.06)


def test_an_oversampler_raises_the_recall_of_a_rare_class():
    random = np.random.default_rng(0)
    labels = random.random(4000) < 0.02
    points = dicts(random.normal(size=(4000, 4)) + np.outer(labels, [1.6, 1.6, 0, 0]))
    rows = list(zip(points, labels.tolist(), strict=True))
    sampled = imblearn.RandomOverSampler(AutoMetric(seed=0), {False: 0.5, True: 0.5}, seed=0)
    assert (
        score(sampled, rows, None, metrics.Recall)
        > 0.55
        > 0.3
        > score(AutoMetric(seed=0), rows, None, metrics.Recall)
    )


@pytest.mark.parametrize("kind", [AutoMetric, SparseMetric, MetricRegressor])
@pytest.mark.parametrize("delay", [0, 30])
def test_it_resumes_exactly_between_a_prediction_and_its_label(kind, delay):
    def run(is_pickled):
        rows, model, found = in_runs(400), kind(seed=0), []
        for place, (x, _) in enumerate(rows):
            found.append(model.predict_one(x))
            if is_pickled and place % 70 == 0:
                model = pickle.loads(pickle.dumps(model))
                assert model.predict_one(x) == found[-1]
            if place >= delay:
                model.learn_one(*rows[place - delay])
        return found, saved(model)

    assert run(True) == run(False)


def test_predictions_with_no_label_take_bounded_room_and_lose_their_sketches_at_any_forget():
    (X, y), model = blobs(30_000), AutoMetric(window_size=50, seed=0)
    model.learn_many(X[:100], y[:100])
    size = len(saved(model))
    for part in np.split(X, 20):
        model.predict_many(part)
        model.learn_one(part[0] + 9, 0)
    assert size + 500_000 < len(saved(model)) < size + 1_000_000
    assert X[-1].tobytes() not in saved(model)
    model.forget(["any"])
    notes = state_of(model).arrays["waiting.notes"]
    assert len(notes) > 500 and np.isinf(notes[:, -8:]).all()


@pytest.mark.parametrize("kind", [AutoMetric, OnlineITML, SparseMetric, MetricRegressor])
@pytest.mark.parametrize("later", [0, 100])
def test_a_row_that_is_labelled_again_is_held_once(kind, later):
    (X, y), model = blobs(200), kind(window_size=50, memory_size=200, seed=0)
    model.learn_many(X[: 10 + later], y[: 10 + later], ids=[f"r{n}" for n in range(10 + later)])
    model.learn_one(X[150], 1, id="r7")  # Another point is another row.
    model = pickle.loads(pickle.dumps(model))
    model.learn_one(X[7], 5, id="r7")
    ids, labels, _ = model.kneighbors(X[7], 500)
    assert (ids[0], labels[0], ids.count("r7"), len(ids)) == ("r7", 5, 2, 11 + later)


def test_late_labels_still_teach_between_requests_to_forget():
    rows, model = slow_series(600), MetricRegressor(seed=0)
    for place in range(100, 600):
        model.predict_one(rows[place][0])
        model.learn_one(*rows[place - 100])
        if place % 20 == 0:
            model.forget([place - 150])
    assert core_of(model).timing.delay > 90


def test_sorted_batches_that_were_predicted_leave_it_right():
    (X, y), model = blobs(3000), AutoMetric(seed=0)
    for batch in y[:2400].argsort().reshape(-1, 100):
        model.predict_many(X[batch])
        model.learn_many(X[batch], y[batch])
    assert np.mean([model.predict_one(x) for x in X[2400:2600]] == y[2400:2600]) > 0.9


def learn(tmp_path, rows, *flags):
    pd.DataFrame([x | {"label": y} for x, y in rows]).to_csv(tmp_path / "rows.csv", index=False)
    return CliRunner().invoke(app, ["learn", str(tmp_path / "rows.csv"), *map(str, flags)])


@pytest.mark.parametrize("delay", [0, 100])
def test_learn_reports_the_accuracy_at_the_delay_that_it_names(delay, tmp_path):
    rows, model, hits = in_runs(1500), AutoMetric(seed=0), []
    for place, (x, y) in enumerate(rows):
        if place > delay or not delay:
            hits.append(model.predict_one(x) == y)
        if place >= delay:
            model.learn_one(*rows[place - delay])
    flags = "--json", "--delay", delay, "--save", tmp_path / "saved"
    summary = json.loads(learn(tmp_path, rows, *flags).stdout)
    assert (summary["delay"], summary["events"]) == (delay, 1500)
    assert summary["accuracy"] == pytest.approx(np.mean(hits), abs=0.002)
    assert AutoMetric.load(tmp_path / "saved").metric.events == 1500


def test_learn_gives_no_accuracy_for_a_sorted_file(tmp_path):
    rows = sorted(in_runs(300), key=lambda row: row[1])
    assert "accuracy" not in json.loads(learn(tmp_path, rows, "--json").stdout)
    assert "if labels come at once" in learn(tmp_path, rows, "--shuffle").stdout


def test_a_delay_is_refused_with_a_state(tmp_path):
    result = learn(tmp_path, in_runs(10), "--delay", 5, "--state", tmp_path / "state")
    assert result.exit_code == 1 and not (tmp_path / "state").exists()
