"""The learned vote: many simple voters, whose weights follow the log loss.

With `s_e` the shares that voter e gives the C classes, and `ε = 0.3 / C + 0.02`,

    P(c) ∝ exp(Σ_e θ_e log(1 + s_e(c) / ε))

Each row is predicted before it is learned, and θ then takes an AdaGrad step (Duchi, Hazan and
Singer 2011). Voting over spans of several lengths is from Losing, Hammer and Wersing (2016), "KNN
classifier with self adjusting memory for heterogeneous concept drift".
"""

import math
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from streamdml.compiled import lanes, selection, wide
from streamdml.compiled.jit import entry, exact, inlined, query, subroutine
from streamdml.compiled.layout import FARTHEST, TILE, Floats, Keys, Singles, Slots, whole_tiles
from streamdml.compiled.products import multiply, multiply_rows
from streamdml.compiled.selection import ABSENT
from streamdml.compiled.window import rounding_error

NEAREST = (1, 5, 15, 40)  # the numbers of rows that vote, in each span
RECENT_SPANS = (8, 64, 256)  # in rows
_RECENT_VOTERS = (2, 2, 3)  # how many of NEAREST each of those has


class Voter(IntEnum):
    """The place of each voter, or of a span's first. They are saved: add one only at the end."""

    RECENT_ROWS = 0
    WINDOW = 7
    ALL_ROWS = 11  # the window and the long-term memory
    PREVIOUS_LABEL = 14
    RECENT_CLASSES = 15
    USUAL_CLASSES = 16
    LINEAR = 17  # softmax regression on the scaled features
    COPIES = 18  # the rows that equal the point


class Count(IntEnum):
    """What the arrays hold."""

    ROWS = 0  # ever stored in the window
    WINDOW_SIZE = 1
    MEMORY_START = 2  # the slot of the memory's first row
    MEMORY_ROWS = 3
    CLASSES = 4
    IS_CACHED = 5  # 1 if the work space holds the vote on its point


VOTERS = max(Voter) + 1
CENTER, SCALE, INVERSE_SCALE, POINT, OFFSET, SCALED = range(6)  # the rows of `features`
LABEL, WEIGHT = range(2)  # the rows of `rows`
CLASS_HEADER = 2  # A class's row has its recent and usual counts, its slopes, and their sums.
MAPPED_TOGETHER = 6
_RATE, _SUM_KEPT = 0.1, 0.9995
_LINEAR_RATE, _LINEAR_SUM_KEPT, _LINEAR_REACH = 0.2, 0.999, 6.0
_RECENT_KEPT, _USUAL_KEPT = 0.98, 0.999
_ENOUGH_COPIES = 4  # A linear model, which extrapolates, has no say against so many.
_LOWEST_SCORE = -30.0  # below the best, so that no class gets exactly 0


class VoteArrays(NamedTuple):
    """A vote's arrays, for d features, k components, room for C classes, and T tiles of rows."""

    components: Floats  # (k, d), or (0, d) to use the features over their scales
    wide: Singles  # (k + 1, d): in their place a wide map and room for a point; or (0, 0)
    features: Floats  # (6, d + 1)
    mapped: Singles  # (T, k, TILE): the window's rows, and then the memory's
    rows: Floats  # (2, TILE · T)
    weights: Floats  # (2, VOTERS): θ, and AdaGrad's sums
    classes: Floats  # (C, CLASS_HEADER + 2 (d + 1))
    counts: Slots  # (len(Count),)
    # The work space.
    images: Floats  # (MAPPED_TOGETHER, k)
    distances: Singles  # (TILE · T + k,): squared, and then the mapped point
    keys: Keys
    slots: Slots
    terms: Floats  # (VOTERS + 3, C): each voter's, and then the three below


RESULT, _LINEAR_SHARES, _TALLY = VOTERS, VOTERS + 1, VOTERS + 2


