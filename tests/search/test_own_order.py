"""The user's order as the prior, interleaving, real logs, and a new embedding model."""

import json
import pickle
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

from streamdml import InputError
from streamdml.base.model.counts import Counts
from streamdml.cli import app
from streamdml.evaluation import evaluate
from streamdml.search import FeedbackRanker, HybridRanker
from streamdml.search.interleaving import drafted
from streamdml.stream.checkpoint import Checkpoint
from streamdml.stream.codec import encode_event
from tests.helpers import as_source, saved
from tests.search.simulated import clicks_on, searches, simulated_estimate
from tests.service.running import Served

MAPS = Path(__file__).parents[2] / "examples" / "search"


def taught(count=1200, **context):
    """A ranker whose users like item 7."""
    ranker, random = HybridRanker(seed=0), np.random.default_rng(0)
    for _ in range(count):
        shown = random.permutation(20)[:10]
        clicked = np.flatnonzero(random.random(10) < np.where(shown == 7, 0.6, 0.1))
        ranker.learn_impression(None, shown, clicked, **context)
    return ranker


@pytest.mark.parametrize("ranks", [False, True])
def test_a_good_order_is_kept_with_ranks_or_no_scores(ranks):
    random, ranker, clicks = np.random.default_rng(0), HybridRanker(seed=0), []
    appeal, chance = random.lognormal(size=100, sigma=0.5), 0.6 * 0.75 ** np.arange(30)
    ranker.add_items(range(100), random.normal(size=(100, 8)))
    for query in random.normal(size=(1500, 8)):
        found, scores = random.permutation(100)[:30], -np.arange(30) if ranks else None
        order = np.array(ranker.rerank(query, found, scores=scores)[:10])
        clicked = np.flatnonzero(random.random(10) < chance[order] * appeal[found[order]])
        ranker.learn_impression(query, found[order], clicked, scores=-order if ranks else None)
        clicks.append(chance[order] @ appeal[found[order]])
    assert np.mean(clicks[-500:]) > 0.97 * np.mean(clicks[:200])


@pytest.mark.parametrize("user", ["", " ", "Anonymous", "everyone"])
def test_one_name_for_all_is_anonymous(user):
    ranker = taught(user=user)
    assert ranker.counts["learned"] > 700 and ranker.rerank(None, [3, 7]) == [1, 0]


def test_faiss_padding_goes_last_and_is_not_learned():
    ranker, other = taught(), taught()
    assert ranker.rerank(None, np.array([[-1, 3, 7, -1]]), scores=[9, 1, 1, 9]) == [2, 1, 0, 3]
    assert HybridRanker().rerank(None, [-1, 3]) == [1, 0]
    ranker.learn_impression(None, [3, 7, -1, -1], [1], scores=[2, 1, -3.4e38, -3.4e38])
    other.learn_impression(None, [3, 7], [1], scores=[2, 1])
    assert saved(ranker) == saved(other)


@pytest.mark.slow
@pytest.mark.parametrize("cascade", [False, True])
def test_the_interval_covers_the_truth_and_ranks_decide_nothing(cascade):
    for ranks in (False, True):
        lift, true = simulated_estimate(1, cascade=cascade, ranks=ranks)
        assert lift.low <= true <= lift.high
        assert (lift.verdict == "cannot decide") == ranks


def test_a_draft_is_fair_and_credits_neither_for_what_both_agree_on():
    random = np.random.default_rng(0)
    drafts = [drafted([0, 1, 2, 3, 4], [0, 3, 2, 1, 4], random) for _ in range(400)]
    assert {(tuple(order), tuple(teams)) for order, teams in drafts} == {
        ((0, 1, 3, 2, 4), (None, "own", "learned", None, None)),
        ((0, 3, 1, 2, 4), (None, "learned", "own", None, None)),
    }
    assert 170 < sum(teams[1] == "own" for _, teams in drafts) < 230


def interleaved(ranker, count, chances_of, learns=True):
    random, log = np.random.default_rng(1), []
    for shown, scores, chances in searches(count, random):
        order, teams = ranker.interleave(None, shown, scores=scores)
        clicked = clicks_on(chances_of(chances, scores)[order], False, random)
        log.append({"results": shown[order], "scores": scores[order], "clicked": clicked})
        log[-1]["teams"] = teams
        if learns:
            ranker.learn_impression(None, **log[-1])
    return [each | {"type": "impression"} for each in log]


