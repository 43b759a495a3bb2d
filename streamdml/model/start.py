"""The metric that a learner starts from: its option `init`."""

from typing import Any

import numpy as np

from streamdml.errors import InputError, brief
from streamdml.metric import Metric
from streamdml.storage import State


def require_metric(init: Any) -> None:
    if not (init is None or isinstance(init, Metric)):
        raise InputError(f"init must be a Metric, as from Metric.load, not {brief(init)}")


def add_options(state: State, options: dict[str, Any]) -> None:
    """Save a learner's options as JSON, but for `init`, which goes as the bytes of its file."""
    state.values["options"] = {name: value for name, value in options.items() if name != "init"}
    if options["init"] is not None:
        state.arrays["init"] = np.frombuffer(options["init"].to_bytes(), np.uint8)


def saved_options(state: State) -> dict[str, Any]:
    init = Metric.from_bytes(state.arrays["init"].tobytes()) if "init" in state.arrays else None
    return dict(**state.values["options"], init=init)
