"""The predictions that wait for their labels, so that a vote can learn from them as they were."""

from collections.abc import Callable
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from streamdml.base.storage.saved import Array, Saved
from streamdml.compiled.layout import Floats
from streamdml.online.index.base import SKETCH, Index, scattered

_MOST, _MOST_NUMBERS = 1024, 1 << 18  # predictions, and the terms of them all
_ALWAYS_KEPT = 256  # of the predictions since a label. Of later ones a falling share is.
_TOLERANCE = 0.15  # between the sketches of one point, which have a length of about 1
_GOLDEN = (5**0.5 - 1) / 2
_DIGEST, _NUMBER, _PLACE, _ISOLATION, _SKETCH = range(5)  # the columns of the notes


class Given(NamedTuple):
    """What is known of the prediction that was given for a labelled row."""

    asked: int  # the predictions since the previous label
    place: int = 0  # of this one, among those since the label before it; 0 if there is none
    delay: int = 0  # the rows that have been learned since it was given
    isolation: float = 0.0  # with a delay, how far it lay from its nearest rows
    terms: Floats | None = None  # with a delay, what the voters said
    is_repeat: bool = False  # The row has just been learned, as when a sampler repeats it.


AT_ONCE = Given(1, 1)


class _Entry(NamedTuple):
    notes: Floats
    terms: Floats


