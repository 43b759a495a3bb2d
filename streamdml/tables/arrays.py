"""NumPy's .npy and .npz, a block of rows at a time, and never through pickle."""

import itertools
import logging
import math
import re
import zipfile
from collections.abc import Iterator
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from streamdml.base import limits
from streamdml.errors import InputError, brief
from streamdml.tables.columns import listed
from streamdml.tables.libraries import reporting_damage
from streamdml.tables.reading import Reading
from streamdml.tables.table import Table, numbered, require_width

_log = logging.getLogger("streamdml")

_BLOCK_BYTES = 1 << 18
_TABLES = ("x", "data", "features")
_LABELS = ("y", "label", "labels", "target", "targets", "class")
_NAMES = ("feature_names", "columns")


class _Array:
    """An array's header, and then its rows. Further dimensions, as of images, are flattened."""

    def __init__(self, name: str, stream: IO[bytes]) -> None:
        self._name, self._stream = name, stream
        with reporting_damage(name, "a NumPy array"):
            is_first = npy.read_magic(stream) == (1, 0)
            read_header = npy.read_array_header_1_0 if is_first else npy.read_array_header_2_0
            self.shape, self._is_by_column, self._dtype = read_header(stream)
        self.fields = self._dtype.names
        self.length = self.shape[0] if self.shape else 0
        self._count = math.prod(self.shape[1:])
        self.width = self._count * len(self.fields or "1")

    def __iter__(self) -> Iterator[list[Any]]:
        if self._dtype.hasobject:
            raise InputError(
                f"{self._name} holds pickled objects, which could run code: save it with "
                ".astype(float) or .astype(str)"
            )
        require_width(self._name, self.width)
        size = self._count * self._dtype.itemsize
        limits.require_within(size, limits.LONGEST_LINE, f"bytes in a row of {self._name}")
        step = 1 + _BLOCK_BYTES // max(size, 1)
        with reporting_damage(self._name, "a NumPy array"):
            for block in self._blocks(step, size):
                rows = block.reshape(len(block), self._count)
                if self.fields:
                    yield from (list(itertools.chain(*row)) for row in rows.tolist())
                else:
                    yield from (rows.astype(str) if rows.dtype.kind in "SMm" else rows).tolist()

    def _blocks(self, step: int, size: int) -> Iterator[Any]:
        starts = range(0, self.length if size > 0 else 0, step)
        if self._is_by_column:  # The first row is complete only near the end of the data.
            whole = np.frombuffer(self._stream.read(), self._dtype).reshape(self.shape, order="F")
            yield from (whole[start : start + step] for start in starts)
            return
        for start in starts:
            count = min(step, self.length - start)
            data = self._stream.read(count * size)
            if len(data) < count * size:
                raise InputError(f"{self._name} is cut off: it should have {self.length:,} rows")
            yield np.frombuffer(data, self._dtype).reshape(count, -1)


def read_npy(name: str, stream: IO[bytes], reading: Reading) -> Table:
    array = _Array(name, stream)
    return Table(name, array.fields or array.width, enumerate(array, 1), reading)


def read_npz(name: str, archive: zipfile.ZipFile, reading: Reading) -> Table:
    with reporting_damage(name, "an .npz archive"):
        arrays = {
            member[:-4]: _Array(f"{brief(member[:-4])} in {name}", archive.open(member))
            for member in archive.namelist()
            if member.endswith(".npy")
        }
    key = _table_key(name, arrays, reading.sheet)
    table = arrays.pop(key)
    header = list(table.fields or ())
    for names in (arrays.pop(each) for each in _NAMES if each in arrays):
        if names.shape == (table.width,):
            require_width(name, table.width)
            header = [str(row[0]) for row in names]
    label = _label_key(key, table.length, arrays, reading.label)
    if label is None:
        return Table(name, header or table.width, enumerate(table, 1), reading)
    require_width(name, table.width)
    rows = (row + cell for row, cell in zip(table, arrays[label], strict=False))
    header = header or numbered(table.width)
    column = f"{label}.npy" if label in header else label
    return Table(name, [*header, column], enumerate(rows, 1), reading, label=column)


def _table_key(name: str, arrays: dict[str, _Array], wanted: str | None) -> str:
    tables = [key for key, array in arrays.items() if array.width > 1]
    usual = [key for key in arrays if key.lower() in _TABLES]
    choices = [key for key in arrays if key == wanted] if wanted else usual or tables
    if len(choices) != 1:
        raise InputError(f"{name} has the arrays {listed(arrays)}: pick the table with --sheet")
    if not wanted and (others := [key for key in tables if key != choices[0]]):
        _log.warning("reading array %s, not %s; see --sheet", brief(choices[0]), listed(others))
    return choices[0]


def _label_key(table: str, rows: int, arrays: dict[str, _Array], wanted: str | None) -> str | None:
    """Return the name of the array of labels, if there is one. `y_train` goes with `X_train`."""
    fitting = [key for key, array in arrays.items() if (array.length, array.width) == (rows, 1)]
    partner = re.sub(r"(?i)(?<![a-z])x(?![a-z])", "y", table)
    for name in (wanted or "", partner, *_LABELS):
        for key in fitting:
            if key.lower() == name.lower():
                return key
    return fitting[0] if len(fitting) == 1 else None
