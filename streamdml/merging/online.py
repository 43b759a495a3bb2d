"""Sharing and merging for the online learners."""

from collections.abc import Sequence

from streamdml.compiled.layout import Column
from streamdml.merging import guests, rca
from streamdml.merging.average import mean_map, pooled_columns
from streamdml.merging.share import Share, all_features
from streamdml.online import space
from streamdml.online.base import OnlineLearner
from streamdml.online.rca import OnlineRCA
from streamdml.online.stepwise import StepwiseLearner
from streamdml.values import Floats


def share_of(learner: OnlineLearner) -> Share:
    share = Share(learner._features, {"events": learner._events}, {})
    share.arrays["columns"] = learner._baseline_arrays.columns.copy()
    guests.add_sample(learner, share)
    if isinstance(learner, OnlineRCA):
        rca.add_statistics(learner, share)
    else:
        for name, member in ({"served": learner} | _stepwise(learner)).items():
            share.arrays[name] = member._arrays.components.copy()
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
            member._arrays.components[:] = means[key]
            member._arrays.tilt[:] = 0  # It was a gradient by the old L.
        for member in guests.members(learner).values():
            space.remap(member._arrays)


def _stepwise(learner: OnlineLearner) -> dict[str, OnlineLearner]:
    members = guests.members(learner).items()
    return {name: member for name, member in members if isinstance(member, StepwiseLearner)}


def _pool_features(learner: OnlineLearner, shares: Sequence[Share], *, exact: bool) -> None:
    learner._adopt(all_features(learner._features, shares))
    pooled = pooled_columns(shares, learner._features, exact=exact)
    known = pooled[Column.COUNT] > 0
    for member in guests.members(learner).values():
        member._arrays.columns[:, known] = pooled[:, known]
        space.update_columns(member._arrays)


def _mean(learner: OnlineLearner, shares: Sequence[Share], name: str) -> Floats:
    arrays = learner._arrays
    maps = [share.table(name, learner._features) for share in shares]
    weights = [share.weight for share in shares]
    return mean_map(maps, weights, arrays.columns[Column.SCALE], len(arrays.components))
