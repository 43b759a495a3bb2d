"""Ctrl-C and threads leave a learner whole."""

import copy
import itertools
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from streamdml import AutoMetric, OnlineITML, OnlineRCA
from streamdml.online.learner import core_of
from tests.helpers import LEARNERS, blobs, dicts, interrupted, saved, saved_learning, trained

pytestmark = pytest.mark.slow

X, LABELS = blobs(3000)
POINTS = dicts(X)
GROWING = [x | ({"late": row} if row > 3 else {}) for row, x in enumerate(POINTS[:8])]


@pytest.mark.parametrize("learner", LEARNERS)
def test_an_interrupt_at_any_line_leaves_the_rows_before_it_learned(learner, tmp_path):
    whole = learner(seed=0)
    whole.learn_many(GROWING, LABELS[:8])
    seen, stride = set(), 97 if learner is AutoMetric else 17
    for line in itertools.count(0, stride):
        model = learner(seed=0)
        if not interrupted(lambda: model.learn_many(GROWING, LABELS[:8]), line):  # noqa: B023
            break
        model.save(tmp_path / "model")
        loaded, done = learner.load(tmp_path / "model"), model.metric.events
        for each in (model, loaded):
            each.learn_many(GROWING[done:], LABELS[done:8])
            assert each.metric.to_bytes() == whole.metric.to_bytes()
            assert each.kneighbors(POINTS[0], 9) == whole.kneighbors(POINTS[0], 9)
        seen.add(done)
    assert seen >= set(range(8))


@pytest.mark.parametrize(
    "change",
    [
        lambda model: model.learn_pairs(X[:40], X[40:80], [True] * 40),
        lambda model: model.learn_chunklet(X[:20], group="g"),
        lambda model: model.forget([3, 50]),
    ],
)
@pytest.mark.parametrize("learner", [OnlineITML, OnlineRCA, AutoMetric])
def test_other_changes_are_all_or_nothing(learner, change):
    before = trained(learner, 60)
    after = copy.deepcopy(before)
    change(after)
    outcomes = set()
    for line in itertools.count(0, 23):
        model = copy.deepcopy(before)
        if not interrupted(lambda: change(model), line):  # noqa: B023
            break
        outcomes.add(saved(model))
    assert saved(before) in outcomes <= {saved(before), saved(after)}


def test_a_second_interrupt_during_the_repair_loses_nothing():
    model, usual = trained(OnlineRCA, 30), trained(OnlineRCA, 30)
    interrupted(lambda: model.learn_one(POINTS[0], 0), 32)
    assert model._journal.intact is None
    assert all(interrupted(lambda: model.metric, line) for line in range(1, 200, 7))
    assert saved(model) == saved(usual)


def test_save_keeps_the_old_file_if_the_state_could_not_be_loaded(tmp_path):
    model, path = trained(OnlineRCA), tmp_path / "model"
    model.save(path)
    good = path.read_bytes()
    core_of(model).index.ids.clear()
    with pytest.raises(ValueError, match="do not match"):
        model.save(path)
    assert path.read_bytes() == good


@pytest.mark.parametrize("learner", LEARNERS)
def test_readers_have_no_say_in_what_is_learned(learner, eager_threads):
    model, alone, done = trained(learner), trained(learner), threading.Event()
    points = [x | ({"late": row % 7} if row > 500 else {}) for row, x in enumerate(POINTS[:1000])]

    def read():
        for row in itertools.takewhile(lambda _: not done.is_set(), itertools.count()):
            x = POINTS[row % 100] | {"f0": 50.0}  # It never gets a label.
            assert sum(model.predict_proba_one(x).values()) == pytest.approx(1)
            assert model.predict_one(x) in range(4) and len(model.kneighbors(x).ids) == 5
            assert np.isfinite(list(model.transform_one(x).values())).all()
            assert row % 50 or copy.deepcopy(model).metric.events >= 200
        return row

    with ThreadPoolExecutor(2) as pool:
        readers = [pool.submit(read) for _ in range(2)]
        for x, y in zip(points, LABELS, strict=False):
            model.learn_one(x, y)
        done.set()
        assert all(reader.result() > 0 for reader in readers)
    alone.learn_many(points, LABELS[:1000])
    assert saved_learning(model) == saved_learning(alone)


def test_threads_that_learn_together_lose_no_event(eager_threads):
    model = AutoMetric(seed=0)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(model.learn_one, POINTS[:900], LABELS, [1.0] * 900, range(900)))
    assert sorted(model.kneighbors(POINTS[0], 1000).ids) == list(range(900))


def test_the_journal_keeps_only_a_few_megabytes_of_batches():
    model, (a, b) = OnlineITML(seed=0), np.random.default_rng(0).normal(size=(2, 5000, 16))
    model.learn_pairs(a, b, a[:, 0] > 0)
    tracemalloc.start()
    try:
        for _ in range(20):
            model.learn_pairs(a, b, a[:, 0] > 0)
        held = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert held < 8e6  # The twenty batches have 26 MB.
