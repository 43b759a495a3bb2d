"""Files as sources of events: a CSV table, or JSON lines."""

import re
import unicodedata
import warnings
from collections.abc import Iterator, Sequence
from pathlib import PurePath
from typing import Any, Literal, Protocol

from streamdml.errors import InputError, brief
from streamdml.evidence import checked_label
from streamdml.stream.dialect import means_missing
from streamdml.stream.events import Event, Labeled, Unlabeled, decode_event, encode_event
from streamdml.stream.table import Row, Table
from streamdml.stream.text import TextFile, original_bytes
from streamdml.values import to_number

_USUAL_LABELS = ("label", "class", "target")

# With "partial", a row whose label is empty is an unlabeled event. "optional" also allows a table
# with no label column, and so never takes the last column for one.
Labels = Literal["needed", "partial", "optional"]


class FileSource(Protocol):
    """A file's records, by line number. `columns` says how a table is read."""

    @property
    def columns(self) -> dict[str, Any] | None: ...

    def __iter__(self) -> Iterator[tuple[int, Any]]: ...

    def decode(self, record: Any) -> Event: ...

    def encode(self, record: Any) -> bytes:
        """Return the record as an event's JSON."""

    def fingerprint(self, record: Any) -> bytes:
        """Return what tells the record from any other, whatever the file's line endings."""


def holds_events(file: TextFile) -> bool:
    start = file.peek(1)
    if not start:
        raise InputError(f"{file.name} is empty")
    if re.fullmatch(r"\[\s*({.*)?", start[0][1].strip()):
        raise InputError(
            f"{file.name} is one JSON array: write an event a line, as jq -c '.[]' does"
        )
    by_name = PurePath(file.name).suffix.lower() in (".jsonl", ".ndjson", ".json")
    return by_name or start[0][1].lstrip().startswith("{")


class EventLines:
    """An event a line."""

    columns = None

    def __init__(self, file: TextFile) -> None:
        self._file = file

    def __iter__(self) -> Iterator[tuple[int, bytes]]:
        return ((number, original_bytes(line)) for number, line in self._file if line.strip())

    def decode(self, record: bytes) -> Event:
        return decode_event(record)

    def encode(self, record: bytes) -> bytes:
        return record.strip()

    def fingerprint(self, record: bytes) -> bytes:
        return record.strip() + b"\n"


class LabeledRows:
    """A labelled event a row. Labels are text, and every other column is a feature."""

    def __init__(
        self, file: TextFile, label: str | None, drop: Sequence[str], labels: Labels
    ) -> None:
        self._need = labels
        table = self._table = Table(file, [*drop, *filter(None, [label])])
        self._labels: dict[str, str] = {}
        self._spellings: dict[str, str] = {}
        self._features = dict(table.columns)
        for name in drop:
            self._features.pop(table.find(name), None)
        label = self._guess_label() if label is None else table.find(label)
        self._label = None if label is None else table.columns[label]
        self._features.pop(label or "", None)
        self.columns: dict[str, Any] = {"label": label, "features": list(self._features)}
        if not self._features:
            raise InputError(f"{file.name} has no feature column beside the label {brief(label)}")
        if wordy := table.text_columns(self._features):
            raise InputError(
                f"{file.name} has text, not numbers, in {brief(wordy)}: leave a column out with "
                "--drop, or make it the label with --label"
            )

    def __iter__(self) -> Iterator[tuple[int, Row]]:
        return iter(self._table)

    def decode(self, record: Row) -> Labeled | Unlabeled:
        cells, point = self._table.cells(record), self._table.numbers(record, self._features)
        label = "" if self._label is None else self._read_label(cells[self._label])
        if label or self._need == "needed":
            return Labeled(point, label or None)
        return Unlabeled(point)

    def encode(self, record: Row) -> bytes:
        event = self.decode(record)
        for name, value in event.x.items():
            to_number(value, name)
        if isinstance(event, Unlabeled):
            return encode_event({"type": "unlabeled", "x": event.x})
        return encode_event({"type": "labeled", "x": event.x, "y": checked_label(event.y)})

    def fingerprint(self, record: Row) -> bytes:
        cells = record if isinstance(record, list) else []
        return "\x1f".join(cells).encode(errors="replace") + b"\n"

    def _read_label(self, cell: str) -> str:
        label = self._labels.get(cell)
        if label is None:
            label = self._labels[cell] = unicodedata.normalize("NFC", cell.strip())
            if label.lower() in ("na", "none"):  # Each is also the name of some real class.
                message = (
                    f"label {brief(label)} counts as a class; a missing label is an empty cell"
                )
                warnings.warn(message, stacklevel=1)
            elif means_missing(label):
                label = self._labels[cell] = ""
            loose = unicodedata.normalize("NFKC", label).casefold().rstrip(".")
            first = self._spellings.setdefault(loose, label)
            if first != label:
                message = f"labels {brief(first)} and {brief(label)} count as different classes"
                warnings.warn(message, stacklevel=1)
        return label

    def _guess_label(self) -> str | None:
        names = list(self._features or self._table.columns)
        label = next((name for name in names if name.lower() in _USUAL_LABELS), None)
        if label is None and self._need == "optional":
            warnings.warn("every column is a feature; --label sets one aside", stacklevel=1)
            return None
        label = label or names[-1]
        warnings.warn(f"the label is column {brief(label)}; --label picks another", stacklevel=1)
        return label


def event_source(
    file: TextFile, label: str | None = None, drop: Sequence[str] = (), labels: Labels = "needed"
) -> FileSource:
    if not holds_events(file):
        return LabeledRows(file, label, drop, labels)
    if drop:
        raise InputError(f"--drop is for tables, and {file.name} holds events")
    if label is not None:
        warnings.warn("--label is for tables: events carry their own labels", stacklevel=1)
    return EventLines(file)