@entry
def remap(vote: VoteArrays, raw: Floats, first_slot: int, offsets: Floats) -> None:
    """Map rows into the slots from `first_slot` on. `offsets` is room for some of them."""
    for start in range(0, len(raw), MAPPED_TOGETHER):
        count = min(MAPPED_TOGETHER, len(raw) - start)
        for i in range(count):
            _center(vote, raw[start + i], offsets[i])
        multiply_rows(vote.components, offsets, count, vote.images)
        for i in range(count):
            tile, lane = divmod(first_slot + start + i, TILE)
            for r in range(vote.mapped.shape[1]):
                vote.mapped[tile, r, lane] = _coordinate(vote, offsets[i], vote.images[i], r)
    vote.counts[Count.IS_CACHED] = 0


@query
def predict(vote: VoteArrays, packed: bytes, plain: int) -> int:
    """Put each class's probability in `terms[RESULT]`, and return the likeliest.

    If `plain` is not 0, so many of the nearest rows vote, and nothing else.
    """
    _vote_on(vote, packed, 0, plain)
    return likeliest(vote)


@inlined
def likeliest(vote: VoteArrays) -> int:
    best, result = 0, vote.terms[RESULT]
    for label in range(vote.counts[Count.CLASSES]):
        best = label if result[label] > result[best] else best
    return best


@query
def predict_rows(vote: VoteArrays, packed: bytes, plain: int, out: Floats) -> None:
    for row in range(len(out)):
        _vote_on(vote, packed, row * vote.components.shape[1], plain)
        for label in range(out.shape[1]):
            out[row, label] = vote.terms[RESULT, label]


@entry
def learn(
    vote: VoteArrays,
    packed: bytes,
    plain: int,
    label: int,
    weight: float,
    rate: float,
    kept_at: int,
    kept_weight: float,
) -> float:
    """Learn from a row and store it. Return the share that its five nearest gave its class.

    The row that it replaces moves to the memory's place `kept_at`, unless that is -1.
    """
    _vote_on(vote, packed, 0, plain)
    return learn_voted(vote, plain, label, weight, rate, kept_at, kept_weight)


@inlined
def learn_voted(
    vote: VoteArrays,
    plain: int,
    label: int,
    weight: float,
    rate: float,
    kept_at: int,
    kept_weight: float,
) -> float:
    """Do as `learn` for the point that was voted on last."""
    counts, share = vote.counts, 0.0
    if label < counts[Count.CLASSES]:
        share = vote.terms[RESULT, label]
        if not plain:
            share = _floor(vote) * math.expm1(vote.terms[Voter.ALL_ROWS + 1, label])
            _step_weights(vote, label, rate)
    counts[Count.CLASSES] = max(counts[Count.CLASSES], label + 1)
    if not plain:
        _step_classes(vote, label, rate)
    store(vote, label, weight, kept_at, kept_weight)
    return float(share)


