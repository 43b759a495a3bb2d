"""However a table was saved, it teaches the same. What cannot be read says why."""

import gzip
import sys
from pathlib import Path

import numpy as np
import pytest

from streamdml import InputError, Metric, OnlineITML
from tests.helpers import accuracy, dicts
from tests.tables.saved import (
    CLEAN,
    FRAME,
    HEADER,
    LABELS,
    NAMED,
    ROWS,
    UNNAMED,
    X,
    Y,
    workbook,
    written,
)


@pytest.fixture(scope="module")
def clean():
    """What the rows teach with no file between."""
    model = OnlineITML(seed=0)
    return accuracy(model, dicts(X), LABELS), model.metric


MORE_FEATURES = {
    "identifiers, dates and free text": "--drop at",
    "Parquet with an index and times": "--drop at",
    "xlsx with a title and dates": "--drop day",
}


@pytest.mark.parametrize("kind", MORE_FEATURES)
def test_a_column_of_times_is_read_however_it_was_saved(learn, kind):
    assert learn(NAMED[kind]).metric.times == MORE_FEATURES[kind].split()[1:]


@pytest.mark.parametrize("kind", NAMED)
def test_a_table_teaches_the_same_however_it_was_saved(learn, clean, kind):
    for flags in ("", "--label kind"):
        summary, metric = learn(NAMED[kind], f"{flags} {MORE_FEATURES.get(kind, '')}")
        assert (summary["events"], summary["rejected"]) == (120, 0)
        assert (summary["accuracy"], metric.to_bytes()) == (clean[0], clean[1].to_bytes())


@pytest.mark.parametrize("kind", UNNAMED)
def test_so_does_one_with_other_names_or_none(learn, clean, kind):
    summary, metric = learn(UNNAMED[kind])
    assert (summary["events"], summary["rejected"], summary["accuracy"]) == (120, 0, clean[0])
    np.testing.assert_array_equal(metric.components, clean[1].components)


@pytest.mark.parametrize("kind", ["utf-16", "gzip", "Parquet", "xlsx", "npz", "LIBSVM", "npy"])
def test_standard_input(streamdml, kind):
    content = (NAMED | UNNAMED)[kind]
    command = "fit {} --solver lda --json"
    expected = streamdml(command.format("data"), CLEAN).stdout
    assert streamdml(command.format("-"), input=content).stdout == expected


@pytest.mark.parametrize(
    ("kind", "note"),
    [
        ("title", "above line 3 is left out"),
        ("no header", "has no header, so its columns are numbered"),
        ("wavelengths", "if it is data, give --header 0"),
        ("windows-1252", "read as cp1252; see --encoding"),
        ("pandas' index", "column 1 has no name, and is left out"),
        ("xlsx with a title and dates", "reading sheet 'data', not 'notes'"),
        ("identifiers, dates and free text", "as identifiers: 'PatientID', 'no', 'code';"),
        ("identifiers, dates and free text", "not written as 2026-03-01: 'seen';"),
        ("identifiers, dates and free text", "as free text: 'remark';"),
    ],
)
def test_each_guess_is_said(learn, caplog, kind, note):
    learn((NAMED | UNNAMED)[kind])
    assert note in caplog.text


@pytest.mark.parametrize(
    ("content", "flags", "center"),
    [
        ("a;y\n1,500;p\n2,500;q\n", "--decimal ,", {"a": 2}),
        ("a;y\n1,500;p\n2,500;q\n", "--decimal .", {"a": 2000}),
        ("a;y\n1.500;p\n2.500;q\n", "--decimal ,", {"a": 2000}),
        ("a;b;y\n1.500;0,5;p\n2.500;1,5;q\n", "", {"a": 2000, "b": 1}),
        ("a~y\n1~p\n3~q\n", "--separator ~", {"a": 2}),
        ("вес,y\n1,p\n3,q\n".encode("cp1251"), "--encoding cp1251", {"вес": 2}),
        ("b,c\n7,8\n1,0\n3,1\n", "--header 2", {"7": 2}),
        ("0,1,p\n2,3,q\n", "--header 0", {"1": 1, "2": 2}),
        ("id,a,b,y\n1,2,3,p\n3,4,5,q\n", "--feature ID,b", {"id": 2, "b": 4}),
        ("a,b,c,y\n1,2,3,p\n3,4,5,q\n", "--drop a --drop c", {"b": 3}),
        ("a,y\n－１．５,p\n２．５,q\n", "", {"a": 0.5}),
        ("a,y,t\n1,p,2024-01-01 10:30\n3,q,2024-01-02 10:30\n", "--label y --drop t", {"a": 2}),
        ("4,,,,p\n1,2,3,4,q\n1,2,3,4,q\n", "--drop 2,3,4", {"1": 2}),
        ("a,y\nTrue,p\nFALSE,q\n", "", {"a": 0.5}),
        (workbook(a=[["b", "y"], [9, "p"]], c=[["d", "y"], [1, "p"]]), "--sheet C", {"d": 1}),
        (
            written(np.savez, a=np.eye(2), b=np.ones((2, 2)), y=[0, 1]),
            "--sheet b",
            {"1": 1, "2": 1},
        ),
    ],
    ids=range(16),
)
def test_flags_settle_what_is_in_doubt(learn, content, flags, center):
    metric = learn(content, flags).metric
    assert dict(zip(metric.feature_names, metric.center, strict=True)) == center


