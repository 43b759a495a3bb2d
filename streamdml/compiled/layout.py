"""The arrays that a learner's loops work on.

Related numbers share an array, because each array passed to a loop adds to the cost of the call.
"""

from enum import IntEnum
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Singles = NDArray[np.float32]
Slots = NDArray[np.int64]

# Mapped coordinates are near 1. This bound keeps an outlier's square within single precision.
FARTHEST = 1e12
FIRST_MOVES = 11


class Arrays(NamedTuple):
    """With d features, k components and room for W labelled rows."""

    components: Floats  # (k, d): L
    columns: Floats  # (Column.FIRST + FIRST_MOVES, d)
    raw: Floats  # (W, d), NaN where a value is missing
    mapped: Singles  # (k, W): zoom · L(raw - center), a row a component so that scans vectorise
    votes: Floats  # (len(Vote), W)
    tilt: Floats  # (k, d): the plain gradient since the last refresh; (k, 0) at full rank
    gauges: Floats  # (len(Gauge), 3): count, mean and variance
    tally: Floats  # (len(Tally),)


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
    REACH = 9  # how many deviations from MOVE_MEAN the next value may count for
    ACTIVE = 10  # 1 if it had varied by the last refresh
    FIRST = 11  # this and the rows after it hold its first FIRST_MOVES values


class Vote(IntEnum):
    LABEL = 0
    WEIGHT = 1


class Gauge(IntEnum):
    """Running moments of the logarithm of squared distances."""

    SIMILAR = 0  # from all evidence, for predict_pair
    DISSIMILAR = 1
    SIMILAR_PAIRS = 2  # from pairs alone, for ITML's bounds
    DISSIMILAR_PAIRS = 3
    SHORTFALL = 4  # of a given distance over the learned one


class Tally(IntEnum):
    ROWS = 0  # labelled rows ever stored
    CLOCK = 1  # updates so far
    REFRESH_AT = 2  # the clock at which the next refresh is due
    STEPS = 3  # updates that had something to compare; the learning rate falls with them
    ZOOM = 4
    SEED = 5
    SHRINKAGE = 6  # the pull toward the prior that is owed at the next reshaping
    RESHAPED_AT = 7
    LEVEL = 8  # the size of L that reshaping restores; 0 to keep the size that it finds
    TILTED_AT = 9
    RESEAT_AT = 10  # the row count at which a low-rank learner next tries other subspaces
    TRUST = 11  # in a low-rank learner's subspace: the updates behind it, over the features
