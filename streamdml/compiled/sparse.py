"""Sparse rows under `z = Lx / ‖Lx‖`, where each feature name has a column of L.

A step changes only the columns that its rows use. For labels it is that of Goldberger, Roweis,
Hinton and Salakhutdinov (2004), "Neighbourhood components analysis", on the similarities

    s_j = α cos(x, x_j) + (1 - α) z·z_j        P_j ∝ exp(s_j / T)        loss = -log Σ_own P_j

L starts as a random projection, which blurs the exact cosine. So α starts at 1, and falls with the
steps. With `g_j = P_j - [j is own] P_j / Σ_own P`, and the same for each `x_j`,

    L ← L - η Σ_j g_j (z_j - (z·z_j) z) xᵀ / ‖Lx‖
"""

import math
from enum import IntEnum
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamdml.compiled import index as indexing
from streamdml.compiled import lanes
from streamdml.compiled.jit import entry, exact, inlined, query, subroutine
from streamdml.compiled.layout import (
    TILE,
    Cache,
    Count,
    Floats,
    IndexArrays,
    Keys,
    Row,
    Singles,
    Slots,
    whole_tiles,
)

OWN, OTHERS = 5, 10  # the neighbours in a step
EXACT, LEARNED, BY_NAME = range(3)  # a pair's similarities
USES, WEIGHT, SQUARES = range(3)  # the columns of `names`
_TEMPERATURE = 0.12
_LEAST_EXACT_SHARE, _STEPS_TO_HALVE = 0.1, 700.0
_PAIR_RATE, _THRESHOLD_RATE, _WEIGHT_RATE = 0.2, 0.005, 0.7
_SHORTEST_IMAGE = 0.25  # A row that maps near 0 would get a huge step.
_REMAPPED_IN_A_STEP = 8
_COPY = 1e-32  # the distance of equal rows


class Total(IntEnum):
    """A sparse learner's single numbers. They are saved."""

    STEPS = 0
    NEXT_REMAPPED = 1  # a place among the rows of the window and the memory
    THRESHOLD = 2  # the similarity at which a pair is as likely to match as not


class SparseArrays(NamedTuple):
    """A sparse embedding's arrays, for V names and k components."""

    columns: Singles  # (V, k): Lᵀ
    names: Floats  # (V, 3): each one's uses, its weight in a pair, and AdaGrad's sum for that
    totals: Floats  # (len(Total),)
    # The work space.
    scattered: Singles  # (V,): all 0 between calls
    images: Singles  # (3 + OWN + OTHERS, k): two of gradients, and then a step's rows
    step_terms: Floats  # (3, 1 + OWN + OTHERS): the exact cosine, ‖Lx‖ and g


class Entries(NamedTuple):
    """The sparse rows in an index's S slots, and an event's points. Each is a range of entries."""

    indices: Keys
    values: Singles  # Each row has length 1, with its unknown names.
    ranges: Slots  # (S, 2)
    mapped: NDArray[np.int8]  # (S / TILE, k, TILE): each row's z, small enough to stay in the cache
    cosines: Singles  # (2, S): EXACT and LEARNED, from the last point that was measured
    step_rows: Slots  # (1 + OWN + OTHERS, 3): a range, and a slot


@subroutine
def _project(sparse: SparseArrays, entries: Entries, begin: int, end: int, z: Singles) -> float:
    """Write `Lx / ‖Lx‖`, or zeros if there is no known name. Return `‖Lx‖`."""
    whole = len(z) // TILE * TILE
    for r in range(0, whole, TILE):
        total = lanes.zeros(z, TILE)
        for at in range(begin, end):
            part = lanes.load(sparse.columns, int(entries.indices[at]) * len(z) + r, TILE)
            total = lanes.add_product(total, part, entries.values[at])
        lanes.store(z, r, total)
    for r in range(whole, len(z)):
        z[r] = 0
        for at in range(begin, end):
            z[r] += entries.values[at] * sparse.columns[entries.indices[at], r]
    length = math.sqrt(_dot(z, z))
    inverse = np.float32(1 / length if length > 1e-15 else 0)
    for r in range(len(z)):
        z[r] *= inverse
    return length


@inlined
def _dot(a: Singles, b: Singles) -> float:
    total = np.float32(0)
    for r in range(len(a)):
        total += a[r] * b[r]
    return float(total)


@exact
def _exact_cosines(
    sparse: SparseArrays, entries: Entries, index: IndexArrays, begin: int, end: int
) -> None:
    """Measure to every stored row. Rows are too short for a vectorised sum to pay."""
    indices, values, scattered = entries.indices, entries.values, sparse.scattered
    cosines, ranges = entries.cosines[EXACT], entries.ranges
    for at in range(begin, end):
        scattered[indices[at]] = values[at]
    for slot in range(_end(index)):
        # Unsigned, so that no test for a negative index is compiled. A free slot has no entries.
        total, place, stop = np.float32(0), np.uint64(ranges[slot, 0]), np.uint64(ranges[slot, 1])
        while place < stop:
            total += values[place] * scattered[np.uint32(indices[place])]
            place += np.uint64(1)
        cosines[slot] = total
    for at in range(begin, end):
        scattered[indices[at]] = 0


