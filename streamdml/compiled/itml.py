"""Online ITML with the exact LogDet step: Jain, Kulis, Dhillon and Grauman (2008), "Online metric
learning and fast similarity search"."""

import math

from streamdml.compiled import contrast as contrasts
from streamdml.compiled.jit import entry, inlined
from streamdml.compiled.layout import DistanceStat, EmbeddingArrays, Floats, IndexArrays, Scalar
from streamdml.compiled.mapping import dot, subtract, usable
from streamdml.compiled.moments import observe_scaled
from streamdml.compiled.products import multiply_rows
from streamdml.compiled.tracking import (
    measure,
    measure_negative,
    measure_pair,
    observe_weight,
    tick,
)
from streamdml.compiled.updates import LEFT, RIGHT, apply_update

PAIR_BLOCK = 48  # pairs whose steps a wide L takes together
NEIGHBORS = 3  # of a row's own class, and as many of the rest
EARLY_STEPS = 200  # for each component; until then a row gives two triplets, and after that one
GAP = 1.6  # a triplet's bounds are this factor under and over the middle of its squared distances
SIMILAR_QUANTILE = 0.2
DISSIMILAR_QUANTILE = 0.4
SLACK = 0.05  # on the logarithm of a bound, so that pairs which are all equally far still teach
DISTANCE_BOOST = 5.0  # a distance says more than a label, so it earns a longer step


@inlined
def stretch_toward(squared: float, target: float, rate: float) -> float:
    """Return `√(q/p) - 1`, where q is the squared distance after minimising

        D_ld(M, M_t) + (η/2)(vᵀMv - t)²:        q = 2p / (1 - ηtp + √((1 - ηtp)² + 4ηp²))

    With `η = rate / (p · max(p, t))` the step has no unit, and `ηtp < 1`, so nothing cancels.
    """
    larger = max(squared, target)
    rest = 1 - rate * (target / larger)
    return math.sqrt(2 / (rest + math.sqrt(rest * rest + 4 * rate * (squared / larger)))) - 1


@entry
def learn_labeled(
    arrays: EmbeddingArrays,
    index: IndexArrays,
    packed: bytes,
    label: float,
    weight: float,
    rate: float,
) -> bool:
    near, count = contrasts.of_labeled(arrays, index, packed, label, NEIGHBORS)
    return step(arrays, near, count, observe_weight(arrays, weight) * rate, contrasts.LABEL_PRIOR)


@entry
def learn_triplet(arrays: EmbeddingArrays, points: Floats, weight: float, rate: float) -> bool:
    contrasts.of_triplet(arrays, points)
    return step(arrays, 1, 2, observe_weight(arrays, weight) * rate, contrasts.CONSTRAINT_PRIOR)


@entry
def learn_pairs(
    arrays: EmbeddingArrays,
    pairs: Floats,
    labels: Floats,
    are_distances: bool,
    weights: Floats,
    rate: float,
) -> tuple[int, bool]:
    """Learn from (n, 2, d) `pairs` until a refresh is due. Return how many, and whether it is.

    `labels` are distances, or else 1 for similar and 0 for dissimilar.
    """
    for i in range(len(pairs)):
        _compare_with_negative(arrays, pairs[i, 0], labels[i], are_distances)
        contrasts.of_points(arrays, pairs[i], 1)
        v, u = arrays.differences[0], arrays.images[0]
        own_rate = observe_weight(arrays, weights[i]) * rate
        terms = _add_pair(arrays, v, u, labels[i], are_distances, own_rate, arrays.terms, 0)
        if arrays.scalars[Scalar.ROWS]:
            contrasts.take_step(arrays, terms)
        elif terms:
            apply_update(arrays.components, arrays.terms, terms, arrays.along)
        if tick(arrays):
            return i + 1, True
    return len(pairs), False


@entry
def accumulate_pairs(
    arrays: EmbeddingArrays,
    pairs: Floats,
    labels: Floats,
    are_distances: bool,
    weights: Floats,
    rate: float,
    differences: Floats,
    images: Floats,
    terms: Floats,
    count: int,
) -> tuple[int, bool, int]:
    """As `learn_pairs`, but add the steps to `count` accumulated `terms`, and leave L as it is.

    Stop at the end of a block, too. Return also how many terms there now are.
    """
    clock = int(arrays.scalars[Scalar.CLOCK])
    if clock % PAIR_BLOCK == 0:  # It costs as much as a step, and L is up to date only here.
        _compare_with_negative(arrays, pairs[0, 0], labels[0], are_distances)
    taken, due = 0, False
    while not due and taken < min(len(pairs), PAIR_BLOCK - clock % PAIR_BLOCK):
        for side in range(2):
            observe_scaled(arrays, pairs[taken, side])
        subtract(arrays.columns, pairs[taken, 0], pairs[taken, 1], differences[taken])
        taken, due = taken + 1, tick(arrays)
    multiply_rows(arrays.components, differences, taken, images)
    for i in range(taken):
        v, u, own_rate = differences[i], images[i], observe_weight(arrays, weights[i]) * rate
        count = _add_pair(arrays, v, u, labels[i], are_distances, own_rate, terms, count)
    return taken, due, count


