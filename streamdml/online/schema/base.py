"""What every schema does."""

import abc
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamdml.base.categories import Indicator
from streamdml.base.features import Features
from streamdml.base.metric import Metric
from streamdml.base.storage.saved import Saved
from streamdml.base.validation.values import Floats
from streamdml.base.words import WordColumns

Names = Mapping[Hashable, None]  # in their order


class Plan(NamedTuple):
    """What some evidence would do to the features: they are None if they stay as they are."""

    features: Features | None
    names: Names
    categories: Sequence[Indicator] = ()  # the new ones
    digits: Sequence[Hashable] = ()  # the new features that came as whole numbers in text
    words: WordColumns | None = None  # those that are new


class Batch(NamedTuple):
    """Tables of points that have been read together, or that must be read a row at a time."""

    tables: list[Any]
    plan: Plan | None = None
    is_read: bool = True


class Schema(Saved, abc.ABC):
    """The features that a learner knows. It reads points as rows, and changes nothing by that.

    `now` is always the learner's count of events.
    """

    complete: Callable[[Any], Any]  # It gives the row of a point that needs no plan, or else None.
    single: Callable[..., Any]  # It gives a row of a table as `query` would.
    is_point: Callable[..., bool]  # It tells a point from a table of them.
    needs_witnesses: bool
    row_width = 0  # the doubles that an index holds for a row

    @property
    @abc.abstractmethod
    def features(self) -> Features: ...

    # Queries

    @abc.abstractmethod
    def query(self, x: Any) -> Any:
        """Return a point's row. Features that it does not know are left out."""

    @abc.abstractmethod
    def queries(self, X: Any) -> Any:
        """Do the same for a table."""

    @abc.abstractmethod
    def read_metric(self, metric: Metric, now: int) -> Any:
        """Return one of the learner's earlier metrics as its embedding takes it, or refuse it."""

    # Evidence

    @abc.abstractmethod
    def read_event(self, points: Any, now: int) -> tuple[Any, Plan | None]:
        """Return the rows of one event's points, and a plan if they need one."""

    @abc.abstractmethod
    def read_batch(self, tables: list[Any], now: int) -> Batch:
        """Read the tables of many events, each of which has a point of every table."""

    def check_in_turn(self, tables: list[Any], weights: Sequence[float], now: int) -> None:
        """Raise what learning from a batch that is not read yet would raise."""

    @abc.abstractmethod
    def paired(
        self, first: Any, second: Any, used: NDArray[np.intp]
    ) -> Iterator[tuple[Any, Any, int]]:
        """Yield the `used` rows of two tables in parts: their places, pairs and bytes."""

    def comparable(self, pairs: Any) -> Any:
        """Return pairs of rows in which only what both points have can differ."""
        return pairs

    # Changes. A schema that makes no plans needs only the first two.

    @abc.abstractmethod
    def witness_row(self, row: Any, digest: int) -> None:
        """Make a labelled row a witness of its names."""

    @abc.abstractmethod
    def witness_events(self, events: Any) -> None:
        """Do the same for the points of some other events, which cannot be forgotten."""

    def settle(self, now: int) -> None:
        """Count the events that needed no plan."""

    def set_features(self, features: Features) -> None:
        """Take on the features of a plan, or of a group."""

    def record(self, old: Features, plan: Plan, now: int, events: int, witness: int) -> list[str]:
        """Count `events`, whose plan has taken it from `old` to its features. Return warnings."""
        return []

    def forget(
        self, digests: Collection[int], ids: Sequence[Hashable], held: Floats, now: int
    ) -> Features | None:
        """Forget these witnesses, given the rows that are still held. Return any other features."""
        return None