@inlined
def _count_uses(sparse: SparseArrays, entries: Entries, begin: int, end: int) -> None:
    for at in range(begin, end):
        sparse.names[entries.indices[at], USES] += 1


@inlined
def _slot(index: IndexArrays, place: int) -> int:
    """Return the slot of a place among the window's rows and then the memory's."""
    beyond = place - min(index.counts[Count.ROWS], index.counts[Count.WINDOW_SIZE])
    return int(place if beyond < 0 else index.counts[Count.MEMORY_START] + beyond)


@inlined
def _end(index: IndexArrays) -> int:
    return _slot(index, _held(index) - 1) + 1


@inlined
def _held(index: IndexArrays) -> int:
    counts = index.counts
    return int(min(counts[Count.ROWS], counts[Count.WINDOW_SIZE]) + counts[Count.MEMORY_ROWS])


@inlined
def _exact_share(sparse: SparseArrays) -> float:
    fading = _STEPS_TO_HALVE / (_STEPS_TO_HALVE + sparse.totals[Total.STEPS])
    return float(_LEAST_EXACT_SHARE + (1 - _LEAST_EXACT_SHARE) * fading)


@inlined
def _levels(rank: int) -> np.float32:
    """Return the factor on stored coordinates. A byte then holds five times a typical one."""
    return np.float32(127 * max(math.sqrt(rank) / 5, 1))


@inlined
def _coordinates(entries: Entries, at: int) -> lanes.Lanes:
    return lanes.singles(lanes.load(entries.mapped, at, TILE))


