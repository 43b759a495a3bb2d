"""The units of the numbers in sparse rows that would drown the rest, such as an amount."""

import math
from collections.abc import Container, Hashable
from typing import NamedTuple

from streamdml.base.sparse_rows import SparseRow
from streamdml.base.storage import key_from_json, key_to_json, typed
from streamdml.base.storage.saved import Codec, Saved

_LARGE = 4.0  # times a row's median entry
_MOST_NAMES, _FEWEST_ROWS, _MEMORY = 64, 8, 1000
_STEP = 1.5  # A unit changes only by more than this, as the stored rows must then change too.


class _Size(NamedTuple):
    lead: int  # the rows that had the name, less those that lacked it
    rows: int
    ratio: float  # its mean size, over that of its rows' median entries
    unit: float


class Units(Saved):
    """A name that most rows have, and that is far larger than their other entries, has a unit.

    In that unit it is as large as a usual entry. Words come in few rows, and so have none.
    """

    saved = {
        "_sizes": Codec(
            lambda sizes: [[key_to_json(name), *size] for name, size in sizes.items()],
            lambda saved: {key_from_json(name): typed(size, _Size) for name, *size in saved},
        )
    }

    def __init__(self) -> None:
        self._sizes: dict[Hashable, _Size] = {}

    def of(self, name: Hashable) -> float:
        return self._sizes[name].unit if name in self._sizes else 1.0

    def applied(self, row: SparseRow) -> SparseRow:
        given = row.entries
        scaled = {n: given[n] / s.unit for n, s in self._sizes.items() if s.unit > 1 and n in given}
        if not scaled:
            return row
        return SparseRow(entries := given | scaled, math.hypot(*entries.values()), row.width)

    def learn(self, row: SparseRow) -> dict[Hashable, float]:
        """Count a row. Return the factor by which each name's values have changed, if they have."""
        sizes, entries = self._sizes, row.entries
        if not (values := sorted(map(abs, entries.values()))):
            return {}
        usual = values[(len(values) - 1) // 2]
        if values[-1] > _LARGE * usual and len(sizes) < _MOST_NAMES:
            for name in [n for n, v in entries.items() if abs(v) > _LARGE * usual]:
                sizes.setdefault(name, _Size(0, 0, 0.0, 1.0))
        factors = {}
        for name, (lead, rows, ratio, unit) in list(sizes.items()):
            if name in entries:
                rows, own = min(rows + 1, _MEMORY), min(abs(entries[name]) / usual, 1e150)
                # One wild value must not make all the others vanish.
                ratio += (min(own, 20 * ratio or own) - ratio) / rows
                if rows >= _FEWEST_ROWS and ratio > (_LARGE if unit == 1 else 1):
                    factor = unit / ratio
                    if not 1 / _STEP < factor < _STEP:
                        factors[name], unit = factor, ratio
                sizes[name] = _Size(min(lead + 1, _MEMORY), rows, ratio, unit)
            elif lead > 1:
                sizes[name] = _Size(lead - 1, rows, ratio, unit)
            else:
                factors |= {name: unit} if sizes.pop(name).unit > 1 else {}
        return factors

    def keep(self, names: Container[Hashable]) -> None:
        self._sizes = {name: size for name, size in self._sizes.items() if name in names}
