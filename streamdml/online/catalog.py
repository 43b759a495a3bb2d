"""Learners by name, for flags and configuration."""

import inspect
from collections.abc import Mapping
from typing import Any

from streamdml.errors import InputError, brief
from streamdml.online.base import OnlineLearner
from streamdml.online.itml import OnlineITML
from streamdml.online.lmnn import OnlineLMNN
from streamdml.online.nca import OnlineNCA
from streamdml.online.rca import OnlineRCA

LEARNERS: dict[str, type[OnlineLearner]] = {
    "itml": OnlineITML,
    "lmnn": OnlineLMNN,
    "nca": OnlineNCA,
    "rca": OnlineRCA,
}


def make_learner(name: str, options: Mapping[str, Any]) -> OnlineLearner:
    learner = LEARNERS.get(name.lower())
    if learner is None:
        raise InputError(f"there is no learner {brief(name)}: choose from {', '.join(LEARNERS)}")
    known = inspect.signature(learner).parameters
    for option in options:
        if option not in known:
            raise InputError(
                f"{learner.__name__} has no option {brief(option)}: it takes {', '.join(known)}"
            )
    return learner(**options)
