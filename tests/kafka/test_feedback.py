"""Search events from Kafka."""

import os
import signal

import pytest

from streamdml import Metric, StreamError
from streamdml.kafka import produce
from streamdml.search import FeedbackRanker
from tests.kafka.broker import eventually
from tests.kafka.runs import finished
from tests.search import synthetic

pytestmark = pytest.mark.slow

PROBLEM = synthetic.problem()
ITEMS, LOG = synthetic.item_events(PROBLEM), synthetic.log_events(PROBLEM, 2000)


def ranker():
    return FeedbackRanker(join_window=60, seed=0)


@pytest.fixture
def items(job):
    topic = job.broker.topic(2, configs={"cleanup.policy": "compact"})
    produce(ITEMS, brokers=job.broker.address, topic=topic)
    return topic


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")
def test_kills_with_clicks_waiting_end_in_the_metric_of_an_unbroken_run(job, items):
    stray = {"type": "click", "impression": "never", "position": 0, "time": 700}
    events = [*LOG[:3000], stray, *LOG[3000:]]
    job.create()
    flags = ["--items", items, "--set", "join_window=60", "--publish", job.published]
    for start, end in ((0, 1000), (1000, 3002)):
        job.send(synthetic.encoded(events[start:end]))
        process = job.start(*flags, "--checkpoint-every", 0.02, learner="feedback")
        eventually(lambda: job.await_saved(1).topics[job.topic].offsets == [end])  # noqa: B023
        process.kill()
        finished(process, -signal.SIGKILL)
        assert job.saved().model.counts["waiting_clicks"] > 0
    job.send(synthetic.encoded(events[3002:]))
    summary, _ = finished(job.start(*flags, "--until-idle", 0, learner="feedback"))
    assert (summary["events"], summary["rejected"]) == (len(ITEMS) + len(LOG), 1)
    (letter,) = job.letters()
    assert (letter["topic"], letter["offset"]) == (job.topic, 3000)
    assert "never" in letter["reason"] and "never" in letter["value"]

    published = Metric.from_bytes(job.broker.read(job.published)[-1].value)
    assert summary["switches"] > 0
    assert published == synthetic.teach(ranker(), ITEMS + LOG).metric


def test_partitions_that_are_read_far_apart_lose_no_click(job, items):
    job.create(partitions=3)
    produce(LOG, brokers=job.broker.address, topic=job.topic)
    summary = job.run(ranker(), items=items, kafka_options={"max_poll_records": 500})
    assert (summary["events"], summary["rejected"]) == (len(ITEMS) + len(LOG), 0)
    assert PROBLEM.ndcg(job.model.metric) > PROBLEM.ndcg() + 0.05


def test_a_missing_topic_of_items_refuses_no_event(job):
    job.create(synthetic.encoded(LOG[:10]))
    with pytest.raises(StreamError, match="there is no topic mistyped"):
        job.run(ranker(), items="mistyped")
    assert job.saved().counts.rejected == 0


def test_new_items_come_first_and_a_tombstone_deletes(job, items):
    job.create()
    shown = {"type": "impression", "query": "new", "results": ["sku-1"], "clicked": [0]}
    with job.running(model=ranker(), items=items):
        job.await_saved(len(ITEMS))
        produce([ITEMS[0] | {"id": "new"}], brokers=job.broker.address, topic=items)
        job.send(synthetic.encoded([shown]))
        assert job.await_saved(len(ITEMS) + 2).counts.rejected == 0
        job.broker.send(items, [None], b"new")
        job.send(synthetic.encoded([shown]))
        assert job.await_saved(len(ITEMS) + 4).model.counts["items"] == len(ITEMS)
    assert "'new' is unknown" in job.letters()[0]["reason"]
