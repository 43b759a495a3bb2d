"""The history of a consumer or of a group, as a user holds it."""

import contextlib
from contextlib import AbstractContextManager

from streamdml.base.metric import Metric
from streamdml.base.storage.disk import FilePath
from streamdml.errors import InputError
from streamdml.kafka.settings import Brokers, Options, checked_topic
from streamdml.stream import history
from streamdml.stream.history import PIN, ROLLBACK, Entry
from streamdml.stream.store import FolderStore, Store


class History:
    """List the revisions that were published from a state, pin one, or roll back to one.

    Give a `state` folder, which needs no lock and no broker, or a group's `brokers` and
    `state_topic`, with any `kafka_options` that they need. A consumer that is running acts at its
    next checkpoint, and one that is not, at its next start. The last 16 revisions are kept, and
    ever fewer of older ones.
    """

    def __init__(
        self,
        state: FilePath | None = None,
        *,
        brokers: Brokers | None = None,
        state_topic: str | None = None,
        kafka_options: Options | None = None,
    ) -> None:
        if (state is None) == (state_topic is None) or (brokers is None) != (state_topic is None):
            raise InputError("name a state folder, or give --brokers and --state-topic")
        self._folder = None if state is None else FolderStore(state)
        self._topic = "" if state_topic is None else checked_topic(state_topic)
        self._brokers, self._options = brokers or "", kafka_options

    def entries(self) -> list[Entry]:
        """Return the kept revisions, oldest first.

        Each has its `revision`, its `time`, the run's `scores` then, and `restores`: the revision
        whose metric it repeats after a pin or a rollback, or None.
        """
        with self._opened() as store:
            return list(history.read_entries(store))

    def metric(self, revision: int) -> Metric:
        """Return a kept revision's metric."""
        with self._opened() as store:
            return history.read_metric(store, revision)

    @property
    def pinned(self) -> int | None:
        """The revision that is pinned, or None."""
        with self._opened() as store:
            pin = history.read_request(store, PIN)
        return None if pin is None else pin.revision

    def pin(self, revision: int) -> None:
        """Publish that revision's metric, and no other until `unpin`. Learning carries on."""
        with self._opened() as store:
            history.write_request(store, PIN, revision)

    def unpin(self) -> None:
        """Publish the learner's own metric again."""
        with self._opened() as store:
            store.delete(PIN)

    def roll_back(self, revision: int) -> None:
        """Publish that revision's metric, and learn on from it. This ends a pin."""
        with self._opened() as store:
            history.write_request(store, ROLLBACK, revision)
            store.delete(PIN)

    def _opened(self) -> AbstractContextManager[Store]:
        if self._folder is not None:
            return contextlib.nullcontext(self._folder)
        from streamdml.kafka.cluster import Cluster
        from streamdml.kafka.group.topic_store import opened_store

        return opened_store(Cluster(self._brokers, self._options), self._topic)
