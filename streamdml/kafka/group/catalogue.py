"""The topic of items, which each worker reads whole and holds once for all its partitions."""

from streamdml.base.features import Features
from streamdml.base.model.protocol import Model, blank_like
from streamdml.kafka.cluster import Cluster
from streamdml.kafka.items import ItemTopic, ignore
from streamdml.kafka.plan import Plan
from streamdml.stream.engine import Engine


class SharedCatalogue:
    """A worker's one copy of the items.

    Its counts are never reported. The topic's partitions also have owners, who count each record.
    """

    def __init__(self, plan: Plan, cluster: Cluster) -> None:
        self._plan, self._cluster = plan, cluster
        self.engines: list[Engine] = []  # one whose model holds the items, if they have a topic
        self._topics: list[ItemTopic] = []
        self._features: Features | None = None

    def __len__(self) -> int:
        return sum(len(engine.model.item_store) for engine in self.engines)

    def prepare(self, template: Model, features: Features | None) -> None:
        """Start empty, and start again once the group has agreed on its features."""
        if self._plan.items and (not self.engines or features is not self._features):
            self.close()
            engine = Engine(blank_like(template, features), ignore)
            engine.majority.is_closed = features is not None
            self.engines, self._features = [engine], features
            self._topics = [ItemTopic(self._plan, self._cluster, engine, {})]

    def catch_up(self) -> None:
        for topic in self._topics:
            topic.catch_up()

    def lend_to(self, borrower: Model) -> None:
        for engine in self.engines:
            borrower.item_store.borrow(engine.model.item_store)

    def empty(self, counter: Model) -> None:
        """Clear a model that only counts the items. The topic holds them, so its state need not."""
        counter.item_store.clear()

    def close(self) -> None:
        for topic in self._topics:
            topic.close()
