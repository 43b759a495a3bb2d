"""Mapping a file's points through a metric, into a CSV table."""

import csv
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, TextIO

from streamdml.errors import InputError, brief
from streamdml.metric import Metric
from streamdml.stream.events import Item, Labeled, Unlabeled, decode_event
from streamdml.stream.files import EventLines, holds_events
from streamdml.stream.table import Row, Table
from streamdml.stream.text import TextFile
from streamdml.values import Floats


class Mapped(NamedTuple):
    rows: int
    rejected: int


class _Points(NamedTuple):
    records: Iterable[tuple[int, Any]]
    point: Callable[[Any], Any]
    kept: Callable[[Any], list[str]]


def map_file(
    metric: Metric,
    file: TextFile,
    out: TextIO,
    keep: Sequence[str],
    on_reject: Callable[[int, str], None],
) -> Mapped:
    """Write a row for each record. A refused one has empty cells, so that the rows stay in step."""
    points = _event_points(file, keep) if holds_events(file) else _table_points(metric, file, keep)
    rank = len(metric.components)
    writer = _started(out, rank, keep)
    rows = rejected = 0
    for line, record in points.records:
        try:
            mapped = metric.transform([points.point(record)])[0].tolist()
            rows += 1
        except InputError as error:
            mapped = [""] * rank
            rejected += 1
            on_reject(line, str(error))
        writer.writerow(mapped + points.kept(record))
    return Mapped(rows, rejected)


def write_mapped(out: TextIO, mapped: Floats, lines: Sequence[int]) -> None:
    """Write points that are mapped already, each with the line that it came from."""
    writer = _started(out, mapped.shape[1], ["line"])
    writer.writerows([*row.tolist(), line] for row, line in zip(mapped, lines, strict=True))


def _started(out: TextIO, rank: int, others: Sequence[str]) -> Any:
    writer = csv.writer(out, lineterminator="\n")
    writer.writerow([*(f"z{component}" for component in range(rank)), *others])
    return writer


def _event_points(file: TextFile, keep: Sequence[str]) -> _Points:
    if set(keep) - {"id"}:
        raise InputError(f"{file.name} holds events, of which --keep takes only id")

    def point(record: bytes) -> Any:
        event = decode_event(record)
        if not isinstance(event, Labeled | Unlabeled | Item) or event.x is None:
            raise InputError("only labeled, unlabeled and item events have one point to map")
        return event.x

    def kept(record: bytes) -> list[str]:
        try:
            id = decode_event(record).id if keep else None
        except InputError:
            id = None
        return ["" if id is None else str(id)] * len(keep)

    return _Points(EventLines(file), point, kept)


def _table_points(metric: Metric, file: TextFile, keep: Sequence[str]) -> _Points:
    names = metric.feature_names
    table = Table(file, [*keep, *map(str, names or ())])
    kept = [table.columns[table.find(name)] for name in keep]
    if names is None:
        columns = {name: place for name, place in table.columns.items() if place not in kept}
        if len(columns) != len(metric.center):
            raise InputError(
                f"the metric takes {len(metric.center)} unnamed features, but {file.name} has "
                f"{len(columns)} columns: name the others with --keep"
            )
    else:
        missing = [str(name) for name in names if table.lookup(str(name)) is None]
        if missing:
            raise InputError(
                f"{file.name} lacks {len(missing)} of the metric's features: {brief(missing)}"
            )
        columns = {str(name): table.columns[table.find(str(name))] for name in names}

    def point(row: Row) -> Any:
        values = table.numbers(row, columns).values()
        return list(values) if names is None else dict(zip(names, values, strict=True))

    def kept_cells(row: Row) -> list[str]:
        return ["" if isinstance(row, InputError) else row[place].strip() for place in kept]

    return _Points(table, point, kept_cells)
