"""Each feature's running moments, which leave out outliers and start again after a change.

A move is a value unlike the one before. The scale comes from the moves alone: by its plain
variance a feature that is nearly always 0 would outweigh all others whenever it is not.
"""

import math

import numpy as np
from numpy.typing import NDArray

from streamdml.compiled import lanes
from streamdml.compiled.jit import entry, inlined, subroutine
from streamdml.compiled.lanes import Lanes
from streamdml.compiled.layout import FIRST_MOVES, Column, EmbeddingArrays, Floats, Scalar

# In scales from the mean of the moves.
REACH = 6.0  # A farther value counts toward the scale as if it were this far.
TAIL = 16.0  # A farther value is taken back out of the moments, unless such values recur.
OUTLIER = 64.0  # A farther value counts toward no moment.
_TAIL_PATIENCE = 1000  # values
_TAIL_SHARE = 0.02  # Of the variance. Less does no harm.
# A feature has changed when, for so many values in a row, it is out of reach or its steps are this
# many times longer or shorter than usual.
LONGEST_RUN = 32
STEP_RATIO = 6.0
_STEP_GAIN = 0.05  # the share by which one move changes STEP
_STEP_WARM_UP = 256
_LANES = 4


@inlined
def observe(columns: Floats, scalars: Floats, x: Floats) -> bool:
    """Count a point toward its features' statistics (Welford 1962). Tell if a scale has doubled."""
    doubled = False
    for j in range(0, len(x), _LANES):
        if not (j + _LANES <= len(x) and _observe_ordinary(columns, x, j)):
            doubled |= _observe_each(columns, x, j, min(j + _LANES, len(x)), scalars)
    return doubled


@inlined
def observe_scaled(arrays: EmbeddingArrays, x: Floats) -> None:
    """Observe a point, and call for a refresh if one of its features would drown the others."""
    if observe(arrays.columns, arrays.scalars, x):
        arrays.scalars[Scalar.REFRESH_AT] = 0


@entry
def blank_outliers(
    columns: Floats, scalars: Floats, rows: Floats, spoiled: NDArray[np.bool_]
) -> None:
    """Observe rows, and make outliers missing. Mark the features whose first values had one."""
    for i in range(len(rows)):
        for j in range(len(spoiled)):
            is_early, restarts = columns[Column.MOVES, j] < FIRST_MOVES, columns[Column.RESTARTS, j]
            is_left_out = is_outlier(columns, j, rows[i, j])
            _observe_each(columns, rows[i], j, j + 1, scalars)
            if is_early and columns[Column.RESTARTS, j] > restarts:
                spoiled[j] = True
                for earlier in range(i + 1):
                    rows[earlier, j] = np.nan
            elif is_left_out:
                rows[i, j] = np.nan


@inlined
def is_outlier(columns: Floats, j: int, value: float) -> bool:
    # The plain variance grows with a heavy tail, and so comes to take that in.
    variance = max(columns[Column.MOVE_VARIANCE, j], columns[Column.VARIANCE, j])
    delta = value - columns[Column.MOVE_MEAN, j]
    is_far = delta * delta > OUTLIER**2 * variance
    return bool(is_far and variance > 0 and columns[Column.MOVES, j] >= FIRST_MOVES)


@inlined
def drop_old_tails(columns: Floats) -> None:
    """Take the plain moments from the moves, where far values swelled them and did not recur."""
    for j in range(columns.shape[1]):
        count = columns[Column.COUNT, j]
        is_swollen = (
            columns[Column.TAIL_SQUARES, j] > _TAIL_SHARE * count * columns[Column.VARIANCE, j]
        )
        if is_swollen and count - columns[Column.TAIL_AT, j] > _TAIL_PATIENCE:
            _restart_plain_moments(columns, j)


@inlined
def _restart_plain_moments(columns: Floats, j: int) -> None:
    columns[Column.COUNT, j], columns[Column.MEAN, j] = FIRST_MOVES, columns[Column.MOVE_MEAN, j]
    columns[Column.VARIANCE, j] = columns[Column.MOVE_VARIANCE, j]
    columns[Column.TAIL_SQUARES, j], columns[Column.HAS_RESTARTED, j] = 0, 1


@inlined
def _note_tail(columns: Floats, j: int, delta: float) -> None:
    if delta * delta > TAIL**2 * columns[Column.MOVE_VARIANCE, j] > 0:
        columns[Column.TAIL_SQUARES, j] += delta * delta
        columns[Column.TAIL_AT, j] = columns[Column.COUNT, j]


