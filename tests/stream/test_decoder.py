"""A user's own records, repeats, a stray width, and options that change. None needs a broker."""

import json
from collections import namedtuple

import pytest
from typer.testing import CliRunner

from streamdml import AutoMetric, InputError, Metric, MetricRegressor, OnlineITML, OnlineRCA
from streamdml.cli import app
from streamdml.online.learner import core_of
from streamdml.search import FeedbackRanker
from streamdml.stream import recent
from streamdml.stream.checkpoint import Checkpoint
from streamdml.stream.decoder import Decoder
from streamdml.stream.engine import Engine
from streamdml.stream.folder import StateFolder, resume
from streamdml.stream.polled import Polled
from tests.helpers import blobs, dicts, taught, trained
from tests.kafka.services import MAP, nested
from tests.kafka.teams import labeled

X, Y = blobs(120)
EVENTS, RECORDS = labeled(X, Y), nested(X, Y)
Record = namedtuple(
    "Record", "value key topic partition offset timestamp", defaults=(None, "t", 0, 0, 0)
)


def run(*batches, map=None, learner=None, ids=None):
    reasons = []
    model = learner or OnlineITML(seed=0)
    engine = Engine(model, lambda _, reason: reasons.append(reason), ids=ids, dedupe=True)
    for batch in batches:
        values = (each if isinstance(each, bytes) else json.dumps(each).encode() for each in batch)
        engine.run(Polled([Record(value) for value in values], Decoder(map)))
    return engine, reasons


