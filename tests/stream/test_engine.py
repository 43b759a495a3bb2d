"""Events and the engine."""

import base64
import itertools
import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.neighbors import KNeighborsClassifier

from streamdml import OnlineITML, OnlineRCA
from streamdml.stream.checkpoint import Checkpoint
from streamdml.stream.codec import decode_event
from streamdml.stream.engine import Engine
from streamdml.stream.files import event_source
from streamdml.tables.reading import Reading
from streamdml.tables.source import open_input
from tests.helpers import (
    accuracy,
    as_csv,
    blobs,
    dicts,
    mixed_events,
    taught,
)

X, Y = blobs(120, noise=1)
X = X.round(4)
CLEAN = as_csv(X, Y)


@pytest.fixture
def learn(tmp_path):
    def run(content, name="data.csv", **options):
        path, refused = tmp_path / name, {}
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        engine = Engine(OnlineITML(seed=0), refused.__setitem__)
        with open_input(path) as file:
            engine.run(event_source(file, Reading(**options)))
        assert engine.counts.rejected == len(refused)
        return engine, refused

    return run


class Listed:
    decode = staticmethod(decode_event)

    def __init__(self, records):
        self.records = records

    def __iter__(self):
        return enumerate(self.records)


def lines(events):
    return "".join(json.dumps(event) + "\n" for event in events)


def test_a_table_and_its_events_teach_what_the_rows_do(learn):
    labels, model = [f"c{label}" for label in Y], OnlineITML(seed=0)
    expected = accuracy(model, dicts(X), labels)
    events = ({"type": "labeled", "x": x, "y": y} for x, y in zip(dicts(X), labels, strict=True))
    for engine, _ in (learn(CLEAN, label="kind"), learn(lines(events), "events")):
        assert engine.model.metric.to_bytes() == model.metric.to_bytes()
        assert engine.counts.totals().accuracy == expected


def test_the_baseline_is_euclidean_distance_on_standardised_features(learn):
    table, correct = X * [100, 1, 0.01], 0
    for row in range(1, len(Y)):
        scaled = table / (table[:row].std(axis=0) if row > 1 else 1)
        knn = KNeighborsClassifier(min(row, 5), weights="distance").fit(scaled[:row], Y[:row])
        correct += knn.predict(scaled[row : row + 1])[0] == Y[row]
    engine, _ = learn(as_csv(table, Y), label="kind")
    assert engine.counts.totals().baseline_accuracy == correct / len(Y)


def test_every_kind_of_event_and_point(learn):
    a, b, c = [1.0, 2.0], [2.0, None], [0.5, 4.0]
    packed = {"$f32": base64.b64encode(np.array(c, "<f4").tobytes()).decode()}
    events = [
        {"type": "labeled", "x": a, "y": ["cat", 1], "id": "r1", "time": 5, "other": {}},
        {"type": "pair", "a": a, "b": packed, "similar": False, "weight": 2},
        {"type": "pair", "a": a, "b": [2.0, np.nan], "distance": 1.5},
        {"type": "triplet", "anchor": a, "near": c, "far": b},
        {"type": "chunklet", "points": [a, b], "group": "g"},
        {"type": "chunklet", "points": [packed], "differs_from": ["g"]},
    ]
    model = OnlineITML(seed=0)
    model.learn_one(a, ("cat", 1), id="r1")
    model.learn_pair(a, c, False, w=2)
    model.learn_pair(a, b, distance=1.5)
    model.learn_triplet(a, c, b)
    model.learn_chunklet([a, b], group="g")
    model.learn_chunklet([c], differs_from=["g"])
    engine, _ = learn(lines(events).replace("\n", "\r\n\n").encode("utf-8-sig"), "events.jsonl")
    assert engine.model.metric == model.metric
    assert engine.model.kneighbors(a) == (["r1"], [("cat", 1)], [0])


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        (b'{"type": "labeled", "x": [1, 2', "not valid JSON"),
        (b'{"type": "labeled", "x": [1, 2], "y": "\xff"}', "not UTF-8"),
        (b'{"type": "labeled", "y": 1, "x": ' + b"[" * 100_000, "nested too deeply"),
        (b"[1, 2]", "a JSON object"),
        (b'{"type": "lesson"}', "'lesson' is not one of"),
        (b'{"type": "labeled", "x": [1, 2]}', "`y`"),
        (b'{"type": "labeled", "x": [1, 2], "y": null}', "label is missing"),
        (b'{"type": "labeled", "x": [1, 2], "y": Infinity}', "cannot be a label"),
        (b'{"type": "labeled", "x": [1, 2, 3], "y": 1}', "length 3"),
        (b'{"type": "labeled", "x": [1, 1e999], "y": 1}', "feature 1 is infinite"),
        (b'{"type": "labeled", "x": [1, "2"], "y": 1}', "feature 1 is '2'"),
        (b'{"type": "labeled", "x": "sku-1", "y": 1}', "a point is"),
        (b'{"type": "labeled", "x": {"$f32": "AAA="}, "y": 1}', "base64"),
        (b'{"type": "labeled", "x": [1, 2], "y": 1, "weight": "2"}', "a weight"),
        (b'{"type": "unlabeled", "x": [1, 2]}', "OnlineITML cannot learn from unlabeled"),
        (b'{"type": "pair", "a": [1, 2], "b": [3, 4]}', "either similar or distance"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_event_is_reported_and_the_stream_goes_on(learn, line, reason):
    good = b'{"type": "labeled", "x": [1, 2], "y": 1}\n'
    engine, refused = learn(good + line + b"\n" + good, "events.jsonl")
    assert reason in refused[2]
    assert engine.counts.events == engine.model.metric.events == 2


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(["f0", "f1", "new", "$f32"]), inner, max_size=3)
    ),
    max_leaves=4,
)
FIELDS = ["x", "y", "a", "b", "similar", "distance", "weight", "id", "near", "points", "group"]


@pytest.mark.filterwarnings("ignore:differs_from names a group with no points")
@settings(max_examples=300)
@given(row=st.integers(7, 13), field=st.sampled_from([*FIELDS, "differs_from"]), value=VALUES)
def test_any_record_is_learned_or_refused_and_leaves_a_state_that_can_be_saved(row, field, value):
    events = mixed_events(21)
    events[row] = json.dumps(json.loads(events[row]) | {field: value}).encode()
    refused = {}
    engine = Engine(OnlineITML(seed=0), refused.__setitem__)
    engine.run(Listed(events))
    assert engine.counts.events + len(refused) == 21
    saved = Checkpoint.from_bytes(Checkpoint(engine.model).to_bytes(), "")
    assert saved.model.metric == engine.model.metric
    if refused:
        assert engine.model.metric == taught(events[:row] + events[row + 1 :])


@pytest.mark.parametrize("learner", [OnlineITML, OnlineRCA])
@pytest.mark.parametrize("rank", [None, 3])
@pytest.mark.parametrize("size", [1, 7, 5000])
def test_how_pairs_are_batched_changes_no_bit(learner, rank, size):
    points = blobs(3001)[0].tolist()
    pairs = (
        {"type": "pair", "a": a, "b": b, "similar": learner is OnlineRCA or a[-1] * b[-1] > 4}
        for a, b in itertools.pairwise(points)
    )
    events = [json.dumps(pair).encode() for pair in pairs]
    engine = Engine(learner(seed=0, n_components=rank), print)
    for start in range(0, len(events), size):
        engine.run(Listed(events[start : start + size]))
    expected = taught(events, learner(seed=0, n_components=rank))
    assert engine.model.metric.to_bytes() == expected.to_bytes()
