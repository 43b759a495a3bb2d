"""Columns of categories, from a table to a metric, and back onto raw points."""

import copy
import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest

from streamdml import InputError, Metric, OnlineITML, batch
from streamdml.search import FeedbackRanker
from streamdml.stream.codec import decode_event
from streamdml.stream.files import event_source
from streamdml.tables.reading import Reading
from streamdml.tables.source import open_input
from tests.tables.saved import FRAME, LABELS, Y, written

COLOURS = np.array(["red", "green", "dark blue"])[(Y + (np.arange(120) % 9 == 0)) % 3]
RAW = FRAME.drop(columns="kind").assign(colour=COLOURS)
TABLE = RAW.assign(kind=LABELS).to_csv(index=False)
# Past the rows that the columns are judged by, a new category comes.
LATE = TABLE + TABLE.partition("\n")[2] * 8 + TABLE.partition("\n")[2].replace("red", "pink")
METRIC = Metric(np.eye(3), [0, 0.25, 0.75], ["a", "c=1", "c=x"], categories={"c": ["1", "x"]})


def dummies(frame):
    return pd.get_dummies(frame, prefix_sep="=", dtype=float)


@pytest.mark.parametrize(
    "content", [TABLE, written(RAW.assign(kind=LABELS).to_parquet)], ids=["csv", "parquet"]
)
def test_categories_teach_what_their_dummies_do(learn, content):
    model, metric = OnlineITML(seed=0), learn(content).metric
    model.learn_many(dummies(RAW), LABELS)
    assert metric.categories == {"colour": ["dark blue", "green", "red"]}
    assert metric.feature_names == model.metric.feature_names
    assert {type(name) for name in metric.feature_names} == {str}
    np.testing.assert_array_equal(metric.components, model.metric.components)
    assert b"categories" not in model.metric.to_bytes()


def test_fit_counts_a_late_category_as_absent_before_it(streamdml):
    streamdml("fit data --solver lda --no-score --out m", LATE)
    raw = pd.read_csv("data")
    labels = raw.pop("kind")
    solver, metric = batch.LDA().fit(dummies(raw), labels), Metric.load("m")
    assert metric.categories == {"colour": ["dark blue", "green", "red", "pink"]}
    expected = solver.metric_.pairwise(dummies(raw)[::99])
    np.testing.assert_allclose(metric.pairwise(raw[::99]), expected, atol=1e-6)


def test_a_resumed_run_and_a_consumer_learn_the_same_categories(learn, streamdml):
    expected = learn(LATE)
    assert expected.metric.categories["colour"][-1] == "pink"
    with open_input(Path("data")) as file:
        source = event_source(file, Reading())
        produced = b"\n".join(source.encode(record) for _, record in source)
    assert learn(produced) == expected
    learn("\n".join(LATE.splitlines()[:1150]), "--state state")
    assert learn(LATE, "--state state") == expected
    assert learn(LATE, "--state state") == expected


def test_a_column_with_no_category_yet_is_no_feature_for_a_consumer():
    line = b'{"type": "unlabeled", "x": {"a": 1, "c": null, "$categories": {"c": []}}}'
    assert decode_event(line).x == {"a": 1}


def test_a_metric_to_start_from_brings_its_categories(learn):
    METRIC.save("start")
    metric = learn("c,a,y\n1,2,p\n1,3,q\n2,3,q\n2,4,q\n3,4,p\n", "--init start").metric
    assert metric.categories == {"c": ["1", "x", "2"]}
    model = copy.deepcopy(OnlineITML(init=METRIC))
    model.learn_one({"a": 1, "c": "x"}, "p")
    assert (model.metric.feature_names, model.metric.categories) == (
        METRIC.feature_names,
        METRIC.categories,
    )


@pytest.mark.parametrize(
    ("cells", "flags", "categories"),
    [
        (["1", "2.0", "NA", "2"], "--category c", ["1", "2"]),
        (["none", " mild", "?", "mild \0"], "", ["mild", "none"]),
        (["2", "3", "4", "5more"], "", ["2", "3", "4", "5more"]),
        (["36 months", "60 months"], "", ["36 months", "60 months"]),
    ],
)
def test_which_categories_a_column_has(learn, cells, flags, categories):
    content = "c,y\n" + "".join(f"{cell},p\n" for cell in cells * 5)
    assert learn(content, flags).metric.categories == {"c": categories}


def test_a_table_of_categories_alone_needs_no_header(learn):
    summary, metric = learn("x,s,p\nb,s,e\nx,y,e\nb,y,p\n")
    assert (summary["events"], metric.categories) == (4, {"1": ["b", "x"], "2": ["s", "y"]})


