"""What users read of any learner's distance."""

import abc
from collections.abc import Hashable, Iterator, Mapping
from typing import Any

from streamdml.base.metric import Metric
from streamdml.compiled.layout import Floats, IndexArrays, Slots


class Distance(abc.ABC):
    """The distance that a learner serves. It holds no state of its own, and changes none.

    Points come as users give them, and rows as the schema has read them. `now` is the learner's
    count of events.
    """

    @abc.abstractmethod
    def metric(self, name: str, now: int) -> Metric:
        """Return a snapshot that later learning never changes."""

    @abc.abstractmethod
    def transform_one(self, x: Any, now: int) -> list[float]:
        """Map a point as `metric` would."""

    @abc.abstractmethod
    def transform_many(self, X: Any, now: int) -> Floats: ...

    @abc.abstractmethod
    def nearest(self, rows: Any, wanted: int, memory: bool) -> Iterator[tuple[Slots, Floats]]:
        """Yield the slots of each row's nearest in the index, and their exact distances."""

    @abc.abstractmethod
    def voters(self, rows: Any, wanted: int) -> list[tuple[int, float, Mapping[Hashable, float]]]:
        """Return the slots nearest to one row, their distances, and each feature's part in that."""

    @abc.abstractmethod
    def pair_log_odds(self, first: Any, second: Any, now: int) -> Floats:
        """Return each pair's log-odds of being similar, were half of all pairs so."""

    @abc.abstractmethod
    def baseline(self, row: Any) -> tuple[IndexArrays, bool]:
        """Return the index under the baseline's distance, and whether a whole vote can use it."""
