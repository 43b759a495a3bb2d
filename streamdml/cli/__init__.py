"""The `streamdml` command. Each command imports its work when it runs, so that help is quick."""

import atexit
import gc
import io
import os
import sys
import warnings
from typing import Annotated

import typer

from streamdml.cli import console
from streamdml.cli.compare import compare
from streamdml.cli.compile import compile
from streamdml.cli.consume import consume
from streamdml.cli.demo import demo
from streamdml.cli.evaluate import evaluate
from streamdml.cli.fit import fit
from streamdml.cli.history import history, pin, rollback, unpin
from streamdml.cli.inspect import inspect
from streamdml.cli.learn import learn
from streamdml.cli.predict import predict
from streamdml.cli.preview import preview
from streamdml.cli.produce import produce
from streamdml.cli.serve import serve
from streamdml.cli.transform import transform
from streamdml.errors import FormatError, InputError, StreamError

app = typer.Typer(
    help="Learn a distance from a stream of labels, pairs, triplets and groups.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for command in (demo, learn, predict, fit, compare, evaluate, transform, inspect, compile):
    app.command()(command)
for service in (preview, produce, consume, serve):
    app.command()(service)
for action in (history, pin, unpin, rollback):
    app.command(rich_help_panel="Published revisions")(action)


def _print_version(is_asked: bool) -> None:
    if is_asked:
        from importlib.metadata import version

        print(f"streamdml {version('streamdml')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    pass


def main() -> None:
    # Or Python's last collection walks all of numba, River and SciPy, after the work is done.
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):  # A name may have letters that the locale lacks.
        sys.stdout.reconfigure(errors="backslashreplace")
    with warnings.catch_warnings():
        console.log_as_notes()
        try:
            app(prog_name="streamdml")
        except (InputError, FormatError, StreamError) as error:
            console.fail(str(error))
        except MemoryError:
            console.fail("there is not enough memory for this input")
        except OSError as error:
            # Or Python would try again to flush standard output, and complain, as it exits.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            console.fail(f"{error.filename}: {error.strerror}" if error.filename else str(error))
