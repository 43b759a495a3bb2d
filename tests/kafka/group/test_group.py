"""Workers that share a state topic."""

import json
from base64 import b64decode
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from kafka.coordinator.base import BaseCoordinator

from benchmarks import data
from streamdml import AutoMetric, InputError, Metric, OnlineITML, OnlineLMNN, OnlineRCA
from streamdml.base.storage import Format, State
from streamdml.kafka import MetricSubscriber, produce
from streamdml.kafka.delivery import send
from streamdml.kafka.group.blobs import as_records
from streamdml.kafka.group.records import packed
from streamdml.search import FeedbackRanker
from streamdml.stream.catalog import LEARNERS
from tests.helpers import (
    blobs,
    mixed_events,
    taught,
    trained,
    turned_blobs,
)
from tests.kafka.broker import eventually, unique
from tests.kafka.teams import difference, labeled
from tests.search import synthetic

pytestmark = pytest.mark.slow

FORMATS = Path(__file__).parents[2] / "formats"


def test_workers_end_with_one_metric_that_covers_every_event(team):
    X, y = blobs(3000)
    team.create(partitions=6)  # Two stay empty.
    team.send_rows(X, y, y)
    team.send([b"not JSON"], partitions=[2])
    models, alone = [OnlineRCA(seed=0) for _ in range(2)], OnlineRCA(seed=0)
    first, second = team.run_together(models)
    alone.learn_many(X, y)

    revision, metric = team.revisions()[-1]
    assert first == second
    assert (first["events"], first["rejected"], first["revision"]) == (3000, 1, revision)
    assert metric == models[0].metric == models[1].metric
    assert metric.events == 3000
    assert difference(metric, alone.metric) < 1e-10
    assert np.mean(models[0].predict_many(X) == y) > 0.9
    assert team.broker.committed(team.group) == 3001
    assert len(team.committed(f"{team.state}-dead-letters")) == 1

    assert team.run(models[0]) == first
    assert team.revisions()[-1] == (revision, metric)


def test_a_round_writes_nothing_for_a_partition_that_had_no_events(team):
    X, y = blobs(900)
    team.create(partitions=3)

    def written():
        """Return how many records the state topic has had under each key."""
        return Counter(record.key for record in team.committed(team.state))

    with team.running(model=AutoMetric(seed=0)):
        team.send_rows(X[:600], y[:600], np.arange(600) % 3)
        team.await_published(600)
        before = written()
        for start in range(600, 900, 100):
            team.send_rows(X[start : start + 100], y[start : start + 100], [0] * 100)
            team.await_published(start + 100)
    named = {
        partition: [key for key in before if f"{team.topic}/{partition}".encode() in key]
        for partition in range(3)
    }
    since = written() - before
    assert all(named.values()), before
    assert [any(since[key] for key in keys) for keys in named.values()] == [True, False, False]


def test_a_request_to_forget_reaches_the_checkpoints_of_other_partitions(team):
    X, y = blobs(200)
    team.create(partitions=3)
    events = [
        json.dumps(json.loads(event) | {"id": f"row-{row}."}).encode()
        for row, event in enumerate(labeled(X, y))
    ]
    team.send(events, partitions=list(map(int, y % 2)))

    def stored():
        team.run()
        with team.watching() as state:
            checkpoints = [state.load(part).to_bytes() for part in state.entries]
            summaries = [entry.to_bytes() for entry in state.entries.values()]
        data = b"".join(checkpoints + summaries)
        return [f"row-{row}.".encode() in data or X[row, :1].tobytes() in data for row in (7, 8)]

    assert stored() == [True, True]
    team.send([b'{"type": "forget", "id": "row-7."}'], partitions=[2])
    assert stored() == [False, True]


def test_one_partition_and_a_restart_give_the_metric_of_one_process(team):
    """The state has many pieces, and shares its partition with all else."""
    events = mixed_events(900)
    team.broker.topic(1, team.state, {"cleanup.policy": "compact", "max.message.bytes": 4000})
    team.create(events[:500])
    team.run()
    team.send(events[500:])
    assert team.run()["events"] == 900
    assert difference(team.model.metric, taught(events)) < 1e-10
    assert max(len(record.value) for record in team.committed(team.state)) < 4000


def test_partitions_of_one_class_each_still_teach(team):
    split = data.split(*turned_blobs(3000))
    team.create(partitions=4)
    team.send_rows(split.X, split.y, split.y)
    team.run_together([OnlineLMNN(seed=0) for _ in range(2)])
    alone = taught(labeled(split.X, split.y), OnlineLMNN(seed=0))
    gains = [split.accuracy(each) - split.accuracy() for each in (team.revisions()[-1][1], alone)]
    assert gains[0] > 0.8 * gains[1] > 0.05


