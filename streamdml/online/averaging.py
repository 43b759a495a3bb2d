"""Averaging over a group's learners: of their maps, and of what they know of each feature."""

from collections.abc import Sequence

import numpy as np

from streamdml.base.features import Features
from streamdml.base.model.average import mean_map
from streamdml.base.model.summary import ModelSummary, Round, all_features
from streamdml.base.validation.values import Floats
from streamdml.compiled import scaling
from streamdml.compiled.layout import FIRST_MOVES, Column
from streamdml.online import space, wide
from streamdml.online.core import Core

_LARGEST_RATE_SCALE = 2.5
_NEVER_POOLED = [Column.RUN, Column.STEP, Column.USUAL_STEP, Column.TAIL_SQUARES, Column.TAIL_AT]
_OF_OWN_SEQUENCE = [Column.LAST, *range(Column.FIRST, Column.FIRST + FIRST_MOVES)]


def add_maps(core: Core, summary: ModelSummary) -> None:
    """Add to a summary the served map, and each map that the group averages."""
    averaged = _averaged(core)
    maps = {"served": core, **averaged}
    for name, member in maps.items():
        summary.arrays[name] = _latest_map(member)
    # As in `StepwiseCore._rescale`, what these have learned holds on scaled features.
    moving = {id(each.arrays) for each in averaged.values() if each.init is None}
    summary.values["averaged"] = list(averaged)
    summary.values["scaled"] = [name for name in maps if id(maps[name].arrays) in moving]


def serve_mean(core: Core, summaries: Sequence[ModelSummary]) -> None:
    """Make a core that has learned nothing serve the mean of the maps that the others serve."""
    pool_features(core, summaries, exact=False)
    core.restart(_mean(core, summaries, "served"))


def adopt_means(core: Core, round: Round) -> None:
    """Replace each map that is averaged with the group's mean of that map."""
    pool_features(core, round.changed, exact=False)
    for name, member in _averaged(core).items():
        key = name, core.features.columns, member.arrays.columns[Column.SCALE].tobytes()
        if key not in round.cache:
            round.cache[key] = _mean(member, round.changed, name)
        member.replace_map(round.cache[key])
        if len(member.arrays.wide):
            wide.cut_to_singles(member.arrays.components)
    for member in core.members.values():
        space.remap(member.arrays)


def scale_learning_rate(core: Core, summaries: Sequence[ModelSummary]) -> None:
    """Raise the learning rate of a learner that sees only its part of the stream.

    Each of P learners takes 1/P of the steps, at a rate that has fallen √P times less. Steps of √P
    times the length make up for that, and the average takes out their extra noise.
    """
    weights = np.array([summary.weight for summary in summaries])
    learners = weights.sum() ** 2 / np.square(weights).sum()
    for member in _averaged(core).values():
        member.learning_rate_scale = min(float(np.sqrt(learners)), _LARGEST_RATE_SCALE)


def pool_features(core: Core, summaries: Sequence[ModelSummary], *, exact: bool) -> None:
    """Give a core the group's features, and their pooled statistics.

    Unless `exact`, the learners may have adopted earlier poolings, and so their counts overlap.
    """
    core.adopt_features(all_features(core.features, summaries))
    each = np.array([_columns(summary, core.features) for summary in summaries])
    if not exact:
        # Moments from before a feature restarted must not mix with those from after.
        own, restarts = core.baseline_arrays.columns, each[:, Column.RESTARTS]
        wanted = np.where(own[Column.COUNT] > 0, own[Column.RESTARTS], restarts.max(axis=0))
        each *= (restarts == wanted)[:, None]
    pooled = _pooled_columns(each, [1.0 if exact else s.weight for s in summaries], exact=exact)
    for member in core.members.values():
        columns = member.arrays.columns
        is_taken = np.tile(pooled[Column.COUNT] > 0, (len(columns), 1))
        is_taken[_OF_OWN_SEQUENCE] &= columns[Column.MOVES] < FIRST_MOVES
        is_taken[_NEVER_POOLED] = False
        np.copyto(columns, pooled, where=is_taken)
        scaling.update_columns(columns)


def _columns(summary: ModelSummary, features: Features) -> Floats:
    """Return a summary's columns. A worker of another release may keep more or fewer rows."""
    table = summary.aligned("columns", features)[: space.COLUMN_ROWS]
    return np.pad(table, [(0, space.COLUMN_ROWS - len(table)), (0, 0)])


def _pooled_columns(each: Floats, summary_weights: list[float], *, exact: bool) -> Floats:
    """Pool the features' moments (Chan, Golub and LeVeque 1979)."""
    fullest = np.argmax(each[:, Column.MOVES], axis=0)
    pooled: Floats = np.ascontiguousarray(each[fullest, :, np.arange(each.shape[2])].T)
    for count, mean, variance in (
        (Column.COUNT, Column.MEAN, Column.VARIANCE),
        (Column.MOVES, Column.MOVE_MEAN, Column.MOVE_VARIANCE),
    ):
        weights = each[:, count] * np.array(summary_weights)[:, None]
        weights = weights / np.maximum(weights.sum(axis=0), 1e-300)
        offsets = each[:, mean] - pooled[mean]  # From one of them, so that a constant stays exact.
        shift = (weights * offsets).sum(axis=0)
        pooled[mean] += shift
        pooled[variance] = (weights * (each[:, variance] + np.square(offsets - shift))).sum(axis=0)
        pooled[count] = each[:, count].sum(axis=0) if exact else each[:, count].max(axis=0)
    pooled[Column.ACTIVE] = each[:, Column.ACTIVE].max(axis=0)
    return pooled


def _latest_map(core: Core) -> Floats:
    """Return L with its gathered steps, which `adopt_means` drops. A quiet round has no others."""
    has_waiting = space.has_gathered(core.arrays) or wide.has_waiting(core.arrays)
    return space.stepped(core.arrays) if has_waiting else core.components.copy()


def _averaged(core: Core) -> dict[str, Core]:
    return {name: member for name, member in core.members.items() if member.is_averaged}


def _mean(core: Core, summaries: Sequence[ModelSummary], name: str) -> Floats:
    features, scales = core.features, core.arrays.columns[Column.SCALE]
    # A candidate that rests would start from one that is awake.
    names = [name if name in s.arrays else s.values["averaged"][0] for s in summaries]
    maps = [summary.aligned(own, features) for summary, own in zip(summaries, names, strict=True)]
    for place, summary in enumerate(summaries):
        if len(summaries) > 1 and names[place] in summary.values["scaled"]:
            maps[place] = maps[place] * (
                summary.aligned("columns", features)[Column.SCALE] / scales
            )
    weights = [summary.weight for summary in summaries]
    return mean_map(maps, weights, scales, len(core.arrays.components))
