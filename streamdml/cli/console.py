"""What the commands say. Results go to standard output, and all else to standard error."""

import contextlib
import json
import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NoReturn

import typer

from streamdml.errors import InputError, printable

if TYPE_CHECKING:
    from streamdml.stream.text import TextFile

JsonFlag = Annotated[bool, typer.Option("--json", help="Print the result as one JSON object.")]
MetricFile = Annotated[Path, typer.Argument(metavar="METRIC", help="A metric file.")]
InputFile = Annotated[
    Path, typer.Argument(metavar="FILE", help="A CSV table or JSON-lines events; - for stdin.")
]

_MOST_REPORTED = 100


def note(message: str) -> None:
    print(printable(message), file=sys.stderr)


def fail(message: str) -> NoReturn:
    note(f"error: {message}")
    sys.exit(1)


def print_json(result: dict[str, Any]) -> None:
    print(json.dumps(result), flush=True)


def print_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    numeric = (Column(title, justify="right") for title in header[1:])
    table = Table(Column(header[0], overflow="fold"), *numeric, box=box.SIMPLE_HEAD)
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    Console().print(table)


class Refusals:
    """Report refused records by line, up to a number that a person might read."""

    def __init__(self) -> None:
        self._count = 0

    def __call__(self, line: int, reason: str) -> None:
        self._count += 1
        if self._count <= _MOST_REPORTED:
            note(f"line {line}: {reason}")
        elif self._count == _MOST_REPORTED + 1:
            note("further refused lines are counted, but not shown")


def require_mostly_used(file: "TextFile", used: int, refused: int) -> None:
    if not used + refused:
        raise InputError(f"{file.name} has no rows")
    if refused > used:
        raise InputError(f"{refused:,} of the {used + refused:,} rows of {file.name} were refused")


def require_writable(out: Path, *sources: Path) -> None:
    """Find out before a long run, not after it."""
    if out.is_dir():
        raise InputError(f"cannot write {out}: it is a folder")
    if not out.parent.is_dir():
        raise InputError(f"cannot write {out}: there is no folder {out.parent}")
    if not os.access(out if out.exists() else out.parent, os.W_OK):
        raise InputError(f"cannot write {out}: permission denied")
    if out.is_file() and any(source.is_file() and out.samefile(source) for source in sources):
        raise InputError(f"cannot write {out}: it is the input")


@contextlib.contextmanager
def progress(file: "TextFile", status: Callable[[], str]) -> Iterator[None]:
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


@contextlib.contextmanager
def announcing_compilation() -> Iterator[None]:
    from numba.core import event

    class Announcer(event.Listener):  # type: ignore[misc]
        announced = False

        def on_start(self, _: Any) -> None:
            if not self.announced:
                self.announced = True
                note("Compiling the learner. This takes some seconds, the first time only.")

        def on_end(self, _: Any) -> None:
            pass

    with event.install_listener("numba:compile", Announcer()):
        yield
