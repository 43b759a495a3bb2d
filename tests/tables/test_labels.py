"""Words such as NA, which are missing among numbered classes and are classes among named ones."""

import pytest

from streamdml.tables.cells import Verbatim
from streamdml.tables.points import LabelReader


@pytest.mark.parametrize("word", ["NA", "na", "None", "missing", ".", "-"])
def test_a_word_for_no_number_is_missing_among_numbered_classes(learn, word):
    rows = [f"{n % 2 + n / 100},{word if n % 3 == 2 else n % 2}\n" for n in range(60)]
    found = learn("a,y\n" + "".join(rows))
    expected = learn("a,y\n" + "".join(row for row in rows if f",{word}\n" not in row))
    assert found.metric == expected.metric
    assert found.summary["accuracy"] == expected.summary["accuracy"]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["NA", "1", "NA", "2"], [None, "1", None, "2"]),
        (["NA", "EU", "NA"], ["NA", "EU", "NA"]),
        (["1", "NA", "other"], ["1", "NA", "other"]),
        (["+", "-"], ["+", "-"]),
        (["1", "true", Verbatim("NA")], ["1", "true", "NA"]),
    ],
)
def test_the_sample_tells_from_the_first_row_on(cells, expected):
    assert list(map(LabelReader(cells).read, cells)) == expected


def test_a_first_row_of_na_does_not_settle_the_rest():
    assert list(map(LabelReader().read, ["NA", "1", "NA"]))[1:] == ["1", None]