@inlined
def _observe_ordinary(columns: Floats, x: Floats, j: int) -> bool:
    """As `_observe_each`, for four features at once. Decline, unless all of them are routine."""
    value, scale = lanes.load(x, j, _LANES), _row(columns, Column.SCALE.value, j)
    moves, count = _row(columns, Column.MOVES.value, j), _row(columns, Column.COUNT.value, j)
    mean = _row(columns, Column.MOVE_MEAN.value, j)
    variance = _row(columns, Column.MOVE_VARIANCE.value, j)
    step, usual = _row(columns, Column.STEP.value, j), _row(columns, Column.USUAL_STEP.value, j)
    last, share = _row(columns, Column.LAST.value, j), lanes.inverse(moves + 1.0)
    new_mean, new_variance = _counted(value, share, mean, variance)
    is_routine = (
        (moves > FIRST_MOVES)
        & ((value - mean) * (value - mean) < variance * REACH**2)
        & (step < usual * STEP_RATIO)
        & (usual < step * STEP_RATIO)
        & (new_variance < scale * scale * 4.0)
    )
    has_moved, is_in_run = ~(value == last), ~(_row(columns, Column.RUN.value, j) == 0.0)
    if lanes.first((has_moved & ~is_routine) | is_in_run | (count == 0.0)) < _LANES:
        return False
    is_longer = (value - last) * (value - last) > step * step
    new_step = lanes.where(is_longer, step * (1 + _STEP_GAIN), step * (1 - _STEP_GAIN))
    new_usual = lanes.where(step > usual, usual + usual * share, usual - usual * share)
    lanes.store(columns[Column.LAST], j, value)
    lanes.store(columns[Column.STEP], j, lanes.where(has_moved, new_step, step))
    lanes.store(columns[Column.USUAL_STEP], j, lanes.where(has_moved, new_usual, usual))
    lanes.store(columns[Column.MOVES], j, lanes.where(has_moved, moves + 1.0, moves))
    lanes.store(columns[Column.MOVE_MEAN], j, lanes.where(has_moved, new_mean, mean))
    lanes.store(columns[Column.MOVE_VARIANCE], j, lanes.where(has_moved, new_variance, variance))
    mean, variance = _row(columns, Column.MEAN.value, j), _row(columns, Column.VARIANCE.value, j)
    mean, variance = _counted(value, lanes.inverse(count + 1.0), mean, variance)
    lanes.store(columns[Column.COUNT], j, count + 1.0)
    lanes.store(columns[Column.MEAN], j, mean)
    lanes.store(columns[Column.VARIANCE], j, variance)
    return True


@inlined
def _row(columns: Floats, row: int, j: int) -> Lanes:
    return lanes.load(columns[row], j, _LANES)


@inlined
def _counted(value: Lanes, share: Lanes, mean: Lanes, variance: Lanes) -> tuple[Lanes, Lanes]:
    delta = value - mean
    shift = delta * share
    total = variance + shift * delta
    return mean + shift, total - total * share


@subroutine
def _observe_each(columns: Floats, x: Floats, start: int, stop: int, scalars: Floats) -> bool:
    doubled = False
    for j in range(start, stop):
        value = x[j]
        if np.isnan(value):
            continue
        if columns[Column.COUNT, j] == 0:
            # Every stored row is missing this feature, so moving its centre moves none of them.
            columns[Column.CENTER, j] = columns[Column.MEAN, j] = value
            columns[Column.MOVE_MEAN, j] = columns[Column.LAST, j] = value
            columns[Column.FIRST, j] = value
            columns[Column.COUNT, j] = columns[Column.MOVES, j] = 1
            scalars[Scalar.FOLLOW_AT] = 0
            continue
        step, is_left_out = abs(value - columns[Column.LAST, j]), is_outlier(columns, j, value)
        columns[Column.LAST, j] = value
        if not is_left_out:
            _count(columns, j, Column.COUNT.value, value - columns[Column.MEAN, j])
        if not (step or is_left_out):
            continue
        delta, has_changed = value - columns[Column.MOVE_MEAN, j], False
        if columns[Column.MOVES, j] < FIRST_MOVES:
            columns[Column.FIRST + int(columns[Column.MOVES, j]), j] = value
            _count(columns, j, Column.MOVES.value, delta)
            if columns[Column.MOVES, j] == FIRST_MOVES:
                has_changed = _start_from_first(columns, j)
        else:
            reach = REACH * math.sqrt(columns[Column.MOVE_VARIANCE, j]) or math.inf
            is_unusual = step > 0 and _track_step(columns, j, step)
            if not is_left_out:
                _note_tail(columns, j, delta)
                _count(columns, j, Column.MOVES.value, min(max(delta, -reach), reach))
            if _extend_run(columns, j, value, step > 0, is_unusual or abs(delta) > reach):
                has_changed = True
                _start_from_first(columns, j)
        if has_changed:
            _restart_plain_moments(columns, j)
            columns[Column.MOVES, j], scalars[Scalar.REFRESH_AT] = FIRST_MOVES, 0
            columns[Column.RESTARTS, j] += 1
        doubled |= columns[Column.MOVE_VARIANCE, j] > 4 * columns[Column.SCALE, j] ** 2
    return doubled


