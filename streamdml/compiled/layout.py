"""The arrays that a learner's loops work on.

Related numbers share an array, because each array passed to a loop adds to the cost of the call.
The enums that index them are part of the saved formats: add a member only after all the others.
"""

import math
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamdml.compiled.jit import inlined

Floats = NDArray[np.float64]
Singles = NDArray[np.float32]
Slots = NDArray[np.int64]
Keys = NDArray[np.int32]

# Mapped coordinates are near 1. This bound keeps an outlier's square within single precision.
FARTHEST = 1e12
FIRST_MOVES = 11
TILE = 32  # rows of the window that are kept together, and worked on at once
STRIP = 16  # the same for columns of L
PLACES = np.arange(TILE, dtype=np.int32)  # of the rows in a tile
MOST_TERMS = 8  # in one step
MOST_GATHERED = 64  # components: with more, one full k x k step costs more than many short ones
WIDE = 128  # features, from which a square map no longer fits the processor's own cache
MOST_WAITING = 512  # pulls of a wide map, and as many pushes


class Work(NamedTuple):
    """Room for one event's work, since a loop makes no array. None of it is saved."""

    # The last point's distances to the window, cached for the next call.
    cached_at: Floats  # (1,): the clock then, or -1 if the map has been changed from outside
    point: Floats  # (d,)
    located: Singles  # (k,): as the window's rows are mapped
    distances: Singles  # (TILE · T,): squared, to each row
    # A search for the nearest rows.
    keys: Keys  # (2, TILE · T and more): see `selection`
    slots: Slots
    # A step: see `contrast`.
    differences: Floats  # (MOST_TERMS, d): v
    images: Floats  # (MOST_TERMS, k): u = Lv
    squares: Floats  # (MOST_TERMS,): p = ‖u‖²
    slopes: Floats  # (MOST_TERMS,)
    terms: Floats  # (2, MOST_TERMS, k): see `updates`
    single_terms: Singles  # a step's terms, or the gathered step
    along: Floats  # (MOST_GATHERED, STRIP)
    single_along: Singles  # (MOST_GATHERED, TILE)

    @staticmethod
    def blank(rank: int, width: int, tiles: int) -> "Work":
        return Work(
            cached_at=np.full(1, -1.0),
            point=np.zeros(width),
            located=np.zeros(rank, np.float32),
            distances=aligned_zeros((TILE * tiles,), np.float32),
            keys=aligned_zeros((2, TILE * (tiles + whole_tiles(tiles))), np.int32),
            slots=np.zeros(TILE * tiles, np.int64),
            differences=aligned_zeros((MOST_TERMS, width), np.float64),
            images=aligned_zeros((MOST_TERMS, rank), np.float64),
            squares=np.zeros(MOST_TERMS),
            slopes=np.zeros(MOST_TERMS),
            terms=aligned_zeros((2, MOST_TERMS, rank), np.float64),
            single_terms=aligned_zeros((MOST_GATHERED, rank), np.float32),
            along=aligned_zeros((MOST_GATHERED, STRIP), np.float64),
            single_along=aligned_zeros((MOST_GATHERED, TILE), np.float32),
        )


class Arrays(NamedTuple):
    """A learner's arrays, for d features, k components and W labelled rows in T tiles."""

    components: Floats  # (k, d): L
    columns: Floats  # (max(Column) + 1, d)
    raw: Floats  # (W, d), NaN where a value is missing
    mapped: Singles  # (T, k, TILE): WINDOW_SCALE · L(raw - center), in the order of a scan
    votes: Floats  # (len(Vote), TILE · T)
    subspace_gradient: Floats  # (k, d): its sum since the last refresh; (k, 0) at full rank
    gathered: Floats  # (k, k): the product of the steps that L has yet to take; or (0, 0)
    wide: Singles  # (k + 2 MOST_WAITING, d) for a wide map, and else (0, 0): see `wide`
    distance_stats: Floats  # (len(DistanceStat), 3): count, mean and variance
    scalars: Floats  # (len(Scalar),)
    work: Work


