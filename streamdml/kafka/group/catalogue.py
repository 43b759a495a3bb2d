"""The topic of items, which each worker reads whole and holds once for all its partitions."""

from streamdml.features import Features
from streamdml.kafka.cluster import Cluster
from streamdml.kafka.reader import TopicReader
from streamdml.model.protocol import ItemStore, Model, blank_like
from streamdml.stream.engine import Engine, Polled


class SharedCatalogue:
    """A worker's one copy of the items.

    It counts nothing. The topic's partitions also have owners, who count each record once.
    """

    def __init__(self, cluster: Cluster, topics: list[str]) -> None:
        self._cluster, self._topics = cluster, topics
        self.models: list[Model] = []  # one that holds the items, if there is a topic of them
        self._features: Features | None = None
        self._reader = self._new_reader()

    def __len__(self) -> int:
        return sum(len(_items(model)) for model in self.models)

    def prepare(self, template: Model, features: Features | None) -> None:
        """Start empty, and start again once the group has agreed on its features."""
        if not self.models or features is not self._features:
            self.close()
            self.models = [blank_like(template, features) for _ in self._topics]
            self._features, self._reader = features, self._new_reader()

    def catch_up(self) -> None:
        """Read the topic to its end, as a fetched record may name any item that is in it."""
        for model in self.models:
            for records in self._reader.to_the_end():
                Engine(model, lambda *_: None).run(Polled(records))

    def lend_to(self, borrower: Model) -> None:
        for model in self.models:
            _items(borrower).borrow(_items(model))

    def empty(self, counter: Model) -> None:
        """Clear a model that only counts the items. The topic holds them, so its state need not."""
        _items(counter).clear()

    def close(self) -> None:
        self._reader.close()

    def _new_reader(self) -> TopicReader:
        return TopicReader(self._cluster, self._topics, {}, lambda *_: None)


def _items(model: Model) -> ItemStore:
    assert model.items is not None  # Or `consume` would have refused the topic.
    return model.items
