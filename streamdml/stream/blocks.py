"""The fast path for a table of numbers: many rows converted at once.

It only ever accepts. A block with anything unusual in it is left, as it was, to be read a row at a
time, and that is where every refusal comes from.
"""

import functools
import operator
import struct
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from streamdml.base.model.outputs import Scored
from streamdml.base.model.protocol import Model
from streamdml.base.validation.values import LARGEST_VALUE, Floats
from streamdml.errors import InputError
from streamdml.stream.order import ClassOrder
from streamdml.tables.cells import Notation
from streamdml.tables.points import LabelReader, TargetReader, picker
from streamdml.tables.source import InputFile

Block = list[tuple[int, Any]]

_MOST_ROWS, _MOST_CELLS, _MOST_BYTES = 512, 1 << 14, 1 << 20


class BlockReader:
    """A reader of blocks of rows. `numbers` and `label` give their positions in a row."""

    def __init__(
        self,
        file: InputFile,
        notation: Notation,
        numbers: Mapping[str, int],
        label: int,
        labels: LabelReader | TargetReader,
        order: ClassOrder,
    ) -> None:
        self._file, self._notation, self._labels, self._order = file, notation, labels, order
        self._places: dict[Hashable, int] = {name: place for place, name in enumerate(numbers)}
        self._pick_numbers = picker(list(numbers.values()))
        self._pick_label = operator.itemgetter(label)
        self._size = min(_MOST_ROWS, 1 + _MOST_CELLS // len(numbers))

    def split(self, records: Iterable[tuple[int, Any]]) -> Iterator[Block]:
        """Yield blocks. The first row goes alone, as a new learner takes its features from it."""
        file, block, size, end = self._file, [], 1, 0
        try:
            for record in records:
                block.append(record)
                if len(block) == size or file.bytes_unpacked > end:
                    yield block
                    block, size, end = [], self._size, file.bytes_unpacked + _MOST_BYTES
        except InputError:
            yield block  # The rows above a line that ends the run are still learned.
            raise
        yield block

    def apply(self, block: Block, model: Model) -> Sequence[Scored] | None:
        """Apply the whole block at once, if the model takes it that way, and else return None."""
        features, records = model.known_features, [record for _, record in block]
        if features.normalize or set(map(type, records)) != {list}:
            return None
        if self._places.keys() != set(features.columns):
            return None
        rows = self._numbers(records)
        if rows is None:
            return None
        try:
            labels = list(map(self._labels.read, map(self._pick_label, records)))
        except InputError:
            return None
        rows = rows.take([self._places[name] for name in features.columns], axis=1)
        if None in labels or (scores := model.apply_rows(rows, labels)) is None:
            return None
        self._order.extend(labels)
        return scores

    def _numbers(self, records: list[list[Any]]) -> Floats | None:
        cells: list[Any] = functools.reduce(operator.iadd, map(self._pick_numbers, records), [])
        numbers = self._notation.plain_numbers(cells, only_json=True)
        if numbers is None:
            return None
        flat = np.frombuffer(struct.pack(f"{len(numbers)}d", *numbers))
        return flat.reshape(len(records), -1) if np.vdot(flat, flat) < LARGEST_VALUE**2 else None
