"""What a solver learns from: points, and what is known about them by row number."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamdml.base.validation.values import Floats

Rows = NDArray[np.int32]

NONE = -1


def as_rows(numbers: Any, width: int) -> Rows:
    return np.ascontiguousarray(np.reshape(numbers, (-1, width)), np.int32)


def filled(points: Floats) -> Floats:
    """Replace each missing value with its feature's mean, as applying a metric does."""
    missing = np.isnan(points)
    # Taken from a value of the column's own, a constant column's mean is exact.
    least = np.nan_to_num(np.fmin.reduce(points, axis=0, initial=np.nan))
    means = least + np.nansum(points - least, axis=0) / np.maximum((~missing).sum(axis=0), 1)
    return np.where(missing, means, points)


def paired(neighbors: Rows) -> Rows:
    """Pair each row with each of its neighbours, less the padding."""
    rows, places = np.nonzero(neighbors >= 0)
    return as_rows(np.column_stack([rows, neighbors[rows, places]]), 2)


def numbered(names: Iterable[Hashable], numbers: dict[Hashable, int]) -> Rows:
    """Give each name a number in order of appearance, so that its spelling changes no result."""
    return np.array([numbers.setdefault(name, len(numbers)) for name in names], np.int32)


_NO_ROWS = partial(numbered, [], {})
_NO_PAIRS = partial(as_rows, [], 2)


class Partition:
    """Rows sorted into parts: classes or chunklets. Rows that are in no part are left out."""

    def __init__(self, part_of_row: Rows, random: np.random.Generator | None = None) -> None:
        """Sort the rows by part.

        `random` shuffles each part, so that no tie or sample follows the order of the rows.
        """
        rows = np.flatnonzero(part_of_row != NONE)
        rows = rows if random is None else random.permutation(rows)
        self.rows = rows[np.argsort(part_of_row[rows], kind="stable")].astype(np.int32)
        self.numbers, self.sizes = np.unique(part_of_row[self.rows], return_counts=True)
        self.starts = np.cumsum(self.sizes) - self.sizes

    def __len__(self) -> int:
        return len(self.sizes)

    @cached_property
    def ranges(self) -> NDArray[np.int64]:
        """The start and end in `rows` of each row's part, in the order of `rows`."""
        return np.repeat(np.column_stack([self.starts, self.starts + self.sizes]), self.sizes, 0)

    @cached_property
    def row_sizes(self) -> NDArray[np.int64]:
        """The size of each row's part, in the order of `rows`."""
        return np.repeat(self.sizes, self.sizes)

    def slices(self) -> list[slice]:
        return list(map(slice, self.starts, self.starts + self.sizes))

    def means(self, points: Floats) -> Floats:
        sums: Floats = np.add.reduceat(points[self.rows], self.starts)
        return sums / self.sizes[:, None]

    def residuals(self, points: Floats) -> Floats:
        """Return each of `rows` less its part's mean."""
        return points[self.rows] - np.repeat(self.means(points), self.sizes, axis=0)


@dataclass(frozen=True)
class Evidence:
    """Points, and the labels and constraints on them, by row number.

    `labels` and `chunklets` have a number or `NONE` for each row, or are empty. `conflicts` has
    pairs of chunklets that differ, and `distances` has a value for each pair in `measured`.
    `targets` has a regression's number for each row, or is empty.
    """

    points: Floats
    labels: Rows = field(default_factory=_NO_ROWS)
    similar: Rows = field(default_factory=_NO_PAIRS)
    dissimilar: Rows = field(default_factory=_NO_PAIRS)
    measured: Rows = field(default_factory=_NO_PAIRS)
    distances: Floats = field(default_factory=partial(np.empty, 0))
    triplets: Rows = field(default_factory=partial(as_rows, [], 3))
    chunklets: Rows = field(default_factory=_NO_ROWS)
    conflicts: Rows = field(default_factory=_NO_PAIRS)
    targets: Floats = field(default_factory=partial(np.empty, 0))

    def without(self, dropped: NDArray[np.bool_]) -> "Evidence":
        """Return a copy without the `dropped` rows, and without the constraints that need them."""
        place = (np.cumsum(~dropped) - 1).astype(np.int32)
        tuples = {n: getattr(self, n) for n in ("similar", "dissimilar", "measured", "triplets")}
        changed = {name: place[rows[~dropped[rows].any(axis=1)]] for name, rows in tuples.items()}
        changed["distances"] = self.distances[~dropped[self.measured].any(axis=1)]
        changed |= {
            name: getattr(self, name)[~dropped] for name in ("points", "labels", "chunklets")
        }
        is_left = np.isin(self.conflicts, changed["chunklets"]).all(axis=1)
        changed["conflicts"] = self.conflicts[is_left]
        targets = self.targets[~dropped] if len(self.targets) else self.targets
        return replace(self, **changed, targets=targets)

    @property
    def has_labels(self) -> bool:
        return bool((self.labels != NONE).any())

    @property
    def size(self) -> int:
        listed: tuple[Any, ...] = (
            self.similar,
            self.dissimilar,
            self.measured,
            self.triplets,
            self.targets,
        )
        return (
            int((self.labels != NONE).sum())
            + sum(map(len, listed))
            + len(Partition(self.chunklets))
        )
