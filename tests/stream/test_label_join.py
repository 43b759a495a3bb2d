"""Rows that are answered as they come, and labels that come under their ids."""

import json

import numpy as np
import pytest

from streamdml import AutoMetric, FormatError, MetricRegressor, OnlineITML, SparseMetric
from streamdml.search import HybridRanker
from streamdml.stream import segments
from streamdml.stream.checkpoint import Checkpoint
from streamdml.stream.folder import StateFolder
from tests.helpers import answered, as_source, holders, late_events, saved

DAY = 86_400


def predict(id, a=1.0, **more):
    return {"type": "predict", "id": id, "x": {"a": a}} | more


def label(id, y="yes", **more):
    return {"type": "label", "id": id, "y": y} | more


class Run:
    def __init__(self, checkpoint=None):
        self.checkpoint = checkpoint or Checkpoint(AutoMetric(seed=0))
        self.answers, self.reasons = [], []
        self.engine = self.checkpoint.engine(lambda _, reason: self.reasons.append(reason))
        self.engine.on_answer = lambda position, id, answer: self.answers.append(json.loads(answer))

    def __call__(self, *events):
        self.engine.run(as_source(events))
        return self.checkpoint.summary().totals

    def labels(self):
        return self.checkpoint.model.kneighbors({"a": 1.0}, 99).labels


@pytest.fixture
def run():
    return Run()


@pytest.fixture
def small_segments(monkeypatch):
    monkeypatch.setattr(segments, "_SEGMENT_BYTES", 2000)


@pytest.mark.parametrize("kind", [AutoMetric, OnlineITML, SparseMetric, MetricRegressor])
def test_the_answers_are_those_of_the_learners_own_methods(kind):
    events, model, rows = late_events(300, numbers=kind is MetricRegressor), kind(seed=0), {}
    answers, checkpoint = answered(events, kind(seed=0))
    given = iter(answers)
    for event in events:
        if event["type"] == "label":
            model.learn_one(rows[event["id"]], event["y"], id=event["id"])
            continue
        x, answer = rows.setdefault(event["id"], event["x"]), next(given)
        assert (answer["id"], answer["events"]) == (event["id"], model.metric.events)
        assert (answer["prediction"] or 0) == (model.predict_one(x) or 0)
        assert answer["novelty"] == model.score_one(x)
        if kind is not MetricRegressor:
            assert dict(answer["probabilities"]) == model.predict_proba_one(x)
        elif answer["interval"]:
            assert tuple(answer["interval"]) == model.predict_interval_one(x)
    assert answers[0]["prediction"] is None
    assert saved(checkpoint.model) == saved(model)


@pytest.mark.parametrize("kind", [AutoMetric, MetricRegressor])
def test_the_summary_scores_the_answers_as_they_were_given(kind):
    events = late_events(600, numbers=kind is MetricRegressor)
    answers, checkpoint = answered(events, kind(seed=0))
    said, totals = {each["id"]: each["prediction"] for each in answers}, checkpoint.summary().totals
    pairs = [(said[each["id"]], each["y"]) for each in events if "y" in each]
    assert (totals.answered, totals.joined, totals.waiting, totals.delay) == (600, 560, 40, 40)
    assert totals.events == len(events) and 0.3 < totals.novelty < 0.7
    if kind is AutoMetric:
        assert totals.accuracy == np.mean([a == b for a, b in pairs]) > totals.trivial_accuracy
    else:
        errors = [a - b for a, b in pairs if a is not None]
        assert totals.rmse == pytest.approx(np.sqrt(np.mean(np.square(errors))))
        assert totals.rmse < totals.trivial_rmse


@pytest.mark.filterwarnings("ignore:none of a point's features")
def test_a_row_with_no_known_field_gets_the_class_shares(run):
    for n in range(100):
        run(predict(n, float(n)), label(n, "yes" if n < 70 else "no"))
    run({"type": "predict", "x": {"A": 99.0}})
    assert run.answers[-1]["probabilities"] == [["yes", 0.7], ["no", 0.3]]
    assert run.answers[-1]["novelty"] == 1


def test_an_empty_id_or_label_is_refused(run):
    assert run(predict(""), predict("a"), label("a", "")).waiting == 1
    assert run.reasons == ["its id is empty", "its y is empty"]


def test_a_row_with_no_id_changes_nothing():
    events = late_events(200)
    reads = [each for e in events for each in (e, {"type": "predict", "x": events[0]["x"]})]
    (plain, one), (mixed, other) = (answered(each, AutoMetric(seed=0)) for each in (events, reads))
    assert [each for each in mixed if each["id"]] == plain
    assert saved(one.model) == saved(other.model)


def test_a_label_may_come_first_and_spell_its_id_another_way(run):
    assert run(label("7")).early_labels == 1
    totals = run(predict(7))
    assert (totals.events, totals.joined, totals.early_labels) == (2, 1, 0)
    assert run.answers[0]["prediction"] is None and run.labels() == ["yes"]


def test_a_repeat_counts_once_and_gets_the_same_answer(run):
    run(predict(0), label(0), predict(1), label(1, "no"), predict(2, 5.0), label(2))
    totals = run(predict(1), label(1, "no"), label("1", "no"))
    assert run.answers[-1] == run.answers[1]
    assert (totals.events, totals.repeated, totals.waiting, len(run.labels())) == (6, 3, 0, 3)


