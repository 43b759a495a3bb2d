"""Learners by name, for flags and configuration, and the engine for each."""

from collections.abc import Callable, Mapping
from typing import Any

from streamdml.auto.learner import AutoMetric
from streamdml.errors import InputError
from streamdml.model.counts import Counts
from streamdml.online.base import OnlineLearner
from streamdml.online.itml import OnlineITML
from streamdml.online.lmnn import OnlineLMNN
from streamdml.online.nca import OnlineNCA
from streamdml.online.rca import OnlineRCA
from streamdml.search import FeedbackRanker
from streamdml.stream.engine import Engine
from streamdml.stream.feedback import FeedbackEngine
from streamdml.validation.options import chosen, made

Learner = OnlineLearner | FeedbackRanker

LEARNERS: dict[str, type[Learner]] = {
    "auto": AutoMetric,
    "itml": OnlineITML,
    "lmnn": OnlineLMNN,
    "nca": OnlineNCA,
    "rca": OnlineRCA,
    "feedback": FeedbackRanker,
}


def make_learner(name: str, options: Mapping[str, Any]) -> Learner:
    """`solver__x` and `drift_detector__x` are options of those parts."""
    kind, own = chosen(LEARNERS, name, "learner"), dict(options)
    for part, default in (("solver", None), ("drift_detector", "adwin")):
        names = [option for option in options if option.startswith(f"{part}__")]
        if names and kind is AutoMetric:
            if own.get(part, default) is None:
                raise InputError(f"{names[0]} is set, but there is no {part}")
            given = {option.removeprefix(f"{part}__"): own.pop(option) for option in names}
            own[part] = {"name": str(own.get(part, default)), "options": given}
    return made(kind, own)


def make_engine(
    learner: Learner, on_reject: Callable[[Any, str], None], counts: Counts
) -> Engine | FeedbackEngine:
    if isinstance(learner, FeedbackRanker):
        return FeedbackEngine(learner, on_reject, counts)
    return Engine(learner, on_reject, counts)
