"""The commands' output. Results go to standard output, and all else to standard error."""

import contextlib
import io
import json
import logging
import signal
import sys
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn, TextIO

from streamdml.errors import InputError, printable

if TYPE_CHECKING:
    from streamdml.base.model.report import RunSummary
    from streamdml.stream.files import FileSource
    from streamdml.tables.source import InputFile

_log = logging.getLogger("streamdml")

_MOST_REPORTED = 100


class _Handler(logging.Handler):
    """A log handler that writes one line for each message.

    It looks up standard error each time, as a progress bar replaces it.
    """

    def emit(self, record: logging.LogRecord) -> None:
        with contextlib.suppress(OSError):  # A full disk under the log must not stop the run.
            note(self.format(record))


_HANDLER = _Handler()


def log_as_notes() -> None:
    """Show streamdml's log and Python's warnings."""
    _HANDLER.setFormatter(logging.Formatter("note: %(message)s"))
    _log.addHandler(_HANDLER)
    _log.setLevel(logging.INFO)
    warnings.simplefilter("default", UserWarning)
    warnings.showwarning = lambda message, *_, **__: _log.warning("%s", message)


def log_as_a_service(verbose: bool) -> None:
    layout = "%(asctime)s %(levelname)-7s %(message)s"
    _HANDLER.setFormatter(logging.Formatter(layout, "%Y-%m-%dT%H:%M:%S%z"))
    show_kafka_log(verbose)


def show_kafka_log(verbose: bool) -> None:
    if verbose:
        logging.getLogger("kafka").addHandler(_HANDLER)
        logging.getLogger("kafka").setLevel(logging.INFO)


def ignore_late_signals() -> None:
    """Ignore SIGTERM from here on.

    The work is saved, so a SIGTERM while Python shuts down must not make it look failed.
    """
    signal.signal(signal.SIGTERM, signal.SIG_IGN)


def note(message: str) -> None:
    print(printable(message), file=sys.stderr)


def fail(message: str) -> NoReturn:
    note(f"error: {message}")
    sys.exit(1)


def print_json(result: dict[str, Any]) -> None:
    print(json.dumps(result), flush=True)


def print_result(values: dict[str, Any], words: str, as_json: bool) -> None:
    print(json.dumps(values) if as_json else words, flush=True)


def print_summary(summary: "RunSummary", as_json: bool) -> None:
    print_result(summary.to_json(), f"{summary.learner}: {summary.in_words()}", as_json)


def print_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    numeric = (Column(title, justify="right") for title in header[1:])
    table = Table(Column(header[0], overflow="fold"), *numeric, box=box.SIMPLE_HEAD)
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    Console(width=None if sys.stdout.isatty() else 200).print(table)


@contextlib.contextmanager
def text_output(path: Path | None) -> Iterator[TextIO]:
    """Yield standard output, or a file that is replaced whole or not at all."""
    from streamdml.base.storage.disk import replacing

    if path is None:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(encoding="utf-8")  # as in a file, whatever the locale
        yield sys.stdout
        return
    with replacing(path) as file:
        text = io.TextIOWrapper(file, "utf-8", newline="")
        try:
            yield text
        finally:
            text.detach()  # `replacing` still has to sync the file.


class Refusals:
    """A reporter of refused records by line, up to a number that a person might read."""

    def __init__(self) -> None:
        self.count = 0

    def __call__(self, line: int, reason: str) -> None:
        self.count += 1
        if self.count <= _MOST_REPORTED:
            note(f"line {line}: {reason}")
        elif self.count == _MOST_REPORTED + 1:
            note("further refused lines are counted, but not shown")


def note_if_sorted(file: "InputFile", source: "FileSource") -> None:
    if source.order.is_sorted:
        _log.warning(
            "%s is sorted by class, which makes the accuracy of a stream meaningless and its "
            "metric poor: give --shuffle",
            file.name,
        )


def require_mostly_used(file: "InputFile", used: int, refused: int) -> None:
    if not used + refused:
        raise InputError(f"{file.name} has no rows")
    if refused > used:
        raise InputError(f"{refused:,} of the {used + refused:,} rows of {file.name} were refused")


@contextlib.contextmanager
def progress(file: "InputFile", status: Callable[[], str]) -> Iterator[None]:
    """Show a bar on a terminal. A thread updates it, so that it costs the loop nothing."""
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeRemainingColumn

    if not sys.stderr.isatty():
        yield
        return
    bar = Progress(
        *(BarColumn(), TaskProgressColumn(), TimeRemainingColumn(), "{task.description}"),
        console=Console(stderr=True),
        auto_refresh=False,
        transient=True,
        redirect_stdout=False,
    )
    task, done = bar.add_task("", total=file.size), threading.Event()

    def update() -> None:
        while not done.wait(0.1):
            bar.update(task, completed=file.bytes_read, description=status(), refresh=True)

    updater = threading.Thread(target=update, daemon=True)
    with bar:
        updater.start()
        try:
            yield
        finally:
            done.set()
            updater.join()
