"""Saving and loading: the file container, its versions, and writing files safely."""

from streamdml.base.storage.compact import compacted, expanded
from streamdml.base.storage.container import Format
from streamdml.base.storage.keys import (
    Unsavable,
    id_digest,
    key_digest,
    key_from_json,
    key_to_json,
    keys_to_json,
    other_spelling,
)
from streamdml.base.storage.state import Rows, State, typed

__all__ = [
    "Format",
    "Rows",
    "State",
    "Unsavable",
    "compacted",
    "expanded",
    "id_digest",
    "key_digest",
    "key_from_json",
    "key_to_json",
    "keys_to_json",
    "other_spelling",
    "typed",
]
