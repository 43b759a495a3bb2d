"""Reading files: what it costs a row, how it grows, and how soon a limit refuses."""

import gzip
import itertools
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd

from benchmarks import data
from benchmarks.measures import Table
from streamdml import AutoMetric, OnlineITML, OnlineRCA
from streamdml.base import limits
from streamdml.base.model.events import Labeled
from streamdml.stream.engine import Engine
from streamdml.stream.files import event_source
from streamdml.stream.timing import predict_then_learn
from streamdml.tables.reading import Reading
from streamdml.tables.source import open_input

_MOST_BYTES, _MOST_SECONDS = 2 << 30, 120

# The command, which then reports the processor time after its imports, and its peak memory.
_MEASURED = f"""
import resource, sys, time
resource.setrlimit(resource.RLIMIT_AS, ({_MOST_BYTES}, {_MOST_BYTES}))
resource.setrlimit(resource.RLIMIT_CPU, ({_MOST_SECONDS}, {_MOST_SECONDS}))
from benchmarks.measures import resident_megabytes
from streamdml import cli, OnlineITML
import streamdml.stream.engine, streamdml.stream.folder, streamdml.stream.resumable
OnlineITML().learn_one([1.0, 2.0], 0)
start = time.process_time()
try:
    cli.main()
finally:
    print(time.process_time() - start, resident_megabytes(peak=True))
"""


def file_rate(folder: Path, rounds: int = 7) -> Table:
    """Cost of reading.

    What `learn` does with letter as a CSV file, from opening it to the last row, against the same
    engine on dicts that are in memory already. A share is the file's rate over the other's. The
    file is read a block of rows at a time and needs no dicts, which makes up for its parsing. The
    engine also predicts some rows by Euclidean distance, for `baseline_accuracy`; the Python loop,
    of `predict_one` and `learn_one`, does not. The three take turns for seven rounds after a
    warm-up, and the table has the medians, in processor time. Starting Python and importing are not
    counted.
    """
    yield ["", "file, µs a row", "engine in memory", "share", "Python loop", "share"]
    rows = data.stream(folder, "letter")
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "letter.csv")
        _letter(folder).to_csv(path, index=False)
        for learner in (OnlineRCA, OnlineITML, AutoMetric):
            ways = [
                lambda learner=learner: _learn_file(learner(seed=0), path),
                lambda learner=learner: Engine(learner(seed=0), print).run(_Ready(rows)),
                lambda learner=learner: predict_then_learn(learner(seed=0), rows),
            ]
            Engine(learner(seed=0), print).run(_Ready(rows[:2000]))
            laps = [[_processor_seconds(way) for way in ways] for _ in range(rounds)]
            file, *others = 1e6 * np.transpose(laps) / len(rows)
            cells = [[f"{np.median(each):.1f}", f"{np.median(each / file):.0%}"] for each in others]
            yield [learner.__name__, f"{np.median(file):.1f}", *itertools.chain(*cells)]


def file_scaling(folder: Path, size: int = 20_000) -> Table:
    """Ten times the rows.

    `streamdml learn --learner itml` on letter's rows, repeated, in a new process each time. The
    seconds are processor time after the imports, from one run. A repeat can differ by a third.
    """
    yield ["", "rows", "seconds", "peak MB", "ten times the rows: seconds", "peak MB", "time ratio"]
    letter = _letter(folder)
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "table")
        for name, write in _WRITERS.items():
            rows, runs = size // 10 if name == "xlsx" else size, []
            for count in (rows, 10 * rows):
                write(letter.iloc[np.arange(count) % len(letter)], path)
                *figures, said = _measured("learn", path, "--learner", "itml", "--json")
                assert json.loads(said)["events"] == count
                runs.append(figures)
            cells = [[f"{seconds:.1f}", f"{peak:.0f}"] for seconds, peak in runs]
            yield [name, f"{rows:,}", *itertools.chain(*cells), f"{runs[1][0] / runs[0][0]:.1f}"]


