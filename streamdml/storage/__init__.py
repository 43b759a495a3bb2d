"""Saving and loading: the file container, its versions, and writing files safely."""

from streamdml.storage.container import Format
from streamdml.storage.keys import (
    Unsavable,
    key_digest,
    key_from_json,
    key_to_json,
    keys_to_json,
    stored_key,
)
from streamdml.storage.state import State, grown, matching, typed

__all__ = [
    "Format",
    "State",
    "Unsavable",
    "grown",
    "key_digest",
    "key_from_json",
    "key_to_json",
    "keys_to_json",
    "matching",
    "stored_key",
    "typed",
]