@inlined
def _count(columns: Floats, j: int, count: int, delta: float) -> None:
    """Add a value, `delta` from the mean, to the count in this row and the moments after it."""
    columns[count, j] += 1
    share = 1 / columns[count, j]
    columns[count + 1, j] += share * delta
    columns[count + 2, j] = (1 - share) * (columns[count + 2, j] + share * delta * delta)


@inlined
def _track_step(columns: Floats, j: int, size: float) -> bool:
    """Move both medians toward this step, and tell whether they are far apart.

    Each takes a fixed stride up or down, as in Ma, Muthukrishnan and Sandler (2013), "Frugal
    streaming for estimating quantiles". So no single step can move them far.
    """
    if columns[Column.STEP, j] == 0:  # The moments came from a group, or from an older file.
        columns[Column.STEP, j], columns[Column.RUN, j] = size, -_STEP_WARM_UP
    step, usual = columns[Column.STEP, j], columns[Column.USUAL_STEP, j]
    columns[Column.STEP, j] *= 1 + _STEP_GAIN if size > step else 1 - _STEP_GAIN
    if columns[Column.RUN, j] < 0:
        columns[Column.USUAL_STEP, j] = step
        return False
    share = 1 / (columns[Column.MOVES, j] + 1)
    columns[Column.USUAL_STEP, j] += usual * share if step > usual else -usual * share
    return not (step < usual * STEP_RATIO and usual < step * STEP_RATIO)


@inlined
def _extend_run(columns: Floats, j: int, value: float, has_moved: bool, is_unusual: bool) -> bool:
    """Count and hold a value that suggests a change. Tell whether the run is now long enough."""
    run = int(columns[Column.RUN, j])
    if run < 0:
        columns[Column.RUN, j] += 1
    elif is_unusual:
        if run == 0:
            _fill_first(columns, j, value)
        elif has_moved:
            columns[Column.FIRST + run % FIRST_MOVES, j] = value
        columns[Column.RUN, j] += 1
    elif run:
        _fill_first(columns, j, 0.0)
        columns[Column.RUN, j] = 0
    return bool(columns[Column.RUN, j] >= LONGEST_RUN)


@inlined
def _fill_first(columns: Floats, j: int, value: float) -> None:
    for place in range(FIRST_MOVES):
        columns[Column.FIRST + place, j] = value


@subroutine
def _start_from_first(columns: Floats, j: int) -> bool:
    """Take the moves' moments from the held values, clipped about their median.

    Tell whether any of them is an outlier.
    """
    values = columns[Column.FIRST : Column.FIRST + FIRST_MOVES, j]
    median = _ranked(values, FIRST_MOVES // 2, np.nan)
    reach = REACH * _ranked(values, FIRST_MOVES * 3 // 4, median)
    mean = square = farthest = 0.0
    for value in values:
        offset = min(max(value - median, -reach), reach)
        mean += offset / FIRST_MOVES
        square += offset * offset / FIRST_MOVES
        farthest = max(farthest, abs(value - median))
    columns[Column.MOVE_MEAN, j] = median + mean
    if square > mean * mean:  # A feature that has stuck at one value keeps its scale.
        columns[Column.MOVE_VARIANCE, j] = square - mean * mean
    spread = math.sqrt(columns[Column.MOVE_VARIANCE, j])
    columns[Column.STEP, j] = columns[Column.USUAL_STEP, j] = spread
    columns[Column.RUN, j] = 0
    _fill_first(columns, j, 0.0)
    _note_tail(columns, j, farthest)
    return farthest > OUTLIER * spread


@inlined
def _ranked(values: Floats, rank: int, origin: float) -> float:
    """Return `sorted(values)[rank]` or, given an origin, the same of their distances from it."""
    best = -math.inf
    for value in values:
        key, below = value if np.isnan(origin) else abs(value - origin), 0
        for other in values:
            below += (other if np.isnan(origin) else abs(other - origin)) < key
        if below <= rank:
            best = max(best, key)
    return best