@inlined
def _compare_with_negative(
    arrays: EmbeddingArrays, x: Floats, label: float, is_distance: bool
) -> None:
    if not is_distance and label and not arrays.distance_stats[DistanceStat.DISSIMILAR_PAIRS, 0]:
        measure_negative(arrays, x)


@inlined
def _add_pair(
    arrays: EmbeddingArrays,
    v: Floats,
    u: Floats,
    label: float,
    is_distance: bool,
    rate: float,
    terms: Floats,
    count: int,
) -> int:
    """Add the pair's step, if it needs one, to `count` terms. Return how many there are."""
    squared = _carry(u, terms, count)
    if not usable(squared):
        return count
    if is_distance:
        target = label * label
        measure(arrays.distance_stats, DistanceStat.DISTANCE_RATIO.value, target / squared)
        arrays.scalars[Scalar.TARGET_NORM] = 0
        rate = contrasts.next_rate(arrays, DISTANCE_BOOST * rate, 0.0)
    else:
        target = bounded(arrays, label == 1, squared)
        rate = contrasts.next_rate(arrays, rate, contrasts.CONSTRAINT_PRIOR)
    if target == squared:
        return count
    _add_step(arrays, v, squared, target, rate, terms, count)
    return count + 1


@inlined
def bounded(arrays: EmbeddingArrays, similar: bool, squared: float) -> float:
    """Return the nearest squared distance within the pair's bound, a running quantile."""
    stat = DistanceStat.SIMILAR_PAIRS.value if similar else DistanceStat.DISSIMILAR_PAIRS.value
    distance_stats = arrays.distance_stats
    measure(distance_stats, stat, squared)
    measure_pair(distance_stats, similar, squared)
    if similar:
        return min(squared, math.exp(_quantile(distance_stats[stat], SIMILAR_QUANTILE) - SLACK))
    # Pushes must not outnumber pulls, or the widest direction takes over. So where dissimilar
    # pairs are the majority, only the closest of them count.
    balance = (distance_stats[DistanceStat.SIMILAR_PAIRS, 0] + 10) / (distance_stats[stat, 0] + 10)
    share = DISSIMILAR_QUANTILE * min(max(balance, 0.02), 1.0)
    return max(squared, math.exp(_quantile(distance_stats[stat], share) + SLACK))


@inlined
def _quantile(stat: Floats, share: float) -> float:
    """Estimate a quantile from a mean and a variance, by the logistic form of the normal curve."""
    return float(stat[1] + math.sqrt(stat[2]) * math.log(share / (1 - share)) / 1.7)


@inlined
def step(arrays: EmbeddingArrays, near: int, count: int, rate: float, prior: float) -> bool:
    """Match the farthest of the near points with the nearest of the far, and so on inward."""
    if contrasts.is_usable(arrays, near, count):
        rate, terms = contrasts.next_rate(arrays, rate, prior), 0
        triplets = min(near, count - near, 2)
        if triplets == 2 and arrays.scalars[Scalar.STEPS] > EARLY_STEPS * len(arrays.components):
            # Steps are short by now, so one of twice the length does the same at half the cost.
            triplets, rate = 1, min(2 * rate, contrasts.LARGEST_RATE)
        for t in range(triplets):
            pulled, pushed = near - 1 - t, near + t
            middle = math.sqrt(arrays.squares[pulled]) * math.sqrt(arrays.squares[pushed])
            if arrays.squares[pulled] > middle / GAP:
                for which, target in ((pulled, middle / GAP), (pushed, middle * GAP)):
                    v = arrays.differences[which]
                    squared = _carry(arrays.images[which], arrays.terms, terms)
                    _add_step(arrays, v, squared, target, rate, arrays.terms, terms)
                    terms += 1
        contrasts.take_step(arrays, terms)
    return tick(arrays)


@inlined
def _carry(u: Floats, terms: Floats, count: int) -> float:
    """Take `u` through the steps so far, `A = I + Σ left rightᵀ`, and return `‖Au‖²`.

    `Au` is left in the place of the next term.
    """
    carried = terms[LEFT, count]
    for r in range(len(u)):
        carried[r] = u[r]
    for t in range(count):
        _add_scaled(carried, dot(terms[RIGHT, t], u), terms[LEFT, t])
    return dot(carried, carried)


@inlined
def _add_step(
    arrays: EmbeddingArrays,
    v: Floats,
    squared: float,
    target: float,
    rate: float,
    terms: Floats,
    count: int,
) -> None:
    """Follow the steps so far with one more, `A ← (I + s e eᵀ) A`, where `e` is `Au / ‖Au‖`.

    Accumulated so, several exact steps cross L once.
    """
    unit, right = terms[LEFT, count], terms[RIGHT, count]
    stretch, to_unit = stretch_toward(squared, target, rate), 1 / math.sqrt(squared)
    for r in range(len(unit)):
        unit[r] *= to_unit
        right[r] = stretch * unit[r]
    for t in range(count):
        _add_scaled(right, stretch * dot(unit, terms[LEFT, t]), terms[RIGHT, t])
    if arrays.subspace_gradient.size:
        contrasts.add_subspace_gradient(arrays, v, unit, stretch)


@inlined
def _add_scaled(total: Floats, factor: float, v: Floats) -> None:
    for i in range(len(total)):
        total[i] += factor * v[i]