@pytest.mark.slow
def test_interleaving_finds_the_better_order_and_neither_of_two_equal_ones():
    result = evaluate(interleaved(ranker := HybridRanker(seed=0), 3000, lambda own, _: own))
    assert result.preference_low > 0.55 and result.impressions == 3000
    assert ranker.report().preference == pytest.approx(result.preference)
    equal = evaluate(interleaved(ranker, 3000, lambda *_: np.full(10, 0.2), learns=False))
    assert abs(equal.preference - 0.5) < 0.8 * (
        equal.preference_high - equal.preference_low
    )  # 3 SE
    assert evaluate([{"type": "impression", "results": [1, 2]}]).preference is None


def test_the_guard_goes_back_to_the_own_order_while_the_learned_one_loses():
    ranker = taught()
    for team, expected in (("own", [0, 1]), ("learned", [1, 0])):
        for _ in range(40):
            ranker.learn_impression(None, [1, 2], [0], teams=[team, None])
        ranker = pickle.loads(pickle.dumps(ranker))
        assert ranker.rerank(None, [3, 7]) == expected
        assert set(ranker.interleave(None, [3, 7])[1]) == {"own", "learned"}
    for teams in (["own"], ["own", "theirs"]):
        with pytest.raises(InputError, match="team"):
            ranker.learn_impression(None, [1, 2], teams=teams)


def test_the_service_interleaves_and_reports_the_preference(tmp_path):
    with Served(tmp_path) as served:
        asked = {"candidates": [1, 2], "scores": [1, 2], "interleave": True}
        answer = served.ask("/rerank", asked)[1]
        assert (answer["order"], answer["teams"]) == ([1, 0], [None, None])
        shown = {"type": "impression", "results": [1, 2], "teams": ["own", "learned"]}
        served.ask("/events", [shown | {"clicked": [(n % 4 > 0 and 1) or 0]} for n in range(20)])
        assert served.counter("impressions") == served.counter("clicks") == 20
        assert "streamdml_preference 0.75" in served.ask("/metrics")[1]


def ubi(form):
    random = np.random.default_rng(0)
    for n, (shown, _, chances) in enumerate(searches(400, random)):
        own = {"query_id": f"s{n}", "client_id": "", "timestamp": 1.79e12 + 6e4 * n}
        ids = list(map(str, shown))
        yield own | ({} if form == "events" else {f"query_response_{form}_ids": ids})
        seen = [("impression", at) for at in random.permutation(10).tolist() if form == "events"]
        clicked = clicks_on(chances, False, np.random.default_rng(n)).tolist()
        for action, at in [*seen, *(("item_click", at) for at in clicked)]:
            id = int(ids[at]) if action == "item_click" else ids[at]
            attributes = {"object": {"object_id": id}, "position": {"ordinal": at + 1}}
            yield own | {"action_name": action, "event_attributes": attributes}
        random = np.random.default_rng([n, 1])


def learned(tmp_path, records, name):
    (tmp_path / "log").write_bytes(b"\n".join(map(encode_event, records)))
    command = ["learn", str(tmp_path / "log"), "--learner=hybrid", "--json"]
    command += ["--map", (MAPS / f"{name}.jmespath").read_text()]
    return json.loads(CliRunner().invoke(app, command, catch_exceptions=False).stdout)


def test_ubi_logs_of_every_form_teach_alike(tmp_path):
    clicks = [each for each in ubi("hit") if "action_name" in each]
    exported = sorted(ubi("hit"), key=lambda each: "action_name" in each)
    logs = ubi("hit"), ubi("object"), exported, exported[::-1]
    for summary in (learned(tmp_path, log, "ubi") for log in logs):
        assert (summary["rejected"], summary["clicks"]) == (0, len(clicks))
        assert summary["learned"] == len({each["query_id"] for each in clicks})
    summary = learned(tmp_path, log := list(ubi("events")), "ubi")
    assert (summary["rejected"], summary["impressions"]) == (0, 400)
    assert summary["clicks"] == sum(each.get("action_name") == "item_click" for each in log)


