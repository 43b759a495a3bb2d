"""The pickles of `OnlineDANN` and of the transformers, which once held their attributes."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np

from streamdml.base.categories import Indicator
from streamdml.base.storage import Format, State
from streamdml.base.storage.saved import state_of
from streamdml.compiled.layout import COLUMN_ROWS
from streamdml.online.core import Core

Window = SimpleNamespace  # Pickles name this class, of which only the labels are needed.

_DANN_OPTIONS = (
    "n_neighbors",
    "window_size",
    "neighborhood_size",
    "epsilon",
    "shrinkage",
    "diagonal",
)
_LEARNED = {"_features", "_window", "_seen", "_rescale_at", "_raw", "_codes", "_center", "_scales"}
_LEARNED |= {"_points", "_columns", "_gamma", "_seed", "_frequencies", "_phases", "_rows", "_rare"}
_LEARNED |= {"_weight", "_waiting", "_mean", "_root", "_components"}


def dann_pickle(old: Any, assemble: Callable[[Any], Core], format: Format) -> Any:
    """Learn the window's rows again, and keep the units that they were scaled by."""
    if "_features" not in old:
        return old
    options = {name: old[name] for name in _DANN_OPTIONS}
    core, labels = assemble(SimpleNamespace(**options)), old["_window"].labels
    core.set_features(old["_features"])
    for label in labels:
        core.head.add(label, None)
    for slot in (
        np.arange(max(old["_seen"] - old["window_size"], 0), old["_seen"]) % old["window_size"]
    ):
        core.learn_row(old["_raw"][slot].tobytes(), labels[old["_codes"][slot]], 1.0, None)
    state = state_of(core)
    if old["_raw"].size:
        state.arrays["index.units"] = np.array([old["_center"], np.fmin(old["_scales"], 1e150)])
    return _pickled(old, state, options, format)


def transformer_pickle(old: Any, format: Format) -> Any:
    if "_features" not in old:
        return old
    features = old["_features"]
    state = State({"features": features.to_json()}, {})
    options = {name: old.get(name) for name in ("n_components", "prefix")}
    if "_phases" in old:
        state.values.update(gamma=old["_gamma"], seed=old["_seed"])
        return _pickled(old, state, options | {"gamma": old["gamma"], "seed": old["seed"]}, format)
    waiting = np.full((len(old["_waiting"]), features.width), np.nan)
    for line, row in zip(waiting, old["_waiting"], strict=True):
        line[: len(row)] = row
    uses = [
        old.get("_rare", {}).get(n, 2) if type(n) is Indicator else np.inf for n in features.columns
    ]
    state.values.update(rows=old["_rows"], weight=old["_weight"])
    state.arrays.update({name: old[f"_{name}"] for name in ("mean", "root", "components")})
    state.arrays.update(waiting=waiting, uses=np.array(uses, np.float64))
    state.arrays["columns"] = np.zeros((COLUMN_ROWS, features.width))
    return _pickled(old, state, options | {"half_life": old["half_life"]}, format)


def _pickled(old: Any, state: State, options: dict[str, Any], format: Format) -> Any:
    others = {name: value for name, value in old.items() if name not in _LEARNED}
    return format.pickled(State(state.values | {"options": options}, state.arrays), others)