def file_limits(_: Path) -> Table:
    """Input past a limit.

    The [same command](#file_scaling) on gzipped input past each [limit](limits.md), or `inspect`
    for the header. For classes it is `fit`, as a learner drops those that do not recur. The process
    is capped at 2 GiB of address space and 120 s.
    """
    yield ["past the limit on", "input", "seconds", "peak MB"]
    event = '{"type": "labeled", "y": 1, "x": %s}\n'
    cases: dict[str, tuple[str, Iterable[str]]] = {
        "a line": ("1 GB of digits", itertools.repeat("1" * 10**6, 1000)),
        "a quoted row": ("an open quote, then 100 MB", ['a,y\n"', *["1,p\n" * 250_000] * 100]),
        "columns": ("5 million", ["1," * 5_000_000 + "1\n"] * 3),
        "features": ("a million in an event", [event % ([0] * 10**6)]),
        "LIBSVM's features": ("number 2 billion", ["1 2000000000:1\n"]),
        "an event": ("15 MB", [event % ([0] * 5_000_000)]),
        "nesting": ("4 million levels", [event % ("[" * 4_000_000 + "]" * 4_000_000)]),
        "points": ("a million", [json.dumps({"type": "chunklet", "points": [[1]] * 10**6})]),
    }
    with tempfile.TemporaryDirectory() as scratch:
        (path := Path(scratch, "input")).write_text("a,label\n0.5,p\n1.5,q\n")
        seconds, peak, _ = _measured("learn", path, "--learner", "itml")
        yield ["nothing, for comparison", "two rows", f"{seconds:.2f}", f"{peak:.0f}"]
        for name, (described, parts) in cases.items():
            with gzip.open(path, "wt", compresslevel=1) as file:
                file.writelines(parts)
            yield [name, described, *_refusal("learn", path, "--learner", "itml")]
        path.write_text("a,label\n" + "".join(f"0.5,class {n}\n" for n in range(110_000)))
        yield ["classes", "110,000, a row each", *_refusal("fit", path, "--out", f"{path}.metric")]
        with path.open("wb") as file:
            file.write((30 * limits.LARGEST_METRIC_HEADER).to_bytes(8, "little") + b"{")
            file.truncate(1 << 30)
        yield ["a metric's header", "1 GB", *_refusal("inspect", path)]


def _refusal(*arguments: object) -> list[str]:
    seconds, peak, said = _measured(*arguments, with_notes=True)
    assert "limit" in said and "Traceback" not in said, said
    return [f"{seconds:.2f}", f"{peak:.0f}"]


def _measured(*arguments: object, with_notes: bool = False) -> tuple[float, float, str]:
    command = [sys.executable, "-c", _MEASURED, *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    said, _, figures = result.stdout.strip().rpartition("\n")
    seconds, peak = map(float, figures.split())
    return seconds, peak, result.stderr if with_notes else said


class _Ready:
    def __init__(self, rows: list) -> None:
        self._rows = rows

    def __iter__(self) -> Iterable:
        return enumerate(self._rows)

    def decode(self, row: tuple) -> Labeled:
        return Labeled(*row)


def _processor_seconds(work: Callable[[], object]) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start


def _learn_file(learner: OnlineITML, path: Path) -> None:
    with open_input(path) as file:
        Engine(learner, print).run(event_source(file, Reading(label="label")))


def _letter(folder: Path) -> pd.DataFrame:
    X, y, names = data.load(folder, "letter")
    return pd.DataFrame(X.astype(int), columns=names).assign(label=y)


def _write_xlsx(table: pd.DataFrame, path: Path) -> None:
    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet()
    for row in [list(table), *table.to_numpy().tolist()]:
        sheet.append(row)
    book.save(path)


def _write_npz(table: pd.DataFrame, path: Path) -> None:
    X = np.ascontiguousarray(table.iloc[:, :-1], float)
    with path.open("wb") as file:
        np.savez_compressed(file, X=X, y=table["label"].to_numpy(str))


def _write_libsvm(table: pd.DataFrame, path: Path) -> None:
    with path.open("w") as file:
        for *x, y in table.to_numpy().tolist():
            print(y, *(f"{j}:{value}" for j, value in enumerate(x, 1) if value), file=file)


def _write_events(table: pd.DataFrame, path: Path) -> None:
    with path.open("w") as file:
        for *x, y in table.to_numpy().tolist():
            print(json.dumps({"type": "labeled", "x": x, "y": y}), file=file)


_WRITERS: dict[str, Callable[[pd.DataFrame, Path], object]] = {
    "CSV": lambda table, path: table.to_csv(path, index=False),
    "Parquet": lambda table, path: table.to_parquet(path, index=False),
    "xlsx": _write_xlsx,
    "npz": _write_npz,
    "LIBSVM": _write_libsvm,
    "JSON lines": _write_events,
}
