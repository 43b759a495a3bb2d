"""The arrays that the loops of an embedding and of an index work on.

Related numbers share an array, because each array passed to a loop adds to the cost of the call.
The enums that index saved arrays are part of the saved formats.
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
TILE = 32  # rows of the index that are kept together, and worked on at once
STRIP = 16  # the same for columns of L
PLACES = np.arange(TILE, dtype=np.int32)  # of the rows in a tile
MOST_TERMS = 8  # in one step
WIDE = 128  # features, from which a square map no longer fits the processor's own cache
MOST_ACCUMULATED = 512  # pulls of a wide map, and as many pushes


class EmbeddingArrays(NamedTuple):
    """A dense embedding's arrays, for d features and k components."""

    components: Floats  # (k, d): L
    columns: Floats  # (COLUMN_ROWS, d)
    subspace_gradient: Floats  # (k, d): its sum since the last refresh; (k, 0) at full rank
    accumulated: Singles  # (2, MOST_ACCUMULATED, k) for a wide map, or empty: see `wide`
    distance_stats: Floats  # (len(DistanceStat), 3): count, mean and variance
    scalars: Floats  # (SCALARS,)
    # Room for one step, since a loop makes no array: see `contrast` and `updates`.
    differences: Floats  # (MOST_TERMS, d): v
    images: Floats  # (MOST_TERMS, k): u = Lv
    squares: Floats  # (MOST_TERMS,): p = ‖u‖²
    slopes: Floats  # (MOST_TERMS,)
    terms: Floats  # (2, MOST_TERMS, k)
    along: Floats  # (MOST_TERMS, TILE)


class IndexArrays(NamedTuple):
    """An index under one map, for d features, k components and S slots in T tiles.

    The window's rows come first, and the memory's from MEMORY_START on.
    """

    # These are the same under every map.
    rows: Floats  # (len(Row), S)
    raw: Floats  # (S, d), NaN where a value is missing
    scaled: Singles  # (T, d, TILE): (raw - center) / scale, in the order of a scan
    units: Floats  # (2, d): that centre, which is NaN for a feature with no value, and that scale
    counts: Slots  # (len(Count) + T,): and then ROWS as of each tile's last change
    keys: Keys  # (2, S and more): see `selection`
    slots: Slots  # (S,): the result of a search
    # These are the map's own.
    matrix: Singles  # (k / TILE, d, TILE): Lᵀ on scaled features; or (1, d, 1) for a diagonal
    mapped: Singles  # (T or only the window's, k, TILE)
    short: NDArray[np.uint16]  # (the memory's tiles or 0, k, TILE): the last of those in bfloat16
    cache: Floats  # (len(Cache) + d,): and then the point that was measured last
    point: Singles  # (3, d or k): that point SCALED, MAPPED, and rounded as SHORT
    distances: Singles  # (S,): squared, from it to each row


@inlined
def whole_tiles(rows: int) -> int:
    return (rows + TILE - 1) // TILE


def aligned_zeros(shape: tuple[int, ...], dtype: type[np.generic]) -> NDArray[Any]:
    """Return zeros that start on a cache line: vector loads that straddle two are much slower."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    buffer = np.zeros(size + 64, np.uint8)
    start = -buffer.ctypes.data % 64
    return buffer[start : start + size].view(dtype).reshape(shape)


def aligned_copy(array: NDArray[Any]) -> NDArray[Any]:
    copy = aligned_zeros(array.shape, array.dtype.type)
    copy[...] = array
    return copy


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


COLUMN_ROWS = max(Column) + 1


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
    """A dense embedding's single numbers."""

    ROWS = 0  # labelled rows so far
    CLOCK = 1  # updates so far
    REFRESH_AT = 2  # the clock at which the next refresh is due
    REFRESH_NOT_BEFORE = 3  # a clock, even if a feature calls for one
    FOLLOW_AT = 4  # the clock at which the index's map is next compared with L
    STEPS = 5  # updates that had something to compare; the learning rate falls with them
    SEED = 6
    SHRINKAGE = 7  # the pull toward the prior that is owed when the spectrum is next shrunk
    SPECTRUM_SHRUNK_AT = 8
    TARGET_NORM = 9  # the size of L that shrinking restores; 0 to keep the size that it finds
    SUBSPACE_STEPPED_AT = 10
    REINITIALIZE_AT = 11  # the ROWS at which a low-rank learner next tries other subspaces
    SUBSPACE_SUPPORT = 12  # the updates behind a low-rank learner's subspace, over the features
    WEIGHTS = 13  # how many there have been
    USUAL_WEIGHT = 14
    PULLS = 15  # in `accumulated`
    PUSHES = 16
    ERRORS = 17  # three numbers from here are MLKR's running errors


SCALARS = Scalar.ERRORS + 3


class Row(IntEnum):
    """What an index keeps beside each row."""

    TARGET = 0  # a class's code, or a number
    WEIGHT = 1
    RETENTION = 2  # whether the memory wants it: see `online.index.base`
    ERROR = 3  # how far off its number was estimated, or 0 if that is unknown


class Count(IntEnum):
    """How an index's slots are used."""

    ROWS = 0  # ever stored in the window, which is a ring
    WINDOW_SIZE = 1
    MEMORY_START = 2
    MEMORY_ROWS = 3
    MOVED_TO = 4  # the slot in the memory of the row that the latest one replaced, or -1


class Cache(IntEnum):
    """What is known under one map."""

    MAPPED_ROWS = 0  # ROWS when `mapped` was last brought up to date, or -1
    STAGE = 1  # how far the work on the point has got, since then
    ROUNDING = 2  # the squared distance of the point's copies
    UNIT = 3  # the distance under L that is 1 in `mapped`
    FAR = 4  # the squared distance from which a row says ever less about a point
    REMOTENESS = 5  # from 0 to 1: how far beyond that the point's nearest row is
