"""The learners by name. Nothing else above them knows their classes."""

import inspect
from collections.abc import Mapping
from typing import Any

from streamdml.base.model.protocol import Model, name_of
from streamdml.base.model.saving import restored
from streamdml.base.storage import State
from streamdml.base.storage.disk import FilePath
from streamdml.base.validation.options import chosen, made
from streamdml.errors import InputError
from streamdml.online.auto import AutoMetric
from streamdml.online.format import FORMAT
from streamdml.online.itml import OnlineITML
from streamdml.online.lmnn import OnlineLMNN
from streamdml.online.nca import OnlineNCA
from streamdml.online.rca import OnlineRCA
from streamdml.online.regressor import MetricRegressor
from streamdml.online.sparse_metric import SparseMetric
from streamdml.search import FeedbackRanker, HybridRanker

LEARNERS: dict[str, type[Model]] = {
    "auto": AutoMetric,
    "itml": OnlineITML,
    "lmnn": OnlineLMNN,
    "nca": OnlineNCA,
    "rca": OnlineRCA,
    "regressor": MetricRegressor,
    "sparse": SparseMetric,
    "feedback": FeedbackRanker,
    "hybrid": HybridRanker,
}

# Options that have options of their own, as in `solver__max_iter`.
_PARTS = ("solver", "drift_detector")


def default_options(name: str) -> dict[str, Any]:
    """Return the options of the learner that `--learner` calls `name`, with their defaults."""
    parameters = inspect.signature(chosen(LEARNERS, name, "learner")).parameters
    return {option: parameter.default for option, parameter in parameters.items()}


def make_model(name: str, options: Mapping[str, Any]) -> Model:
    """Return the model of a new learner, from its name and options as flags give them."""
    defaults, own = default_options(name), dict(options)
    for part in _PARTS:
        names = [option for option in options if option.startswith(f"{part}__")]
        if names and part in defaults:
            if (kind := own.get(part, defaults[part])) is None:
                raise InputError(f"{names[0]} is set, but there is no {part}")
            given = {option.removeprefix(f"{part}__"): own.pop(option) for option in names}
            own[part] = {"name": str(kind), "options": given}
    return made(chosen(LEARNERS, name, "learner"), own)


def require_listed(model: Model) -> None:
    """Refuse a model that `restore_model` could not make again."""
    if type(model) not in LEARNERS.values():
        known = ", ".join(kind.__name__ for kind in LEARNERS.values())
        raise InputError(f"a checkpoint holds one of {known}, not {name_of(model)}")


def restore_model(state: State, source: str) -> Model:
    """Return the model that a checkpoint holds. Its state has a format version of its own."""
    kind = {kind.__name__: kind for kind in LEARNERS.values()}[state.values["learner"]]
    return restored(kind, kind.traits.format.migrated(state, source))


def saved_learner(path: FilePath) -> Model:
    """Return the online learner that a file holds, whatever its class."""
    with FORMAT.unpack(FORMAT.read(path), str(path)) as state:
        return restore_model(FORMAT.versioned(state), str(path))