def test_arff_says_which_numbers_are_categories(learn):
    content = "@relation r\n@attribute c {1,2}\n@attribute y {p}\n@data\n" + "2,p\n1,p\n" * 2
    assert learn(content).metric.categories == {"c": ["1", "2"]}


def test_raw_points_are_mapped_alike_everywhere(streamdml, caplog):
    cells = ["x", "1.0", "unseen", None]
    expected = [[2, -0.25, 0.25], [2, 0.75, -0.75], [2, -0.25, -0.75], [2, 0, 0]]
    metric, frame = Metric.from_bytes(METRIC.to_bytes()), pd.DataFrame({"c": cells, "a": 2})
    points = [{"a": 2, "c": cell} for cell in cells]
    for table in (points, frame, pl.DataFrame(points)):
        assert metric.transform(table).tolist() == expected
    assert metric.transform({"a": 2, "c": 1}).tolist() == expected[1]
    assert metric.transform({"a": 2, "c=1": 0, "c=x": 1}).tolist() == expected[0]
    metric.save("m")
    events = "\n".join(json.dumps({"type": "unlabeled", "x": point}) for point in points)
    encoded = "a,c=1,c=x\n2,0,1\n2,1,0\n2,0,0\n2,,\n"
    for content in (frame.to_csv(index=False), events, encoded):
        mapped = pd.read_csv(io.StringIO(streamdml("transform m data", content).stdout))
        assert mapped.to_numpy().tolist() == expected
    assert caplog.text.count("lacks some categories of 'c'") == 1
    assert streamdml("transform m data", "a,c,id\n,,7\n").stdout.endswith("\n0.0,0.0,0.0\n")
    assert "all missing are mapped to the origin" in caplog.text


@pytest.mark.parametrize(
    ("categories", "message"),
    [
        ({"c": ["y"]}, r"need features called \['c=y'\]"),
        ({"c": ["x", "x"]}, "the same feature name"),
        ({"c": "x"}, "a list of texts"),
    ],
)
def test_categories_must_fit_the_features(categories, message):
    with pytest.raises(InputError, match=message):
        Metric([[1]], None, ["c=x"], categories=categories)


def test_a_category_cannot_take_a_columns_name(learn):
    with pytest.raises(InputError, match="two features would be called 'c=x'"):
        learn("c,c=x,y\nx,1,p\nx,2,q\nx,1,p\n")


def test_a_ranker_keeps_the_categories_of_its_init():
    init = Metric([[1, 2, 3]], None, ["a", "c=x", "c=y"], categories={"c": ["x", "y"]})
    ranker = FeedbackRanker(init=init)
    assert ranker.metric.categories == init.categories
    assert ranker.rerank({"a": 0, "c": "y"}, [{"a": 0, "c": "x"}, {"a": 0, "c": "y"}]) == [1, 0]


@pytest.mark.parametrize(
    ("name", "cell", "kind"),
    [
        ("n", lambda row: row * 7 % 60, "identifiers"),
        ("Sample code number", lambda row: 1000 + row * 7 % 60 * 13, "identifiers"),
        ("Datum", lambda row: 20200101 + row % 28 + row % 3 * 100, "dates"),
        ("timestamp", lambda row: 1.6e9 + 0.5 + row, "dates"),
        ("price", lambda row: 1000 + row * 7 % 60 * 13, None),
    ],
)
def test_numbers_that_are_no_measurements_are_left_out(learn, caplog, name, cell, kind):
    table = f"{name},a,y\n" + "".join(f"{cell(n)},{n % 7 / 2},c{n % 2}\n" for n in range(60))
    assert (name in learn(table).metric.feature_names) == (kind is None)
    assert (f"left out as {kind}" in caplog.text) == (kind is not None)


@pytest.mark.parametrize(
    ("table", "note"),
    [
        ("r,y\n" + "NA,p\nEU,q\nAS,p\n" * 3, "NA counts as missing"),
        ("c,y\n" + "red,p\nRed.,q\n" * 3, "'Red.' and 'red' count as different categories"),
        ("u,v,p\n" + "a,b,p\nc,d,q\n" * 3, "if it is data, give --header 0"),
        ("n,y\n" + "1,p\n2,q\n" * 9 + "3+,p\n", "see --category"),
    ],
)
def test_a_doubt_gets_a_note(learn, caplog, table, note):
    learn(table)
    assert note in caplog.text


def test_a_named_index_in_parquet_is_not_the_label(learn):
    frame = pd.DataFrame({"a": [1.5, 2.5] * 10, "y": ["p", "q"] * 10}).rename_axis("row")
    assert learn(frame.to_parquet(index=True)).metric.feature_names == ["a"]
