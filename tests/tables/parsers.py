"""Each of our parsers as a function of any bytes, with inputs to start from.

A function may raise nothing: it swallows only streamdml's own errors. scripts/fuzz.py drives them
with atheris, and test_parsers.py with Hypothesis.
"""

import contextlib
import functools
import gzip
import io
import json
from pathlib import Path

import numpy as np
import safetensors.numpy

from streamdml import FormatError, InputError, Metric
from streamdml.base.features import Features
from streamdml.base.inspection.importance import importances
from streamdml.base.storage import Format, State
from streamdml.search import FeedbackRanker
from streamdml.stream.checkpoint import Checkpoint
from streamdml.stream.codec import decode_event, partition_key
from streamdml.stream.engine import Engine
from streamdml.stream.files import event_source
from streamdml.stream.gathering import Gathering
from streamdml.stream.mapping import map_file
from streamdml.tables.reading import Reading
from streamdml.tables.source import InputFile

_FORMATS = Path(__file__).parent.parent / "formats"
_METRIC = Metric(
    np.eye(3), None, ["a", "c=x", "c=y"], categories={"c": ["x", "y"]}, feature_scales=[1, 2, 3]
)
_READINGS = [
    Reading(),
    Reading(skip_ragged=True),
    Reading(label="y", category=["c"], skip_ragged=True),
    Reading(header=0, decimal=",", feature=["1,2"]),
    Reading(header=2, separator="space", drop=["a"]),
]
_EVERY_KIND = [
    *("labels", "unlabeled points", "similar pairs", "dissimilar pairs"),
    *("distances", "triplets", "chunklets"),
]
_ODD_VALUES = [
    *(None, True, -1, 0, 1, 2.5, 1e308, 10**30, 1 << 40, "", "a", "\ud800", "OnlineRCA"),
    *([], [0], [[]], ["a", "a"], [None, {}], {}, {"a": []}, {"a": ["x"]}, {"name": 1}),
]


def _own_errors():
    return contextlib.suppress(InputError, FormatError)


def _ignore(*_):
    pass


def _opened(data):
    return contextlib.closing(InputFile(io.BytesIO(data), "fuzz", len(data)))


def tables(data):
    """The length picks the flags."""
    reading = _READINGS[len(data) % len(_READINGS)]
    with _own_errors(), _opened(data) as file:
        source = event_source(file, reading)
        for _, record in source:
            source.fingerprint(record)
            with _own_errors():
                sent, direct = source.encode(record), source.decode(record)
                if source.columns:  # A consumer must get what `learn` does.
                    arrived, features = decode_event(sent), Features(direct.x)
                    assert (list(arrived.x), arrived.y) == (list(direct.x), direct.y)
                    np.testing.assert_equal(features.row(arrived.x), features.row(direct.x))
    with _own_errors(), _opened(data) as file:
        out = io.StringIO()
        map_file(_METRIC, file, reading, out, ["y"][: len(data) % 2], _ignore)
        assert b"\x1b" not in out.getvalue().encode()


def events(data):
    for line in data.splitlines():
        with _own_errors():
            partition_key(decode_event(line))
    with _own_errors(), _opened(b"{}\n" + data) as file:
        gathering = Gathering("fuzz", _EVERY_KIND)
        gathering.read(event_source(file, Reading()), _ignore)
        gathering.evidence()
    with _own_errors(), _opened(b"{}\n" + data) as file:
        ranker = FeedbackRanker(seed=0)
        Engine(ranker, _ignore).run(event_source(file, Reading()))
        Checkpoint(ranker).to_bytes()


def metrics(data):
    for content in (data, _forged([_METRIC.to_bytes(), _kept("metric-1")], data)):
        with _own_errors(), np.errstate(all="ignore"):
            metric = Metric.from_bytes(content)
            assert Metric.from_bytes(metric.to_bytes()) == metric
            repr(metric), hash(metric), importances(metric)
            metric.transform([metric.center])


def checkpoints(data):
    for content in (data, _forged(_checkpoints(), data)):
        with _own_errors(), np.errstate(all="ignore"):
            checkpoint = Checkpoint.from_bytes(content, "fuzz")
            checkpoint.summary().in_words()
            checkpoint.model.metric.to_bytes()
            checkpoint.to_bytes()


def _kept(name):
    return (_FORMATS / f"{name}.safetensors").read_bytes()


