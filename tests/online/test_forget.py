"""Rows that are forgotten leave all that a learner holds and saves."""

import copy
import json
import pickle
import struct

import numpy as np
import pytest

from streamdml import AutoMetric, OnlineITML, OnlineRCA
from streamdml.kafka.internals import BareRecord
from streamdml.stream.checkpoint import Checkpoint
from streamdml.stream.shard import Shard, exchange
from tests.helpers import LEARNERS, blobs, refused, saved

X, LABELS = blobs(700)
IDS = [f"row-{number}." for number in range(700)]


def holds(data, row):
    return IDS[row].encode() in data or any(struct.pack("d", value) in data for value in X[row])


@pytest.mark.parametrize("count", [5, 80, 250])
@pytest.mark.parametrize("learner", LEARNERS)
def test_the_rows_leave_and_the_others_stay_in_order(learner, count):
    model, gone = learner(seed=0, window_size=100), [count - 1, count - 3]
    model.learn_many(X[:count], LABELS[:count], ids=IDS[:count])
    assert all(holds(saved(model), row) for row in gone)
    model.forget([*(IDS[row] for row in gone), "never seen"])
    assert not any(holds(data, row) for row in gone for data in (saved(model), pickle.dumps(model)))
    kept = [row for row in range(count)[-100:] if row not in gone]
    for row in kept:
        assert model.kneighbors(X[row], 1)[:2] == ([IDS[row]], [LABELS[row]])
        assert model.predict_one(X[row]) == LABELS[row]

    resumed = copy.deepcopy(model)
    for each in (model, resumed):
        each.learn_many(X[count : count + 30], LABELS[count : count + 30])
    assert saved(model) == saved(resumed)
    latest = [*(IDS[row] for row in kept), *range(count, count + 30)][-100:]
    assert set(model.kneighbors(X[0], 200, memory=False).ids) == set(latest)


@pytest.mark.parametrize("learner", LEARNERS)
def test_their_effect_on_the_metric_stays_and_their_classes_go(learner):
    model = learner(seed=0)
    model.learn_many(X, [*LABELS[:-1], "secret"])
    before = model.metric.matrix
    model.forget([699])
    assert np.allclose(model.metric.matrix, before) and b"secret" not in saved(model)
    model.forget(range(700))
    assert model.predict_one(X[0]) is None and model.kneighbors(X[0]).ids == []
    model.learn_one(X[0], "again")
    assert model.kneighbors(X[1]).ids == [700] and model.predict_one(X[1]) == "again"


def test_a_row_leaves_the_solvers_sample_and_its_running_solve():
    model = AutoMetric(seed=0, window_size=20, solver="lda", solve_every=100, solve_delay=50)
    model.learn_many(X[:120], LABELS[:120], ids=IDS[:120])
    assert holds(saved(model), 30)
    model.forget([IDS[30]])
    assert not holds(saved(model), 30) and holds(saved(model), 31)
    model.learn_many(X[120:160], LABELS[120:160])
    assert model.counts["solves"] == 1
    model.close()


@pytest.mark.parametrize("ids", ["row-1.", 7, [None], [[1]]])
def test_ids_must_be_a_list_of_ids(ids):
    model = OnlineITML()
    model.learn_many(X[:5], LABELS[:5], ids=IDS[:5])
    with refused(model, "id"):
        model.forget(ids)


class Group:
    def __init__(self, learner):
        models = (learner(seed=0) for _ in range(3))
        self.shards = {
            part: Shard(Checkpoint(model), self.fail) for part, model in enumerate(models)
        }
        for shard in self.shards.values():
            shard.model.merger().adopt_features(trained_on_vectors().known_features)

    def fail(self, record, reason):
        raise AssertionError(reason)

    def send(self, part, time, rows=(), forget=None):
        events = [
            {"type": "labeled", "x": X[row].tolist(), "y": int(LABELS[row]), "id": IDS[row]}
            for row in rows
        ] or [{"type": "forget", "id": IDS[forget]}]
        shard = self.shards[part]
        shard.backlog += [
            BareRecord("t", part, 0, None, json.dumps(e).encode(), time) for e in events
        ]
        shard.start_round()
        shard.learn()

    def round(self):
        summaries = {part: shard.model.merger().summarize() for part, shard in self.shards.items()}
        exchange(self.shards, summaries, list(summaries.values()))

    def holders(self, row):
        return [part for part, s in self.shards.items() if holds(s.checkpoint.to_bytes(), row)]


def trained_on_vectors():
    model = OnlineITML()
    model.learn_one(np.zeros(6), 0)
    return model


@pytest.mark.parametrize("learner", [OnlineITML, OnlineRCA, AutoMetric])
def test_in_a_group_a_request_reaches_the_row_and_its_copies(learner):
    group = Group(learner)
    group.send(0, 1, range(50))
    group.send(1, 1, range(50, 100))
    group.round()
    group.send(1, 2, [100])
    assert group.holders(20) == [0, 1]
    group.send(2, 3, forget=20)
    group.round()
    assert group.holders(20) == []
    assert [shard.must_be_saved for shard in group.shards.values()] == [True, True, False]
    group.send(1, 4, [101])
    assert group.holders(20) == [] and group.holders(21) == [0, 1]


def test_a_request_covers_rows_that_were_written_before_it_but_are_read_after():
    group = Group(OnlineITML)
    group.send(0, 1, range(50))
    for row in (60, 61, 62):
        group.send(1, 5, forget=row)
    group.round()
    group.send(0, 4, [60])
    group.send(0, 6, [61])
    group.send(1, 5, [62])
    group.round()
    assert [group.holders(row) for row in (60, 61, 62)] == [[], [0], [1]]
