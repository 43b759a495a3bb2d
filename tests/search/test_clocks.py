"""Clicks are kept on a busy site, with wrong clocks, and with no clock. All are simulated."""

from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from streamdml import InputError
from streamdml.base.model.events import Impression
from streamdml.evaluation import evaluate
from streamdml.search import FeedbackRanker, HybridRanker

NOW, HOUR, YEAR = 1.8e9, 3600, 365 * 86_400
SHOWN = [0, 0], [[1, 0], [0, 1]]
FORMATS = Path(__file__).parents[1] / "formats"


def scattered(error):
    return lambda n: error * (n % 100 == 50)


def in_a_row(error):
    return lambda n: error * (1200 <= n < 1500)


@pytest.mark.slow
@pytest.mark.parametrize("stamps_clicks", [False, True])
@pytest.mark.parametrize("error", [HOUR, -HOUR, YEAR, -YEAR])
@pytest.mark.parametrize("where", [scattered, in_a_row])
def test_a_minority_of_wrong_clocks_loses_no_click(where, error, stamps_clicks):
    ranker, wrong = FeedbackRanker(join_window=120, batch_size=10**6), where(error)
    for n in range(3000):
        ranker.learn_impression(*SHOWN, id=n, time=NOW + n + wrong(n))
        if (clicked := n - 60) >= 0:
            ranker.learn_click(clicked, 1, time=NOW + n + stamps_clicks * wrong(clicked))
    assert ranker.counts["waiting_impressions"] < 130
    ranker.flush()
    assert ranker.counts["learned"] == 2940


def test_a_click_from_a_wrong_clock_counts_while_the_window_is_open():
    ranker = FeedbackRanker(join_window=60)
    for n in range(200):
        ranker.learn_impression(*SHOWN, id=n, time=NOW + n)
    ranker.learn_click(190, 0, time=NOW + HOUR)
    with pytest.raises(InputError, match="expired: the click came"):
        ranker.learn_click(100, 0, time=NOW + 200)


def test_a_busy_site_keeps_its_clicks_for_the_whole_window(tmp_path):
    ranker = FeedbackRanker()
    for n in range(12_000):
        ranker.learn_impression(*SHOWN, id=n, time=NOW + n / 50)
    ranker.save(tmp_path / "ranker")
    assert int.from_bytes((tmp_path / "ranker").read_bytes()[:8], "little") < 60 * 12_000
    assert ranker.max_waiting >= 50 * ranker.join_window
    FeedbackRanker.load(tmp_path / "ranker").learn_click(0, 1, time=NOW + 240)


def test_an_impression_with_no_time_is_held_by_when_it_was_received():
    ranker = FeedbackRanker(join_window=60)
    for n in range(2000):
        position = SimpleNamespace(topic="t", partition=0, offset=n, timestamp=1000 * (NOW + n))
        ranker.apply(Impression(*SHOWN[::-1], id=n), position)
    ranker.learn_click(1935, 0)
    with pytest.raises(InputError, match="has expired"):
        ranker.learn_click(1000, 0)


def test_what_waited_in_a_single_service_is_learned_once_it_follows_a_topic():
    ranker = FeedbackRanker(batch_size=1)
    for n in range(30):
        ranker.apply(Impression(*SHOWN[::-1], id=n, time=NOW + n, clicked=[1]), n)
    assert ranker.counts["waiting_impressions"] == 30
    position = SimpleNamespace(topic="t", partition=0, offset=0, timestamp=1000 * (NOW + 60))
    ranker.apply(Impression(*SHOWN[::-1], id="new", time=NOW + 60), position)
    assert ranker.counts["waiting_impressions"] == 1
    ranker.learn_click(29, 0)  # They still take clicks.


def untimed_log(delay):
    """Users like item 7. Each click comes `delay` searches after its own."""
    random, events = np.random.default_rng(0), []
    for n in range(1500):
        shown = random.permutation(20)[:10]
        events.append((n, {"type": "impression", "id": n, "results": shown.tolist()}))
        for at in np.flatnonzero(random.random(10) < np.where(shown == 7, 0.6, 0.1)).tolist():
            events.append((n + delay, {"type": "click", "impression": n, "position": at}))
    return [event for _, event in sorted(events, key=lambda pair: pair[0])]


def test_clicks_that_come_after_their_impression_was_learned_teach_the_same():
    def appeal(delay):
        ranker = HybridRanker(seed=0)
        for event in untimed_log(delay):
            if event["type"] == "click":
                ranker.learn_click(event["impression"], event["position"])
            else:
                ranker.learn_impression(None, event["results"], id=event["id"])
        assert ranker.rerank(None, [3, 7]) == [1, 0]  # before any flush
        ranker.flush()
        return ranker._scoring._counts.estimates(None, range(20), 1).item_bias

    soon, late = appeal(1), appeal(200)
    np.testing.assert_allclose(late - late.mean(), soon - soon.mean(), atol=0.1)
    assert evaluate(untimed_log(200)) == evaluate(untimed_log(1))


@pytest.mark.parametrize("version", [2, 3])
def test_what_waits_in_a_saved_ranker_still_joins(version):
    """Each has impressions 0 to 29 a second apart, "untimed", and a click on "early"."""
    ranker = HybridRanker.load(FORMATS / f"hybrid-waiting-{version}.safetensors")
    assert (ranker.counts["waiting_impressions"], ranker.counts["waiting_clicks"]) == (31, 1)
    for id in (0, 29, "untimed"):
        ranker.learn_click(id, 1)
    ranker.learn_impression(None, [1, 2], id="early", time=NOW + 30)
    for n in range(100, 120):
        ranker.learn_impression(None, [1, 2], id=n, time=NOW + n)
    assert (ranker.counts["waiting_impressions"], ranker.counts["waiting_clicks"]) == (21, 0)
    ranker.flush()
    assert ranker.counts["learned"] == 4
