"""Saving and loading: the file container, its versions, and writing files safely."""

from streamdml.storage.container import (
    Format,
    Savable,
    State,
    key_from_json,
    key_to_json,
    matching,
    typed,
)

__all__ = ["Format", "Savable", "State", "key_from_json", "key_to_json", "matching", "typed"]