@functools.cache
def _checkpoints():
    from streamdml import AutoMetric, OnlineRCA

    learners = {"AutoMetric-1": AutoMetric, "OnlineRCA-1": OnlineRCA, "ranker-1": FeedbackRanker}
    loaded = (kind.load(_FORMATS / f"{name}.safetensors") for name, kind in learners.items())
    return [
        _kept("checkpoint-1"),
        *(Checkpoint(learner).to_bytes() for learner in loaded),
    ]


def _forged(originals, edits):
    """Alter a file and mend its checksum, which would else stop every change at the door.

    The first byte picks the file. Each four after it pick a value or an array, and its fate.
    """
    original = originals[sum(edits[:1]) % len(originals)]
    header = json.loads(original[8 : 8 + int.from_bytes(original[:8], "little")])
    values, arrays = (
        json.loads(header["__metadata__"]["streamdml"]),
        safetensors.numpy.load(original),
    )
    kind = values["kind"]
    for is_array, high, low, fate in zip(*[iter(edits[1:13])] * 4, strict=False):
        if is_array % 4 == 3 and arrays:
            name = sorted(arrays)[(256 * high + low) % len(arrays)]
            arrays[name] = _spoiled(arrays[name], fate)
        elif places := list(_places(values)):
            parent, key = places[(256 * high + low) % len(places)]
            if fate > 230:
                del parent[key]
            else:
                parent[key] = json.loads(json.dumps(_ODD_VALUES[fate % len(_ODD_VALUES)]))
    return Format(kind, 1, "").pack(State(values, arrays))


def _places(value):
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(min(len(value), 2)):
            yield value, key
            yield from _places(value[key])


def _spoiled(array, fate):
    array = np.atleast_1d(array)
    with np.errstate(all="ignore"):
        filled = [np.full(array.shape, n).astype(array.dtype) for n in (np.nan, np.inf, -1, 1e18)]
        reshaped = [array[1:], array[..., :0], array.ravel(), array[None], array.astype(np.int8)]
    return (filled + reshaped)[fate % 9]


def _npy(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


_CSV = b'a,c,y\n1.5,x,p\n-2,"y",q\n,x,"p\n"\n3e2,NA,q\n'
_EVENTS = [
    {"type": "labeled", "x": {"a": 1, "c": "x", "$categories": {"c": ["x", "y"]}}, "y": ["k", 1]},
    {"type": "pair", "a": [1, None], "b": {"$f32": "AACAPwAAAEA="}, "distance": 1.5, "weight": 2},
    {"type": "triplet", "anchor": {"a": 1}, "near": {"b": 2}, "far": {}},
    {"type": "chunklet", "points": [[1, 2], [3, 4]], "group": "g", "differs_from": ["h"]},
    {"type": "item", "id": "s", "x": [1, 2]},
    {"type": "impression", "id": 1, "time": 5, "query": [0, 1], "results": ["s", [2, 2]]},
    {"type": "click", "impression": 1, "position": 1, "time": "2024-01-01T00:00:00Z"},
    {"type": "rating", "query": [1, 1], "item": "s", "liked": True},
]
_EVENT_LINES = [json.dumps(event).encode() + b"\n" for event in _EVENTS]
_EDITS = [bytes([file, 0, 0, place, 1]) for file in range(4) for place in (3, 40)]

PARSERS = {
    tables: [
        _CSV,
        gzip.compress(_CSV, mtime=0),
        _CSV.decode().encode("utf-16"),
        b"sep=;\r\nTitle\r\n;a;c;id;y;\r\n0;1.234,5;\xe9;7;p;\r\n1;0,5;2024-01-31;8;q;\r\n",
        b"# a c y\n1 2 p\n3  4\tq\n",
        b"%\n@relation r\n@attribute a real\n@attribute 'c' {x,'y z'}\n@attribute y {p,q}\n"
        b"@data\n1,'y z',p\n{0 2,2 q}\n?,x,q\n",
        b"+1 qid:1 1:0.5 3:2 # note\n-1 2:1e3\n",
        _npy(np.eye(2)),
        _npy(np.zeros(2, [("a", "f4"), ("y", "S2")])),
    ],
    events: [*_EVENT_LINES, b"".join(_EVENT_LINES[4:])],
    metrics: [_METRIC.to_bytes(), *_EDITS],
    checkpoints: [_kept("checkpoint-1")[:2000], *_EDITS],
}
