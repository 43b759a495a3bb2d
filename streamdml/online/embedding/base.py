"""What every embedding does."""

import abc
from collections.abc import Collection, Hashable
from typing import Any

from streamdml.base.storage.saved import Saved
from streamdml.compiled.layout import Floats, Slots


class Embedding(Saved, abc.ABC):
    """A map, and the step by which evidence moves it.

    It takes points that its schema has read, and only the kinds of evidence that its learner takes.
    """

    @property
    @abc.abstractmethod
    def usual_weight(self) -> float:
        """The weight of a usual event."""

    @abc.abstractmethod
    def learn_labeled(self, row: Any, code: float, weight: float) -> None:
        """Learn from a row that the index is about to store."""

    def refused_pairs(self, labels: Floats, are_distances: bool) -> str | None:
        """Name any kind among these pairs that it cannot learn from."""
        return None

    @abc.abstractmethod
    def learn_pairs(self, pairs: Any, labels: Floats, are_distances: bool, weights: Floats) -> None:
        """Learn from pairs. Their `labels` are distances, or else 1 if similar and 0 if not."""

    def learn_triplet(self, points: Any, weight: float) -> None:
        """Learn from an anchor, a near point and a far one."""

    def learn_chunklet(
        self, rows: Any, weight: float, group: Hashable | None, others: list[Hashable]
    ) -> None:
        """Learn from rows of one `group`, which differs from the `others`."""

    @abc.abstractmethod
    def restart(self, components: Any) -> None:
        """Carry on from another map, as its schema has read that from a `Metric`."""

    @abc.abstractmethod
    def forget(self, digests: Collection[int], gone: Floats) -> None:
        """Erase what it holds of some rows, which are `gone` from the index."""

    def recode(self, codes: Slots) -> None:
        """Give each class the new code at its old one's place. With -1 it is dropped."""

    def set_features(self, sources: Slots) -> None:
        """Take on other features, as must its index. Each was at its place in `sources`, or -1."""
