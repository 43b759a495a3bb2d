"""Learners by name, for flags and configuration."""

from collections.abc import Mapping
from typing import Any

from streamdml.auto.learner import AutoMetric
from streamdml.online.base import OnlineLearner
from streamdml.online.itml import OnlineITML
from streamdml.online.lmnn import OnlineLMNN
from streamdml.online.nca import OnlineNCA
from streamdml.online.rca import OnlineRCA
from streamdml.options import chosen, made

LEARNERS: dict[str, type[OnlineLearner]] = {
    "auto": AutoMetric,
    "itml": OnlineITML,
    "lmnn": OnlineLMNN,
    "nca": OnlineNCA,
    "rca": OnlineRCA,
}


def make_learner(name: str, options: Mapping[str, Any]) -> OnlineLearner:
    return made(chosen(LEARNERS, name, "learner"), options)
