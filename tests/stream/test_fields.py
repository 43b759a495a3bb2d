"""Values as Connect, Debezium and Avro's JSON write them, and fields under other names."""

import base64
import json
import re
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pytest

from streamdml import InputError
from streamdml.base.model.events import Click, Forget, Impression, Item, Labeled
from streamdml.base.validation.times import checked_time
from streamdml.stream.aliases import ALIASES, ID_ALIASES
from streamdml.stream.codec import decode_event
from streamdml.stream.decoder import Decoder
from tests.stream.test_decoder import streamdml

MAP = "{type: 'labeled', x: {total: after.total}, y: after.state}"
DECIMAL = {"name": "org.apache.kafka.connect.data.Decimal", "parameters": {"scale": "2"}}
VARIABLE = {"type": "struct", "name": "io.debezium.data.VariableScaleDecimal"}
LABELED = {"type": "labeled", "x": [1, 2], "y": "a"}
IMPRESSION = {"type": "impression", "results": [1, 2]}
CLICK = {"type": "click", "impression": "p"}
PAIR = {"type": "pair", "a": [1], "b": [2]}


def decoded(record, map=None):
    return Decoder(map).decode(json.dumps(record).encode())


def unscaled(cents):
    return base64.b64encode(cents.to_bytes(4, signed=True)).decode()


def struct(**fields):
    return {"type": "struct", "fields": [kind | {"field": name} for name, kind in fields.items()]}


def change(total, state, kind=None):
    payload = {"after": {"total": total, "state": state}}
    return {"schema": struct(after=struct(total=kind)), "payload": payload} if kind else payload


FORMS = {
    "number": lambda cents, state: change(cents / 100, state, DECIMAL),
    "base64": lambda cents, state: change(unscaled(cents), state, DECIMAL),
    "variable": lambda cents, y: change({"scale": 2, "value": unscaled(cents)}, y, VARIABLE),
    "text": lambda cents, state: change(f"{cents / 100:.2f}", state),
    "union": lambda cents, state: change({"double": cents / 100}, {"string": state}),
    "named": lambda cents, y: {"after": {"shop.orders.Value": change(cents / 100, y)["after"]}},
}


def test_each_form_of_a_decimal_teaches_the_same(tmp_path):
    amounts, scores = np.random.default_rng(0).integers(-50_000, 50_000, 200).tolist(), set()
    for form in FORMS.values():
        records = [form(cents, "hold" if cents > 0 else "ship") for cents in amounts]
        assert [decoded(each, MAP).x["total"] for each in records] == [n / 100 for n in amounts]
        (file := tmp_path / "log").write_text("\n".join(map(json.dumps, records)))
        summary = json.loads(streamdml("learn", file, "--map", MAP, "--learner=itml", "--json"))
        scores.add((summary["rejected"], summary["accuracy"]))
        shown = json.loads(streamdml("preview", file, "--map", MAP, "--count=1", "--json"))
        assert decoded(shown["records"][0]["record"], MAP) == decoded(records[0], MAP)
    ((rejected, accuracy),) = scores
    assert rejected == 0 and accuracy > 0.95


def test_decimals_in_arrays_and_maps():
    schema = struct(
        lines={"type": "array", "items": struct(price=DECIMAL)},
        taxes={"type": "map", "keys": {}, "values": DECIMAL},
        tiers={"type": "map", "keys": {}, "values": DECIMAL},
        absent=DECIMAL,
    )
    one = unscaled(150)
    payload = {"lines": [{"price": one}], "taxes": {"vat": one}, "tiers": [[7, one]]}
    record = {"schema": schema, "payload": payload | {"absent": None, "note": one}}
    assert Decoder().fields(json.dumps(record).encode()) == {
        "lines": [{"price": 1.5}],
        "taxes": {"vat": 1.5},
        "tiers": [[7, 1.5]],
        "absent": None,
        "note": one,
    }


@pytest.mark.parametrize(
    ("total", "kind"),
    [
        ("1.5", DECIMAL),
        ("AQ==", DECIMAL | {"parameters": {}}),
        ({}, VARIABLE),
        ("AQ" * 9000, DECIMAL),
    ],
)
def test_a_value_that_does_not_fit_its_schema_is_refused(total, kind):
    with pytest.raises(InputError, match="do not fit its schema"):
        decoded(change(total, "a", kind), MAP)


@pytest.mark.parametrize(
    ("name", "per_second"),
    [
        ("org.apache.kafka.connect.data.Timestamp", 10**3),
        ("io.debezium.time.MicroTimestamp", 10**6),
        ("io.debezium.time.NanoTimestamp", 10**9),
    ],
)
def test_connects_timestamps_are_times_and_features(name, per_second):
    count = 1796119200 * per_second + per_second // 2
    record = change(count, "p", {"name": name})
    click = decoded(record, "{type: 'click', impression: after.state, time: after.total}")
    assert checked_time(click.time) == checked_time(str(count)) == 1796119200.5
    assert decoded(record, MAP).x == {"total": count}


@pytest.mark.parametrize("time", [1e20, -1e20, float("nan"), True])
def test_what_is_no_time_in_any_unit(time):
    with pytest.raises(InputError, match="nanoseconds"):
        checked_time(time)


