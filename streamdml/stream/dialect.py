"""How a text table is written, judged from its first lines."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from streamdml.stream.text import Line

SAMPLE_LINES = 200

# In order of preference: a comma may also be a decimal mark, and a space may be part of a name.
_DELIMITERS = "\t;|, "
_MISSING = ("", "na", "n/a", "#n/a", "<na>", "nan", "null", "none", "?", "\\n")
_WORDS: dict[str, float | None] = {"true": 1.0, "false": 0.0, **dict.fromkeys(_MISSING)}
_NUMBER = re.compile(r"[-+−]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")
_COMMA_DECIMAL = re.compile(r"[-+]?\d*,\d+([eE][-+]?\d+)?")
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")


class Dialect(NamedTuple):
    delimiter: str
    decimal_comma: bool
    header_line: int

    def number(self, cell: str) -> float | str | None:
        """Return a cell's value: None if it is missing, and the text if it is no number."""
        if "_" not in cell and not (self.decimal_comma and "." in cell):
            plain = cell.replace("\N{MINUS SIGN}", "-")
            try:
                return float(plain.replace(",", ".") if self.decimal_comma else plain)
            except ValueError:
                pass
        return _WORDS.get(cell.strip().lower(), cell)


def split_lines(
    lines: Iterable[str], delimiter: str, *, strict: bool = False
) -> Iterator[list[str]]:
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)


def means_missing(cell: str) -> bool:
    return cell.lower() in _MISSING


def sniff(sample: Sequence[Line]) -> Dialect:
    """Pick the delimiter that gives the most numbers, and pass over titles above the header."""
    declared = re.fullmatch(r'"?sep=(.)"?', sample[0][1].rstrip("\r\n"))
    if declared and len(sample) > 1:
        sample = sample[1:]
    delimiter = declared[1] if declared else max(_DELIMITERS, key=lambda d: _fit(sample, d))
    rows = [(number, _split(text, delimiter)) for number, text in sample]
    width = Counter(_filled_width(cells) for _, cells in rows if any(cells)).most_common(1)
    header_line = next(
        (number for number, cells in rows if width and _is_full(cells, width[0][0])), rows[0][0]
    )
    body = [cell for number, cells in rows if number > header_line for cell in cells]
    commas = [cell for cell in body if _COMMA_DECIMAL.fullmatch(cell)]
    points = sum(bool(re.fullmatch(r"[-+]?\d*\.\d+", cell)) for cell in body)
    # 1,234 alone settles nothing, and stays text.
    decimal_comma = len(commas) > points and not all(map(_THOUSANDS.fullmatch, commas))
    return Dialect(delimiter, decimal_comma, header_line)


def _fit(sample: Sequence[Line], delimiter: str) -> tuple[float, int]:
    rows = [cells for _, text in sample if len(cells := _split(text, delimiter)) > 1]
    shares = (
        sum(bool(_NUMBER.fullmatch(cell)) for cell in cells) / sum(map(bool, cells))
        for cells in rows
        if any(cells)
    )
    return round(sum(shares) / len(sample), 2), len(rows)


def _filled_width(cells: list[str]) -> int:
    return max(place for place, cell in enumerate(cells, 1) if cell)


def _is_full(cells: list[str], width: int) -> bool:
    """A title fills few cells, even where a spreadsheet has padded it to the full width."""
    return len(cells) >= width and sum(map(bool, cells)) >= max(min(2, width), width // 2)


def _split(text: str, delimiter: str) -> list[str]:
    try:
        cells = next(split_lines([text], delimiter), [])
    except csv.Error:
        return []
    return [cell.strip() for cell in cells]