@inlined
def whole_tiles(rows: int) -> int:
    return (rows + TILE - 1) // TILE


@inlined
def stored_rows(arrays: Arrays) -> int:
    return min(int(arrays.scalars[Scalar.ROWS]), len(arrays.raw))


@inlined
def is_single(arrays: Arrays) -> bool:
    """Tell whether the map is applied in single precision, and takes its steps in blocks."""
    return len(arrays.wide) > 0 and bool(arrays.scalars[Scalar.FORM] == Form.SINGLE.value)


def aligned_zeros(shape: tuple[int, ...], dtype: type[np.generic]) -> NDArray[Any]:
    """Return zeros that start on a cache line: vector loads that straddle two are much slower."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    buffer = np.zeros(size + 64, np.uint8)
    start = -buffer.ctypes.data % 64
    return buffer[start : start + size].view(dtype).reshape(shape)


class Form(IntEnum):
    """How a map is applied."""

    DOUBLE = 0  # as it is, with each step taken as it comes
    SINGLE = 1  # if it is wide, in single precision and with its steps taken in blocks
    DIAGONAL = 2


class Column(IntEnum):
    """What is known of each feature."""

    CENTER = 0  # as of the last refresh
    SCALE = 1  # as of the last refresh
    COUNT = 2  # with MEAN and VARIANCE, over all values
    MEAN = 3
    VARIANCE = 4
    MOVES = 5  # with MOVE_MEAN and MOVE_VARIANCE, over values unlike the one before
    MOVE_MEAN = 6
    MOVE_VARIANCE = 7
    LAST = 8
    RUN = 9  # values in a row that suggest a change; below 0 while USUAL_STEP is being found
    ACTIVE = 10  # 1 if it had varied by the last refresh
    FIRST = 11  # FIRST_MOVES rows from here hold the values that its statistics will start from
    STEP = 22  # the median size of its latest moves, or 0 if that is not known
    USUAL_STEP = 23  # the same, over all of them
    RESTARTS = 24  # how often its statistics have started again
    HAS_RESTARTED = 25  # 1 if they have since the last refresh
    TAIL_SQUARES = 26  # the part of COUNT · VARIANCE that is owed to values far out in the tails
    TAIL_AT = 27  # COUNT at the latest of those


class Vote(IntEnum):
    """What each row of the window votes with."""

    LABEL = 0
    WEIGHT = 1


class DistanceStat(IntEnum):
    """Running moments of the logarithm of squared distances."""

    SIMILAR = 0  # from all evidence, for predict_pair until there is any but labels
    DISSIMILAR = 1
    SIMILAR_PAIRS = 2  # from pairs alone, for ITML's bounds
    DISSIMILAR_PAIRS = 3
    DISTANCE_RATIO = 4  # of a given distance over the learned one
    JUDGED_SIMILAR = 5  # from all evidence but labels, for predict_pair
    JUDGED_DISSIMILAR = 6


class Scalar(IntEnum):
    """A learner's single numbers."""

    ROWS = 0  # labelled rows ever stored
    CLOCK = 1  # updates so far
    REFRESH_AT = 2  # the clock at which the next refresh is due
    STEPS = 3  # updates that had something to compare; the learning rate falls with them
    WINDOW_SCALE = 4  # the factor that keeps the mapped window near 1, for single precision
    SEED = 5
    SHRINKAGE = 6  # the pull toward the prior that is owed when the spectrum is next shrunk
    SPECTRUM_SHRUNK_AT = 7
    TARGET_NORM = 8  # the size of L that shrinking restores; 0 to keep the size that it finds
    SUBSPACE_STEPPED_AT = 9
    REINITIALIZE_AT = 10  # the row count at which a low-rank learner next tries other subspaces
    SUBSPACE_SUPPORT = 11  # the updates behind a low-rank learner's subspace, over the features
    WEIGHTS = 12  # how many there have been
    USUAL_WEIGHT = 13
    FORM = 14
    PULLS = 15  # that wait in `wide`
    PUSHES = 16
    REFRESH_NOT_BEFORE = 17  # a clock, even if a feature calls for one
