"""Whatever the bytes, our parsers raise only our own errors."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamdml import AutoMetric, FormatError
from streamdml.base.storage import Format, State
from streamdml.stream.checkpoint import Checkpoint
from streamdml.tables.cells import Notation
from tests.tables import parsers

pytestmark = pytest.mark.filterwarnings("ignore:none of a point's features")

PIECES = st.binary(max_size=4) | st.sampled_from(
    [*(bytes([char]) for char in b",;\t \"'\n\r{}[]:.-\\"), b"1e999", b"null", b"NaN", b"\\ud800"]
)
EDITS = st.lists(st.tuples(st.integers(0, 255), st.integers(0, 6), PIECES), max_size=5)


@pytest.mark.parametrize("parser", parsers.PARSERS)
@settings(max_examples=200)
@given(data=st.data(), edits=EDITS)
def test_an_altered_input_is_read_or_refused(parser, data, edits):
    content = bytearray(data.draw(st.sampled_from(parsers.PARSERS[parser])))
    for place, removed, added in edits:
        start = place * len(content) // 255
        content[start : start + removed] = added
    parser(bytes(content))


@given(st.lists(st.from_regex(r"\A[-+]?[0-9]{1,25}(\.[0-9]{0,25})?(e-?[0-9]{1,3})?\Z"), min_size=1))
def test_the_quick_way_reads_numbers_as_python_does(cells):
    assert Notation().plain_numbers(cells) == list(map(float, cells))
    assert Notation().plain_numbers([*cells, "1,5"]) is None


@pytest.mark.parametrize(
    ("path", "value"),
    [
        ("counts.events", "many"),
        ("counts.labeled", [1]),
        ("revision", None),
        ("model.events", []),
        ("model.schema.features", []),
        ("model.guard.champion", 99),
        ("model.guard.counts.switches", {}),
        ("model.options.drift_detector.options.max_buckets", 1 << 40),
    ],
)
def test_a_checkpoint_with_a_true_checksum_and_a_senseless_value_is_refused(path, value):
    kind = Format("checkpoint", 3, "")
    with kind.unpack(Checkpoint(AutoMetric()).to_bytes()) as (values, arrays):
        *parents, key = path.split(".")
    part = values
    for name in parents:
        part = part[name]
    assert key in part
    part[key] = value
    with pytest.raises(FormatError, match="not a valid checkpoint"):
        Checkpoint.from_bytes(kind.pack(State(values, arrays)), "it")
