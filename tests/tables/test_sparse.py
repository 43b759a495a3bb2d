"""Rows that reach a model with only their features that are not 0."""

from unittest import mock

import pytest

from streamdml import InputError, Metric, OnlineITML
from streamdml.base.categories import Indicator
from streamdml.cli import flags
from streamdml.stream.codec import decode_event
from streamdml.stream.files import sparse_event_source
from streamdml.stream.options import Asked
from tests.tables.reader import events, produced

LIBSVM = "+1 qid:3 1:0.5 7:0 999999999:2 # far\n1.0 02:3\n-1\n"
ARFF = (
    "@relation r\n@attribute class {p,q}\n@attribute a real\n@attribute c {x,'?'}\n"
    "@attribute word {0,1}\n@attribute note string\n@attribute b real\n@data\n"
    "{1 2,4 'a b'}\n{0 q,2 '?',3 1,5 3}, {2}\nq,0,x,0,hi,4\n"
)
CSV = "a,b,c,y\n0,1.5,x,p\n2.5,0,z,q\n0,0,x,p\n"


@pytest.mark.parametrize(
    ("content", "options", "expected"),
    [
        (LIBSVM, {}, [({"1": 0.5, "999999999": 2}, "1"), ({"2": 3}, "1"), ({}, "-1")]),
        (LIBSVM, {"drop": ["1,2"]}, [({"999999999": 2}, "1"), ({}, "1"), ({}, "-1")]),
        (LIBSVM, {"feature": ["2"], "label": "1"}, [({}, "0.5"), ({"2": 3}, "0"), ({}, "0")]),
        (
            ARFF,
            {},
            [
                ({"a": 2, "c=x": 1}, "p"),
                ({"b": 3, "c=?": 1, "word=1": 1}, "q"),
                ({"b": 4, "c=x": 1}, "q"),
            ],
        ),
        (ARFF, {"label": "C", "feature": ["a"]}, [({"a": 2}, "x"), ({}, "?"), ({}, "x")]),
        (ARFF, {"drop": ["c,word,b"]}, [({"a": 2}, "p"), ({}, "q"), ({}, "q")]),
        (CSV, {}, [({"b": 1.5, "c=x": 1}, "p"), ({"a": 2.5, "c=z": 1}, "q"), ({"c=x": 1}, "p")]),
    ],
    ids=range(7),
)
def test_a_learner_and_a_consumer_get_only_what_is_not_zero(content, options, expected):
    direct = events(content, sparse_event_source, **options)
    sent = list(map(decode_event, produced(content, sparse_event_source, **options)))
    assert sent == direct
    for read in (direct, sent):
        assert [(event.x, event.y) for event in read] == expected
        assert all((type(name) is Indicator) == ("=" in name) for e in read for name in e.x)


def test_produce_sends_sparse_rows(streamdml):
    command = "produce data --sparse --brokers unused --topic rows"
    with mock.patch("streamdml.kafka.producer.EventWriter") as made:
        writer = made.return_value.__enter__.return_value
        writer.delivered = 0
        streamdml(command, "1 5:0 900:2\n")
        writer.write.assert_called_once_with(b'{"type":"labeled","x":{"900":2.0},"y":"1"}')
        with pytest.raises(InputError, match="--sparse is for tables"):
            streamdml(command, '{"type": "labeled", "x": [1], "y": 1}')


def test_a_weight_is_kept():
    assert [event.weight for event in events(ARFF, sparse_event_source)] == [1, 2, 1]


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (LIBSVM + "1 2:1 2:1\n", {}, "line 4.*--skip-ragged"),
        (LIBSVM + "1 2:x\n", {}, "feature '2' is 'x'"),
        (LIBSVM, {"drop": ["a"]}, "its features are numbered"),
        (ARFF + "{0 ?}\n", {}, "the label is missing"),
        (ARFF + "p,1\n", {}, "2 cells, where the header has 6"),
        (ARFF.replace("class", "topic"), {}, "may be 'topic' or 'b'"),
    ],
    ids=range(6),
)
def test_bad_input(content, options, message):
    with pytest.raises(InputError, match=message):
        events(content, sparse_event_source, **options)


@pytest.fixture
def seen(monkeypatch):
    """The points that `learn` gives to a model that takes sparse rows, and only records them."""
    points, kind = [], type(OnlineITML())
    monkeypatch.setattr(kind, "traits", kind.traits._replace(takes_sparse_rows=True))
    monkeypatch.setattr(kind, "apply", lambda _, event, *__: points.append(event.x) or ())
    monkeypatch.setattr(OnlineITML, "predict_one", pytest.fail)
    monkeypatch.setattr(flags, "asked_model", lambda *_, **__: Asked.of(OnlineITML(seed=0)))
    return points


def test_learn_resumes_and_shuffles(streamdml, seen):
    lines = [f"{n % 2} {n}000000:1\n" for n in range(1, 10)]
    expected = [{f"{n}000000": 1} for n in range(1, 10)]
    streamdml("learn data --state state", "".join(lines[:4]))
    assert "--learner sparse" not in streamdml("learn data --state state", "".join(lines)).stderr
    assert seen == expected
    with pytest.raises(InputError, match="with --drop"):
        streamdml("learn data --state state --drop 5")
    streamdml("learn data --shuffle")
    assert seen[9:] != expected == sorted(seen[9:], key=list)


@pytest.mark.parametrize(
    ("content", "rows"),
    [
        ("7 1:2 999999999:x\n", ["2.0"]),
        (ARFF, ["1020.0", "300.0", "1400.0"]),
        ("a,other\n3,4\n", ["30.0"]),
    ],
    ids=range(3),
)
def test_transform_needs_only_some_features(streamdml, monkeypatch, content, rows):
    names = ["1", "a", "b", "c=x"]
    Metric([[1, 10, 100, 1000]], None, names, categories={"c": ["x"]}).save("m")
    monkeypatch.setattr(Metric, "sparse", True, raising=False)
    assert streamdml("transform m data", content).stdout.split() == ["z0", *rows]


WIDE = "".join(f"@attribute w{n} real\n" for n in range(300))


@pytest.mark.parametrize(
    ("content", "notes"),
    [
        ("1 1:1 300:1\n0 2:1\n", 1),
        ("1 1:1 200:1\n0 2:1\n", 0),
        ("1 " + " ".join(f"{n}:1" for n in range(1, 301, 5)), 0),
        (f"@relation r\n{WIDE}@attribute y {{p,q}}\n@data\n{{1 1}}\n{{2 1,300 q}}\n", 1),
    ],
    ids=range(4),
)
def test_a_dense_learner_is_told_of_the_sparse_one(streamdml, content, notes):
    result = streamdml("learn data --learner itml", content)
    assert result.stderr.count("--learner sparse") == notes


def test_the_note_comes_before_a_refusal_of_the_width(streamdml, monkeypatch):
    monkeypatch.setattr("streamdml.cli.console.note", (notes := []).append)
    with pytest.raises(InputError, match="over the limit"):
        streamdml("learn data --learner itml", "1 999999999:1\n")
    assert "--learner sparse" in notes[0]
