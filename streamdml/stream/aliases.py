"""The fields that an event's type does not have: other names, misspellings, and the rest."""

import contextlib
import functools
from typing import Any

from streamdml.base.validation.times import checked_time
from streamdml.errors import InputError, brief
from streamdml.stream.unions import unwrapped

# Each field's usual other names, the likeliest first. docs/formats.md lists them.
ALIASES = {
    "weight": ("w", "sample_weight", "sampleWeight"),
    "user": ("user_id", "userId", "userID", "userid"),
    "time": ("timestamp", "@timestamp", "ts", "event_time", "eventTime"),
    "scores": ("score",),
    "clicked": ("clicks",),
    "query_key": ("queryKey",),
    "group": ("group_id", "groupId"),
    "differs_from": ("differsFrom",),
    "item": ("item_id", "itemId"),
}
ID_ALIASES = {"impression": ("impression_id", "impressionId"), "item": ALIASES["item"]}

_LONGEST = 20  # No longer name is looked at, or cached.
_SLIP = 99  # A misspelling ranks after every alias.
# An event that has the one does not lack the other.
_EITHER = {"similar": "distance", "distance": "similar", "position": "item", "item": "position"}
# Each is one letter from a field's name, but is no slip.
_WORDS = {"clicker", "groups", "scopes", "scored", "scorer", "stores"}


def known_fields(tag: str, fields: tuple[str, ...], given: dict[str, Any]) -> dict[str, Any]:
    """Return those of an event's values that its type has `fields` for, under those names."""
    known, meanings = {}, []
    for name, value in given.items():
        if name in fields:
            known[name] = value
        elif name != "type" and len(name) < _LONGEST and (meaning := _meaning(tag, fields, name)):
            meanings.append(meaning)
    for rank, name, field in sorted(meanings):
        value, other = unwrapped(given[name]), _EITHER.get(field, field)
        if value is None or known.get(field) is not None or known.get(other) is not None:
            continue
        if rank == _SLIP:
            raise InputError(f"{tag} events have no field {brief(name)}: did you mean {field!r}?")
        if _fits(field, value):
            known[field] = value
    return known


@functools.lru_cache(1024)
def _meaning(tag: str, fields: tuple[str, ...], name: str) -> tuple[int, str, str] | None:
    """Return how unlikely a name is to stand for one of the fields, that name, and that field."""
    for field in fields:
        aliases = ID_ALIASES.get(tag, ()) if field == "id" else ALIASES.get(field, ())
        if name in aliases and (tag, field) != ("rating", "item"):  # There it is not optional.
            return aliases.index(name), name, field
    return next(((_SLIP, name, field) for field in fields if _is_slip(name.lower(), field)), None)


def _is_slip(name: str, field: str) -> bool:
    """Tell whether two letters of a field are swapped, or one is added, lost or changed.

    Another first letter makes another word, as in height. So does a change to a short name.
    """
    same = max(n for n in range(len(field) + 1) if name.startswith(field[:n]))
    if not same or len(field) < 4 or name in _WORDS:
        return False
    given, right = name[same:], field[same:]
    is_one_off = given[1:] in (right, right[1:]) or given == right[1:]
    return given == right[1::-1] + right[2:] or (len(field) > 4 and is_one_off)


def _fits(field: str, value: Any) -> bool:
    """Tell whether a value is of a field's kind. `"clicks": 3` is something else."""
    match field:
        case "weight":
            return type(value) in (int, float) or (type(value) is str and value[:1].isdigit())
        case "scores" | "clicked" | "differs_from":
            return type(value) is list
        case "time":
            with contextlib.suppress(InputError):
                return checked_time(value) is not None
            return False
    return type(value) in (str, int) and value != ""
