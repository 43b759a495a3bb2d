"""Sharing and merging for the online learners."""

from collections.abc import Sequence

import numpy as np

from streamdml.compiled import scaling
from streamdml.compiled.layout import Column
from streamdml.merging import guests, rca
from streamdml.merging.average import mean_map, pooled_columns
from streamdml.merging.share import Share, all_features
from streamdml.online import space
from streamdml.online.base import OnlineLearner
from streamdml.online.rca import OnlineRCA
from streamdml.online.stepwise import StepwiseLearner
from streamdml.validation.values import Floats

_LARGEST_RATE_SCALE = 2.5


def share_of(learner: OnlineLearner) -> Share:
    share = Share(learner._features, {"events": learner._events}, {})
    share.arrays["columns"] = learner._baseline_arrays.columns.copy()
    guests.add_sample(learner, share)
    if isinstance(learner, OnlineRCA):
        rca.add_statistics(learner, share)
    else:
        maps = {"served": learner, **_stepwise(learner)}
        for name, member in maps.items():
            share.arrays[name] = _latest_map(member)
        # As in `StepwiseLearner._rescale`, what these have learned holds on scaled features.
        moving = {id(each._arrays) for each in _stepwise(learner).values() if each.init is None}
        share.values["scaled"] = [name for name in maps if id(maps[name]._arrays) in moving]
    return share


def merge(blank: OnlineLearner, shares: Sequence[Share]) -> None:
    """Make a learner that has learned nothing serve the metric of them all."""
    _pool_features(blank, shares, exact=isinstance(blank, OnlineRCA))
    if isinstance(blank, OnlineRCA):
        rca.merge_statistics(blank, shares)
    else:
        blank._restart(_mean(blank, shares, "served"))
    blank._events = sum(share.values["events"] for share in shares)


def take_back(learners: Sequence[OnlineLearner], shares: Sequence[Share]) -> None:
    """Let each carry on from the average. RCA never does: its sums must count each point once."""
    means: dict[tuple[str, tuple[object, ...]], Floats] = {}
    for learner in learners:
        if isinstance(learner, OnlineRCA):
            continue
        _pool_features(learner, shares, exact=False)
        for name, member in _stepwise(learner).items():
            key = name, learner._features.columns
            if key not in means:
                means[key] = _mean(member, shares, name)
            member._replace_map(means[key])
        for each in guests.members(learner).values():
            space.remap(each._arrays)


def hasten(learner: OnlineLearner, shares: Sequence[Share]) -> None:
    """Each of P learners takes 1/P of the steps, at a rate that has fallen √P times less. Steps of
    √P times the length make up for that, and the average takes out their extra noise.
    """
    weights = np.array([share.weight for share in shares])
    learners = weights.sum() ** 2 / np.square(weights).sum()
    for member in _stepwise(learner).values():
        member._learning_rate_scale = min(float(np.sqrt(learners)), _LARGEST_RATE_SCALE)


def _latest_map(learner: OnlineLearner) -> Floats:
    """With the gathered steps, which `take_back` drops. In a quiet round they are all there is."""
    arrays = learner._arrays
    return space.stepped(arrays) if space.has_gathered(arrays) else learner._components.copy()


def _stepwise(learner: OnlineLearner) -> dict[str, StepwiseLearner]:
    members = guests.members(learner).items()
    return {name: member for name, member in members if isinstance(member, StepwiseLearner)}


def _pool_features(learner: OnlineLearner, shares: Sequence[Share], *, exact: bool) -> None:
    learner._adopt(all_features(learner._features, shares))
    pooled = pooled_columns(shares, learner._features, exact=exact)
    known = pooled[Column.COUNT] > 0
    for member in guests.members(learner).values():
        member._arrays.columns[:, known] = pooled[:, known]
        scaling.update_columns(member._arrays.columns)


def _mean(learner: OnlineLearner, shares: Sequence[Share], name: str) -> Floats:
    features, scales = learner._features, learner._arrays.columns[Column.SCALE]
    maps = [share.table(name, features) for share in shares]
    for place, share in enumerate(shares):
        if len(shares) > 1 and name in share.values["scaled"]:
            maps[place] = maps[place] * (share.table("columns", features)[Column.SCALE] / scales)
    weights = [share.weight for share in shares]
    return mean_map(maps, weights, scales, len(learner._arrays.components))