def test_results_that_come_one_at_a_time_make_the_same_list():
    whole, parts = Checkpoint(HybridRanker(seed=0)), Checkpoint(HybridRanker(seed=0))
    shown, click = {"type": "impression", "id": 1, "time": 0}, {"type": "click", "impression": "1"}
    pieces = [
        shown | {"results": [id], "position": at} for at, id in ((3, "c"), (1, "a"), (2, "b"))
    ]
    whole.engine().run(as_source([shown | {"results": list("abc")}, click | {"item": "c"}]))
    parts.engine().run(as_source([pieces[0], click | {"item": "c"}, pieces[1]]))
    parts = Checkpoint.from_bytes(parts.to_bytes(), "it")
    parts.engine().run(as_source(pieces))
    for each in (whole, parts):
        each.model.flush()
    assert parts.model._scoring._counts.items == whole.model._scoring._counts.items
    assert parts.model.counts["learned"] == 1


def test_metarank_views_are_no_clicks_and_refused_clicks_fail_the_run(tmp_path):
    items = [{"id": "a", "relevancy": 2}, {"id": "b"}, {"id": "c", "relevancy": 1}]
    log = [
        {"event": "ranking", "id": n, "timestamp": 1.79e12 + n, "items": items} for n in range(40)
    ]

    def acts(kind, item):
        act = {"event": "interaction", "type": kind, "item": item, "timestamp": 1.79e12 + 50}
        return [act | {"ranking": n} for n in range(20)] + [act]

    summary = learned(tmp_path, log + acts("view", "a") + acts("click", "b"), "metarank")
    assert (summary["clicks"], summary["rejected"]) == (20, 0)
    with pytest.raises(InputError, match="20 of the 20 clicks were refused"):
        learned(tmp_path, log + acts("click", "z"), "metarank")


def test_evaluate_reads_a_topic_in_any_order(broker):
    random = np.random.default_rng(0)
    log = [
        {"type": "impression", "results": shown, "scores": scores, "time": 1.79e9 + n}
        | {"clicked": clicks_on(chances, False, random)}
        for n, (shown, scores, chances) in enumerate(searches(1500, random))
    ]
    broker.send(topic := broker.topic(3), list(map(encode_event, log)), partitions=range(3))
    command = f"evaluate --brokers {broker.address} --topic {topic} --json"
    said = CliRunner().invoke(app, command.split(), catch_exceptions=False).stdout
    assert json.loads(said)["lift"] == evaluate(log).lift == evaluate(log[::-1]).lift > 0


@pytest.mark.parametrize("kind", [FeedbackRanker, HybridRanker])
@pytest.mark.parametrize("by_events", [False, True])
def test_a_new_embedding_model_keeps_the_counts(kind, by_events):
    ranker, random = kind(distance="cosine", guard=False, seed=0), np.random.default_rng(0)
    context = {"user": "u"} if kind is HybridRanker else {}

    def teach(count, width):
        for query in random.normal(size=(count, width)):
            shown, id = random.permutation(20)[:10], random.random()
            clicked = np.flatnonzero(random.random(10) < np.where(shown == 7, 0.6, 0.1))
            time = ranker.report().impressions + ranker.counts["waiting_impressions"]
            ranker.learn_impression(query, shown, clicked, id=id, time=60 * time, **context)

    ranker.add_items(range(21), random.normal(size=(21, 4)))
    teach(600, 4)
    before, new = saved(ranker), random.normal(size=(20, 6))
    with pytest.raises(InputError):
        ranker.replace_items(range(19), new)
    assert saved(ranker) == before
    if by_events:
        items = [{"type": "item", "id": id, "x": x} for id, x in enumerate(new)]
        late = [{"type": "impression", "query": [1, 2, 3, 4], "results": [1, 2], "clicked": [0]}]
        engine = Checkpoint(ranker, Counts(events=600)).engine()
        engine.run(as_source([{"type": "reset_vectors"}, *late, *items, *late]))
        assert engine.counts.rejected == (0 if kind is HybridRanker else 2)
    else:
        ranker.replace_items(range(20), new)
    ranker = pickle.loads(pickle.dumps(ranker))
    assert (ranker.counts["items"], ranker.metric.components.tolist()) == (20, np.eye(6).tolist())
    if kind is HybridRanker:
        terms = ranker.explain(new[0], [3, 7], scores=[0, 0], user="new")
        assert terms["appeal"][1] > terms["appeal"][0] and not terms["distance"].any()
    teach(300, 6)
    ranker.flush()
    assert ranker.metric.components.shape == (6, 6)