def streamdml(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stdout


@pytest.mark.parametrize(
    ("records", "map"),
    [
        ([b"\0\0\0\0\7" + event for event in EVENTS], None),
        ([{"schema": {}, "payload": json.loads(event)} for event in EVENTS], None),
        ([{"schema": {}, "payload": event.decode()} for event in EVENTS], None),
        (RECORDS, MAP),
        ([{"schema": None, "payload": record} for record in RECORDS], MAP),
        ([{"rows": RECORDS[n : n + 3]} for n in range(0, 120, 3)], f"rows[].{MAP}"),
        (range(120), lambda row: {"type": "labeled", "x": X[row], "y": Y[row]}),
    ],
)
def test_each_form_teaches_the_same(records, map):
    engine, reasons = run(records, map=map)
    assert (engine.counts.events, reasons, engine.model.metric) == (120, [], taught(EVENTS))


def test_null_passes_over_a_record():
    engine, _ = run([*RECORDS, {"ping": 1}], map=f"row && {MAP}")
    assert (engine.counts.events, engine.counts.skipped, engine.counts.rejected) == (120, 1, 0)


@pytest.mark.parametrize(
    ("record", "map", "reason"),
    [
        ({"a": 7}, "a", "the map gave 7"),
        ({"a": 7}, "{x: a}", 'the map gave {"x": 7}'),
        ({"a": 7}, "sort(a)", "the map failed"),
        ({"a": 7}, lambda record: record["b"], "the map failed: KeyError"),
        ({"a": 7}, "[{type: 'labeled', x: [a], y: b}]", "event 1 of 1: the label is missing"),
        (b"\0\0\0\0\7\2\xff", None, "schema id 7.* --schema-registry"),
        (b"\0\0\0\0\0072", MAP, "--schema-registry"),
        (b"a,b", MAP, "not valid JSON"),
        (b"[" * 99 + b"]" * 99, MAP, "nested too deeply"),
    ],
)
def test_a_refusal_says_why(record, map, reason):
    with pytest.raises(InputError, match=reason):
        raise InputError(*run([record], map=map)[1])


@pytest.mark.parametrize("expression", ["{type: ", "", "a ~ b", 7])
def test_an_expression_that_does_not_parse_is_refused(expression):
    with pytest.raises(InputError, match="JMESPath"):
        Decoder(expression)


def test_a_file_is_mapped_and_the_map_is_a_setting_of_its_state(tmp_path):
    (file := tmp_path / "log").write_text("\n".join(map(json.dumps, [*RECORDS, {}])))
    command = "learn", file, "--learner=itml", "--state", tmp_path / "state", "--json"
    shown = json.loads(streamdml("preview", file, "--map", MAP, "--count=1", "--json"))["records"]
    assert shown[0]["record"] == RECORDS[0] and shown[0]["events"][0]["x"] == X[0].tolist()
    summary = streamdml(*command, "--map", f"row && {MAP}", "--out", tmp_path / "metric")
    assert (json.loads(summary)["skipped"], Metric.load(tmp_path / "metric")) == (1, taught(EVENTS))
    with pytest.raises(InputError, match="was made with --map"):
        streamdml(*command, "--map", MAP)
    with pytest.raises(InputError, match="none of these records"):
        streamdml("preview", file)


def test_a_preview_rejects_a_nested_point(tmp_path):
    (file := tmp_path / "log").write_text('{"order": {"n": 2}, "age": 3}\n{"order": 2, "age": 3}')
    shown = streamdml("preview", file, "--map", "{type: 'labeled', x: @, y: age}").splitlines()
    assert "rejected: feature 'order' is nested" in shown[1] and "event:" in shown[3]


def test_a_preview_shows_the_text_of_a_record_that_is_not_json(tmp_path):
    (file := tmp_path / "log").write_text(f"# exported\n{json.dumps(RECORDS[0])}")
    shown = streamdml("preview", file, "--map", MAP)
    assert shown.startswith('line 1: "# exported') and "rejected: not valid JSON" in shown


@pytest.mark.parametrize("stray", [[1, 2], {"a": 1}])
@pytest.mark.parametrize("comes_alone", [False, True])
def test_the_majority_settles_the_width(stray, comes_alone):
    first = [{"type": "labeled", "x": stray, "y": 0}]
    engine, _ = run(first, EVENTS) if comes_alone else run(first + EVENTS)
    assert (engine.counts.events, engine.counts.rejected) == (120, 1)
    assert engine.model.metric == taught(EVENTS)


def test_it_also_does_for_names_and_for_items():
    named = [{"type": "labeled", "x": x, "y": 0} for x in dicts(X)]
    assert run(EVENTS[:1], named)[0].counts.events == 120
    items = [{"type": "item", "id": n, "x": [1.0] * (3 if n else 2)} for n in range(9)]
    assert len(run(items[:1], items[1:], learner=FeedbackRanker())[0].model.item_store) == 8


@pytest.mark.parametrize("learner", [trained(OnlineITML), OnlineITML(init=Metric([[1] * 6]))])
def test_features_that_the_user_gave_are_never_outvoted(learner):
    engine, _ = run(EVENTS[:1], labeled(X[:, :3], Y), learner=learner)
    assert (engine.counts.events, engine.counts.rejected) == (1, 120)


def test_a_repeated_id_is_dropped_within_the_horizon(monkeypatch):
    monkeypatch.setattr(recent, "ID_HORIZON", 50)
    events = [json.loads(event) | {"id": row} for row, event in enumerate(EVENTS)]
    engine, _ = run(events, events[70:], ids=(ids := recent.RecentIds()))
    assert (engine.counts.repeated, engine.model.metric) == (50, taught(EVENTS))
    ids = Checkpoint.from_bytes(Checkpoint(engine.model, ids=ids).to_bytes(), "").ids
    again = [events[119], {"type": "forget", "id": 119}, events[119], events[0]]
    counts = run(again, ids=ids)[0].counts
    assert (counts.repeated, counts.events) == (1, 3)


def test_failure_is_of_the_recent_records_and_names_the_commonest_reason():
    bad = [b"text"] * 11 + [{"type": "labeled", "x": [1] * (7 + n), "y": 0} for n in range(90)]
    found = recent.failure([run(EVENTS, bad)[0].rejections])
    assert found.startswith("101 of the last 200 records were rejected: a vector of length 7")
    assert recent.failure([run(EVENTS, bad, EVENTS)[0].rejections]) is None


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (OnlineITML, {"learning_rate": 0.0, "n_neighbors": 1}),
        (MetricRegressor, {"learning_rate": 0.0}),
        (OnlineRCA, {"forgetting": 0.05, "ridge": 1.0}),
        (AutoMetric, {"solve_every": 10}),
    ],
)
def test_options_that_leave_the_shape_alone_may_change_on_a_resume(kind, options, tmp_path, caplog):
    with StateFolder(tmp_path) as folder:
        folder.save(Checkpoint(before := trained(kind)))
        resumed = resume(folder, (after := kind(seed=0, **options)))
        folder.save(resumed)
        assert folder.load().model.settings().items() >= options.items()
    assert f"{next(iter(options))} changes from" in caplog.text
    assert set(after.kneighbors(X[0], 200).ids) == set(before.kneighbors(X[0], 200).ids) != set()
    for each in (before, after):
        each.learn_many(X, Y)
    # A guard may serve both the same fixed map, so it is the learned maps that must differ.
    maps = (core_of(each).embedding.exact_components().tolist() for each in (before, after))
    assert (next(maps) == next(maps)) == (kind is AutoMetric)