@inlined
def store(vote: VoteArrays, label: float, weight: float, kept_at: int, kept_weight: float) -> None:
    """Put the point that was measured last in the place of the window's oldest row."""
    counts, located = vote.counts, vote.distances[TILE * len(vote.mapped) :]
    slot = counts[Count.ROWS] % counts[Count.WINDOW_SIZE]
    if kept_at >= 0:
        counts[Count.MEMORY_ROWS] = max(counts[Count.MEMORY_ROWS], kept_at + 1)
        kept = counts[Count.MEMORY_START] + kept_at
        vote.rows[LABEL, kept], vote.rows[WEIGHT, kept] = vote.rows[LABEL, slot], kept_weight
        for r in range(len(located)):
            vote.mapped[kept // TILE, r, kept % TILE] = vote.mapped[slot // TILE, r, slot % TILE]
    for r in range(len(located)):
        vote.mapped[slot // TILE, r, slot % TILE] = located[r]
    vote.rows[LABEL, slot], vote.rows[WEIGHT, slot] = label, weight
    counts[Count.ROWS] += 1
    counts[Count.IS_CACHED] = 0


@inlined
def _floor(vote: VoteArrays) -> float:
    return float(0.3 / max(vote.counts[Count.CLASSES], 1) + 0.02)


@exact
def _center(vote: VoteArrays, x: Floats, out: Floats) -> None:
    for j in range(vote.components.shape[1]):
        out[j] = 0.0 if np.isnan(x[j]) else x[j] - vote.features[CENTER, j]


@exact
def _coordinate(vote: VoteArrays, offset: Floats, image: Floats, r: int) -> float:
    value = image[r] if len(vote.components) else offset[r] * vote.features[INVERSE_SCALE, r]
    return float(min(max(value, -FARTHEST), FARTHEST))


@subroutine
def _vote_on(vote: VoteArrays, packed: bytes, start: int, plain: int) -> None:
    """Fill `terms` for the point that begins at double `start`, unless they are its own already."""
    if not take(vote, packed, start):
        combine(vote, plain, measure(vote))
        vote.counts[Count.IS_CACHED] = 1


@inlined
def take(vote: VoteArrays, packed: bytes, start: int) -> bool:
    """Make this the point of the work space. Tell whether that holds the vote on it already."""
    point, is_same = vote.features[POINT], vote.counts[Count.IS_CACHED] == 1
    for j in range(len(point) - 1):
        value = lanes.unpack(packed, start + j)
        is_same &= (value == point[j]) | (np.isnan(value) & np.isnan(point[j]))
        point[j] = value
    return bool(is_same)


@subroutine
def combine(vote: VoteArrays, plain: int, rounding: float) -> None:
    """Fill `terms` from `distances` and `features[OFFSET]`. A copy is `rounding` away."""
    classes, terms = vote.counts[Count.CLASSES], vote.terms
    for voter in range(len(terms)):
        for label in range(min(classes + 1, terms.shape[1])):
            terms[voter, label] = 0
    if plain:
        _plain_vote(vote, plain)
    else:
        _class_voters(vote)
        _span_voters(vote, rounding)
        for voter in range(VOTERS):
            weight = vote.weights[0, voter]
            for label in range(classes):
                terms[RESULT, label] += weight * terms[voter, label]
        _softmax(terms[RESULT], classes)


@exact
def measure(vote: VoteArrays) -> float:
    """Map the point, and measure from it to every row. Return the distance of its copies."""
    z, offset = vote.distances[TILE * len(vote.mapped) :], vote.features[OFFSET][:-1]
    _center(vote, vote.features[POINT], offset)
    if len(vote.wide):
        point, center, scale = vote.features[POINT], vote.features[CENTER], vote.features[SCALE]
        wide.locate(vote.wide[:-1], point, center, scale, vote.wide[-1], z)
    else:
        multiply(vote.components, offset, vote.images[0])
        for r in range(len(z)):
            z[r] = _coordinate(vote, offset, vote.images[0], r)
    rounding = rounding_error(z)
    tiles = whole_tiles(vote.counts[Count.MEMORY_START] + vote.counts[Count.MEMORY_ROWS])
    for turn in range(tiles):
        # To and fro, so that each scan begins with the rows that are still in the cache.
        tile = tiles - 1 - turn if vote.counts[Count.ROWS] % 2 else turn
        total = lanes.zeros(z, TILE)
        for r in range(len(z)):
            gaps = lanes.load(vote.mapped, (tile * len(z) + r) * TILE, TILE) - z[r]
            total = lanes.add_product(total, gaps, gaps)
        lanes.store(vote.distances, tile * TILE, lanes.where(~(total < rounding), total, rounding))
    return float(rounding)


@subroutine
def nearest(vote: VoteArrays, kept: int, wanted: int) -> int:
    """Find the nearest in the window and the memory's first `kept` rows. Return how many."""
    counts, start = vote.counts, vote.counts[Count.MEMORY_START] // TILE
    tiles, rows = start + whole_tiles(kept), min(counts[Count.ROWS], counts[Count.WINDOW_SIZE])
    for tile in range(tiles):
        keys = lanes.bits(lanes.load(vote.distances, tile * TILE, TILE))
        is_held = selection.within(tile, rows if tile < start else TILE * start + kept)
        selection.put(vote.keys, tiles, tile, lanes.where(is_held, keys, ABSENT))
    return selection.draw(vote.keys, tiles, vote.slots, 0, min(wanted, rows + kept))


@subroutine
def nearest_recent(vote: VoteArrays, span: int, wanted: int) -> int:
    """Find the nearest among the latest rows, which are one or two runs of the window's slots."""
    rows, size = vote.counts[Count.ROWS], vote.counts[Count.WINDOW_SIZE]
    span, end = min(span, rows, size), rows % size
    first = (end - span) % size
    before = min(span, size - first)  # the rows before the ring turns
    split = whole_tiles(first % TILE + before)
    tiles = split + whole_tiles(span - before)
    for place in range(tiles):
        tile = first // TILE + place if place < split else place - split
        low, high = (first, first + before) if place < split else (0, span - before)
        keys = lanes.bits(lanes.load(vote.distances, tile * TILE, TILE))
        is_held = selection.within(tile, high) & ~selection.within(tile, low)
        selection.put(vote.keys, tiles, place, lanes.where(is_held, keys, ABSENT))
    found = selection.draw(vote.keys, tiles, vote.slots, 0, min(wanted, span))
    for place in range(found):
        slot = vote.slots[place]
        vote.slots[place] += first // TILE * TILE if slot < split * TILE else -split * TILE
    return found


@inlined
def row_vote(vote: VoteArrays, slot: int) -> float:
    distance = math.sqrt(min(vote.distances[slot], 1e38)) + 1e-20
    return float(max(vote.rows[WEIGHT, slot] / distance, 1e-300))


@inlined
def _plain_vote(vote: VoteArrays, wanted: int) -> None:
    result, total, classes = vote.terms[RESULT], 0.0, vote.counts[Count.CLASSES]
    for slot in vote.slots[: nearest(vote, vote.counts[Count.MEMORY_ROWS], wanted)]:
        result[int(vote.rows[LABEL, slot])] += row_vote(vote, slot)
        total += row_vote(vote, slot)
    for label in range(classes):
        result[label] = result[label] / total if total else 1 / classes


@inlined
def _span_voters(vote: VoteArrays, rounding: float) -> None:
    voter = Voter.RECENT_ROWS.value
    for place in range(len(RECENT_SPANS)):
        voters = _RECENT_VOTERS[place]
        _tally(vote, voter, voters, nearest_recent(vote, RECENT_SPANS[place], NEAREST[voters - 1]))
        voter += voters
    _tally(vote, Voter.WINDOW.value, 4, nearest(vote, 0, NEAREST[3]))
    found = nearest(vote, vote.counts[Count.MEMORY_ROWS], NEAREST[2])
    _tally(vote, Voter.ALL_ROWS.value, 3, found)
    if found and vote.distances[vote.slots[0]] <= rounding:
        _tally(vote, Voter.COPIES.value, 1, found)
    if found >= _ENOUGH_COPIES and vote.distances[vote.slots[_ENOUGH_COPIES - 1]] <= rounding:
        for label in range(vote.counts[Count.CLASSES]):
            vote.terms[Voter.LINEAR, label] = 0


@subroutine
def _tally(vote: VoteArrays, first: int, voters: int, found: int) -> None:
    """Write the terms of a span's voters. Rows that tie with the last of a voter's count too."""
    tally, slots, total, place = vote.terms[_TALLY], vote.slots, 0.0, 0
    for number in range(voters):
        while place < found and (
            place < NEAREST[number]
            or vote.distances[slots[place]] == vote.distances[slots[place - 1]]
        ):
            weight = row_vote(vote, slots[place])
            tally[int(vote.rows[LABEL, slots[place]])] += weight
            total, place = total + weight, place + 1
        terms, floor = vote.terms[first + number], _floor(vote)
        for slot in slots[:place]:
            label = int(vote.rows[LABEL, slot])
            if terms[label] == 0:
                terms[label] = math.log(1 + tally[label] / total / floor)
    for slot in slots[:place]:
        tally[int(vote.rows[LABEL, slot])] = 0


@inlined
def _class_voters(vote: VoteArrays) -> None:
    """Write the terms of the voters that use no neighbour. Small shares matter more in these."""
    counts, terms, classes, scaled = vote.counts, vote.terms, vote.classes, vote.features[SCALED]
    floor, count, shares = _floor(vote), counts[Count.CLASSES], terms[_LINEAR_SHARES]
    if counts[Count.ROWS]:
        previous = vote.rows[LABEL, (counts[Count.ROWS] - 1) % counts[Count.WINDOW_SIZE]]
        terms[Voter.PREVIOUS_LABEL, int(previous)] = math.log(1 + 1 / floor)
    for j in range(len(scaled) - 1):
        value = vote.features[OFFSET, j] * vote.features[INVERSE_SCALE, j]
        scaled[j] = min(max(value, -_LINEAR_REACH), _LINEAR_REACH)
    scaled[-1], recent, usual = 1, 1e-300, 1e-300
    for label in range(count):
        own, score = classes[label][CLASS_HEADER:], 0.0
        for j in range(len(scaled)):
            score += own[j] * scaled[j]
        shares[label], recent, usual = score, recent + classes[label, 0], usual + classes[label, 1]
    _softmax(shares, count)
    for label in range(count):
        terms[Voter.RECENT_CLASSES, label] = math.log(1 + 10 / floor * classes[label, 0] / recent)
        terms[Voter.USUAL_CLASSES, label] = math.log(1 + 10 / floor * classes[label, 1] / usual)
        terms[Voter.LINEAR, label] = math.log(1 + 20 / floor * shares[label])


@subroutine
def _softmax(scores: Floats, count: int) -> None:
    best, total = -math.inf, 0.0
    for label in range(count):
        best = max(best, scores[label])
    for label in range(count):
        scores[label] = math.exp(max(scores[label] - best, _LOWEST_SCORE))
        total += scores[label]
    for label in range(count):
        scores[label] /= total


@inlined
def _step_weights(vote: VoteArrays, label: int, rate: float) -> None:
    """`g = f(label) - Σ P(c) f(c)`, where f is a voter's term, and `θ += η g / √(Σ g²)`."""
    terms, weights = vote.terms, vote.weights
    for voter in range(VOTERS):
        slope = terms[voter, label]
        for other in range(vote.counts[Count.CLASSES]):
            slope -= terms[RESULT, other] * terms[voter, other]
        slope *= rate
        weights[1, voter] = _SUM_KEPT * weights[1, voter] + slope * slope
        weights[0, voter] += _RATE * slope / math.sqrt(weights[1, voter] + 1e-3)


@inlined
def _step_classes(vote: VoteArrays, label: int, rate: float) -> None:
    """Count the class, and take an AdaGrad step in the softmax regression."""
    scaled, width = vote.features[SCALED], vote.features.shape[1]
    for other in range(vote.counts[Count.CLASSES]):
        own = vote.classes[other]
        own[0] = _RECENT_KEPT * own[0] + 1e-200 + (other == label)  # It stays a normal number.
        own[1] = _USUAL_KEPT * own[1] + 1e-200 + (other == label)
        error = rate * ((other == label) - vote.terms[_LINEAR_SHARES, other])
        if abs(error) > 1e-2:
            slopes, sums = own[CLASS_HEADER:], own[CLASS_HEADER + width :]
            for j in range(width):
                slope = error * scaled[j]
                sums[j] = _LINEAR_SUM_KEPT * sums[j] + slope * slope
                slopes[j] += _LINEAR_RATE * slope / math.sqrt(sums[j] + 0.1)