class WaitingPredictions(Saved):
    """A bounded sample of the predictions that have had no label, found again by their points.

    It keeps a digest of each point, and a rough sketch, as a scaler or TF-IDF before the learner
    will have changed the point a little when its label comes. The latest prediction is put among
    them only when something other than its label follows.

    Its changes are not journaled, as `Given` carries all that is learned from them.
    """

    saved = {
        "place": int,
        "_stored": int,
        "_has_last": bool,
        "_notes": Array("waiting", _SKETCH + SKETCH, used=lambda own: own._saving[0]),
        "_ends": Array("waiting", dtype=np.int64, used=lambda own: own._saving[1]),
        "_packed": Array(None, used=lambda own: own._saving[2]),
    }

    def __init__(self, index: Index, terms_of: Callable[[bytes], Floats]) -> None:
        self._index, self._terms_of = index, terms_of
        self.place = 0  # how many predictions there have been since the last label
        self._stored = 0  # ever
        self._ends, self._packed = np.zeros(0, np.int64), np.zeros(0)
        self.clear()

    def clear(self) -> None:
        self._terms: list[Floats] = []
        self._notes = np.zeros((0, _SKETCH + SKETCH))
        self._last: Any = None  # the row of the latest prediction, or its entry
        self._learned: tuple[Any, Given] | None = None  # the last row, if nothing came after it
        self._saving: Any = None

    def saving(self) -> None:
        last = [] if self._last is None else [self._last_entry()]
        terms, self._has_last = self._terms + [each.terms for each in last], bool(last)
        self._saving = (
            np.vstack([self._notes[: len(self._terms)], *(each.notes for each in last)]),
            np.cumsum(list(map(len, terms)), dtype=np.int64),
            np.concatenate([self._packed, *terms]),
        )

    def restored(self) -> None:
        if len(self._packed) != self._ends.max(initial=0):
            raise ValueError("the waiting predictions do not match their terms")
        self._terms, self._packed = np.split(self._packed, self._ends)[:-1], self._packed[:0].copy()
        if self._has_last:
            self._last = _Entry(self._notes[-1].copy(), self._terms.pop())

    # Predictions

    def add(self, row: Any) -> None:
        """Note that a row is about to be predicted. Asking again at once counts for nothing."""
        if self._last is not None:
            if self._is_last(row):
                return
            self._store_last()
        self._last, self._learned = row, None
        self.place += 1

    def add_table(self, rows: Any, single: Callable[[Any], Any]) -> None:
        """Do as `add` for a table, whose rows all count as its last."""
        self._store_last()
        self.place, self._learned = self.place + len(rows), None
        step = -(-self.place // _ALWAYS_KEPT) or 1
        for row in rows[::step]:
            self._store(self._entry(single(row)))

    def freeze(self) -> None:
        """Let go of all rows, as the features are about to change."""
        self._last, self._learned = None if self._last is None else self._last_entry(), None

    def forget(self, targets: Floats) -> None:
        """Drop every sketch, as any might be a forgotten row's, and what has these `targets`."""
        self._store_last()
        kept = [not np.isin(terms, targets[targets != 0]).any() for terms in self._terms]
        self._notes, self._terms = self._notes[: len(kept)][kept], list(compress(self._terms, kept))
        self._notes[:, _SKETCH:], self._learned, self._saving = np.inf, None, None

    def _is_last(self, row: Any) -> bool:
        if type(last := self._last) is _Entry:
            return bool(last.notes[_DIGEST] == self._index.digest(row))
        return bool(last == row)

    def _last_entry(self) -> _Entry:
        return self._last if type(self._last) is _Entry else self._entry(self._last)

    def _entry(self, row: Any) -> _Entry:
        index = self._index
        terms = self._terms_of(point := index.locate(row))
        notes = index.digest(row), index.number, self.place, index.isolation(point)
        return _Entry(np.concatenate([notes, index.sketch(row)]), terms)

    def _store_last(self) -> None:
        if self._last is not None and self.place * _GOLDEN % 1 * self.place < _ALWAYS_KEPT:
            self._store(self._last_entry())
        self._last = None

    def _store(self, entry: _Entry) -> None:
        """Once it is full, an entry takes a random one's place, so that some outlast any delay."""
        self._stored += 1
        if (slot := len(self._terms)) >= min(_MOST, _MOST_NUMBERS // (len(entry.terms) + 1) + 1):
            slot = scattered(self._stored, slot)
        elif slot == len(self._notes):
            self._notes = np.pad(self._notes, [(0, slot + 1), (0, 0)])
        self._notes[slot], self._terms[slot : slot + 1] = entry.notes, [entry.terms]

    # Labels

    def take(self, row: Any) -> Given | None:
        """Return what was given for a row whose label has come. None means nothing is known."""
        asked, terms = self.place, self._terms
        if self._learned is not None and self._learned[0] == row:
            return self._learned[1]._replace(is_repeat=True)
        slot = self._equal(row) if terms else -1
        if slot < 0 and self._last is not None and self._is_last(row):
            given, self._last = AT_ONCE if asked == 1 else Given(asked, asked), None
        else:
            if self._last is not None:
                self._store_last()
                slot = self._equal(row)  # It may have been replaced.
            slot = self._nearly_equal(row) if slot < 0 and terms else slot
            given = Given(asked) if slot < 0 else self._pop(slot)
        self.place, self._learned = 0, (row, given) if given.place else None
        return given if asked or given.place else None

    def _equal(self, row: Any) -> int:
        """Return the slot of the oldest prediction for this very point, or -1."""
        notes = self._notes[: len(self._terms)]
        (slots,) = (notes[:, _DIGEST] == self._index.digest(row)).nonzero()
        return int(slots[notes[slots, _NUMBER].argmin()]) if len(slots) else -1

    def _nearly_equal(self, row: Any) -> int:
        sketches, own = self._notes[: len(self._terms), _SKETCH:], self._index.sketch(row)
        if not len(slots := (np.abs(sketches[:, 0] - own[0]) < _TOLERANCE).nonzero()[0]):
            return -1
        gaps = sketches.take(slots, axis=0) - own
        squares = np.einsum("ij,ij->i", gaps, gaps)
        return slots.item(best) if squares[best := squares.argmin()] < _TOLERANCE**2 else -1

    def _pop(self, slot: int) -> Given:
        _, number, place, isolation = self._notes[slot, :_SKETCH].tolist()
        delay, end = self._index.number - int(number), len(self._terms) - 1
        given = Given(
            self.place, int(place), delay, isolation, self._terms[slot] if delay else None
        )
        self._notes[slot], self._terms[slot] = self._notes[end], self._terms[end]
        self._terms.pop()
        return given
