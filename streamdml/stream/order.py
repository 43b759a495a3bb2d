"""Detecting that a file is sorted by class."""

import operator
from collections.abc import Hashable, Sequence

from streamdml.base import limits

_SHORTEST_RUN = 5  # on average
_MOST_RUNS_PER_CLASS = 2  # as when a sorted test set follows a sorted training set
_MOST_RUNS = _MOST_RUNS_PER_CLASS * limits.MOST_CLASSES


class ClassOrder:
    """A count of the runs of consecutive rows that have the same label."""

    def __init__(self) -> None:
        self._last: Hashable = None
        self._rows = self._runs = 0
        self._classes: set[int] = set()

    def add(self, label: Hashable) -> None:
        self._rows += 1
        if label != self._last:
            self._last = label
            self._runs += 1
            if self._runs <= _MOST_RUNS:
                self._classes.add(hash(label))

    def extend(self, labels: Sequence[Hashable]) -> None:
        self._rows += len(labels)
        self._runs += sum(map(operator.ne, labels, [self._last, *labels]))
        self._last = labels[-1]
        if self._runs <= _MOST_RUNS:
            self._classes.update(map(hash, labels))

    @property
    def is_sorted(self) -> bool:
        return (
            len(self._classes) > 1
            and self._runs <= _MOST_RUNS_PER_CLASS * len(self._classes)
            and self._rows >= _SHORTEST_RUN * self._runs
        )
