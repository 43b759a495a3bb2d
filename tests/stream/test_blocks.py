"""A table teaches the same in blocks, of any size, as it does a row at a time."""

import gzip
import io
import itertools
import math
from types import SimpleNamespace

import numpy as np
import pytest

from streamdml import AutoMetric, InputError, Metric, OnlineITML
from streamdml.base import limits
from streamdml.online.guard.timeline import Timeline
from streamdml.online.learner import Learner, core_of
from streamdml.stream import blocks
from streamdml.stream.checkpoint import Checkpoint
from streamdml.stream.engine import Engine
from streamdml.stream.files import Shuffled, event_source
from streamdml.stream.loop import CheckpointLoop
from streamdml.stream.resumable import ResumableFile
from streamdml.tables import table
from streamdml.tables.reading import Reading
from streamdml.tables.source import InputFile
from tests.helpers import LEARNERS, as_csv, blobs

X, Y = blobs(400, noise=1)
CLEAN = as_csv(X.round(3), Y)
SIZES = [2, 7, 512]
ODD_LINES = [
    *("1,,2,c1", "1,nan,2,c1", "1,1e999,2,c1", "1,1e200,2,c1", "1,x,2,c1", "1,1_0,2,c1"),
    *("1,2,3,", "1,2,3, C1 ", '"1","2,5",3,c2', '1,2,3,"c\n1"', "-0,1,2,c0\n.5,+1,2,c0"),
    *("1,[2],3,c1", "1,true,3,c1", "1,2,3,c1,", "1,2,c1", "", ",,,", "1,2,3,né"),
]


def with_lines(*odd):
    lines = CLEAN.splitlines()
    for number, line in enumerate(odd):
        lines.insert(len(lines) - 3 - 17 * number, line)
    return "\n".join(lines)


def opened(content, *, is_pipe=False):
    data = content if isinstance(content, bytes) else content.encode()
    return InputFile(io.BytesIO(data), "data", None if is_pipe else len(data))


@pytest.fixture
def block_lengths(monkeypatch):
    """The length of each block that went the quick way."""
    lengths, real = [], Learner.apply_rows

    def counting(self, rows, labels):
        lengths.extend([len(rows)] * ((scores := real(self, rows, labels)) is not None))
        return scores

    monkeypatch.setattr(Learner, "apply_rows", counting)
    return lengths


@pytest.fixture
def compare(monkeypatch, caplog, block_lengths):
    """Return the outcome that all sizes share with a pipe, which is read a row at a time."""
    monkeypatch.setattr(table, "SAMPLE_ROWS", 50)

    def outcome(file, learner, reading, seed):
        caplog.clear()
        run, said = Checkpoint(learner, owner=""), []
        source = event_source(file, reading, known=run.model.known_features)
        engine = Engine(run.model, lambda *refusal: said.append(refusal), run.counts)
        records = ResumableFile(
            source if seed is None else Shuffled(source, seed), None, run, engine
        )
        try:
            records.read(math.inf)
        except InputError as error:
            said.append(str(error))
        file.close()
        return run.counts, said, sorted(caplog.messages), vars(source.order), run.to_bytes()

    def run(content, make=lambda: OnlineITML(seed=0), shuffle=None, **flags):
        reading = Reading(**{"label": "kind"} | flags)
        expected = outcome(opened(content, is_pipe=True), make(), reading, shuffle)
        assert not block_lengths
        for size in SIZES:
            monkeypatch.setattr(blocks, "_MOST_ROWS", size)
            assert outcome(opened(content), make(), reading, shuffle) == expected
        return expected

    return run


@pytest.mark.parametrize("learner", LEARNERS)
def test_every_learner_gets_all_but_the_first_row_in_blocks(compare, block_lengths, learner):
    counts, *_ = compare(CLEAN, lambda: learner(seed=0, window_size=100))
    assert counts.labeled == len(Y) and counts.correct > 300
    assert sum(block_lengths) == len(SIZES) * (len(Y) - 1)


@pytest.mark.parametrize("line", ODD_LINES)
def test_an_odd_line_is_read_or_refused_as_ever(compare, block_lengths, line):
    compare(with_lines(line))
    assert block_lengths


