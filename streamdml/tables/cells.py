"""The value of a cell: a number in its table's notation, text, or missing."""

import logging
import math
import re
from collections.abc import Iterable, Sequence
from decimal import Decimal
from typing import Any

import msgspec

from streamdml.base.validation.values import MISSING_WORDS, NO_NUMBER
from streamdml.errors import InputError, brief

_log = logging.getLogger("streamdml")

_read_json = msgspec.json.Decoder(list[float]).decode

# Each of these may also be the name of a class or a category.
_WORDS = {"true": 1.0, "false": 0.0} | dict.fromkeys(NO_NUMBER, math.nan)

_GAPS = " '\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{RIGHT SINGLE QUOTATION MARK}"
_TO_ASCII = str.maketrans("−－＋．，", "--+.,")  # float() knows the digits of every script.
_LONGEST_NUMBER = 400


def _grouped(gaps: str, decimal: str) -> str:
    return rf"[1-9]\d{{0,2}}(?:[{gaps}]\d{{3}})+(?:[{decimal}]\d+)?"


_PLAIN = r"(?:\d+(?:[.,]\d+|\.)?|[.,]\d+)(?:[eE][-+]?\d+)?"
ANY_NUMBER = rf"[-+−]?(?:{_PLAIN}|{_grouped(',' + _GAPS, '.')}|{_grouped('.' + _GAPS, ',')})"
_ANY_NUMBER = re.compile(ANY_NUMBER)
_AMBIGUOUS = re.compile(r"[-+−]?[1-9]\d{0,2}[.,]\d{3}")  # a decimal or a thousands mark
_VECTOR = re.compile(
    r"\s*+(?:\[([^][]*+)\]|\{([^{}]*+)\}|(?:array|tensor)\(\[([^][]*+)\][^][]*\))\s*+"
)


class Verbatim(str):
    """A cell that its format declares to be a value, though it looks missing."""


def vector_text(cell: Any) -> str | None:
    """Return what is between the brackets of a vector, as JSON, NumPy or PostgreSQL writes one."""
    found = _VECTOR.fullmatch(cell) if isinstance(cell, str) else None
    return "".join(found.groups("")) if found else None


def means_missing(text: str) -> bool:
    return text.lower() in MISSING_WORDS


def is_blank(cell: Any) -> bool:
    return cell is None or (isinstance(cell, str) and not cell.strip())


def looks_numeric(cell: Any) -> bool:
    """Tell whether a cell is a number in any notation."""
    if isinstance(cell, str):
        return len(cell) < _LONGEST_NUMBER and bool(_ANY_NUMBER.fullmatch(cell.strip()))
    return isinstance(cell, int | float | Decimal)


def is_word(cell: Any) -> bool:
    """Tell whether a cell is text that is neither a number in any notation nor a missing value."""
    return isinstance(cell, str) and not looks_numeric(cell) and cell.strip().lower() not in _WORDS


class Notation:
    """How a table writes numbers, given its decimal mark.

    The other mark separates thousands only if the decimal mark `is_certain`.
    """

    def __init__(self, decimal: str = ".", *, is_certain: bool = False) -> None:
        self._has_comma = decimal == ","
        gaps = _GAPS + ("." if self._has_comma else ",") * is_certain
        self._grouped = re.compile(f"[-+]?{_grouped(gaps, decimal)}")
        self._without_gaps = str.maketrans("", "", gaps)

    def plain_numbers(self, cells: Sequence[Any], *, only_json: bool = False) -> list[float] | None:
        """Return the cells as floats if all are plain numbers, else None. This is the fast path.

        With `only_json`, no cell's number depends on the others: JSON and float() differ on -0.
        """
        try:
            if type(cells[0]) is not str:
                math.fsum(cells)  # Unlike float(), this does not parse text.
                return list(map(float, cells))
            if self._has_comma:
                if "." in "".join(cells):
                    return None
                cells = [cell.replace(",", ".") for cell in cells]
            text = ",".join(cells)
            try:  # It is four times as quick as float(), but takes no +1, .5 or nan.
                numbers = _read_json(f"[{text}]")
            except msgspec.DecodeError:
                if only_json or "_" in text:  # float() takes 1_0.
                    return None
                numbers = list(map(float, cells))
        except (ValueError, TypeError, IndexError, OverflowError):
            return None
        return numbers if len(numbers) == len(cells) else None

    def value(self, cell: Any) -> float | str:
        """Return a cell's number: NaN if it is missing, and its text if it is no number."""
        if type(cell) is float:
            return cell
        if not isinstance(cell, str):
            number = self.plain_numbers([math.nan if cell is None else cell])
            return number[0] if number else str(cell)
        text = cell.strip()
        digits = text.translate(_TO_ASCII)
        if self._grouped.fullmatch(digits):
            digits = digits.translate(self._without_gaps)
        number = self.plain_numbers([digits])
        return number[0] if number else _WORDS.get(text.lower(), text)


def find_notation(cells: Iterable[Any], decimal: str | None) -> Notation:
    """Infer the notation from the unambiguous cells, unless the user has given `decimal`."""
    if decimal is not None:
        if decimal not in (".", ","):
            raise InputError(f"--decimal takes . or , and not {brief(decimal)}")
        return Notation(decimal, is_certain=True)
    texts = [cell for cell in cells if isinstance(cell, str)]
    if not any(looks_numeric(text) for text in texts if "," in text):
        return Notation()
    clear, unclear = {".": 0, ",": 0}, {".": 0, ",": 0}
    example = ""
    for text in filter(looks_numeric, map(str.strip, texts)):
        marks = re.findall("[.,]", text)
        if _AMBIGUOUS.fullmatch(text):
            unclear[marks[0]] += 1
            example = text
        elif marks and marks.count(marks[-1]) == 1:
            clear[marks[-1]] += 1
        elif marks:  # No number has two decimal marks.
            clear["," if marks[-1] == "." else "."] += 1
    # A stray 1,5 must not make thousands of every 1.234.
    mark, other = (",", ".") if clear[","] > clear["."] + unclear["."] / 4 else (".", ",")
    notation = Notation(mark, is_certain=bool(clear[mark]) and not clear[other])
    if unclear[other] and isinstance(value := notation.value(example), float):
        _log.warning("%s is read as %g, to suit the other numbers; see --decimal", example, value)
    return notation


def with_advice(text: str) -> str:
    """Quote a cell that is not a number, for a message."""
    advice = " (--decimal . or --decimal , says how to read it)" if looks_numeric(text) else ""
    return f"{brief(text)}, not a number{advice}"