def test_another_label_replaces_the_first(run):
    run(predict(1), label(1), label(1, "no"), label(2), label(2, "maybe"), predict(2, 2.0))
    assert run.labels() == ["no", "maybe"]


def test_an_id_may_be_used_for_another_row(run):
    run(predict(1), label(1), predict(1, 2.0), label(1), label(1, "no"))
    assert run.labels() == ["yes", "no"]


def test_a_label_that_finds_no_row_is_refused_in_the_end(run):
    run(label("lost", time=0), label("later", time=9 * DAY), predict(0, time=DAY / 2))
    assert not run.reasons
    assert run(*(predict(n, time=2 * DAY) for n in range(1, 9))).unmatched_labels == 1
    run.engine.end_file(flush=True)
    assert [reason.split(":")[0] for reason in run.reasons] == [
        f"no row waits under id '{id}'" for id in ("lost", "later")
    ]
    assert run().rejected == 2


def test_rows_are_bounded_by_count_and_by_age(run):
    run.checkpoint.limit_waiting(100, DAY)
    totals = run(*(predict(n, time=n) for n in range(150)))
    assert (totals.waiting, totals.expired) == (100, 50)
    assert run(label(49), label(50)).joined == 1
    run.checkpoint.limit_waiting(1000, None)
    assert run(*(predict(f"new{n}", time=2 * DAY) for n in range(200))).waiting == 200


@pytest.mark.parametrize("wrong", [0, 4e9])
def test_one_wrong_clock_ends_no_wait(run, wrong):
    rows = [predict(n, time=wrong if n == 5 else 1.8e9 + n) for n in range(20)]
    assert run(*rows, *(predict(n, time=1.8e9 + 5 * DAY) for n in range(20, 60))).waiting == 60


def test_bad_input_is_refused_alone_and_loses_nothing():
    run = Run(Checkpoint(MetricRegressor(seed=0)))
    run(predict(0), label(0, 1.0), predict(1, "big"), predict(2), label(2, "high"), label(None, 1))
    totals = run(predict(3, 2**70 + 0.0, time="soon"), label(2, 3.0))
    assert (totals.rejected, totals.joined, totals.waiting, len(run.answers)) == (4, 2, 0, 2)
    ranker = Run(Checkpoint(HybridRanker()))
    ranker(predict(1), label(1))
    assert all("takes no predict or label" in each for each in ranker.reasons) and ranker.reasons


@pytest.mark.parametrize(
    "x",
    [
        np.array([1, 2], np.float32),
        {"size": "2", "$categories": {"size": ["2", "3"]}},
        {"body": "a text of more than five words", "at": "2026-03-01", "tags": ["a"], "n": None},
    ],
    ids=["packed", "declared", "raw"],
)
def test_a_row_waits_as_it_came(run, x):
    run({"type": "predict", "id": 1, "x": x}, label(1))
    (direct := Run())({"type": "labeled", "id": 1, "x": x, "y": "yes"})
    assert run.checkpoint.model.known_features.names == direct.checkpoint.model.known_features.names
    assert run.checkpoint.model.metric == direct.checkpoint.model.metric


@pytest.mark.usefixtures("small_segments")
def test_a_folder_resumes_exactly_and_writes_few_rows_again(tmp_path):
    events, answers, written = late_events(900, delay=400), [], []
    expected, whole = answered(events, AutoMetric(seed=0))
    for start in range(0, len(events), 100):
        with StateFolder(tmp_path) as folder:
            (run := Run(folder.load()))(*events[start : start + 100])
            before = set(tmp_path.glob("waiting-*"))
            folder.save(run.checkpoint)
        answers += run.answers
        written.append(len(set(tmp_path.glob("waiting-*")) - before))
    assert answers == expected and run.checkpoint.counts == whole.counts
    kept = len(run.checkpoint.join.segments)
    assert max(written[5:]) < kept / 3 and len(list(tmp_path.glob("waiting-*"))) < 1.5 * kept
    assert saved(AutoMetric.load(tmp_path)) == saved(whole.model)
    with pytest.raises(FormatError, match="holds a AutoMetric"):
        MetricRegressor.load(tmp_path)


@pytest.mark.usefixtures("small_segments")
@pytest.mark.parametrize("is_labelled", [False, True])
def test_a_forgotten_row_leaves_every_file(run, tmp_path, is_labelled):
    rows = [predict(f"id-{n}.", x={"a": 1.0, "mail": f"u{n}@example.org"}) for n in range(200)]
    with StateFolder(tmp_path) as folder:
        run(*rows)
        folder.save(run.checkpoint)
        run(*[label("id-7.")] * is_labelled)
        folder.save(run.checkpoint)
        assert holders(tmp_path, "u7@")
        run({"type": "forget", "id": "id-7."})
        folder.save(run.checkpoint)
        assert holders(tmp_path, "u7@") == holders(tmp_path, "id-7.") == []
        assert len(folder.load().join.rows) == 199


@pytest.mark.usefixtures("small_segments")
def test_a_lost_segment_is_not_passed_over(run, tmp_path):
    with StateFolder(tmp_path) as folder:
        run(*map(predict, range(200)))
        folder.save(run.checkpoint)
        next(tmp_path.glob("waiting-*")).unlink()
        with pytest.raises(FormatError, match="damaged"):
            folder.load()