@pytest.mark.parametrize("shuffle", [None, 1])
def test_all_odd_lines_together(compare, block_lengths, shuffle):
    counts, refusals, *_ = compare(with_lines(*ODD_LINES), shuffle=shuffle, skip_ragged=True)
    assert counts.rejected == len(refusals) == 8 and block_lengths


def test_the_rows_above_a_line_that_ends_the_run_are_learned(compare):
    counts, [error], *_ = compare(with_lines("1,2"))
    assert counts.events == 397 and "line 399: 2 cells" in error


def as_npz():
    np.savez(file := io.BytesIO(), X=X, kind=Y)
    return file.getvalue()


@pytest.mark.parametrize(
    ("content", "flags"),
    [
        (CLEAN.replace(",", ";").replace(".", ","), {}),
        (CLEAN.replace("f0,f1,f2", "z,a,m"), {}),
        (CLEAN, {"drop": ["f1"]}),
        (CLEAN, {"feature": ["f2"]}),
        (as_csv(X[np.argsort(Y)], np.sort(Y)), {}),
        (gzip.compress(CLEAN.encode()), {}),
        (as_npz(), {}),
    ],
    ids=["commas", "unsorted names", "a gap", "one feature", "sorted", "gzip", "npz"],
)
def test_other_layouts(compare, block_lengths, content, flags):
    compare(content, **flags)
    assert sum(block_lengths) == len(SIZES) * (len(Y) - 1)


@pytest.mark.parametrize("names", [["f2", "f0", "f1"], ["f0", "f1", "f2", "f3"], ["f1", "g"]])
def test_a_learner_with_other_features(compare, names):
    start = Metric(np.eye(len(names)), None, names)
    counts, *_ = compare(CLEAN, lambda: OnlineITML(init=start, seed=0))
    assert counts.events == len(Y)


def test_the_limit_on_classes_holds(compare, monkeypatch):
    monkeypatch.setattr(limits, "MOST_CLASSES", 4)
    _, [(_, reason)], *_ = compare(with_lines("1,2,3,fifth"))
    assert "5 classes" in reason


def test_the_course_of_model_selection_is_the_same(tmp_path):
    courses = []
    for is_pipe in (True, False):
        timeline = Timeline(
            core_of(learner := AutoMetric(seed=0)).guard, 0, tmp_path / "course.png"
        )
        Engine(learner, print).run(event_source(opened(CLEAN, is_pipe=is_pipe), Reading("kind")))
        courses.append((timeline.rolling(), timeline.marks))
    assert len(courses[0][0][0]) > 1
    np.testing.assert_equal(*courses)


def test_a_checkpoint_may_fall_anywhere_in_a_block(monkeypatch, block_lengths):
    def checkpoints(is_pipe):
        run, saved = Checkpoint(OnlineITML(seed=0), owner=""), []
        source = event_source(opened(CLEAN, is_pipe=is_pipe), Reading("kind"))
        engine = Engine(run.model, print, run.counts)
        folder = SimpleNamespace(save=lambda _: saved.append(run.to_bytes()))
        loop = CheckpointLoop(folder, run, 45, ResumableFile(source, None, run, engine))
        while loop.step():
            pass
        return saved

    monkeypatch.setattr("time.monotonic", itertools.count().__next__)
    monkeypatch.setattr(blocks, "_MOST_ROWS", 16)
    by_rows = checkpoints(is_pipe=True)
    assert len(by_rows) == 9 and checkpoints(is_pipe=False) == by_rows and block_lengths


def test_long_rows_make_short_blocks(monkeypatch, block_lengths):
    monkeypatch.setattr(table, "SAMPLE_ROWS", 4)
    rows = (f"{n % 7},{n % 5},{'x' * 300_000},c{n % 2}\n" for n in range(40))
    file = opened("".join(["a,b,text,kind\n", *rows]))
    source = event_source(file, Reading("kind", drop=["text"]))
    Engine(OnlineITML(), print).run(source)
    assert max(block_lengths) < 10
