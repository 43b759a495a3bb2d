"""Workers that share a group and a state topic."""

import contextlib
import json
import threading
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait

import numpy as np
from kafka.errors import CoordinatorNotAvailableError

from streamdml import Metric
from streamdml.kafka.cluster import Cluster
from streamdml.kafka.group.state_topic import StateTopic
from tests.kafka.broker import eventually, unique
from tests.kafka.runs import Job


class Team(Job):
    def __init__(self, broker, folder):
        super().__init__(broker, folder)
        self.state = unique()

    def keeping(self):
        return {"state_topic": self.state, "publish": self.published}

    def send_rows(self, X, y, partitions):
        self.send(labeled(X, y), partitions=list(map(int, partitions)))

    def run_together(self, models, **options):
        """Return each one's summary."""
        stop = threading.Event()
        with ThreadPoolExecutor(len(models)) as pool:
            results = [pool.submit(self.run, each, stop=stop, **options) for each in models]
            try:
                wait(results, 180, FIRST_EXCEPTION)
                assert any(result.done() for result in results), "it never ended"
                return [result.result(60) for result in results]
            finally:
                stop.set()

    @contextlib.contextmanager
    def watching(self):
        cluster = Cluster(self.broker.address, None)
        state = StateTopic(cluster, self.state)
        with contextlib.closing(cluster), contextlib.closing(state):
            eventually(lambda: cluster.layouts([self.state]))
            state.catch_up()
            yield state

    def await_saved(self, records):
        def covered():
            state.catch_up()
            counts = [entry.counts for entry in state.entries.values()]
            return sum(each.events + each.rejected for each in counts) >= records

        with self.watching() as state:
            eventually(covered, 120)

    def await_published(self, events):
        def covered():
            state.catch_up()
            is_saved = sum(entry.counts.events for entry in state.entries.values()) >= events
            return is_saved and state.marker.covered == state.covered

        with self.watching() as state:
            eventually(covered, 120)

    def members(self):
        """Nobody, while the group is rebalancing."""
        with self.broker.admin() as admin:
            try:
                group = admin.describe_groups([self.group])[self.group]
            except CoordinatorNotAvailableError:  # A new broker has yet to make its offsets topic.
                return []
        is_stable = group["group_state"] == "Stable"
        return sorted(member["member_id"] for member in group["members"] if is_stable)

    def committed(self, topic):
        return self.broker.read(topic, isolation_level="read_committed")

    def revisions(self):
        return [
            (int(dict(record.headers)["revision"]), Metric.from_bytes(record.value))
            for record in self.committed(self.published)
        ]


def labeled(X, y):
    rows = zip(X.tolist(), np.asarray(y).tolist(), strict=True)
    return [json.dumps({"type": "labeled", "x": x, "y": label}).encode() for x, label in rows]


def difference(one, other):
    """The largest between two matrices, over the largest entry."""
    return np.abs(one.matrix - other.matrix).max() / np.abs(other.matrix).max()
