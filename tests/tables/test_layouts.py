"""Tables in the odd shapes that people publish."""

import io
import zipfile

import numpy as np
import pytest

from streamdml import InputError, Metric
from streamdml.stream.codec import decode_event
from tests.tables.reader import events, produced
from tests.tables.saved import workbook

ARFF = "@relation r\n@attribute a real\n@attribute c {%s}\n@attribute y {%s} %% Two\n@data\n"


def rows(make, count=30):
    return "".join(make(n) + "\n" for n in range(count))


@pytest.mark.parametrize("value", ["'?'", "NA", "null"])
def test_in_arff_a_declared_value_is_not_missing(streamdml, value):
    name = value.strip("'")
    head = ARFF % (f"{value},Y", f"{value},q")
    content = head + f"1,{value},{value}\n2,Y,q\n3,?,q\n{{0 4}}\n"
    points = [[1, 1, 0], [2, 0, 1], [3, np.nan, np.nan], [4, 1, 0]]
    names = ["a", f"c={name}", "c=Y"]
    for read in (events(content), list(map(decode_event, produced(content)))):
        np.testing.assert_equal([[event.x[n] for n in names] for event in read], points)
        assert [event.y for event in read] == [name, "q", "q", name]
    with pytest.raises(InputError, match="the label is missing"):
        events(content + "1,Y,?\n")
    Metric([[0, 1, 0]], [0, 0.5, 0], names, categories={"c": [name, "Y"]}).save("m")
    assert streamdml("transform m data", content).stdout == "z0\n0.5\n-0.5\n0.0\n0.5\n"


def test_arff_weights_and_comments():
    body = "1,x,p,{2}\n2,x,q % it's, odd\n{0 3,2 q}, {0.5} %\n4,x,'p'%c\n5,x,p {3}\n6,x,q%c\n"
    content = ARFF % ("x", "p,q") + body
    expected = [("p", 2), ("q", 1), ("q", 0.5), ("p", 1), ("p", 3), ("q", 1)]
    for read in (events(content), map(decode_event, produced(content))):
        assert [(event.y, event.weight) for event in read] == expected


def test_an_arff_weight_reaches_the_learner(learn):
    numbers = "@relation r\n@attribute a real\n@attribute b real\n@attribute y {0,1}\n@data\n"
    content = numbers + rows(lambda n: f"{n % 7},{n % 5},{n % 2},{{{n % 3 + 1}}}")
    assert learn(content).metric == learn(b"\n".join(produced(content))).metric


def test_a_declared_percent_sign_starts_no_comment():
    read = events(ARFF % ("5%,9%", "1%,2%") + "1,5%,1%\n2,9%,2% % odd\n")
    assert [(event.x["c=5%"], event.y) for event in read] == [(1, "1%"), (0, "2%")]


def test_a_nominal_attribute_of_identifiers_is_left_out(caplog):
    names = ",".join(f"n{n}" for n in range(30))
    content = ARFF % (names, "p") + rows(lambda n: f"0.5,n{n},p")
    assert events(content)[0].x == {"a": 0.5}
    assert "left out as identifiers: 'c'" in caplog.text
    assert len(events(content, category=["c"])[0].x) == 31


@pytest.mark.parametrize(("head", "row"), [("a,y\n", "0.5,{}\n"), ("", "{} 1:0.5\n")])
def test_the_first_spelling_of_a_number_names_its_class(head, row):
    labels = ["1.0", "1", "+1", "1.000000000000000000e+00", "-1", "-1.0", "01", "1.1", "1.10"]
    read = events(head + "".join(map(row.format, labels)))
    assert [event.y for event in read] == ["1.0"] * 4 + ["-1"] * 2 + ["01", "1.1", "1.10"]


def test_a_resumed_run_keeps_the_spelling_of_its_classes(learn):
    start = "a,y\n" + rows(lambda n: f"{n % 2 + n / 100},{n % 2}.0")
    whole = start + rows(lambda n: f"{n % 2 + n / 99},{n % 2}")
    learn(start, "--state state")
    assert learn(whole, "--state state") == learn(whole) == learn(whole.replace(".0\n", "\n"))


def test_a_label_that_may_be_first_or_last_is_asked_for():
    content = rows(lambda n: f"K{n % 3},{n / 7 + 0.5},{n % 2 + 1}")
    with pytest.raises(InputError, match="give --label 1 or --label 3"):
        events(content)
    assert events(content, label="3")[0].y == "1"
    assert events(rows(lambda n: f"K{n % 3},{n % 5},{n * 2 % 5}"))[0].y == "K0"


def test_record_numbers_with_no_header_get_a_note(caplog):
    events(rows(lambda n: f"{n % 4},0.5,p"))
    assert "--drop 1" not in caplog.text
    events(rows(lambda n: f"{100_000 + n * 7919},0.5,p"))
    assert "give --drop 1" in caplog.text


@pytest.mark.parametrize("start", ["", "1 1:1\n" * 9])
def test_multi_label_libsvm_is_refused_by_name(start):
    with pytest.raises(InputError, match="multi-label LIBSVM"):
        events(start + "0,7 1:0.5 2:1\n" * 3)


def test_runs_of_tabs():
    even, doubled = "0.5\t2\tclass a\n", "0.5\t\t2\t\tclass a\n"
    for content in (even * 5 + doubled, (doubled + even) * 5):
        assert {(*event.x.values(), event.y) for event in events(content)} == {(0.5, 2, "class a")}
    late = even * 200 + doubled
    with pytest.raises(InputError, match=r"line 201.*--separator tabs"):
        events(late)
    assert events(late, separator="tabs")[-1].x == {"1": 0.5, "2": 2}
    assert np.isnan(events(even * 5 + "0.5\t\tclass a\n")[-1].x["2"])


def test_a_header_that_lacks_a_name():
    first = events("P,Q\n" + "low,0.5,1.5\nhigh,2.5,3.5\n" * 2)[0]
    assert (first.x, first.y) == ({"P": 0.5, "Q": 1.5}, "low")
    with pytest.raises(InputError, match="add the missing name to line 1, or put quotes"):
        events("kind,price\n" + "low,0,5\nhigh,2,5\n" * 2)


def test_a_strict_workbook(caplog):
    usual = workbook(data=[[], [None, "a", "y"], [None, 1.5, 1], [None, 2.5, 2]], notes=[["x"]])
    prefix, strict = b"http://schemas.openxmlformats.org/", b"http://purl.oclc.org/ooxml/"
    content = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(usual)) as source, zipfile.ZipFile(content, "w") as target:
        for member in source.namelist():
            data = source.read(member)
            for part in (b"spreadsheetml/", b"officeDocument/"):
                data = data.replace(prefix + part + b"2006/", strict + part)
            target.writestr(member, data)
    read = events(content.getvalue())
    assert [(event.x, event.y) for event in read] == [({"a": 1.5}, "1"), ({"a": 2.5}, "2")]
    assert "reading sheet 'data', not 'notes'" in caplog.text
