"""`streamdml transform`: matching columns, and writing text that stays text."""

import csv
import io
import json
from pathlib import Path

import pytest

from streamdml import InputError, Metric
from tests.tables.saved import workbook


@pytest.fixture
def transform(streamdml):
    def run(content, flags="", names=("b", "a")):
        Metric([[1, 0], [0, 10]], None, names).save("m")
        return list(csv.reader(io.StringIO(streamdml(f"transform m data {flags}", content).stdout)))

    return run


@pytest.mark.parametrize(
    ("content", "names"),
    [
        ("b,a\n1,2\n", "ba"),
        ("A;other;B\n2;x;1\n", "ba"),
        (workbook(data=[["a", "b"], [2, 1]]), "ba"),
        ("1,2\n", "ba"),
        ("p,q\n1,2\n", None),
        ("7 1:2\n7 1:2\n".replace("2\n", "2 3:1\n"), "31"),
    ],
    ids=range(6),
)
def test_columns_are_matched_by_name_or_else_by_position(transform, content, names):
    assert transform(content, names=names)[:2] == [["z0", "z1"], ["1.0", "20.0"]]


def test_a_feature_that_a_sparse_file_never_has_is_zero(transform):
    assert transform("7 1:2\n", names="19")[1] == ["2.0", "0.0"]


def test_missing_columns_are_all_named_and_the_output_is_kept(streamdml):
    Metric([[1] * 9], None, "abcdefghi").save("m")
    Path("old").write_text("earlier output")
    with pytest.raises(InputError, match=r"lacks 8 .*: 'a', 'b', 'd', 'e', 'f', 'g', 'h', 'i'$"):
        streamdml("transform m data --out old", "C,x\n1,2\n")
    assert Path("old").read_text() == "earlier output"


TEXTS = {
    "=1+1": "'=1+1",
    " +cmd|x": "'+cmd|x",
    "-2+3": "'-2+3",
    "@SUM(A1)": "'@SUM(A1)",
    "\x1b[2J\x9b": "\\x1b[2J\\x9b",
    "a\r=1\u202e": "a\\r=1\\u202e",
    **{text: text for text in ("-1.5", "-", "a\nb", "é 编", "a=b")},
}


def test_kept_text_is_neither_a_formula_nor_an_escape(transform):
    table = "a,b,=name\n" + "".join(f'1,2,"{text}"\n' for text in TEXTS)
    assert [row[2] for row in transform(table, "--keep =name")] == ["'=name", *TEXTS.values()]
    events = (json.dumps({"type": "item", "id": text, "x": [1, 2]}) for text in TEXTS)
    assert [row[2] for row in transform("\n".join(events), "--keep id")[1:]] == [*TEXTS.values()]


def test_names_stay_text_in_notes_and_plots(streamdml, caplog):
    table = "\x1b[2J<b>$\\oops$,n,y\n" + "<i>,1,p\n[red],2,q\n" * 3 + "<i>,\x1b[2J,p\n"
    shown = streamdml("learn data --learner itml --out m", table).output
    shown += streamdml("inspect m --plot m.svg").output + "".join(caplog.messages)
    assert "\x1b" not in shown
    assert "\\x1b[2J<b>$\\oops$=[red]" in shown
    assert "<b>" not in Path("m.svg").read_text()


def test_numbers_that_count_from_elsewhere_are_not_taken_for_names(transform, caplog):
    from_zero = "0,1,2\n1,2,7\n1.5,2,7\n"
    with pytest.raises(InputError, match="3 columns for 2 features: name any others with --keep"):
        transform(from_zero, names="12")
    assert transform(from_zero, "--keep 2", names="12")[1] == ["1.0", "20.0", "7"]
    with pytest.raises(InputError, match="3 columns for 2 features"):
        transform("7 0:1 1:2\n", names="12")
    transform("7 1:1 2:2\n", names="01")
    assert "only by their numbers, and passes over '2'" in caplog.text


def test_a_nameless_files_own_labels_are_set_aside(transform):
    assert transform("7 1:1 2:2\n")[1] == ["1.0", "20.0"]
