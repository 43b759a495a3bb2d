"""What ITML, LMNN and NCA learn from: an anchor against points that should be near and far.

A contrast is the first `count` rows of `work.differences`, `images` and `squares`. The first `near`
of them should be short. Only a low-rank learner needs the differences, and others may not get them.
"""

import math

from streamdml.compiled import updates, wide, window
from streamdml.compiled.jit import inlined
from streamdml.compiled.layout import TILE, Arrays, Column, Floats, Scalar, is_single
from streamdml.compiled.mapping import apply, dot, subtract, usable
from streamdml.compiled.moments import observe_scaled
from streamdml.compiled.tracking import measure_pair

# How hard the prior pulls, per unit of learning. A label is compared with its nearest rows, which
# keeps every useful direction in play. Given pairs and triplets are often far apart, and left
# alone they flatten the metric onto the few directions that separate whole classes.
LABEL_PRIOR = 0.003
CONSTRAINT_PRIOR = 0.08

# No single step changes a distance by more than about this share, whatever its weight.
LARGEST_RATE = 0.5
# Nor do the steps that wait change any distance by more than this share.
LONGEST_WAIT = 0.05


@inlined
def next_rate(arrays: Arrays, rate: float, prior: float) -> float:
    """Return the size of this step. It falls as 1/√t, to a floor that lets it follow drift."""
    rank, scalars = len(arrays.components), arrays.scalars
    rate = min(
        rate * max(1 / math.sqrt(1 + scalars[Scalar.STEPS] / (10 * rank)), 0.05), LARGEST_RATE
    )
    scalars[Scalar.STEPS] += 1
    scalars[Scalar.SHRINKAGE] += prior * rate / rank
    return rate


@inlined
def take_step(arrays: Arrays, terms: int) -> None:
    """Apply the step in `work`. On a wide map, or late in a stream, let it wait for others."""
    if is_single(arrays):
        wide.defer(arrays.wide, arrays.scalars, arrays.work.terms, terms)
    elif updates.may_gather(arrays, arrays.scalars[Scalar.STEPS]):
        updates.gather(arrays, terms, LONGEST_WAIT)
    else:
        updates.apply_update(arrays, terms)


@inlined
def is_usable(arrays: Arrays, near: int, count: int) -> bool:
    """Tell whether both kinds of point are there, and none coincides with the anchor."""
    for t in range(count):
        if not usable(arrays.work.squares[t]):
            return False
    return 0 < near < count


@inlined
def of_points(arrays: Arrays, points: Floats, count: int) -> None:
    """Observe all `points`, and contrast the first with the next `count`."""
    work = arrays.work
    for i in range(len(points)):
        observe_scaled(arrays, points[i])
    for t in range(count):
        subtract(arrays.columns, points[0], points[t + 1], work.differences[t])
        apply(arrays, work.differences[t], work.images[t])
        work.squares[t] = dot(work.images[t], work.images[t])


@inlined
def of_triplet(arrays: Arrays, points: Floats) -> None:
    of_points(arrays, points, 2)
    for t in range(2):
        measure_pair(arrays, t == 0, arrays.work.squares[t])


@inlined
def of_labeled(
    arrays: Arrays, packed: bytes, label: int, weight: float, wanted: int
) -> tuple[int, int]:
    """Store a row, and contrast it with the `wanted` nearest of its own class and of the rest."""
    work, unscale = arrays.work, 1 / arrays.scalars[Scalar.WINDOW_SCALE]
    window.take(arrays, packed)
    observe_scaled(arrays, work.point)
    window.cache_distances(arrays)
    near, count = window.find_nearest_by_class(arrays, label, wanted)
    for t in range(count):
        if arrays.subspace_gradient.size:
            subtract(arrays.columns, work.point, arrays.raw[work.slots[t]], work.differences[t])
        (tile, lane), square = divmod(work.slots[t], TILE), 0.0
        for r in range(len(work.located)):
            u = work.images[t, r] = unscale * (work.located[r] - arrays.mapped[tile, r, lane])
            square += u * u
        work.squares[t] = square
    window.store(arrays, label, weight)
    return near, count


@inlined
def add_subspace_gradient(arrays: Arrays, v: Floats, direction: Floats, stretch: float) -> None:
    """Add one term, `stretch · direction · vᵀ` on scaled features, to the plain gradient.

    Multiplying L from the left never changes its row space, so at low rank this is what moves it.
    `v` is used up.
    """
    subspace_gradient = arrays.subspace_gradient
    for j in range(len(v)):
        v[j] = stretch * min(max(v[j] / arrays.columns[Column.SCALE, j], -10.0), 10.0)
    for r in range(len(subspace_gradient)):
        along, row = direction[r], subspace_gradient[r]
        for j in range(len(v)):
            row[j] += along * v[j]
