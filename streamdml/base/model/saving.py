"""A model's whole saved state, which has its name and options beside what it has learned."""

import copy
import pkgutil
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from streamdml.base.metric import Metric
from streamdml.base.model.protocol import Model, name_of
from streamdml.base.storage import Format, State, Unsavable
from streamdml.base.storage.disk import FilePath
from streamdml.errors import FormatError, InputError, brief

AnyModel = TypeVar("AnyModel", bound=Model)


def with_options(state: State, name: str, options: dict[str, Any]) -> State:
    """Add a learner's name and options: as JSON, but for `init`, which is its file's bytes."""
    options, arrays = dict(options), dict(state.arrays)
    if (init := options.pop("init", None)) is not None:
        try:
            arrays["init"] = np.frombuffer(init.to_bytes(), np.uint8)
        except InputError as error:
            options["init"] = Unsavable(init, str(error))
    return State(state.values | {"learner": name, "options": options}, arrays)


def saved_options(state: State) -> dict[str, Any]:
    """Return the options that `with_options` added."""
    options = {
        name: value.value if isinstance(value, Unsavable) else value
        for name, value in state.values["options"].items()
    }
    if "init" in state.arrays:
        options["init"] = Metric.from_bytes(state.arrays["init"].tobytes())
    return options


def whole_state(model: Model) -> State:
    return with_options(model.saved_state(), name_of(model), model.settings())


def restored(kind: Callable[..., AnyModel], state: State) -> AnyModel:
    """Return a learner of this class, from what `whole_state` returned."""
    learner = kind(**saved_options(state))
    learner.restore_state(state)
    return learner


def save(model: Model, path: FilePath) -> None:
    """Write a model's state, once a copy has shown that it can be restored."""
    copy.copy(model)
    model.traits.format.write(path, whole_state(model))


def load(kind: type[AnyModel], format: Format, path: FilePath) -> AnyModel:
    if Path(path).is_dir():  # The one call upwards: only the engine can replay a service's log.
        model = pkgutil.resolve_name("streamdml.stream.folder:model_in")(path)
        if not isinstance(model, kind):
            raise FormatError(f"{path} holds a {name_of(model)}, not a {kind.__name__}")
        return model
    with format.unpack(format.read(path), str(path)) as state:
        if (name := state.values["learner"]) != kind.__name__:
            raise FormatError(f"{path} holds a saved {brief(name)}, not {kind.__name__!r}")
        return restored(kind, state)