@subroutine
def _remap_row(sparse: SparseArrays, entries: Entries, slot: int) -> None:
    z, tile, lane = sparse.images[0], entries.mapped[slot // TILE], np.uint64(slot % TILE)
    _project(sparse, entries, entries.ranges[slot, 0], entries.ranges[slot, 1], z)
    levels, most = _levels(len(z)), np.float32(127)
    for r in range(len(z)):
        z[r] = np.rint(min(max(z[r] * levels, -most), most))
    for r in range(len(z)):
        tile[r, lane] = np.int32(z[r])


@query
def measure(
    sparse: SparseArrays, entries: Entries, index: IndexArrays, begin: int, end: int, plain: bool
) -> None:
    """Fill `cosines` for a point, and the index's `distances`, as `index.measure` would."""
    z = sparse.images[2]
    _project(sparse, entries, begin, end, z)
    for r in range(len(z)):
        index.point[indexing.SCALED, r] = z[r] * (math.sqrt(len(z)) / 2)
    _exact_cosines(sparse, entries, index, begin, end)
    learned = entries.cosines[LEARNED]
    for tile in range(whole_tiles(_end(index))):
        # Two sums, so that neither waits for its last addition.
        even, odd, start = lanes.zeros(z, TILE), lanes.zeros(z, TILE), tile * len(z) * TILE
        for r in range(0, len(z) - 1, 2):
            even = lanes.add_product(even, _coordinates(entries, start + r * TILE), z[r])
            odd = lanes.add_product(odd, _coordinates(entries, start + (r + 1) * TILE), z[r + 1])
        if len(z) % 2:
            even = lanes.add_product(
                even, _coordinates(entries, start + (len(z) - 1) * TILE), z[-1]
            )
        lanes.store(learned, tile * TILE, (even + odd) * (1 / _levels(len(z))))
    _write_distances(sparse, entries, index, plain)


@inlined
def _write_distances(
    sparse: SparseArrays, entries: Entries, index: IndexArrays, plain: bool
) -> None:
    share = _exact_share(sparse)
    counts, by_exact, by_learned = index.counts, -2 * share, 2 * share - 2
    for tile in range(whole_tiles(_end(index))):
        cosines = lanes.load(entries.cosines[EXACT], tile * TILE, TILE)
        learned = lanes.load(entries.cosines[LEARNED], tile * TILE, TILE)
        squares = cosines * by_exact + learned * by_learned + 2.0
        squares = lanes.where(squares > 1e-3, squares, 1e-3)
        # Sparse rows are all about equally far, so the learned vote weighs by a high power.
        for _ in range(0 if plain else 3):
            squares = squares * squares
        lanes.store(index.distances, tile * TILE, lanes.where(cosines < 1 - 1e-5, squares, _COPY))
    index.cache[Cache.MAPPED_ROWS], index.cache[Cache.STAGE] = counts[Count.ROWS], indexing.MEASURED
    index.cache[Cache.ROUNDING] = 2 * _COPY
    index.cache[Cache.FAR] = 2.0**8 / 2  # Twice that is a cosine of 0.


@entry
def learn_labeled(
    sparse: SparseArrays, entries: Entries, index: IndexArrays, label: float, rate: float
) -> None:
    """Learn from the first of `step_rows`, which was measured last."""
    _count_uses(sparse, entries, entries.step_rows[0, 0], entries.step_rows[0, 1])
    own = _pick(sparse, entries, index, label, True, 1, OWN)
    count = _pick(sparse, entries, index, label, False, own, OTHERS)
    if 1 < own < count and rate:
        _contrast(sparse, entries, own, count, rate)


@entry
def store(sparse: SparseArrays, entries: Entries, index: IndexArrays, begin: int, end: int) -> None:
    """Give these entries to the row that `index.store` has just stored."""
    counts, ranges = index.counts, entries.ranges
    slot, kept = (counts[Count.ROWS] - 1) % counts[Count.WINDOW_SIZE], counts[Count.MOVED_TO]
    if kept >= 0:
        ranges[kept, 0], ranges[kept, 1] = ranges[slot, 0], ranges[slot, 1]
        _remap_row(sparse, entries, kept)
    ranges[slot, 0], ranges[slot, 1] = begin, end
    _remap_row(sparse, entries, slot)
    _remap_some(sparse, entries, index, _REMAPPED_IN_A_STEP)


@entry
def learn_triplet(sparse: SparseArrays, entries: Entries, index: IndexArrays, rate: float) -> None:
    """Learn from the first three of `step_rows`, whose exact cosines are in `step_terms`."""
    _count_uses(sparse, entries, entries.step_rows[0, 0], entries.step_rows[2, 1])
    if rate:
        _contrast(sparse, entries, 2, 3, rate)
    _remap_some(sparse, entries, index, _REMAPPED_IN_A_STEP)


@subroutine
def _pick(
    sparse: SparseArrays,
    entries: Entries,
    index: IndexArrays,
    label: float,
    is_own: bool,
    start: int,
    wanted: int,
) -> int:
    """Put the nearest rows of a class, or of the rest, in `step_rows`. Return where they end."""
    slots, distances, end, bound = entries.step_rows[:, 2], index.distances, start, np.inf
    in_window, labels = _held(index) - index.counts[Count.MEMORY_ROWS], index.rows[Row.TARGET]
    gap = index.counts[Count.MEMORY_START] - in_window
    for place in range(_held(index)):
        slot = np.uint64(place + gap * (place >= in_window))
        if (distances[slot] < bound) & ((labels[slot] == label) == is_own):
            end = min(end + 1, start + wanted)
            at = end - 1
            while at > start and distances[slots[at - 1]] > distances[slot]:
                slots[at], at = slots[at - 1], at - 1
            slots[at] = slot
            bound = distances[slots[end - 1]] if end == start + wanted else np.inf
    for at in range(start, end):
        sparse.step_terms[0, at] = entries.cosines[EXACT, slots[at]]
        for side in range(2):
            entries.step_rows[at, side] = entries.ranges[slots[at], side]
    return end


@subroutine
def _contrast(sparse: SparseArrays, entries: Entries, own: int, count: int, rate: float) -> None:
    """Draw the first row to the others before `own`, and away from the rest."""
    rows, images, share = entries.step_rows, sparse.images[2:], _exact_share(sparse)
    cosines, lengths, slopes = sparse.step_terms[0], sparse.step_terms[1], sparse.step_terms[2]
    total = own_total = 0.0
    for j in range(count):
        lengths[j] = _project(sparse, entries, rows[j, 0], rows[j, 1], images[j])
    for j in range(1, count):
        similarity = share * cosines[j] + (1 - share) * _dot(images[0], images[j])
        slopes[j] = math.exp(similarity / _TEMPERATURE)
        total, own_total = total + slopes[j], own_total + slopes[j] * (j < own)
    for j in range(1, count):
        slopes[j] = rate * slopes[j] * (1 / total - (j < own) / own_total)
    _descend(sparse, entries, count)
    sparse.totals[Total.STEPS] += 1


@subroutine
def _descend(sparse: SparseArrays, entries: Entries, count: int) -> None:
    """Lower each row's cosine with the first by its slope, along both rows' columns."""
    images, lengths, slopes = sparse.images[2:], sparse.step_terms[1], sparse.step_terms[2]
    first, other, z = sparse.images[0], sparse.images[1], images[0]
    for r in range(len(z)):
        first[r] = 0
    for j in range(1, count):
        cosine, slope = np.float32(_dot(z, images[j])), np.float32(slopes[j])
        for r in range(len(z)):
            first[r] += slope * (images[j, r] - cosine * z[r])
            other[r] = slope * (z[r] - cosine * images[j, r])
        _subtract(sparse, entries, j, other, lengths[j])
    _subtract(sparse, entries, 0, first, lengths[0])


@inlined
def _subtract(
    sparse: SparseArrays, entries: Entries, row: int, gradient: Singles, length: float
) -> None:
    for at in range(entries.step_rows[row, 0], entries.step_rows[row, 1]):
        column = sparse.columns[entries.indices[at]]
        factor = np.float32(entries.values[at] / max(length, _SHORTEST_IMAGE))
        for r in range(len(column)):
            column[r] -= factor * gradient[r]


@subroutine
def _remap_some(sparse: SparseArrays, entries: Entries, index: IndexArrays, count: int) -> None:
    """Map the next few stored rows anew. Taken in turn, none lags far behind L."""
    held, place = _held(index), int(sparse.totals[Total.NEXT_REMAPPED])
    for _ in range(min(count, held)):
        place = (place + 1) % held
        _remap_row(sparse, entries, _slot(index, place))
    sparse.totals[Total.NEXT_REMAPPED] = place


@entry
def remap(sparse: SparseArrays, entries: Entries, index: IndexArrays) -> None:
    _remap_some(sparse, entries, index, _held(index))


@query
def typical_slot(index: IndexArrays, label: float, is_own: bool) -> int:
    """Return any stored row of a class, or of the rest, or -1. The same state gives the same."""
    held = _held(index)
    for turn in range(held):
        slot = _slot(index, (index.counts[Count.ROWS] % 2**31 * 2654435761 // 64 + turn) % held)
        if (index.rows[Row.TARGET, slot] == label) == is_own:
            return slot
    return -1


@query
def compare(sparse: SparseArrays, entries: Entries, other: int) -> tuple[float, float]:
    """Return the LEARNED and BY_NAME similarities of the first of `step_rows` and another."""
    return _compare(sparse, entries, other)


@subroutine
def _compare(sparse: SparseArrays, entries: Entries, other: int) -> tuple[float, float]:
    rows, images = entries.step_rows, sparse.images[2:]
    for j in (0, other):
        sparse.step_terms[1, j] = _project(sparse, entries, rows[j, 0], rows[j, 1], images[j])
    return _dot(images[0], images[other]), _weigh_differences(sparse, entries, other, 0.0, 0.0)


@subroutine
def _weigh_differences(
    sparse: SparseArrays, entries: Entries, other: int, error: float, rate: float
) -> float:
    """Return `Σ w_j |a_j - b_j|`. With a `rate`, also take an AdaGrad step in w."""
    rows, indices, values, total = entries.step_rows, entries.indices, entries.values, 0.0
    a, a_end, b, b_end = rows[0, 0], rows[0, 1], rows[other, 0], rows[other, 1]
    while a < a_end or b < b_end:
        has_a = a < a_end and (b == b_end or indices[a] <= indices[b])
        has_b = b < b_end and (a == a_end or indices[b] <= indices[a])
        gap = abs((values[a] if has_a else 0.0) - (values[b] if has_b else 0.0))
        name = sparse.names[indices[a] if has_a else indices[b]]
        total += name[WEIGHT] * gap
        if rate:
            name[SQUARES] += (error * gap) ** 2
            name[WEIGHT] -= rate * error * gap / math.sqrt(name[SQUARES] + 0.01)
        a, b = a + has_a, b + has_b
    return total


@entry
def learn_pair(
    sparse: SparseArrays,
    entries: Entries,
    index: IndexArrays,
    cosine: float,
    similar: bool,
    weight: float,
    rate: float,
) -> None:
    """Take a logistic step for the first two of `step_rows`, in L, the threshold θ and w.

    `P(similar) = σ(((cos(a, b) + z_a·z_b) / 2 - θ) / T + Σ w_j |a_j - b_j|)`
    """
    _count_uses(sparse, entries, entries.step_rows[0, 0], entries.step_rows[1, 1])
    learned, by_name = _compare(sparse, entries, 1)
    margin = ((cosine + learned) / 2 - sparse.totals[Total.THRESHOLD]) / _TEMPERATURE
    errors = (
        weight * ((1 + math.tanh(margin / 2)) / 2 - similar),
        weight * ((1 + math.tanh((margin + by_name) / 2)) / 2 - similar),
    )
    sparse.totals[Total.THRESHOLD] += _THRESHOLD_RATE * errors[0]
    # L learns without w, so that the metric is of use by itself.
    sparse.step_terms[2, 1] = _PAIR_RATE * rate * errors[0]
    _descend(sparse, entries, 2)
    _weigh_differences(sparse, entries, 1, errors[1], _WEIGHT_RATE * rate)
    _remap_some(sparse, entries, index, _REMAPPED_IN_A_STEP)
