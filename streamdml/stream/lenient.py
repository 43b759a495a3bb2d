"""Events that are not in the usual form: with other names, Avro's unions or decimals as text."""

import contextlib
import re
from typing import Any, cast, get_args

import msgspec

from streamdml.base.model.events import Event, JsonEvent
from streamdml.errors import InputError, brief
from streamdml.stream.aliases import known_fields
from streamdml.stream.unions import branch_of, unwrapped

CATEGORIES = "$categories"

_KINDS = {kind.__struct_config__.tag: kind for kind in get_args(JsonEvent)}
_POINTS = {"x", "a", "b", "anchor", "near", "far", "query", "item", "scores"}
_ARRAYS = {"points", "results", "clicked", "differs_from", "teams"}
_is_fraction = re.compile(r"-?(0|[1-9][0-9]*)\.[0-9]+([eE][-+]?[0-9]+)?").fullmatch


def read_leniently(given: Any, has_fractions: bool) -> Event:
    """Return the event that parsed JSON stands for, or else say what is wrong with it."""
    if not isinstance(given, dict) or "type" not in given:
        raise InputError('an event is a JSON object with a "type", such as "labeled"')
    if not is_event(given):
        raise InputError(f"event type {brief(given['type'])} is not one of {', '.join(_KINDS)}")
    tag, kind = given["type"], _KINDS[given["type"]]
    fields = known_fields(tag, kind.__struct_fields__, given)
    if not has_fractions:
        with contextlib.suppress(msgspec.ValidationError, UnicodeError):
            return cast(Event, msgspec.convert(fields, kind))
    fields = {name: _field(tag, name, value) for name, value in fields.items()}
    # msgspec checks only the shape, as the learner can say more of a bad value.
    shape: Any = {n: v if n in _ARRAYS and type(v) is not list else [] for n, v in fields.items()}
    try:
        msgspec.convert(shape, kind)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise InputError(f"not a valid {tag} event: {error}") from None
    return cast(Event, kind(**fields))


def is_event(record: Any) -> bool:
    """Tell whether a record has the `type` of one of our events."""
    return isinstance(record, dict) and type(tag := record.get("type")) is str and tag in _KINDS


def _field(tag: str, name: str, value: Any) -> Any:
    if name in _POINTS and (tag, name) != ("click", "item"):
        return _point(value)
    value = unwrapped(value)
    is_points = name in ("points", "results") and type(value) is list
    return list(map(_point, value)) if is_points else value


def _point(point: Any) -> Any:
    """Return a point with plain values. {"int": 3} is a point itself, and not a union."""
    if (branch := branch_of(point)) and type(point[branch]) in (list, dict):
        point = point if branch_of(point[branch]) else point[branch]  # A feature may be "map".
    if type(point) is list:
        return [_value(each) if type(each) in (str, dict) else each for each in point]
    if type(point) is not dict:
        return point
    declared = point[CATEGORIES] if type(point.get(CATEGORIES)) is dict else ()
    for name, value in point.items():
        if type(value) in (str, dict) and name != CATEGORIES:
            point[name] = unwrapped(value) if name in declared else _value(value)
    return point


def _value(value: Any) -> Any:
    value = unwrapped(value)
    return float(value) if type(value) is str and _is_fraction(value) else value