@pytest.mark.parametrize(
    "map",
    [
        f"after.state == 'hold' && after.total > `5` && {MAP}",
        "{type: 'labeled', x: {total: after.total.double}, y: after.state.string}",
        "{type: 'labeled', x: {total: values(after.total)[0]}, y: after.state}",
        lambda r: {
            "type": "labeled",
            "x": {"total": r["after"]["total"]},
            "y": r["after"]["state"],
        },
    ],
)
def test_a_map_may_open_a_union_itself_or_not(map):
    assert decoded(FORMS["union"](520, "hold"), map) == Labeled({"total": 5.2}, "hold")


@pytest.mark.parametrize("map", [None, "@"])
@pytest.mark.parametrize(
    ("given", "read"),
    [
        ({"int": 3}, {"int": 3}),
        ({"string": "red"}, {"string": "red"}),
        ({"map": {"int": 3}}, {"map": 3}),
        ({"array": [1, {"double": 2.5}]}, [1, 2.5]),
        ({"a": "-505.94", "b": {"string": "1.50"}}, {"a": -505.94, "b": 1.5}),
        (["0.5", "1.5E+3"], [0.5, 1500]),
        ({"a": "2", "b": "01.02", "c": "1.2.3"}, {"a": "2", "b": "01.02", "c": "1.2.3"}),
        ({"v": "1.10", "a": "1.10", "$categories": {"v": ["1.10"]}}, {"a": 1.1, "v=1.10": 1}),
    ],
)
def test_the_points_of_our_own_events(given, read, map):
    event = LABELED | {"x": given, "y": "1.5"}
    assert decoded(event, map) == Labeled(read, "1.5")
    event |= {"y": {"string": "1.5"}, "weight": {"double": 2}}
    assert decoded(event, map) == Labeled(read, "1.5", weight=2)


def test_a_point_that_looks_like_a_union_in_another_record():
    assert decoded({"f": {"int": 3}}, "{type: 'labeled', x: f, y: 'a'}").x == {"int": 3}


@pytest.mark.parametrize(
    ("given", "event"),
    [
        (LABELED | {"w": 5}, Labeled([1, 2], "a", weight=5)),
        (LABELED | {"w": 5, "weight": None}, Labeled([1, 2], "a", weight=5)),
        (LABELED | {"w": 5, "weight": 2, "wieght": 3}, Labeled([1, 2], "a", weight=2)),
        (
            IMPRESSION | {"userId": 7, "ts": 1, "timestamp": 2, "score": [2, 1], "clicks": [0]},
            Impression([1, 2], clicked=[0], time=2, scores=[2, 1], user=7),
        ),
        (IMPRESSION | {"impression_id": "p"}, Impression([1, 2], id="p")),
        (CLICK | {"item_id": "sku", "w": {"int": 5}}, Click("p", item="sku", weight=5)),
        ({"type": "forget", "user_id": "ann"}, Forget(user="ann")),
        ({"type": "item", "itemId": 3, "x": None}, Item(None, id=3)),
    ],
)
def test_a_field_under_another_name(given, event):
    assert decoded(given) == decoded(given, "@") == event


@pytest.mark.parametrize(
    ("event", "others"),
    [
        (LABELED, {"height": 1, "eight": 8, "ip": "a", "ids": [], "w": "west", "user_id": 1}),
        (LABELED, {"wieght": None, "timestamp": 1, "score": 2, "": 0}),
        (IMPRESSION, {"revision": 4, "items": [], "item": 1, "tier": 1, "stores": [], "users": 2}),
        (IMPRESSION, {"clicks": 3, "score": 0.5, "timestamp": "noon", "user_id": ""}),
        (CLICK | {"position": 0}, {"item_id": 1.5, "itme": 1}),
        (PAIR | {"similar": True}, {"distances": [1]}),
    ],
)
def test_other_fields_stay_ignored(event, others):
    assert decoded(event | others) == decoded(event)


def test_a_weight_as_text_is_not_ignored_under_another_name():
    assert decoded(LABELED | {"w": "5"}) == decoded(LABELED | {"weight": "5"}) != decoded(LABELED)


@pytest.mark.parametrize(
    ("event", "name", "field"),
    [
        *((LABELED, name, "weight") for name in ("wieght", "weigt", "weights", "weighr", "Weight")),
        (IMPRESSION, "cliked", "clicked"),
        (IMPRESSION, "tiem", "time"),
        (IMPRESSION, "querykey", "query_key"),
        (CLICK, "postion", "position"),
        ({"type": "impression"}, "result", "results"),
    ],
)
def test_a_misspelling_is_refused(event, name, field):
    with pytest.raises(InputError, match=f"no field '{name}': did you mean '{field}'"):
        decoded(event | {name: 1})


@pytest.mark.parametrize("field", ["x", "y", "id", "other"])
@pytest.mark.parametrize("depth", [64, 100_000])
def test_no_field_may_nest_too_deeply(field, depth):
    deep = b'{"%b": %b' % (field.encode(), b"[" * depth + b"]" * depth)
    with pytest.raises(InputError, match="nested too deeply"):
        decode_event(deep + b", " + json.dumps(LABELED).encode()[1:])


def test_the_docs_list_every_other_name():
    page = (Path(__file__).parents[2] / "docs" / "formats.md").read_text("utf-8")
    names = {name for some in (ALIASES | ID_ALIASES).values() for name in some}
    assert names <= set(re.findall(r"`([@\w]+)`", page))


def test_the_version():
    assert streamdml("--version") == f"streamdml {version('streamdml')}\n"
