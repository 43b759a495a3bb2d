"""LIBSVM's sparse rows. scikit-learn's reader does not stream, and names no line in its errors."""

import re
from collections.abc import Sequence

from streamdml import limits
from streamdml.errors import InputError, brief
from streamdml.tables.reading import Reading
from streamdml.tables.source import InputFile
from streamdml.tables.table import Row, Table

_ROW = re.compile(r"[^\s:,;|]++(\s++qid:\S++)?+(\s++\d++:[-+.\w]++)*+")
_INDEX = re.compile(r"\s(\d{1,12}):")


def is_libsvm(file: InputFile) -> bool:
    rows = [row for _, text in file.peek(100) if (row := _uncommented(text))][:5]
    fitting = [row for row in rows if _ROW.fullmatch(row) and _INDEX.search(row)]
    return bool(rows and _ROW.fullmatch(rows[0])) and 2 * len(fitting) >= len(rows)


def read_libsvm(file: InputFile, reading: Reading, named: Sequence[str]) -> Table:
    """Read a LIBSVM file as a dense table.

    An absent feature is 0, so a first pass has to find them all. The `named` ones count too.
    """
    expected = [int(name) for name in named if re.fullmatch("[0-9]{1,6}", name)]
    first, last = min([1, *expected]), max([1, *expected])
    copy = file.scratch_file()
    for number, text in file.lines():
        row = _uncommented(text)
        indices = [first, last, *map(int, _INDEX.findall(row))]
        first, last = min(indices), max(indices)
        limits.require_within(
            last, limits.MOST_FEATURES, f"features in {file.name}, line {number},"
        )
        copy.write(f"{number} {row}\n".encode(errors="replace") if row else b"")
    copy.seek(0)
    lines = (line.decode().split() for line in copy)
    rows = ((int(number), _row(words, first, last)) for number, *words in lines)
    header = [*map(str, range(first, last + 1)), "label"]
    return Table(file.name, header, rows, reading, label="label")


def _uncommented(text: str) -> str:
    return text.partition("#")[0].strip()


def _row(words: list[str], first: int, last: int) -> Row:
    label, *entries = words
    if ":" in label:
        return InputError("the row has no label before its features")
    cells, seen = ["0"] * (last + 1 - first), set()
    for entry in entries:
        index, _, value = entry.partition(":")
        if index.isdecimal() and len(index) <= 12 and value and int(index) not in seen:
            seen.add(int(index))
            cells[int(index) - first] = value
        elif index != "qid":
            return InputError(f"{brief(entry)} is not a new feature's number, a colon and a value")
    return [*cells, label.removeprefix("+")]
