"""Declaring what is saved. One pair of functions then saves and restores any part of any model."""

from collections.abc import Callable, Mapping
from typing import Any, ClassVar, NamedTuple

import msgspec
import numpy as np

from streamdml.base.storage import keys
from streamdml.base.storage.state import State, typed


class Array:
    """The form of an array, which is checked on loading because compiled loops check no bounds.

    Each length is a number, None for any, or a name that has one value in the whole state. An
    `optional` array may be None. Where an array has spare room, `used` takes from its owner the
    part that is worth saving.
    """

    def __init__(
        self,
        *shape: int | str | None,
        dtype: Any = np.float64,
        optional: bool = False,
        used: Callable[[Any], Any] | None = None,
    ) -> None:
        self.shape, self.dtype, self.optional, self.used = shape, np.dtype(dtype), optional, used

    def checked(self, arrays: Mapping[str, Any], key: str, lengths: dict[str, int]) -> Any:
        if self.optional and key not in arrays:
            return None
        array = arrays[key]
        wanted = tuple(
            lengths.setdefault(own, found)
            if isinstance(own, str)
            else found
            if own is None
            else own
            for own, found in zip(self.shape, (*array.shape, *[-1] * len(self.shape)), strict=False)
        )
        if (array.shape, array.dtype) != (wanted, self.dtype):
            raise ValueError(f"{key} is {array.dtype}{array.shape}, not {self.dtype}{wanted}")
        return array


class Codec(NamedTuple):
    """The form of a value that is turned into JSON, and back, by functions of its own."""

    to_json: Callable[[Any], Any]
    from_json: Callable[[Any], Any]


KEYS = Codec(keys.keys_to_json, lambda saved: list(map(keys.key_from_json, saved)))
IDS = Codec(keys.ids_to_json, keys.ids_from_json)


class Saved:
    """A part of a model, which declares its state.

    `saved` maps the names of attributes to their forms, and adds to that of the base classes. A
    form is an `Array`, a `Codec`, a type that msgspec converts, or `Saved` for a part that the
    constructor makes or leaves None. A name is stored without its leading underscore, so renaming
    an attribute changes the format.
    """

    saved: ClassVar[Mapping[str, Any]] = {}
    has_own_lengths = False  # The names of its arrays' lengths mean other things outside it.

    def saving(self) -> None:
        """Bring what is saved into its one form, with no effect on any result."""

    def restored(self) -> None:
        """Check what was loaded, raising `ValueError`, and rebuild whatever follows from it."""


def state_of(part: Saved, prefix: str = "") -> State:
    """Return all that a part declares. The arrays are its live ones."""
    state = State({}, {})
    part.saving()
    for name, key, form in _declared(type(part)):
        value = getattr(part, name)
        if form is Saved:
            if value is not None:
                state.values[key], arrays = state_of(value, f"{prefix}{key}.")
                state.arrays.update(arrays)
        elif isinstance(form, Array):
            if value is not None:
                state.arrays[prefix + key] = form.used(part) if form.used else value
        else:
            state.values[key] = (form.to_json if type(form) is Codec else _plain)(value)
    return state


def restore(part: Saved, state: State) -> None:
    """Give a new part what `state_of` returned. It takes the arrays over."""
    _restore(part, *state, "", {})


def _restore(
    part: Saved, values: Any, arrays: Mapping[str, Any], prefix: str, lengths: dict[str, int]
) -> None:
    lengths = {} if part.has_own_lengths else lengths
    for name, key, form in _declared(type(part)):
        if form is Saved:
            if (inner := getattr(part, name)) is not None:
                _restore(inner, values[key], arrays, f"{prefix}{key}.", lengths)
        elif isinstance(form, Array):
            setattr(part, name, form.checked(arrays, prefix + key, lengths))
        elif type(form) is Codec:
            setattr(part, name, form.from_json(values[key]))
        else:
            setattr(part, name, typed(values[key], form))
    part.restored()


def _declared(kind: type) -> list[tuple[str, str, Any]]:
    forms = {n: f for base in kind.__mro__[::-1] for n, f in vars(base).get("saved", {}).items()}
    return [(name, name.removeprefix("_"), form) for name, form in forms.items()]


def _plain(value: Any) -> Any:
    return msgspec.to_builtins(value, enc_hook=np.generic.item)