@pytest.mark.parametrize("cell", ["", "NA", "n/a", "#N/A", "nan", "?", "null", "None", "-", "\\N"])
def test_spellings_of_missing(learn, cell):
    summary, metric = learn(f"a,b,y\n1,2,p\n3,{cell},q\n5,6,p\n")
    assert (summary["rejected"], metric.center.tolist()) == (0, [3, 4])


@pytest.mark.parametrize("separator", " ,")
def test_a_line_of_any_white_space_is_empty(learn, separator):
    assert learn(f"5{separator}33\n\x1e\n\f\n\v").summary["events"] == 1


def test_bad_rows_are_reported_by_line_and_change_nothing(streamdml, clean):
    bad = {
        "1,tall,3,c1": "feature 'f1' is 'tall', not a number",
        "1,1_0,3,c1": "feature 'f1' is '1_0', not a number",
        "1,2,inf,c1": "feature 'f2' is infinite",
        "1e200,2,3,c1": "feature 'f0' is 1e+200, too large to square (the limit is 1e+150)",
        "1,2,c1": "3 cells, where the header has 4",
        "1,2,3,c1,5": "5 cells, where the header has 4",
        "1,2,3,": "the label is missing",
        "1,2,3,NaN": "the label is missing",
        "1,2\0,3,c1": "feature 'f1' is '2\\x00', not a number",
        '1,2,3,"c1': "a quote is opened and never closed",
    }
    content = "\n".join([HEADER, *ROWS[:9], *bad, *ROWS[9:]])
    notes = streamdml("learn data --learner itml --skip-ragged --out m", content).stderr
    assert notes.splitlines() == [f"line {n}: {why}" for n, why in enumerate(bad.values(), 11)]
    assert Path("m").read_bytes() == clean[1].to_bytes()


def test_labels_that_may_be_mistakes_are_classes_with_a_note(learn, caplog):
    labels = ["café", "cafe\N{COMBINING ACUTE ACCENT}", "Café", "NA", "-", "Total"]
    assert learn("a,y\n" + "".join(f"1,{label}\n" for label in labels)).summary["events"] == 6
    assert caplog.text.count("count as different") == 1
    assert "'café' and 'Café' count as different" in caplog.text
    assert "label 'NA' counts as a class" in caplog.text
    assert "line 7 may be a row of totals" in caplog.text


@pytest.mark.parametrize("parts", [1, 2])
def test_a_file_sorted_by_class_is_noticed_and_can_be_shuffled(learn, caplog, parts):
    order = np.lexsort([Y, np.arange(120) % parts])
    content = FRAME.iloc[order].to_csv(index=False)
    order = order[np.random.default_rng(3).permutation(120)]
    model = OnlineITML(seed=3)
    expected = accuracy(model, dicts(X[order]), Y[order])
    summary, metric = learn(content, "--shuffle --seed 3")
    assert (summary["accuracy"], metric) == (expected, model.metric)
    learn(CLEAN)
    assert "sorted" not in caplog.text
    learn(content)
    assert "data is sorted by class" in caplog.text
    assert "--shuffle" in caplog.text


