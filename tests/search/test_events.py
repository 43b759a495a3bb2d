"""Joining clicks to impressions, in Python and from a file."""

import copy
import json
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

from streamdml import InputError, Metric
from streamdml.cli import app
from streamdml.search import FeedbackRanker, HybridRanker, join
from tests.helpers import refused, state_of
from tests.search import synthetic

PROBLEM = synthetic.problem()
EVENTS = synthetic.item_events(PROBLEM) + synthetic.log_events(PROBLEM, 2000)
SHOWN = [0, 0], [[1, 0], [0, 1], [1, 1]]


@pytest.fixture
def learn(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(events, flags="", learner="feedback"):
        Path("log.jsonl").write_bytes(b"\n".join(synthetic.encoded(events)) + b"\n")
        command = f"learn log.jsonl --learner {learner} --out metric --json {flags}"
        result = CliRunner().invoke(app, command.split(), catch_exceptions=False)
        return json.loads(result.stdout), result.stderr

    return run


def pending(ranker):
    return [example.clicked for example in ranker._pending]


def test_late_early_and_repeated_events_teach_what_whole_impressions_do():
    joined, whole, clicked = FeedbackRanker(join_window=60, seed=0), FeedbackRanker(seed=0), {}
    synthetic.teach(joined, [event for event in EVENTS for _ in range(2)]).flush()
    for event in EVENTS:
        clicked.setdefault(event.get("impression"), []).append(event.get("position"))
    synthetic.teach(whole, synthetic.item_events(PROBLEM))
    for event in (event for event in EVENTS if event["type"] == "impression"):
        whole.learn_impression(event["query"], event["results"], clicked.get(event["id"], []))
    whole.flush()
    assert joined.counts["duplicates"] == len(EVENTS) - len(PROBLEM.corpus)
    assert joined.counts["switches"] > 0
    assert joined.metric == whole.metric


@pytest.mark.parametrize(
    "time",
    [
        lambda s: 1.8e9 + s,
        lambda s: str(1_800_000_000 + s),
        lambda s: np.datetime64(1_800_000_000 + s, "s"),
        lambda s: 1000 * (1_800_000_000 + s),
        lambda s: datetime.fromtimestamp(1.8e9 + s, UTC),
        lambda s: datetime.fromtimestamp(1.8e9 + s, UTC).isoformat().replace("+00:00", "Z"),
    ],
)
def test_the_window_goes_by_event_time(time):
    ranker = FeedbackRanker(join_window=60)
    ranker.learn_impression(*SHOWN, [2], id="a", time=time(0))
    ranker.learn_click("a", 1, time=time(60))
    with refused(ranker, "expired: the click came 61 s after"):
        ranker.learn_click("a", 0, time=time(61))
    with refused(ranker, "outside a list of 3"):
        ranker.learn_click("a", 3, time=time(1))
    ranker.learn_impression(*SHOWN, id="b", time=time(60))
    assert pending(ranker) == []
    ranker.learn_impression(*SHOWN, id="c", time=time(61))
    assert pending(ranker) == [(1, 2)]
    ranker.learn_click("a", 0, time=time(1))  # It was in time, and only came late.
    assert pending(ranker) == [(1, 2), (0,)]
    ranker.learn_impression(*SHOWN, [0], id="a", time=time(0))
    assert (ranker.counts["duplicates"], ranker.counts["waiting_impressions"]) == (1, 2)


def test_the_order_in_which_items_came_and_went_changes_nothing():
    items, log = synthetic.item_events(PROBLEM), EVENTS[len(PROBLEM.corpus) :]
    plain, other = (FeedbackRanker(join_window=60, seed=0) for _ in range(2))
    other.add_items([7, "sku-5", "gone"], PROBLEM.tests[:3])
    synthetic.teach(other, items[::-1]).remove_items(["gone", 7])
    assert synthetic.teach(other, log).metric == synthetic.teach(plain, EVENTS).metric
    assert plain.counts["switches"] > 0


def test_an_impression_that_comes_again_adds_its_clicks():
    ranker = FeedbackRanker(join_window=60)
    for id, clicked, time in (("a", [], 0), ("a", [2], 0), ("b", [], 99)):
        ranker.learn_impression(*SHOWN, clicked, id=id, time=time)
    assert pending(ranker) == [(2,)]


def test_a_click_may_name_its_item_even_early_and_the_heavier_counts():
    ranker = FeedbackRanker()
    ranker.add_items(["a", "b", "c"], SHOWN[1])
    ranker.learn_click("page", item="c", time=1, w=5)
    ranker.learn_impression([0, 0], ["a", "b", "c"], id="page", time=0)
    for item, w in (("c", 1), ("a", 1), ("a", 2), ("b", 0)):
        ranker.learn_click("page", item=item, w=w)
    with refused(ranker, "'z' is not among"):
        ranker.learn_click("page", item="z")
    with refused(ranker, "a position or an item"):
        ranker.learn_click("page")
    ranker.learn_impression(*SHOWN, id="later", time=9999)
    ranker.learn_click("page", item="a", w=6)
    assert [each.clicks for each in ranker._pending] == [{0: 2, 2: 5}, {0: 4}]
    assert ranker.counts["duplicates"] == 1


def test_a_window_that_max_waiting_cut_short_is_named(caplog):
    ranker = FeedbackRanker(max_waiting=2)
    for id in range(5):
        ranker.learn_impression(*SHOWN, id=id, time=0)
    assert caplog.text.count("max_waiting=2") == 1
    with pytest.raises(InputError, match="max_waiting=2"):
        copy.deepcopy(ranker).learn_click(0, 0, time=1)


@pytest.mark.slow
def test_a_hybrid_learns_from_a_file_and_resumes(learn):
    events = [
        each | {"scores": list(range(10, 0, -1)), "user": each.get("time", 0) % 50}
        for each in EVENTS
    ]
    flags = "--set join_window=60 --set guard=false"
    learn(events[:3000], f"{flags} --state state", "hybrid")
    resumed = learn(events, f"{flags} --state state --flush", "hybrid")[0]
    metric = Metric.load("metric")
    assert learn(events, f"{flags} --save whole", "hybrid")[0]["users"] == 50
    assert HybridRanker.load("whole").lead == resumed["lead"]
    assert metric == Metric.load("metric") and PROBLEM.ndcg(metric) > PROBLEM.ndcg()


def test_one_wrong_date_does_not_end_all_joins():
    ranker = FeedbackRanker(join_window=60)
    for id, time in (("future", 9e10), ("a", 0), ("b", 30)):
        ranker.learn_impression(*SHOWN, id=id, time=time)
    ranker.learn_click("a", 1.0, time=40)
    ranker.learn_impression(*SHOWN, id="c", time=100)
    assert pending(ranker) == [(1,)]


def test_without_times_an_impression_waits_only_if_it_has_no_click():
    ranker = FeedbackRanker()
    ranker.learn_impression(*SHOWN, id="a")
    ranker.learn_impression(*SHOWN, [0], id="b")
    ranker.learn_click("a", 2)
    with refused(ranker, "'z' is unknown"):
        ranker.learn_click("z", 0)
    for id in range(99):
        assert pending(ranker) == [(0,)]
        ranker.learn_impression(*SHOWN, id=id)
    assert pending(ranker) == [(0,), (2,)]
    for id in range(99, 3000):
        ranker.learn_impression(*SHOWN, id=id)
    ranker.learn_click("a", 1)
    assert pending(ranker) == [(0,), (2,), (1,)]


def test_the_window_is_bounded_when_time_stands_still(monkeypatch, caplog):
    monkeypatch.setattr(join, "_REMEMBERED", 50)
    ranker, sizes = FeedbackRanker(max_waiting=10), []
    for id in range(1000, 3000):
        ranker.learn_impression(*SHOWN, id=id, time=0)
        ranker.learn_click(-id, 0, time=0)
        sizes.append(
            len(json.dumps(state_of(ranker).values)) + state_of(ranker).arrays["done"].size
        )
    assert max(sizes[1000:]) < 1.1 * max(sizes[:600])
    assert caplog.text.count("is unknown") == 1990


def test_a_file_teaches_what_the_methods_do_and_resumes(learn):
    expected = synthetic.teach(FeedbackRanker(join_window=60, seed=0), EVENTS)
    learn(EVENTS[:3000], "--set join_window=60 --state state")
    for flags in ("--state state", "", "--flush"):
        summary, _ = learn(EVENTS, f"--set join_window=60 {flags}")
        assert Metric.load("metric") == expected.metric
        assert summary.items() >= (expected.counts | {"events": len(EVENTS), "rejected": 0}).items()
        assert PROBLEM.ndcg(expected.metric) > PROBLEM.ndcg() + 0.05
        expected.flush()  # Only a state can go on waiting.


def test_each_bad_event_is_counted_with_its_line_and_a_reason(learn):
    shown = {"type": "impression", "query": [1, 1], "results": ["a"]}
    events = [
        {"type": "item", "id": "a", "x": [1, 0]},
        {"type": "click", "impression": "never", "position": 0, "time": 0},
        {"type": "click", "impression": "i", "position": 7, "time": 5},
        shown | {"id": "i", "time": 4, "revision": 3},
        {"type": "rating", "query": "a", "item": [0, 1], "liked": False},
        shown | {"id": "j", "time": 9999},
        {"type": "click", "impression": "i", "position": 0, "time": 9999},
        {"type": "item", "id": "a", "x": None},
        shown,
        {"type": "pair", "a": [1, 0], "b": [0, 1], "similar": True},
        {"type": "click", "impression": "last", "position": 0, "time": 9999},
        shown | {"results": []},
    ]
    summary, notes = learn(events)
    assert (summary["events"], summary["rejected"]) == (6, 6)
    for reason in (
        *("2: impression 'never' is unknown", "3: position 7", "7: impression 'i' has expired"),
        *("9: item 'a' is unknown", "10: FeedbackRanker cannot learn from pair", "11: impression"),
    ):
        assert f"line {reason}" in notes


def test_transform_maps_a_catalogue_with_its_ids(learn):
    learn([{"type": "item", "id": "a", "x": [3, 4]}], "--set distance=cosine")
    mapped = CliRunner().invoke(app, ["transform", "metric", "log.jsonl", "--keep", "id"]).stdout
    assert mapped == "z0,z1,id\n0.6,0.8,a\n"


def test_other_learners_name_the_one_for_search_events(learn):
    pairs = [{"type": "pair", "a": [1, 0], "b": [0, 1], "similar": True}] * 2
    assert "are for --learner feedback" in learn([*pairs, EVENTS[0]], learner="itml")[1]
