"""LIBSVM's sparse rows. scikit-learn's reader does not stream, and names no line in its errors."""

import re
from collections.abc import Iterator, Sequence

from streamdml.base import limits
from streamdml.errors import InputError, brief
from streamdml.tables.columns import Columns
from streamdml.tables.reading import Reading
from streamdml.tables.source import InputFile, Line
from streamdml.tables.sparse import OnMostlyZeros, SparseRow, SparseTable, report_zeros
from streamdml.tables.table import Row, Table

_LABELS = re.compile(r"[-+]?\d++(,[-+]?\d++)++(?=\s|$)")
_ROW = re.compile(rf"({_LABELS.pattern}|[^\s:,;|]++)(\s++qid:\S++)?+(\s++\d++:[-+.\w]++)*+")
_INDEX = re.compile(r"\s(\d{1,12}):")


class _AnyNumber(Columns):
    """The label, and a column for every whole number, as any row may bring a new one."""

    def lookup(self, name: str) -> str | None:
        return str(int(name)) if re.fullmatch(r" *\d{1,12} *", name) else super().lookup(name)

    def find(self, name: str) -> str:
        if self.lookup(name) is None:
            raise InputError(f"{self.name} has no column {brief(name)}: its features are numbered")
        return super().find(name)


def is_libsvm(file: InputFile) -> bool:
    rows = [row for _, text in file.peek(100) if (row := _uncommented(text))][:5]
    fitting = [row for row in rows if _ROW.fullmatch(row) and _INDEX.search(row)]
    return bool(rows and _ROW.fullmatch(rows[0])) and 2 * len(fitting) >= len(rows)


def read_libsvm(
    file: InputFile, reading: Reading, named: Sequence[str], on_mostly_zeros: OnMostlyZeros = None
) -> Table:
    """Read a LIBSVM file as a dense table.

    An absent feature is 0, so a first pass has to find them all. The `named` ones count too.
    """
    expected = [int(name) for name in named if re.fullmatch("[0-9]{1,6}", name)]
    first, last = min([1, *expected]), max([1, *expected])
    copy, number, count, stated = file.scratch_file(), 0, 0, 0
    for number, row in _lines(file):
        indices = [first, last, *map(int, _INDEX.findall(row))]
        first, last = min(indices), max(indices)
        count, stated = count + 1, stated + len(indices) - 2
        if last > limits.MOST_FEATURES:
            break
        copy.write(f"{number} {row}\n".encode(errors="replace"))
    report_zeros(on_mostly_zeros, last + 1 - first, count, stated)
    limits.require_within(last, limits.MOST_FEATURES, f"features in {file.name}, line {number},")
    copy.seek(0)
    lines = (line.decode().split() for line in copy)
    rows = ((int(number), _dense_row(words, first, last)) for number, *words in lines)
    header = [*map(str, range(first, last + 1)), "label"]
    return Table(file.name, header, rows, reading, label="label")


def read_sparse_libsvm(file: InputFile, reading: Reading) -> SparseTable:
    rows = ((number, _sparse_row(row.split())) for number, row in _lines(file))
    return SparseTable(_AnyNumber(file.name, ["label"]), rows, reading, label="label")


def _lines(file: InputFile) -> Iterator[Line]:
    for number, text in file.lines():
        row = _uncommented(text)
        if labels := _LABELS.match(row):
            raise InputError(
                f"{file.name} is multi-label LIBSVM, as line {number} has the labels "
                f"{brief(labels[0])}: keep one label in each row, or join them with _ to make "
                "each combination a class"
            )
        if row:
            yield number, row


def _uncommented(text: str) -> str:
    return text.partition("#")[0].strip()


def _dense_row(words: list[str], first: int, last: int) -> Row:
    values = _values(words)
    if isinstance(values, InputError):
        return values
    cells = ["0"] * (last + 1 - first)
    for index, value in values.items():
        cells[index - first] = value
    return [*cells, words[0].removeprefix("+")]


def _sparse_row(words: list[str]) -> SparseRow | InputError:
    values = _values(words)
    if isinstance(values, InputError):
        return values
    cells = dict(zip(map(str, values), values.values(), strict=True))
    cells["label"] = words[0].removeprefix("+")
    return SparseRow(cells)


def _values(words: list[str]) -> dict[int, str] | InputError:
    if ":" in words[0]:
        return InputError("the row has no label before its features")
    values = {}
    for entry in words[1:]:
        index, _, value = entry.partition(":")
        if index.isdecimal() and len(index) <= 12 and value and int(index) not in values:
            values[int(index)] = value
        elif index != "qid":
            return InputError(f"{brief(entry)} is not a new feature's number, a colon and a value")
    return values
