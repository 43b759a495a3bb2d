"""Averaging over a group's learners: of their maps, and of what they know of each feature."""

from collections.abc import Sequence

import numpy as np

from streamdml.base.features import Features
from streamdml.base.model.average import mean_map
from streamdml.base.model.summary import ModelSummary
from streamdml.compiled import scaling
from streamdml.compiled.layout import FIRST_MOVES, Column, Floats

_NEVER_POOLED = [Column.RUN, Column.STEP, Column.USUAL_STEP, Column.TAIL_SQUARES, Column.TAIL_AT]
_OF_OWN_SEQUENCE = [Column.LAST, *range(Column.FIRST, Column.FIRST + FIRST_MOVES)]


def pool_columns(
    columns: Floats, features: Features, summaries: Sequence[ModelSummary], *, exact: bool
) -> None:
    """Give a learner's `columns` the pooled statistics of its features.

    Unless `exact`, the learners may have adopted earlier poolings, and so their counts overlap.
    """
    each = np.array([summary.aligned("columns", features) for summary in summaries])
    if not exact:
        # Moments from before a feature restarted must not mix with those from after.
        restarts = each[:, Column.RESTARTS]
        wanted = np.where(columns[Column.COUNT] > 0, columns[Column.RESTARTS], restarts.max(axis=0))
        each *= (restarts == wanted)[:, None]
    pooled = _pooled_columns(each, [1.0 if exact else s.weight for s in summaries], exact=exact)
    is_taken = np.tile(pooled[Column.COUNT] > 0, (len(columns), 1))
    is_taken[_OF_OWN_SEQUENCE] &= columns[Column.MOVES] < FIRST_MOVES
    is_taken[_NEVER_POOLED] = False
    np.copyto(columns, pooled, where=is_taken)
    scaling.update_columns(columns)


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


def mean_of(
    summaries: Sequence[ModelSummary],
    name: str | None,
    features: Features,
    scales: Floats,
    rank: int,
) -> Floats:
    """Return the mean of the summaries' maps of this name, or with None of their live maps."""
    maps = []
    for summary in summaries:
        maps.append(summary.aligned(own := name or summary.values["averaged"][0], features))
        if len(summaries) > 1 and own in summary.values["scaled"]:
            maps[-1] = maps[-1] * (summary.aligned("columns", features)[Column.SCALE] / scales)
    return mean_map(maps, [summary.weight for summary in summaries], scales, rank)
