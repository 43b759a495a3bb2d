"""Events as JSON: decoding, encoding, and the key of each in a topic."""

import base64
import json
import math
from collections.abc import Mapping
from typing import Any

import msgspec
import numpy as np

from streamdml.base.categories import Encoding
from streamdml.base.limits import DEEPEST_EVENT, LARGEST_EVENT, MOST_POINTS, require_within
from streamdml.base.model.events import (
    Chunklet,
    Click,
    Event,
    Forget,
    Impression,
    Item,
    JsonEvent,
    Label,
    Labeled,
    Pair,
    Predict,
    Rating,
    Triplet,
    Unlabeled,
)
from streamdml.base.storage.keys import is_savable, key_from_json
from streamdml.base.validation.nesting import require_shallow
from streamdml.base.validation.values import is_missing
from streamdml.errors import InputError, brief
from streamdml.stream.lenient import CATEGORIES as CATEGORIES
from streamdml.stream.lenient import read_leniently

_BRACE, _DIGITS = ord("{"), b"0123456789+-eE"
_DECODER = msgspec.json.Decoder(JsonEvent)


def decode_event(data: bytes | None) -> Event:
    """Read one event, with its points as dicts or vectors."""
    if not data:
        raise InputError("a tombstone holds no event" if data is None else "the record is empty")
    if len(data) > LARGEST_EVENT:
        raise InputError(f"{len(data):,} bytes are over the limit of {LARGEST_EVENT:,} an event")
    # Without its digits, a fraction in quotes is ".". Only an object can hide one from the decoder.
    has_fractions = data.find(_BRACE, 1) > 0 and data.translate(None, _DIGITS).find(b'"."') > 0
    try:  # The decoder's types allow no deep nesting.
        event: Event | None = None if has_fractions else _DECODER.decode(data)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        event = None
    if event is None:
        event = read_leniently(parsed_json(data), has_fractions)
    if event.weight is None:
        event.weight = 1.0
    match event:
        case Labeled():
            event.x, event.y, event.id = _point(event.x), _key(event.y), _key(event.id)
        case Predict():
            event.x, event.id = _point(event.x), _key(event.id)
            event.prediction = _key(event.prediction)
        case Label():
            event.y, event.id = _key(event.y), _key(event.id)
        case Pair():
            event.a, event.b = _point(event.a), _point(event.b)
        case Unlabeled():
            event.x = _point(event.x)
        case Triplet():
            event.anchor, event.near, event.far = map(_point, (event.anchor, event.near, event.far))
        case Chunklet():
            require_within(len(event.points), MOST_POINTS, "points in an event")
            require_within(len(event.differs_from or ()), MOST_POINTS, "groups in an event")
            event.points, event.group = list(map(_point, event.points)), _key(event.group)
            event.differs_from = list(map(_key, event.differs_from or ()))
        case Forget():
            event.id, event.user = _key(event.id), _key(event.user)
        case Impression():
            require_within(len(event.results), MOST_POINTS, "points in an event")
            event.query = decoded_query(event.query)
            event.results = list(map(_point_or_id, event.results))
            event.scores = _point(event.scores) if isinstance(event.scores, dict) else event.scores
            event.id, event.user, event.query_key = map(
                _key, (event.id, event.user, event.query_key)
            )
        case Click():
            event.impression = _key(event.impression)
        case Rating():
            event.query, event.item = _point_or_id(event.query), _point_or_id(event.item)
            event.query_key = _key(event.query_key)
        case Item():
            event.x = None if event.x is None else _point(event.x)
    return event


def decoded_query(query: Any) -> Any:
    """Read a query or a result: a point, an item's id, or None."""
    return None if query is None else _point_or_id(query)


def partition_key(event: Event) -> bytes | None:
    """Return an event's record key. Events that must keep their order have the same one."""
    match event:
        case Chunklet() if event.group is not None:
            return ascii(event.group)[:200].encode()
        case Click():
            return str(event.impression).encode(errors="replace")
    return None if event.id is None else str(event.id).encode(errors="replace")


def encode_event(event: Mapping[str, Any]) -> bytes:
    """Write an event's fields as JSON. A float32 array goes as `$f32`, a quarter of the size."""
    try:
        data = _ENCODER.encode(event)
    except (TypeError, ValueError, OverflowError, RecursionError) as error:
        raise InputError(f"cannot be written as JSON: {error}") from None
    # msgspec writes infinity as null, which would pass for a missing value.
    if b"null" in data and _holds_infinity(event):
        raise InputError("a number is infinite")
    return data


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray) and value.dtype == np.float32:
        if value.ndim == 1:
            return {"$f32": base64.b64encode(value.astype("<f4").tobytes()).decode()}
        if value.ndim == 2:
            return list(value)
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if hasattr(value, "items"):
        return dict(value.items())
    if is_missing(value):
        return None
    raise TypeError(f"it holds {brief(value)}")


_ENCODER = msgspec.json.Encoder(enc_hook=_plain, decimal_format="number")


def _holds_infinity(value: Any) -> bool:
    if isinstance(value, float | np.floating):
        return math.isinf(value)
    if isinstance(value, np.ndarray):
        return _holds_infinity(value.tolist())
    if hasattr(value, "items"):
        return any(_holds_infinity(part) for _, part in value.items())
    return isinstance(value, list | tuple) and any(map(_holds_infinity, value))


def parsed_json(data: bytes) -> Any:
    """Parse JSON with the NaN and Infinity that Python writes, or else say what is wrong."""
    require_shallow(data, DEEPEST_EVENT)
    try:
        return msgspec.json.decode(data)
    except (msgspec.DecodeError, UnicodeDecodeError):
        pass
    try:
        return json.loads(data.decode())
    except UnicodeDecodeError:
        raise InputError("not UTF-8 text") from None
    except json.JSONDecodeError as error:
        raise InputError(f"not valid JSON: {error.msg} (character {error.pos + 1})") from None
    except ValueError:
        raise InputError("an integer has too many digits") from None


def _point(point: Any) -> Any:
    if type(point) is list:
        return point
    if type(point) is not dict:
        raise InputError(f"a point is an object or an array of numbers, not {brief(point)}")
    if CATEGORIES in point:
        return Encoding.from_json(point.pop(CATEGORIES)).applied(point)
    if "$f32" not in point:
        return point
    try:
        return np.frombuffer(msgspec.convert(point["$f32"], bytes), "<f4")
    except (msgspec.ValidationError, ValueError):
        raise InputError('"$f32" must be the base64 of little-endian 4-byte floats') from None


def _point_or_id(point: Any) -> Any:
    return point if type(point) in (str, int) else _point(point)


def _key(value: Any) -> Any:
    """Return a label or a name, provided that it could be saved."""
    if value is None or type(value) is str or type(value) is int:
        return value
    key = key_from_json(value)
    if not is_savable(key):
        raise InputError(f"{brief(value)} cannot be a label, an id or a group")
    return key
