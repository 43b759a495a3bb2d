"""Noticing that labels are really the numbers of a regression."""

import warnings
from collections.abc import Hashable, Iterable
from typing import Any

MANY_FRACTIONS = 20
CURE = "use MetricRegressor (--learner regressor), or in a batch MLKR (--solver mlkr)"


def is_fraction(label: Any) -> bool:
    """Tell whether a label is a number that is not whole, or a table's text for one."""
    try:
        return bool(float(label.replace(",", ".") if isinstance(label, str) else label) % 1 > 0)
    except (TypeError, ValueError, OverflowError):
        return False


class FractionalLabels:
    """The first distinct labels that are fractions. It warns once, when they are many."""

    def __init__(self) -> None:
        self._seen: set[Hashable] = set()

    def add(self, labels: Iterable[Hashable]) -> None:
        if len(self._seen) < MANY_FRACTIONS:
            self._seen.update(filter(is_fraction, labels))
            if len(self._seen) >= MANY_FRACTIONS:
                warnings.warn(
                    "many labels are different fractions, and each counts as a class. This looks "
                    f"like regression: {CURE}",
                    stacklevel=1,
                )
