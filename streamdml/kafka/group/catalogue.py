"""The topic of items, which each worker reads whole and holds once for all its partitions."""

from typing import Any

from streamdml.features import Features
from streamdml.kafka.cluster import Cluster
from streamdml.kafka.group.outcome import blank_like
from streamdml.kafka.reader import TopicReader
from streamdml.model.counts import Counts
from streamdml.search.items import Catalogue
from streamdml.stream.catalog import Learner
from streamdml.stream.engine import Polled
from streamdml.stream.feedback import FeedbackEngine


class SharedCatalogue:
    """It counts nothing. The topic's partitions also have owners, who count each record once."""

    def __init__(self, cluster: Cluster, topics: list[str]) -> None:
        self._cluster, self._topics = cluster, topics
        self.rankers: list[Any] = []  # one, if there is a topic of items
        self._features: Features | None = None
        self._reader = self._new_reader()

    def __len__(self) -> int:
        return sum(len(ranker._items) for ranker in self.rankers)

    def prepare(self, pattern: Learner, features: Features | None) -> None:
        """What was read before the group had agreed on its features is read again."""
        if not self.rankers or features is not self._features:
            self.close()
            self.rankers = [blank_like(pattern, features) for _ in self._topics]
            self._features, self._reader = features, self._new_reader()

    def catch_up(self) -> None:
        """Whatever was fetched may name any item that is in the topic by now."""
        for ranker in self.rankers:
            for records in self._reader.to_the_end():
                FeedbackEngine(ranker, lambda *_: None, Counts()).run(Polled(records))

    def lend_to(self, borrower: Any) -> None:
        for ranker in self.rankers:
            borrower._items.borrow(ranker._items.catalogue)

    def empty(self, counter: Any) -> None:
        """The topic holds the items, so its owner's checkpoints need not."""
        counter._items.catalogue = Catalogue()

    def close(self) -> None:
        self._reader.close()

    def _new_reader(self) -> TopicReader:
        return TopicReader(self._cluster, self._topics, {}, lambda *_: None)
