"""Pairs that arrive one at a time, learned many at a time."""

from typing import Any

import numpy as np

from streamdml.base.validation.evidence import LARGEST_AMOUNT
from streamdml.errors import InputError
from streamdml.online.core import Core
from streamdml.online.journal import Journal

_MOST_NUMBERS = 1 << 17
_PLAIN_NUMBERS = (float, int)


class PairQueue:
    """A queue of pairs that the learner cannot refuse, for one compiled call to learn.

    The result is that of `learn_pair` on each, bit for bit, if the queue is flushed before the
    learner gets anything else.
    """

    def __init__(self, journal: Journal[Core]) -> None:
        self._journal = journal
        self._takes_similar = {verdict: self._takes(verdict, False) for verdict in (False, True)}
        self._takes_distances = self._takes(1.0, True)
        self._points: list[bytes] = []
        self._verdicts: list[float] = []
        self._weights: list[float] = []
        self._are_distances = False

    def add(self, a: Any, b: Any, similar: Any, distance: Any, weight: Any) -> bool:
        """Queue an ordinary pair, and tell whether it was one. Others are left to `learn_pair`."""
        if distance is None:
            verdict, taken = similar, type(similar) is bool and self._takes_similar[similar]
        else:
            verdict = distance
            taken = similar is None and self._takes_distances and _is_plain_amount(distance)
        if not (taken and (weight == 1.0 or (weight and _is_plain_amount(weight)))):
            return False
        features = self._journal.core.features
        first, second = features.complete_bytes(a), features.complete_bytes(b)
        if first is None or second is None:
            return False
        is_full = len(self._points) * features.width > _MOST_NUMBERS
        if is_full or self._are_distances != (distance is not None):
            self.flush()
            self._are_distances = distance is not None
        self._points += first, second
        self._verdicts.append(verdict)
        self._weights.append(weight)
        return True

    def flush(self) -> None:
        if count := len(self._verdicts):
            pairs = np.frombuffer(bytearray().join(self._points)).reshape(count, 2, -1)
            verdicts, weights = np.array([self._verdicts, self._weights], np.float64)
            self._points, self._verdicts, self._weights = [], [], []
            with self._journal.lock:
                self._journal.apply(Core.take_pairs, pairs, verdicts, self._are_distances, weights)

    def _takes(self, verdict: float, is_distance: bool) -> bool:
        try:
            self._journal.core.check_pairs(np.array([verdict], np.float64), is_distance)
        except InputError:
            return False
        return True


def _is_plain_amount(value: Any) -> bool:
    return type(value) in _PLAIN_NUMBERS and 0 <= value <= LARGEST_AMOUNT
