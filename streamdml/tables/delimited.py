"""Text tables: finding the separator, and splitting lines into cells."""

import csv
import dataclasses
import functools
import io
import itertools
import logging
import re
from collections import Counter, deque
from collections.abc import Iterator, Sequence

from streamdml.base import limits
from streamdml.errors import InputError, brief
from streamdml.tables.cells import looks_numeric
from streamdml.tables.header import headed_table
from streamdml.tables.reading import Reading
from streamdml.tables.source import InputFile, Line
from streamdml.tables.table import Row, Rows, Table

_log = logging.getLogger("streamdml")

# In order of preference: a comma may also be a decimal mark, and a space may be part of a name.
_SEPARATORS = "\t;|, "
_SEPARATOR_NAMES = {
    "tab": "\t",
    "tabs": "\t",
    "\\t": "\t",
    "space": " ",
    "comma": ",",
    "semicolon": ";",
}
_INSPECTED_LINES, _INSPECTED_CELLS = 100, 50
# The first may run over many lines, even past the end of the sample.
_VECTOR = re.compile(
    r"""(?x) "(array\(|tensor\()? [{\[] \s*+ ([-+.\d]|nan|np\.|null|NULL) [^"]*+ ("|\Z)
    | [{\[] \ *+ [-+.\d] [-+.,\w\ ]*+ [}\]]"""
)
_BLANKS = "".join(char for char in map(chr, range(128)) if char.isspace())
_UNCLOSED = "a quote is opened and never closed"


def read_delimited(file: InputFile, reading: Reading, named: Sequence[str]) -> Table:
    csv.field_size_limit(limits.LONGEST_LINE)
    sample = [text for _, text in file.peek(_INSPECTED_LINES)]
    lines = file.lines()
    declared = re.fullmatch(r'"?sep=([^"\r\n])"?[,;\t]*[\r\n]*', sample[0], re.IGNORECASE)
    if declared:
        next(lines)
    if reading.separator is not None:
        merges_tabs = reading.separator.lower() == "tabs"
        separator = _SEPARATOR_NAMES.get(reading.separator.lower(), reading.separator)
        if len(separator) != 1 or separator in '"\r\n':
            raise InputError(
                f"--separator takes a character, tab, tabs or space, not {brief(separator)}"
            )
    else:
        # The commas and spaces within a vector say nothing of those between cells.
        masked = _VECTOR.sub("0", "".join(sample))
        sample = list(io.StringIO(masked, newline=""))
        separator = declared[1] if declared else _likeliest_separator(sample)
        merges_tabs = separator == "\t" and _is_aligned_by_tabs(sample)
        if merges_tabs:
            _log.warning("a run of tabs counts as one; with --separator tab it holds empty cells")
    if merges_tabs:
        lines = ((number, re.sub("\t+", "\t", text.lstrip("\t"))) for number, text in lines)
    rows = _Splitter(_uncommented(lines), separator)
    return headed_table(
        file.name, iter(rows), dataclasses.replace(reading, separator=separator), named
    )


def _is_aligned_by_tabs(sample: list[str]) -> bool:
    """Tell whether the rows are equally long only if their empty cells are not counted."""
    rows = [cells for text in sample if len(cells := _split_alone(text.rstrip(), "\t")) > 1]
    filled = {len(cells) - cells.count("") for cells in rows}
    return len(filled) == 1 and len(set(map(len, rows))) > 1


def _uncommented(lines: Iterator[Line]) -> Iterator[Line]:
    """Strip `# ` from the leading lines, as NumPy writes its header after it."""
    top = []
    for number, text in itertools.islice(lines, _INSPECTED_LINES):
        top.append((number, text.removeprefix("# ") if len(text) < 1 << 20 else text))
        if top[-1][1] == text:
            break
    return itertools.chain(top, lines)


def _likeliest_separator(sample: list[str]) -> str:
    """Return the separator that gives the most numbers, of those that give rows of one length."""
    evenness, numbers = {}, {}
    for separator in _SEPARATORS:
        rows = [cells for text in sample if len(cells := _split_alone(text, separator)) > 1]
        if separator == "\t" and _is_aligned_by_tabs(sample):
            rows = [list(filter(None, cells)) for cells in rows]
        evenness[separator] = max(Counter(map(len, rows)).values(), default=0)
        found = sum(looks_numeric(cell) for cells in rows for cell in cells[:_INSPECTED_CELLS])
        # A space has to do better: it also finds the 1 in "class 1".
        numbers[separator] = found - len(rows) * (separator == " ")
    even = [each for each in _SEPARATORS if evenness[each] >= 0.7 * max(evenness.values())]
    if evenness["\t"] >= 0.9 * max(evenness.values()) > 0 and " " in even:
        even.remove(" ")
    return max(even, key=lambda each: (numbers[each], evenness[each]))


def _split_alone(text: str, separator: str) -> list[str]:
    try:
        return _split(text, separator)
    except csv.Error:
        return []


def _split(text: str, separator: str) -> list[str]:
    """Split one line. If a quote is left open, the last cell keeps the line's ending."""
    if '"' not in text:
        return text.rstrip("\r\n").split(separator.strip(" ") or None, limits.MOST_COLUMNS)
    if text.count(separator) > 4 * limits.MOST_COLUMNS:
        raise csv.Error(f"more cells than the limit of {limits.MOST_COLUMNS:,}")
    if separator == " ":
        text = text.replace("\t", " ").strip()
    ended = text.rstrip("\r\n") + "\n"
    return next(csv.reader([ended], delimiter=separator, skipinitialspace=True))


class _Splitter:
    """An iterable of the non-empty rows, each with the line that it starts on."""

    def __init__(self, lines: Iterator[Line], separator: str) -> None:
        self._lines, self._separator = lines, separator
        self._returned: deque[Line] = deque()
        self._say_once = functools.cache(_log.warning)

    def __iter__(self) -> Rows:
        separator, most, returned = self._separator, limits.MOST_COLUMNS, self._returned
        splitter, empty = separator.strip(" ") or None, separator + _BLANKS
        for number, text in self._lines:
            # Nearly every line is of this kind, which costs a fraction of the other.
            if text.isascii() and '"' not in text and text.lstrip(empty):
                yield number, text.rstrip("\r\n").split(splitter, most)
                continue
            returned.append((number, text))
            while returned:
                number, text = returned.popleft()
                row = self._row(text)
                if isinstance(row, InputError) or any(map(str.strip, row)):
                    yield number, row
                elif len(row) > 1:
                    self._say_once("rows whose cells are all empty are left out")

    def _row(self, text: str) -> Row:
        taken: list[Line] = []
        try:
            cells = _split(text, self._separator)
            if not (cells and cells[-1].endswith("\n")):
                return cells
            lines = itertools.chain([text], self._following(taken, len(text)))
            return next(
                csv.reader(lines, delimiter=self._separator, skipinitialspace=True, strict=True)
            )
        except csv.Error as error:
            # A stray quote ran on into the next lines, which are rows of their own.
            self._returned.extendleft(reversed(taken))
            return InputError(str(error) if "limit" in str(error) else _UNCLOSED)

    def _following(self, taken: list[Line], size: int) -> Iterator[str]:
        while line := self._returned.popleft() if self._returned else next(self._lines, None):
            taken.append(line)
            size += len(line[1])
            if len(taken) >= limits.MOST_LINES_IN_A_ROW or size > limits.LONGEST_LINE:
                raise csv.Error(
                    f"a quote is not closed within the limit of {limits.MOST_LINES_IN_A_ROW:,} "
                    f"lines and {limits.LONGEST_LINE:,} characters"
                )
            yield line[1]
