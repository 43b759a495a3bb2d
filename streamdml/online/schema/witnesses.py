"""Witnesses: a few of the rows that have had each name.

A name stays while it has one, and a metric shows it once it has two. They are kept in a table, with
a column for each name: the digests of the rows' ids, and then zeros.
"""

from collections import Counter
from collections.abc import Collection, Hashable, Sequence
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamdml.base.categories import Indicator
from streamdml.base.features import Features
from streamdml.base.storage import id_digest
from streamdml.base.storage.saved import Array, Saved
from streamdml.base.validation.values import Floats

MOST = 8  # for each name
LASTING = 2**49  # No id has this digest. It stands for evidence that cannot be forgotten.
UNKNOWN = LASTING + 1  # A row whose id a migration could not tell. Any request may mean it.
ESTABLISHED_AFTER = 16  # events that name a feature

Mask = NDArray[np.bool_]


def blank(width: int) -> Floats:
    return np.zeros((MOST, width))


def have_recurred(table: Floats) -> Mask:
    recurred: Mask = table[1] != 0
    return recurred


def add(table: Floats, places: Any, digest: float, times: Any = 1) -> None:
    """Add a witness to each of these distinct names, where there is room."""
    own = table[:, places]
    is_free = own == 0
    own[is_free & (is_free.cumsum(axis=0) <= times)] = digest
    table[:, places] = own


def remove(table: Floats, digests: Collection[int]) -> NDArray[np.intp]:
    """Remove these witnesses, and return the places of the names that had any of them."""
    is_gone = np.isin(table, [UNKNOWN, *digests] if digests else [])
    places, table[is_gone] = np.flatnonzero(is_gone.any(axis=0)), 0
    own = table[:, places]
    table[:, places] = np.take_along_axis(own, np.argsort(own == 0, axis=0, kind="stable"), 0)
    return places


def refill(table: Floats, place: int, ids: Sequence[Hashable], rows: Any) -> None:
    """Let the held `rows` that have a name take the place of the witnesses that it has lost."""
    known = Counter[float](each for each in table[:, place].tolist() if each)
    held = Counter[float](id_digest(ids[row]) for row in rows[-MOST:])
    digests = list((known | held).elements())[:MOST]
    table[: len(digests), place] = digests


def are_categories(features: Features) -> Mask:
    names = features.columns if features.named else ()
    return np.array([type(name) is Indicator for name in names], np.bool_)


def have_values(rows: Floats, is_category: Any) -> Mask:
    """Mark the values that show a row to have a feature: a category's 1, or any number."""
    has: Mask = np.abs(rows) > is_category - 1.0
    return has


class FeatureWitnesses(Saved):
    """The witnesses of a dense learner's features, in the order of its rows.

    Plain vectors have no names, and need none.
    """

    saved = {"table": Array(MOST, None)}

    def __init__(self, features: Features, table: Floats | None = None) -> None:
        self._features, self._is_category = features, are_categories(features)
        self.table = blank(len(self._is_category)) if table is None else table
        if self.table.shape[1] != len(self._is_category):
            raise ValueError("the witnesses do not match the features")
        self._find_room()

    def _find_room(self) -> None:
        self._open = np.flatnonzero(self.table[-1] == 0)
        self.have_room = len(self._open) > 0
        self._are_all_categories = bool(self._is_category[self._open].all())

    def following(self, features: Features) -> "FeatureWitnesses":
        """Return them for other features. The new ones have none."""
        if not (features.named and self._features.named):
            return FeatureWitnesses(features)
        return FeatureWitnesses(features, features.aligned(self.table, self._features, 0.0))

    def add(self, names: Collection[Hashable], digest: int, times: int = 1) -> None:
        if names and self._features.named:
            add(self.table, [self._features.positions[name] for name in names], digest, times)
            self._find_room()

    def add_rows(self, rows: Floats, digest: int) -> None:
        """Make rows the witnesses of the features that they have."""
        if self._are_all_categories and not np.count_nonzero(rows.take(self._open, axis=-1)):
            return  # The usual row has none of the rare categories.
        if self.have_room:
            has = have_values(rows[..., self._open], self._is_category[self._open])
            if has.any():
                add(self.table, self._open, digest, has.reshape(-1, len(self._open)).sum(axis=0))
                self._find_room()

    def adopt(self, other: "FeatureWitnesses") -> None:
        """Take another partition's witnesses for each name that has more there, and few here."""
        own, theirs = self.table, other.following(self._features).table
        has_more = np.count_nonzero(theirs, axis=0) > np.count_nonzero(own, axis=0)
        np.copyto(own, theirs, where=has_more & ~have_recurred(own))
        self._find_room()

    def private(self, counts: Floats, events: int) -> list[Hashable]:
        """Return the features that may be one row's own, given each one's count of values.

        The numbers of a learner's only event are taken to be columns.
        """
        if not self._features.named:
            return []
        is_lone_number = (self.table[0] != 0) & (counts <= 1) & (events > 1)
        return self._names(~have_recurred(self.table) & (self._is_category | is_lone_number))

    def forget(
        self,
        digests: Collection[int],
        counts: Floats,
        events: int,
        provisional: Collection[Hashable],
        held: Sequence[tuple[Sequence[Hashable], Floats]] = (),
    ) -> list[Hashable]:
        """Remove these witnesses, and return the features that must go with them.

        The `held` ids and rows stand in for them. A number that most events had is no row's own.
        """
        if not self._features.named:
            return []
        is_doubtful = np.array([name in provisional for name in self._features.columns], np.bool_)
        for place in remove(self.table, digests).tolist():
            is_doubtful[place] = True
            for ids, rows in held:
                has = have_values(rows[:, place], self._is_category[place])
                refill(self.table, place, ids, np.flatnonzero(has))
        self._find_room()
        is_doubtful &= counts < max(ESTABLISHED_AFTER, events / 2)
        return self._names((self.table[0] == 0) & (self._is_category | is_doubtful))

    def _names(self, is_chosen: Mask) -> list[Hashable]:
        return list(compress(self._features.columns, is_chosen))
