"""Past a limit, input is refused with little of it read and little memory used."""

import contextlib
import io
import itertools
import json
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

from streamdml import FormatError, InputError, Metric, OnlineITML
from streamdml.base import limits
from streamdml.stream.checkpoint import Checkpoint
from streamdml.stream.codec import decode_event
from streamdml.stream.files import event_source
from streamdml.tables.reading import Reading
from streamdml.tables.source import InputFile
from tests.helpers import refused
from tests.tables.saved import CLEAN, HEADER, ROWS, written


class Endless:
    def __init__(self, start, repeated):
        self._parts = itertools.chain([start], itertools.repeat(repeated))
        self._rest, self.count = io.BytesIO(), 0

    def read1(self, size):
        while not (data := self._rest.read(size)):
            self._rest = io.BytesIO(next(self._parts))
        self.count += len(data)
        assert self.count < 3 * limits.LONGEST_LINE
        return data


@contextlib.contextmanager
def within(megabytes):
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < megabytes * 1e6
    finally:
        tracemalloc.stop()


def read(stream):
    with contextlib.closing(InputFile(stream, "input", None)) as file:
        source = event_source(file, Reading())
        for _, record in source:
            source.decode(record)


@pytest.mark.parametrize(
    ("start", "repeated", "message"),
    [
        (b"", b"1," * 9999, "line 1: longer than the limit of 16,777,216"),
        (CLEAN.encode(), b"1" * 9999, "line 122: longer than the limit"),
        (b'{"type": "', b"x" * 9999, "line 1: longer than the limit"),
        (CLEAN.encode() + b'"', b"1,2,3,c1\n", "line 122: a quote is not closed within the limit"),
        (CLEAN.encode() + b'"', b"1" * 99_999 + b"\n", "a quote is not closed within the limit"),
        (b"", b"," * 4_000_000 + b"1\n", "columns in input are over the limit of 263,168"),
        (b"1 1:1\n", b"1 999999999:1\n", "999,999,999 features in input, line 2, are over"),
        (written(np.save, np.empty((0, 1 << 40))), b"\0", "columns in input are over the limit"),
    ],
    ids=range(8),
)
def test_an_endless_file_is_refused_at_a_limit(start, repeated, message):
    with within(150), pytest.raises(InputError, match=message):
        read(Endless(start, repeated))


def test_rows_are_not_kept():
    def peak(copies):
        stream = io.BytesIO("\n".join([HEADER, *ROWS * copies]).encode())
        with within(10):
            read(stream)
            return tracemalloc.get_traced_memory()[1]

    assert peak(100) < 1.2 * peak(10)


def chunklet(count):
    return json.dumps({"type": "chunklet", "points": [[1]] * count}).encode()


def nested(depth):
    label = "[" * (depth - 1) + json.dumps('"[{' * 99 + "\\") + "]" * (depth - 1)
    return f'{{"type": "labeled", "x": [1], "y": {label}}}'.encode()


def sized(size):
    return b'{"type": "labeled", "x": [1], "y": 1}'.ljust(size)


@pytest.mark.parametrize(
    ("event", "limit"),
    [(chunklet, limits.MOST_POINTS), (nested, limits.DEEPEST_EVENT), (sized, limits.LARGEST_EVENT)],
)
def test_an_event_at_a_limit_is_learned_and_saved_and_one_past_it_is_refused(event, limit):
    model = OnlineITML()
    model.apply(decode_event(event(limit)), 1)
    assert Checkpoint.from_bytes(Checkpoint(model).to_bytes(), "").model.metric.events
    with pytest.raises(InputError, match=f"limit .. {limit:,}"):
        decode_event(event(limit + 1))


def test_too_many_features():
    model = OnlineITML(n_components=2)
    with refused(model, "262,145 features are over the limit"):
        model.learn_one(np.ones(limits.MOST_FEATURES + 1), 0)
    with refused(model, "300,000 features are over the limit"):
        model.learn_chunklet([dict.fromkeys(range(n, n + 30), 1) for n in range(0, 300_000, 30)])


def test_too_many_classes(learner, monkeypatch):
    monkeypatch.setattr(limits, "MOST_CLASSES", 3)
    model = learner()
    model.learn_many(np.eye(3), list("abc"))
    with refused(model, "4 classes are over the limit of 3"):
        model.learn_one({"new": 1}, "d")
    with refused(model, "5 classes"):
        model.learn_many(np.eye(3), list("ade"))
    model.learn_one([1, 2, 3], "a")


def test_too_many_classes_for_a_solver(streamdml, monkeypatch):
    monkeypatch.setattr(limits, "MOST_CLASSES", 3)
    assert "4 classes are over the limit" in streamdml("fit data --solver lda", CLEAN).stderr


def test_too_many_categories(learn, monkeypatch, caplog):
    monkeypatch.setattr(limits, "MOST_CATEGORIES", 2)
    with pytest.raises(InputError, match="3 categories of 'c' are over the limit of 2"):
        learn("c,y\na,p\nb,p\nd,p\n", "--category c")
    summary, metric = learn("c,y\n" + "a,p\n" * 1000 + "b,p\nd,p\ne,p\n" * 2)
    assert (summary["events"], metric.categories) == (1006, {"c": ["a", "b"]})
    assert caplog.text.count("the later ones count as unknown") == 1


@pytest.mark.parametrize(
    ("start", "message"),
    [
        ((limits.LARGEST_METRIC_HEADER + 1).to_bytes(8, "little") + b"{", "over the limit"),
        (CLEAN.encode(), "not a streamdml metric file"),
    ],
    ids=range(2),
)
def test_a_large_file_that_is_no_metric_is_not_read(tmp_path, start, message):
    with (tmp_path / "m").open("wb") as file:
        file.write(start)
        file.truncate(1 << 28)
    with within(1), pytest.raises(FormatError, match=message):
        Metric.load(tmp_path / "m")


def test_a_metric_that_could_not_be_read_is_not_written():
    with pytest.raises(InputError, match="header of a metric file are over the limit"):
        Metric([[1]], None, ["a" * limits.LARGEST_METRIC_HEADER]).to_bytes()


def test_the_docs_state_each_limit():
    page = (Path(__file__).parents[2] / "docs" / "limits.md").read_text("utf-8")
    stated = {name: value for name, value in vars(limits).items() if name.isupper()}
    assert [name for name, value in stated.items() if f"{value:,}" not in page] == []
