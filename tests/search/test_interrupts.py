"""Ctrl-C, threads and huge weights leave a ranker whole."""

import itertools
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from streamdml.base.storage import Format
from streamdml.search import FeedbackRanker
from streamdml.search.cross_fitting import CrossFit
from tests.helpers import interrupted, saved

ITEMS = np.random.default_rng(0).normal(size=(300, 4))


def feed(ranker, count, start=0):
    for number in range(start, start + count):
        shown = [number % 100 + place for place in range(5)]
        ranker.learn_click(number, 1, time=number)
        ranker.learn_impression(ITEMS[-number % 300], shown, id=number, time=number)
        ranker.add_items([1000 + number], ITEMS[:1])
        ranker.remove_items([999 + number])


def new(batch_size=2):
    ranker = FeedbackRanker(seed=0, batch_size=batch_size, guard=False, join_window=1)
    ranker.add_items(range(110), ITEMS[:110])
    return ranker


@pytest.mark.slow
def test_after_an_interrupt_at_any_line_it_saves_loads_and_learns(tmp_path):
    for line in itertools.count(0, 7):
        ranker = new()
        if not interrupted(lambda: feed(ranker, 4), line):  # noqa: B023
            break
        ranker.save(tmp_path / "ranker")
        for each in (ranker, FeedbackRanker.load(tmp_path / "ranker")):
            feed(each, 4, start=10)
            each.flush()
            assert each.counts["learned"] >= 4 and each.counts["waiting_clicks"] == 0
    assert line > 500


def test_readers_have_no_say_in_what_is_learned(eager_threads):
    ranker, alone, done = new(), new(), threading.Event()

    def read():
        while not done.is_set():
            assert sorted(ranker.rerank(ITEMS[0], range(20))) == list(range(20))
            assert ranker.metric.events <= ranker.counts["learned"]

    with ThreadPoolExecutor(1) as pool:
        reader = pool.submit(read)
        feed(ranker, 200)
        done.set()
        reader.result()
    feed(alone, 200)
    assert saved(ranker) == saved(alone) and ranker.metric.to_bytes() == alone.metric.to_bytes()


@pytest.mark.parametrize(("owner", "name"), [(CrossFit, "learn"), (Format, "write")])
def test_a_rerank_waits_for_no_step_and_no_save(monkeypatch, tmp_path, owner, name):
    ranker, slow_work, answers = new(), getattr(owner, name), []

    def with_a_rerank(*arguments):
        answers.append(pool.submit(ranker.rerank, ITEMS[1], [0, 1]).result(30))
        return slow_work(*arguments)

    monkeypatch.setattr(owner, name, with_a_rerank)
    with ThreadPoolExecutor(1) as pool:
        feed(ranker, 4)
        ranker.save(tmp_path / "ranker")
    assert answers == [[1, 0]]


def test_a_weight_counts_for_at_most_twenty_usual_ones():
    def metric_after(w):
        ranker = new(batch_size=50)
        ranker.learn_impression(ITEMS[0], range(5), [4], w=w)
        feed(ranker, 60)
        return ranker.metric.to_bytes()

    assert metric_after(10) != metric_after(20) == metric_after(1.7e9)