def test_periodic_solves(team, caplog):
    X, y = blobs(1200)
    team.create(partitions=2)
    team.send_rows(X, y, y == 1)  # One has a single class, which alone no solver takes.
    caplog.set_level("DEBUG", "streamdml")
    summary = team.run(AutoMetric(solver="lda", solve_every=130, seed=0))
    assert summary["events"] == team.revisions()[-1][1].events == 1200
    assert summary["solves"] == sum((np.bincount(y == 1) - 66) // 130)
    assert summary["failed_solves"] == summary["skipped_solves"] == 0
    speakers = {line.split(": ")[0] for line in caplog.messages if "solve at event" in line}
    assert speakers == {f"{team.topic}/0", f"{team.topic}/1"}


def test_rankers_share_the_topic_of_items(team):
    problem = synthetic.problem()
    items, log = synthetic.item_events(problem), synthetic.log_events(problem, 4000)
    catalogue = team.broker.topic(2, configs={"cleanup.policy": "compact"})
    team.create(partitions=3)
    produce(items, brokers=team.broker.address, topic=catalogue)
    produce([*log, items[0]], brokers=team.broker.address, topic=team.topic)
    rankers = [FeedbackRanker(join_window=60, seed=0) for _ in range(2)]
    summary, _ = team.run_together(rankers, items=catalogue)

    assert (summary["events"], summary["rejected"]) == (len(items) + len(log), 1)
    assert b"belongs in the topic of items" in team.committed(f"{team.state}-dead-letters")[0].value
    assert summary["items"] == len(items)
    assert problem.ndcg(team.revisions()[-1][1]) > problem.ndcg() + 0.05
    with team.watching() as state:
        assert not any(state.load(part).model.counts["items"] for part in list(state.entries))


def test_the_first_vector_fixes_the_width_for_all_and_new_partitions_are_read(team, monkeypatch):
    join = BaseCoordinator._do_join_and_sync_async

    async def outlasting_a_poll(coordinator):
        assignment = await join(coordinator)
        await coordinator._net.sleep(0.5)
        return assignment

    monkeypatch.setattr(BaseCoordinator, "_do_join_and_sync_async", outlasting_a_poll)
    X, y = blobs(400)
    team.create(labeled(X[:200], y[:200]))
    following = MetricSubscriber(brokers=team.broker.address, topic=team.published)
    with following, team.running() as result:
        team.await_saved(200)
        with team.broker.admin() as admin:
            admin.create_partitions({team.topic: 2})
        team.send(labeled(X[:5, :3], y[:5]) + labeled(X[200:], y[200:]), partitions=[1])
        eventually(lambda: following.metric and following.metric.events == 400)
    assert (result.result()["events"], result.result()["rejected"]) == (400, 5)


def test_a_worker_that_does_not_fit_is_refused_by_name_and_changes_nothing(team):
    team.create(mixed_events(100))
    other = team.broker.topic()
    with team.running():
        team.await_published(100)
        before = len(team.broker.read(team.state)), team.members()
        for message, model, options in [
            ("learner 'OnlineITML', not 'OnlineRCA'", OnlineRCA(seed=0), {}),
            ("window_size=1000, not 50", OnlineITML(window_size=50, seed=0), {}),
            ("'f5'.*, not 2 features", OnlineITML(init=Metric(np.eye(2)), seed=0), {}),
            ("init=None, not 'metric ", OnlineITML(init=trained(OnlineRCA).metric, seed=0), {}),
            (f"topics .*, not .*{other}", None, {"topics": other}),
            (f"in topic {team.state}, not typo", None, {"state_topic": "typo"}),
            (f"group '{team.group}', not 'other'", None, {"group": "other"}),
        ]:
            with pytest.raises(InputError, match=message):
                team.run(model, **options)
        assert (len(team.broker.read(team.state)), team.members()) == before


@pytest.mark.parametrize("name", ["rca", "auto", "feedback"])
def test_a_state_topic_of_version_1_is_carried_on(team, name):
    """Each file has the records that 40 events left. The topic of those is another one now."""
    team.topic = team.group = f"kept-{name}"
    team.broker.topic(2, team.state, {"cleanup.policy": "compact"})
    with team.broker.producer() as producer:
        for line in (FORMATS / f"state-topic-{name}-1.jsonl").read_text().splitlines():
            key, partition, offset, headers, value = json.loads(line)
            headers = [(header, text.encode()) for header, text in headers]
            for _ in range(offset * partition):  # A checkpoint is found by its offset.
                producer.send(team.state, None, b"filler", partition=partition)
            producer.send(team.state, b64decode(value), key.encode(), headers, partition).get()
    points = blobs(10, noise=0)[0].tolist()
    if name == "feedback":
        model = FeedbackRanker(guard=False, batch_size=10, seed=0)
        said = [{"type": "rating", "query": x, "item": [0, 0], "liked": True} for x in points]
        team.create(synthetic.encoded(said))
    else:
        model = LEARNERS[name](window_size=8, seed=0)
        team.create(labeled(np.array(points), range(10)))
    assert team.run(model, skip_lost=True)["events"] == model.metric.events == 50
    assert team.revisions()[0][0] == 2


def test_a_worker_takes_the_groups_options_where_it_has_defaults(team):
    events = mixed_events(140)
    team.create(events[:70])
    team.run(AutoMetric(5, window_size=50, seed=3))
    team.send(events[70:])
    assert team.run(model := AutoMetric())["events"] == 140
    assert (model.n_neighbors, model.window_size, model.seed) == (5, 50, 3)


def test_what_a_later_release_adds_to_the_state_is_passed_over(team):
    events = mixed_events(140)
    team.create(events[:70])
    team.run()
    newer = Format("group", 99, "").pack(State({}, {}))
    marker = packed({"covered": 0, "revision": 0, "topic": None, "name": None, "added": 1})
    with team.broker.producer() as producer:
        for name, value in (("pin/7", newer), ("note", b"any bytes"), ("receipt", marker)):
            for record in as_records(name, value, 100, 0, 0):
                send(producer, team.state, record).get()
    team.send(events[70:])
    assert team.run()["events"] == 140
    assert difference(team.revisions()[-1][1], taught(events)) < 1e-10


def test_options_that_cannot_work(team):
    team.create()
    for message, model, options in [
        ("give --state or --state-topic", None, {"state": team.folder}),
        ("give --state or --state-topic", None, {"state_topic": None}),
        ("each need their own topic", None, {"state_topic": team.topic}),
        ("pass this one's metric as init", trained(OnlineITML), {"state_topic": unique()}),
    ]:
        with pytest.raises(InputError, match=message):
            team.run(model, **options)
