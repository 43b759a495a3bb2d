"""Pairs that arrive one at a time, learned many at a time."""

from typing import Any

import numpy as np

from streamdml.base.journal import Journal
from streamdml.base.validation.evidence import LARGEST_AMOUNT
from streamdml.online.core import Core

_MOST_BYTES = 1 << 20
_PLAIN_NUMBERS = (float, int)


class PairQueue:
    """A queue of pairs that the learner cannot refuse, for one compiled call to learn.

    The result is that of `learn_pair` on each, bit for bit, if the queue is flushed before the
    learner gets anything else.
    """

    def __init__(self, journal: Journal[Core]) -> None:
        self._journal = journal
        refused = journal.core.embedding.refused_pairs
        self._takes_similar = [not refused(np.array([label]), False) for label in range(2)]
        self._takes_distances = not refused(np.ones(1), True)
        self._points: list[bytes] = []
        self._labels: list[float] = []
        self._weights: list[float] = []
        self._are_distances = False

    def add(self, a: Any, b: Any, similar: Any, distance: Any, weight: Any) -> bool:
        """Queue an ordinary pair, and tell whether it was one. Others are left to `learn_pair`."""
        if distance is None:
            label, taken = similar, type(similar) is bool and self._takes_similar[similar]
        else:
            label = distance
            taken = similar is None and self._takes_distances and _is_plain_amount(distance)
        if not (taken and (weight == 1.0 or (weight and _is_plain_amount(weight)))):
            return False
        complete = self._journal.core.schema.complete
        if (first := complete(a)) is None or (second := complete(b)) is None:
            return False
        is_full = len(self._points) * len(first) > _MOST_BYTES
        if is_full or self._are_distances != (distance is not None):
            self.flush()
            self._are_distances = distance is not None
        self._points += first, second
        self._labels.append(label)
        self._weights.append(weight)
        return True

    def flush(self) -> None:
        if count := len(self._labels):
            pairs = np.frombuffer(bytearray().join(self._points)).reshape(count, 2, -1)
            labels, weights = np.array([self._labels, self._weights], np.float64)
            self._points, self._labels, self._weights = [], [], []
            with self._journal.lock:
                batch = pairs, labels, self._are_distances, weights
                self._journal.apply_batch(pairs.nbytes, Core.learn_pairs, *batch)


def _is_plain_amount(value: Any) -> bool:
    return type(value) in _PLAIN_NUMBERS and 0 <= value <= LARGEST_AMOUNT
