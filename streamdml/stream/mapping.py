"""Mapping a file's points through a metric or a learner, into a CSV table."""

import csv
import functools
import logging
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TextIO

from streamdml.base.categories import as_text
from streamdml.base.metric import Metric, features_of
from streamdml.base.model.counts import Counts
from streamdml.base.model.events import Event, Item, Label, Labeled, Predict, Unlabeled
from streamdml.base.model.protocol import Predictor
from streamdml.base.validation.values import Floats, is_missing
from streamdml.errors import InputError, brief, printable
from streamdml.stream.codec import decode_event
from streamdml.stream.files import EventLines
from streamdml.stream.records import process
from streamdml.stream.rows import raw_columns
from streamdml.tables.cells import looks_numeric
from streamdml.tables.columns import listed
from streamdml.tables.formats import read_sparse_table, read_table
from streamdml.tables.points import PointReader
from streamdml.tables.reading import Reading
from streamdml.tables.source import InputFile
from streamdml.tables.sparse import SparsePointReader, SparseRow, SparseTable
from streamdml.tables.table import Row, Table, numbered
from streamdml.tables.vectors import spread_vectors

_log = logging.getLogger("streamdml")

_CONTROLS = re.compile("[\0-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_FORMULA = re.compile(r"\s*[-+=@＝＋－＠].", re.DOTALL)


Columns = tuple[Sequence[str], Callable[[Any], list[Any]]]  # their names, and a point's cells


class _Points(NamedTuple):
    """A file's records, with how to read the point in each, and the cells that are kept."""

    records: Iterable[tuple[int, Any]]
    point: Callable[[Any], Any]
    kept_names: Sequence[str]
    kept: Callable[[Any], list[Any]]


def map_file(
    metric: Metric,
    file: InputFile,
    reading: Reading,
    out: TextIO,
    keep: Sequence[str],
    on_reject: Callable[[int, str], None],
    columns: Columns | None = None,
) -> Counts:
    """Write a row for each record. A refused one has empty cells, so that the rows stay in step.

    The metric says how a point is read. By default the `columns` are those of the mapped point.
    """
    points = _file_points(metric, file, reading, keep)
    names, cells = columns or (
        _axes(metric.dimensions),
        lambda x: metric.transform([x])[0].tolist(),
    )
    writer = _started(out, names, points.kept_names)

    def write(mapped: list[Any], position: tuple[int, Any]) -> int:
        writer.writerow([*mapped, *map(_escaped, points.kept(position[1]))])
        return 1

    def reject(position: tuple[int, Any], reason: str) -> None:
        on_reject(position[0], reason)
        write([""] * len(names), position)

    def mapped(record: Any) -> Any:
        return cells(points.point(record))

    counts = Counts()
    # A position has its record too, as even a refused row keeps its other cells.
    process(((pair, pair[1]) for pair in points.records), mapped, write, counts, reject)
    return counts


def write_mapped(out: TextIO, mapped: Floats, lines: Sequence[int]) -> None:
    """Write points that are mapped already, each with the line that it came from."""
    writer = _started(out, _axes(mapped.shape[1]), ["line"])
    writer.writerows([*row.tolist(), line] for row, line in zip(mapped, lines, strict=True))


def predicted(learner: Predictor, of_numbers: bool) -> Columns:
    """Return the columns of a learner's answers."""

    def cells(x: Any) -> list[Any]:
        answer = learner.answer(x)
        if of_numbers:
            return [answer["prediction"], *(answer["interval"] or ("", "")), answer["novelty"]]
        chance = dict(answer["probabilities"]).get(answer["prediction"])
        return [_escaped(answer["prediction"]), chance, answer["novelty"]]

    return ["prediction", *(["low", "high"] if of_numbers else ["probability"]), "novelty"], cells


def _axes(rank: int) -> list[str]:
    return [f"z{component}" for component in range(rank)]


def _started(out: TextIO, names: Sequence[str], others: Sequence[str]) -> Any:
    writer = csv.writer(out, lineterminator="\n")
    writer.writerow([*names, *map(_escaped, others)])
    return writer


def _escaped(cell: Any) -> str:
    """Return a cell as text that neither a spreadsheet nor a terminal acts on."""
    text = as_text(cell) if cell is None or isinstance(cell, float) else str(cell).strip()
    text = _CONTROLS.sub(lambda found: printable(found[0]), text.replace("\r\n", "\n"))
    return f"'{text}" if _FORMULA.match(text) and not looks_numeric(text) else text


def _file_points(metric: Metric, file: InputFile, reading: Reading, keep: Sequence[str]) -> _Points:
    if metric.sparse and (sparse := read_sparse_table(file, reading)) is not None:
        return _sparse_points(metric, sparse, keep)
    known = list(map(str, raw_columns(features_of(metric))))
    table = read_table(file, reading, [*keep, *known])
    if table is None:
        return _event_points(file, keep)
    spread_vectors(table, reading, known, only_known=bool(known) and not table.is_numbered)
    return _table_points(metric, table, keep)


def _sparse_points(metric: Metric, table: SparseTable, keep: Sequence[str]) -> _Points:
    kept = table.columns.find_all(keep)
    # What the metric does not know is passed over, and so must not refuse a row.
    known = {*map(str, raw_columns(features_of(metric))), *table.nominal}
    reader = SparsePointReader(table, chosen=known, categories=list(metric.categories))

    def kept_cells(row: SparseRow | InputError) -> list[Any]:
        return [None if isinstance(row, InputError) else table.cell(row, name) for name in kept]

    return _Points(table, reader.read, kept, kept_cells)


def _event_points(file: InputFile, keep: Sequence[str]) -> _Points:
    if set(keep) - {"id"}:
        raise InputError(f"{file.name} holds events, of which --keep takes only id")

    def events() -> Iterator[tuple[int, Event | InputError]]:
        for line, record in EventLines(file):
            try:
                if not isinstance(event := decode_event(record), Label):  # Its row has a line.
                    yield line, event
            except InputError as error:
                yield line, error

    def point(event: Event | InputError) -> Any:
        if isinstance(event, InputError):
            raise event
        if not isinstance(event, Labeled | Predict | Unlabeled | Item) or event.x is None:
            raise InputError(
                "only labeled, predict, unlabeled and item events have one point to map"
            )
        return event.x

    def kept(event: Event | InputError) -> list[Any]:
        return [None if isinstance(event, InputError) else event.id] * len(keep)

    return _Points(events(), point, keep, kept)


def _table_points(metric: Metric, table: Table, keep: Sequence[str]) -> _Points:
    kept = table.find_all(keep)
    places, encoded = _places(metric, table, kept), metric.categories
    categories = {name: places.pop(name) for name in encoded if name in places}
    times = {name: places.pop(name) for name in metric.times if name in places}
    texts = {name: table.columns[table.find(name)] for name in metric.texts}
    reader = PointReader(table.notation, places, categories, times, texts)
    warn_once = functools.cache(_log.warning)

    def point(row: Row) -> Any:
        values = reader.read(row)
        for name in categories:
            if values[name] is not None and values[name] not in encoded[name]:
                warn_once("the metric lacks some categories of %s: they count as none", brief(name))
        if all(map(is_missing, values.values())):
            warn_once("rows whose features are all missing are mapped to the origin")
        return values

    def kept_cells(row: Row) -> list[Any]:
        return [None if isinstance(row, InputError) else row[table.columns[name]] for name in kept]

    return _Points(table, point, kept, kept_cells)


def _places(metric: Metric, table: Table, kept: list[str]) -> dict[Any, int]:
    """Return where each of the metric's columns is in the table."""
    raw = raw_columns(features_of(metric))
    if metric.words is not None and not raw:
        return {}
    if metric.sparse:  # A feature that the table lacks is 0.
        columns = {name: table.lookup(str(name)) for name in (*raw, *(metric.feature_names or ()))}
        if places := {name: table.columns[column] for name, column in columns.items() if column}:
            return places
    for names in filter(None, (raw, metric.feature_names)):  # It may be encoded already.
        found = [table.lookup(str(name)) for name in names]
        if None not in found and len(set(found)) == len(found) and not _is_shifted(names, table):
            if all(str(name).isdecimal() for name in names):
                _note_unused(table, {*found, *kept})
            return {name: table.columns[table.find(str(name))] for name in names}
    # The order of the columns is lost once some are encoded.
    is_numbered = all(name.isdecimal() or name == table.label for name in table.columns)
    if raw and (metric.categories or metric.times or not is_numbered):
        missing = [str(name) for name in raw if str(name) not in table.columns]
        missing = [name for name in missing if table.lookup(name) is None] or missing
        raise InputError(
            f"{table.name} lacks {len(missing)} of the metric's features: {listed(missing)}"
        )
    names = raw or list(range(len(metric.center)))
    others = [place for name, place in table.columns.items() if name not in (*kept, table.label)]
    if len(others) != len(names):
        raise InputError(
            f"{table.name if raw else 'the metric'} has no names to match by, and there are "
            f"{len(others)} columns for {len(names)} features: name any others with --keep"
        )
    if raw:
        _log.warning("%s has no names, so its columns are taken as %s", table.name, listed(raw))
    return dict(zip(names, others, strict=True))


def _is_shifted(names: list[Any], table: Table) -> bool:
    """Tell whether the metric numbers its columns from 1, and the table from 0."""
    return "0" in table.columns and list(map(str, names)) == numbered(len(names))


def _note_unused(table: Table, used: set[str | None]) -> None:
    if unused := [name for name in table.columns if name not in used and name != table.label]:
        _log.warning(
            "the metric knows its columns only by their numbers, and passes over %s: check that "
            "%s is laid out as the file that it was learned from",
            *(listed(unused), table.name),
        )
