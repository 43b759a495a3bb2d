"""The history of a consumer or of a group, as a user holds it."""

import contextlib
from contextlib import AbstractContextManager

from streamdml.base.storage.disk import FilePath
from streamdml.errors import InputError
from streamdml.kafka.settings import Brokers, Options, checked_topic
from streamdml.stream.history import Revisions
from streamdml.stream.store import FolderStore, Store


class History(Revisions):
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

    def _opened(self) -> AbstractContextManager[Store]:
        if self._folder is not None:
            return contextlib.nullcontext(self._folder)
        from streamdml.kafka.cluster import Cluster
        from streamdml.kafka.group.topic_store import opened_store

        return opened_store(Cluster(self._brokers, self._options), self._topic)