LONG = "\n".join([HEADER, *ROWS * 10])
BAD = {
    "empty": ("\n \n", "data is empty"),
    "a header alone": (HEADER, "no rows, only a header"),
    "binary": (np.random.default_rng(0).bytes(5000), "data is binary"),
    "ragged": (CLEAN + "1,2,c1\n", "line 122: 3 cells, where the header has 4.*--skip-ragged"),
    "ragged, late": (LONG + "\n1,2,3,c1,5\n", "line 1202: 5 cells"),
    "unquoted decimal commas": (CLEAN.replace(".", ","), "line 2: 7 cells, where the header has 4"),
    "a stray quote": (CLEAN.replace("c1", '"c1', 1), "a quote is opened and never closed"),
    "cut-off gzip": (gzip.compress(LONG.encode())[:-9], "data is cut off"),
    "damaged gzip": (gzip.compress(LONG.encode())[:-8] + bytes(8), "data is damaged"),
    "cut-off UTF-16": (NAMED["utf-16"][:-1], "cut off, or is not utf-16"),
    "cut-off Parquet": (NAMED["Parquet"][:-9], "cut off or damaged, as Parquet"),
    "cut-off xlsx": (NAMED["xlsx"][:-99], "cut off or damaged"),
    "cut-off npy": (NAMED["npy with fields"][:-9], "cut off: it should have 120 rows"),
    "pickled": (written(np.savez, X=X, kind=np.array(LABELS, object)), "pickled objects"),
    "two tables": (written(np.savez, a=X, b=X), "pick the table with --sheet"),
    "a metric": (Metric([[1]]).to_bytes(), "a saved metric or model, not a table"),
    "xls": (b"\xd0\xcf\x11\xe0" + bytes(99), "save it as a plain .xlsx"),
    "no such label": (CLEAN.replace("kind", "Kinds"), "no column 'kind'; did you mean 'Kinds'"),
    "no names": (UNNAMED["no header"], "no header, so its columns are 1 to 4"),
    "twins": (CLEAN.replace("f1", "f0"), "2 columns called 'f0'"),
    "a label alone": ("kind\na\n", "no feature column"),
    "either mark": ("a;kind\n" + "1,500;p\n2,500;q\n" * 9, "'1,500', not a number .--decimal"),
    "units": (FRAME.assign(f1=[f"{x} kg" for x in X[:, 1]]).to_csv(), "kg', not a number: write"),
    "mostly refused": ("a,kind\n1,p\n2,\n3,\n", "2 of the 3 rows of data were refused"),
    "a JSON array": ('[\n  {"type": "labeled"}\n]', "one JSON array"),
}


@pytest.mark.parametrize("command", ["learn --learner itml", "fit --solver lda"])
@pytest.mark.parametrize("case", BAD)
def test_bad_input_says_why_and_damages_nothing(streamdml, command, case):
    content, message = BAD[case]
    Path("old").write_text("earlier output")
    with pytest.raises(InputError, match=message):
        streamdml(f"{command} data --label kind --out old", content)
    assert Path("old").read_text() == "earlier output"
    assert {path.name for path in Path().iterdir()} == {"data", "old"}


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("learn .", "is a folder: name a file"),
        ("compare data --drop kind", "too many different values.*--label"),
        ("learn data --encoding klingon", "not known"),
        ("learn data --decimal x", "--decimal takes"),
        ("learn data --separator ab", "--separator takes"),
        ("learn data --header 500", "no header on line 500"),
        ("learn data --sheet a", "--sheet is for xlsx"),
        ("learn data --feature f0 --drop f0", "named as a feature, and also"),
        ("fit data --out .", "cannot write .: it is a folder"),
    ],
)
def test_a_flag_that_does_not_fit(streamdml, command, message):
    with pytest.raises(InputError, match=message):
        streamdml(command, CLEAN)


def test_measurements_in_the_last_column_are_not_taken_for_classes(learn):
    def table(step):
        return "a,b\n" + "".join(f"{row % 3},{row % 30 * step}\n" for row in range(90))

    assert learn(table(1)).summary["events"] == 90
    for step in (0.5, 10):
        with pytest.raises(InputError, match="'b', has too many different values"):
            learn(table(step))


def test_what_a_state_has_learned_does_not_hide_a_refused_file(streamdml):
    streamdml("learn data --learner itml --state state", CLEAN)
    Path("next").write_text(f"{HEADER}\n1,2,3,\n")
    with pytest.raises(InputError, match="1 of the 1 rows of next"):
        streamdml("learn next --learner itml --state state")


@pytest.mark.parametrize(("kind", "module"), [("Parquet", "pyarrow.parquet"), ("xlsx", "openpyxl")])
def test_a_missing_extra_is_named(learn, monkeypatch, kind, module):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(InputError, match=f"extra: pip install {module.partition('.')[0]}"):
        learn(NAMED[kind])
