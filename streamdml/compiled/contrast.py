"""What ITML, LMNN and NCA learn from: an anchor against points that should be near and far.

A contrast is the first `count` rows of `differences`, `images` and `squares`. The first `near`
of them should be short. Only a low-rank learner needs the differences, and others may not get them.
"""

import math

from streamdml.compiled import index as indexing
from streamdml.compiled import lanes, updates, wide
from streamdml.compiled.jit import inlined
from streamdml.compiled.layout import TILE, Column, EmbeddingArrays, Floats, IndexArrays, Scalar
from streamdml.compiled.mapping import dot, subtract, usable
from streamdml.compiled.moments import observe_scaled
from streamdml.compiled.products import multiply
from streamdml.compiled.tracking import measure_pair, measure_random_pair
from streamdml.compiled.updates import LEFT, RIGHT

# How hard the prior pulls, per unit of learning. A label is compared with its nearest rows, which
# keeps every useful direction in play. Given pairs and triplets are often far apart, and left
# alone they flatten the metric onto the few directions that separate whole classes.
LABEL_PRIOR = 0.003
CONSTRAINT_PRIOR = 0.08

# No single step changes a distance by more than about this share, whatever its weight.
LARGEST_RATE = 0.5
_CONFINING_SHARE = 0.25  # of the map's squared weights


@inlined
def next_rate(arrays: EmbeddingArrays, rate: float, prior: float) -> float:
    """Return the size of this step. It falls as 1/√t, to a floor that lets it follow drift."""
    rank, scalars = len(arrays.components), arrays.scalars
    rate = min(
        rate * max(1 / math.sqrt(1 + scalars[Scalar.STEPS] / (10 * rank)), 0.05), LARGEST_RATE
    )
    scalars[Scalar.STEPS] += 1
    scalars[Scalar.SHRINKAGE] += prior * rate / rank
    return rate


@inlined
def take_step(arrays: EmbeddingArrays, terms: int) -> None:
    """Apply the step in `terms`. A wide map accumulates it with others."""
    if arrays.accumulated.size:
        wide.accumulate(arrays.accumulated, arrays.scalars, arrays.terms, terms)
    elif terms:
        updates.apply_update(arrays.components, arrays.terms, terms, arrays.along)


@inlined
def is_usable(arrays: EmbeddingArrays, near: int, count: int) -> bool:
    """Tell whether both kinds of point are there, and none coincides with the anchor."""
    for t in range(count):
        if not usable(arrays.squares[t]):
            return False
    return 0 < near < count


@inlined
def of_points(arrays: EmbeddingArrays, points: Floats, count: int) -> None:
    """Observe all `points`, and contrast the first with the next `count`."""
    for i in range(len(points)):
        observe_scaled(arrays, points[i])
    for t in range(count):
        subtract(arrays.columns, points[0], points[t + 1], arrays.differences[t])
        multiply(arrays.components, arrays.differences[t], arrays.images[t])
        arrays.squares[t] = dot(arrays.images[t], arrays.images[t])


@inlined
def of_triplet(arrays: EmbeddingArrays, points: Floats) -> None:
    of_points(arrays, points, 2)
    for t in range(2):
        measure_pair(arrays.distance_stats, t == 0, arrays.squares[t])


@inlined
def observe_row(arrays: EmbeddingArrays, index: IndexArrays, target: float) -> None:
    """Count the labelled row that the index has located."""
    observe_scaled(arrays, index.cache[indexing.POINT :])
    measure_random_pair(arrays.distance_stats, index, target, arrays.scalars[Scalar.SEED])
    arrays.scalars[Scalar.ROWS] += 1


@inlined
def of_labeled(
    arrays: EmbeddingArrays, index: IndexArrays, packed: bytes, label: float, wanted: int
) -> tuple[int, int]:
    """Contrast a row with the `wanted` nearest of its own class and of the rest.

    They come from the index, and so do their images, although its map may lag a little behind L.
    """
    indexing.measure(index, packed, 0)
    observe_row(arrays, index, label)
    near, count = indexing.nearest_by_class(index, label, wanted)
    for t in range(count):
        if arrays.subspace_gradient.size:
            x, other = index.cache[indexing.POINT :], index.raw[index.slots[t]]
            subtract(arrays.columns, x, other, arrays.differences[t])
        arrays.squares[t] = indexing.offset(index, index.slots[t], arrays.images[t])
    return near, count


@inlined
def is_confined(arrays: EmbeddingArrays, index: IndexArrays, count: int) -> bool:
    """Tell whether the first `slots` all equal the point in features that weigh much."""
    weight = 0.0  # All features together have 1 for each component.
    for j in range(index.raw.shape[1]):
        same, value = 0, index.cache[indexing.POINT + j]
        while same < count and index.raw[index.slots[same], j] == value:
            same += 1
        for tile in range(len(index.matrix) if same == count else 0):
            weights = lanes.load(index.matrix[tile], j * TILE, TILE)
            weight += arrays.columns[Column.ACTIVE, j] * lanes.total(weights * weights)
        if weight > _CONFINING_SHARE * len(arrays.components):
            return True
    return False


@inlined
def cut_pulls(arrays: EmbeddingArrays, terms: int) -> None:
    """Cut a step's pulls down to its pushes, so that its stretches add up to at least 0.

    Under noise, steps on the whole shrink their points' span. Where those are confined to one
    category, that would in the end leave only the categories.
    """
    left, right, pull, push = arrays.terms[LEFT], arrays.terms[RIGHT], 0.0, 0.0
    for t in range(terms):
        stretch = dot(left[t], right[t])
        pull, push = pull - min(stretch, 0.0), push + max(stretch, 0.0)
    for t in range(terms if pull > push else 0):
        factor = push / pull if dot(left[t], right[t]) < 0 else 1.0
        for r in range(right.shape[1]):
            right[t, r] *= factor


@inlined
def add_subspace_gradient(
    arrays: EmbeddingArrays, v: Floats, direction: Floats, stretch: float
) -> None:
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
