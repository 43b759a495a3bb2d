"""How a text table is written, judged from its first lines."""

import csv
import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from streamdml.stream.text import Line

SAMPLE_LINES = 200

# In order of preference: a comma may also be a decimal mark, and a space may be part of a name.
_DELIMITERS = "\t;|, "
_MISSING = frozenset({"", "na", "n/a", "#n/a", "<na>", "nan", "null", "none", "?", "\\n"})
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
        return None if cell.strip().lower() in _MISSING else cell


def sniff(sample: Sequence[Line]) -> Dialect:
    """Pick the delimiter that splits most lines alike, and pass over titles above the header."""
    declared = re.fullmatch(r'"?sep=(.)"?', sample[0][1].rstrip("\r\n"))
    if declared and len(sample) > 1:
        sample = sample[1:]
    best: tuple[float, str, int] = (0, ",", 1)
    for delimiter in declared[1] if declared else _DELIMITERS:
        widths = Counter(len(_split(text, delimiter)) for _, text in sample)
        width, agreeing = widths.most_common(1)[0]
        if width > 1 and agreeing > 1.2 * best[0] and not (delimiter == " " and best[0]):
            best = agreeing, delimiter, width
    _, delimiter, width = best

    rows = [(number, _split(text, delimiter)) for number, text in sample]
    # A title fills few cells, even where a spreadsheet has padded it to the full width.
    enough = max(min(2, width), width // 2)
    header_line = next(
        (number for number, cells in rows if sum(map(bool, cells)) >= enough), rows[0][0]
    )
    body = [cell for number, cells in rows if number > header_line for cell in cells]
    commas = [cell for cell in body if _COMMA_DECIMAL.fullmatch(cell)]
    points = sum(bool(re.fullmatch(r"[-+]?\d*\.\d+", cell)) for cell in body)
    # 1,234 alone settles nothing, and stays text.
    decimal_comma = len(commas) > points and not all(map(_THOUSANDS.fullmatch, commas))
    return Dialect(delimiter, decimal_comma, header_line)


def _split(text: str, delimiter: str) -> list[str]:
    try:
        cells = next(csv.reader([text], delimiter=delimiter, skipinitialspace=True), [])
    except csv.Error:
        return []
    return [cell.strip() for cell in cells]
