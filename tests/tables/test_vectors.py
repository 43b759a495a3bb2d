"""A column of vectors is a feature for each element, however the vectors are written."""

import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from streamdml import InputError, Metric
from tests.tables.reader import events
from tests.tables.saved import workbook, written

VECTORS = (np.arange(36).reshape(12, 3) / 4 - 2).tolist()
NAMES = ["v[0]", "v[1]", "v[2]"]
POINTS = [dict(zip(NAMES, vector, strict=True)) for vector in VECTORS]
SPELLINGS = {
    "JSON": json.dumps,
    "NumPy": lambda vector: np.array2string(np.array(vector), max_line_width=10),
    "NumPy's repr": lambda vector: repr(np.float32(vector)),
    "NumPy's scalars": lambda vector: str(list(np.float32(vector))),
    "PostgreSQL": lambda vector: "{{{},{},{}}}".format(*vector),
}
TEXTS = list(map(json.dumps, VECTORS))


def frame(cells):
    return pd.DataFrame({"v": cells, "y": (["p", "q"] * len(cells))[: len(cells)]})


def csv(cells, **options):
    return frame(cells).to_csv(index=False, **options)


def parquet(column):
    table = pa.table({"v": column, "y": ["p"] * len(column)})
    return written(lambda file: pq.write_table(table, file))


def points(content, **flags):
    return [event.x for event in events(content, **flags)]


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_each_spelling_in_each_format(spelling):
    cells = list(map(SPELLINGS[spelling], VECTORS))
    sheet = workbook(data=[["v", "y"], *frame(cells).to_numpy().tolist()])
    for content in (csv(cells), csv(cells, sep="\t"), csv(cells, sep=";"), parquet(cells), sheet):
        assert points(content) == POINTS
    assert [list(x.values()) for x in points(csv(cells, header=False))] == VECTORS


def test_a_vector_may_span_more_lines_than_the_separator_is_found_from():
    vectors = np.random.default_rng(0).normal(size=(3, 768)).round(8)
    assert [list(x.values()) for x in points(csv(list(map(str, vectors))))] == vectors.tolist()


def test_flags_name_the_whole_column_or_an_element():
    content = frame(TEXTS).assign(a=0.5).to_csv(index=False)
    assert points(content, label="y", feature=["V"]) == POINTS
    assert points(content, label="y", feature=["a,v[1]"])[0] == {"v[1]": -1.75, "a": 0.5}
    assert points(content + "[1],p,0.5\n", label="y", drop=["v"]) == [{"a": 0.5}] * 13


def test_what_is_missing():
    *_, empty, partial = points(csv([*TEXTS, None, "{1,NULL,3}"]))
    np.testing.assert_equal(empty, dict.fromkeys(NAMES, np.nan))
    np.testing.assert_equal(list(partial.values()), [1, np.nan, 3])


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ([*TEXTS, "[1,2]"], "line 14: 'v' has 2 values, where others have 3.*--skip-ragged"),
        ([*TEXTS, "[1,2"], r"line 14: 'v' is '\[1,2', not a vector"),
        ([*TEXTS, "[1,x,3]"], r"feature 'v\[1\]' is 'x'"),
        ([*TEXTS, "[1 ... 3]"], "line 14: 'v' has a vector that was shortened"),
        ([str(np.arange(2000.0) + row) for row in range(4)], "column 'v' .* was shortened"),
    ],
    ids=range(5),
)
def test_a_bad_vector_is_refused(cells, message):
    with pytest.raises(InputError, match=message):
        points(csv(cells))


def test_ranges_are_categories_unless_named():
    content = csv(["[0,10]", "[10,20]"] * 6)
    assert points(content)[0] == {"v=[0,10]": 1, "v=[10,20]": 0}
    assert points(content, feature=["v"])[0] == {"v[0]": 0, "v[1]": 10}


@pytest.mark.parametrize("nulls", [64, 1100])
def test_a_parquet_list_may_start_with_nulls(nulls):
    assert points(parquet([None] * nulls + VECTORS))[nulls:] == POINTS


def test_parquet_of_half_floats():
    halves = pa.array(np.float16(VECTORS).ravel())
    assert points(parquet(pa.FixedSizeListArray.from_arrays(halves, 3))) == POINTS
    assert points(parquet(halves)) == [{"v": value} for value in np.ravel(VECTORS)]


def test_sparks_vectors():
    dense = {"type": 1, "size": None, "indices": None, "values": [1.0, 2.0, 3.0]}
    sparse = {"type": 0, "size": 3, "indices": [2], "values": [5.0]}
    read = [list(x.values()) for x in points(parquet([sparse, dense, None]))]
    np.testing.assert_equal(read, [[0, 0, 5], [1, 2, 3], [np.nan] * 3])


def test_transform_spreads_what_the_metric_has(streamdml):
    Metric([[1, 0, 10]], None, NAMES).save("m")
    content = "v,w\n" + '"[1,2,3]","[4,5]"\n' * 3
    assert streamdml("transform m data --keep w", content).stdout.endswith('31.0,"[4,5]"\n')
