"""A worksheet of an xlsx workbook, through openpyxl, or python-calamine if it is Strict."""

import itertools
import logging
import warnings
import zipfile
from collections.abc import Iterator, Sequence
from typing import IO, Any

from streamdml.errors import InputError, brief
from streamdml.tables.cells import is_blank
from streamdml.tables.columns import listed, tidy
from streamdml.tables.header import headed_table
from streamdml.tables.libraries import optional, reporting_damage
from streamdml.tables.reading import Reading
from streamdml.tables.table import Rows, Table, take_sample

_log = logging.getLogger("streamdml")

_INSPECTED_ROWS = 20
_STRICT = b"purl.oclc.org/ooxml/spreadsheetml"


class _StrictSheet:
    """A sheet of a Strict Open XML workbook, in the shape of openpyxl's, which cannot read one.

    python-calamine does not take openpyxl's place, as it holds a whole sheet in memory.
    """

    def __init__(self, book: Any, metadata: Any) -> None:
        self._book, self.title = book, metadata.name
        self.sheet_state = str(metadata.visible).rpartition(".")[2].lower()

    def reset_dimensions(self) -> None:
        return

    def iter_rows(self, values_only: bool) -> Iterator[list[Any]]:
        sheet = self._book.get_sheet_by_name(self.title)
        return sheet.iter_rows() if sheet.start else iter(())


def read_excel(name: str, file: IO[bytes], reading: Reading, named: Sequence[str]) -> Table:
    rows = _filled_rows(name, _chosen_sheet(name, _sheets(name, file), reading.sheet, named))
    sample = take_sample(rows)
    # A worksheet stores no empty cells at the end of a row.
    width = max((len(row) for _, row in sample if isinstance(row, list)), default=0)
    padded = (
        (number, row + [None] * (width - len(row)) if isinstance(row, list) else row)
        for number, row in itertools.chain(sample, rows)
    )
    return headed_table(name, padded, reading, named)


def _sheets(name: str, file: IO[bytes]) -> list[Any]:
    # openpyxl warns of the styles and extensions that it would lose in saving.
    with reporting_damage(name, "xlsx"), warnings.catch_warnings(action="ignore"):
        if _is_strict(file):
            file.seek(0)
            book = optional("python_calamine", name, "excel").load_workbook(file)
            return [_StrictSheet(book, metadata) for metadata in book.sheets_metadata]
        library = optional("openpyxl", name, "excel")
        book = library.load_workbook(file, read_only=True, data_only=True, keep_links=False)
    return list(book.worksheets)


def _is_strict(file: IO[bytes]) -> bool:
    with zipfile.ZipFile(file) as archive:
        if "xl/workbook.xml" not in archive.namelist():
            return False
        with archive.open("xl/workbook.xml") as workbook:
            return _STRICT in workbook.read(4096)


def _chosen_sheet(name: str, sheets: list[Any], wanted: str | None, named: Sequence[str]) -> Any:
    if wanted is not None:
        for sheet in sheets:
            if sheet.title.casefold() == wanted.casefold():
                return sheet
        titles = listed([sheet.title for sheet in sheets])
        raise InputError(f"{name} has no sheet {brief(wanted)}; it has {titles}")
    shown = (sheet for sheet in sheets if sheet.sheet_state == "visible")
    tops = {
        sheet: list(itertools.islice(_filled_rows(name, sheet), _INSPECTED_ROWS)) for sheet in shown
    }
    filled = [sheet for sheet, top in tops.items() if top]
    if not filled:
        raise InputError(f"{name} is empty")
    chosen = max(filled, key=lambda sheet: _sheet_score([row for _, row in tops[sheet]], named))
    if others := [sheet.title for sheet in filled if sheet is not chosen]:
        _log.warning("reading sheet %s, not %s; see --sheet", brief(chosen.title), listed(others))
    return chosen


def _sheet_score(rows: list[Any], named: Sequence[str]) -> tuple[bool, bool]:
    """Return a key that ranks sheets by how likely they are to hold the table.

    A cover sheet has none of the `named` columns, and is not a grid.
    """
    texts = {tidy(cell).casefold() for row in rows for cell in row if isinstance(cell, str)}
    has_name = any(tidy(name).casefold() in texts for name in named)
    return has_name, sum(len(row) > 1 for row in rows) > 1


def _filled_rows(name: str, sheet: Any) -> Rows:
    with reporting_damage(name, "xlsx"):
        sheet.reset_dimensions()  # Some programs state them wrongly.
        for number, values in enumerate(sheet.iter_rows(values_only=True), 1):
            cells = list(values)
            while cells and is_blank(cells[-1]):
                cells.pop()
            if cells:
                yield number, cells
