"""The learned vote: many simple voters, whose weights follow the log loss.

With `s_e` the shares that voter e gives the C classes, and `ε = 0.3 / C + 0.02`,

    P(c) ∝ exp(Σ_e θ_e log(1 + s_e(c) / ε))

When a row's label comes, θ takes an AdaGrad step (Duchi, Hazan and Singer 2011). A point that is
far from every row gets mostly the classes' shares. Voting over spans of several lengths is from
Losing, Hammer and Wersing (2016), "KNN classifier with self adjusting memory for heterogeneous
concept drift".
"""

import math
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from streamdml.compiled import index as indexing
from streamdml.compiled.index import SCALED, VOTED, nearest, nearest_recent, row_vote
from streamdml.compiled.jit import entry, exact, inlined, query, subroutine
from streamdml.compiled.layout import Cache, Count, Floats, IndexArrays, Row, Slots
from streamdml.compiled.tracking import measure_random_pair

NEAREST = (1, 5, 15, 40)  # the numbers of rows that vote, in each span
RECENT_SPANS = (8, 64, 256)  # in rows
_RECENT_VOTERS = (2, 2, 3)  # how many of NEAREST each of those has


class Voter(IntEnum):
    """The place of each voter, or of a span's first. They are saved."""

    RECENT_ROWS = 0
    WINDOW = 7
    ALL_ROWS = 11  # the window and the long-term memory
    PREVIOUS_LABEL = 14
    RECENT_CLASSES = 15
    USUAL_CLASSES = 16
    LINEAR = 17  # softmax regression on the scaled features
    COPIES = 18  # the rows that equal the point


VOTERS = max(Voter) + 1
RESULT, _LINEAR_SHARES, _SHARES, _TALLY, TERM_ROWS = range(VOTERS, VOTERS + 5)  # of `terms`
CLASS_HEADER = 2  # A class's row has its recent and usual counts, its slopes, and their sums.
_RATE, _SUM_KEPT = 0.1, 0.9995
_LINEAR_RATE, _LINEAR_SUM_KEPT, _LINEAR_REACH = 0.2, 0.999, 6.0
_RECENT_KEPT, _USUAL_KEPT = 0.98, 0.999
_ENOUGH_COPIES = 4  # A linear model, which extrapolates, has no say against so many.
_LOWEST_SCORE = -30.0  # below the best, so that no class gets exactly 0
_ROOT_OF_HALF = np.sqrt(0.5).view(np.int64)  # its bits


class Prediction(NamedTuple):
    """A vote on one point: all that is needed to learn from it, once its label is known."""

    terms: Floats  # each voter's, the rows named above, and any voters' on words; a column a class
    inputs: Floats  # (d + 1,): those of the linear voter
    classes: int  # C


@query
def plain_vote(
    index: IndexArrays, packed: bytes, wanted: int, memory: bool, label: float
) -> tuple[int, float]:
    """Return the class that the nearest rows vote for, and the share that they give `label`."""
    indexing.measure(index, packed, 0)
    return _winner(index, nearest(index, memory, wanted), label)


@entry
def test(
    index: IndexArrays, packed: bytes, wanted: int, label: float, distance_stats: Floats, delay: int
) -> tuple[float, float]:
    """Return whether `plain_vote` in the window hits, and its share. Count a pair's distance."""
    indexing.measure(index, packed, 0)
    measure_random_pair(distance_stats, index, label, 0.0)
    indexing.hide_latest(index, delay)
    winner, share = _winner(index, nearest(index, False, wanted), label)
    return 1.0 * (winner == label), share


@subroutine
def _winner(index: IndexArrays, found: int, label: float) -> tuple[int, float]:
    """Of classes with equal votes, the one that was seen first wins."""
    labels, slots = index.rows[Row.TARGET], index.slots[:found]
    best, most, own, total = -1.0, -1.0, 0.0, 1e-300
    for candidate in slots:
        weight = row_vote(index, candidate)
        own, total = own + weight * (labels[candidate] == label), total + weight
        if labels[candidate] != best:
            votes = 0.0
            for slot in slots:
                votes += row_vote(index, slot) if labels[slot] == labels[candidate] else 0.0
            if votes > most or (votes == most and labels[candidate] < best):
                best, most = labels[candidate], votes
    return int(max(best, 0)), own / total


@query
def plain_shares(
    index: IndexArrays, packed: bytes, wanted: int, winners: Slots, out: Floats
) -> None:
    """Write each point's class and, if `out` has columns, each class's share. It starts as 0."""
    for row in range(len(winners)):
        indexing.measure(index, packed, row * index.raw.shape[1])
        found, total = nearest(index, True, wanted), 0.0
        winners[row] = _winner(index, found, 0.0)[0]
        for slot in index.slots[: found if out.shape[1] else 0]:
            out[row, int(index.rows[Row.TARGET, slot])] += row_vote(index, slot)
            total += row_vote(index, slot)
        for label in range(out.shape[1]):
            out[row, label] = out[row, label] / total if total else 1 / out.shape[1]


@query
def predict(
    index: IndexArrays, packed: bytes, weights: Floats, table: Floats, out: Prediction
) -> int:
    """Vote, and return the likeliest class. Each one's probability is in `terms[RESULT]`.

    `weights` are θ and AdaGrad's sums, and `table` has a row for each class. For a second vote on
    the same point, the voters' terms are taken to be in `out` already. With no weights, it only
    writes those.
    """
    return _vote(index, packed, 0, weights, table, out)


@query
def predict_rows(
    index: IndexArrays,
    packed: bytes,
    weights: Floats,
    table: Floats,
    room: Prediction,
    winners: Slots,
    out: Floats,
) -> None:
    """Do as `plain_shares` by the learned vote."""
    for row in range(len(winners)):
        winners[row] = _vote(index, packed, row * index.raw.shape[1], weights, table, room)
        for label in range(out.shape[1]):
            out[row, label] = room.terms[RESULT, label]


@subroutine
def _vote(
    index: IndexArrays, packed: bytes, start: int, weights: Floats, table: Floats, out: Prediction
) -> int:
    indexing.measure(index, packed, start)
    terms, best = out.terms, 0
    if index.cache[Cache.STAGE] != VOTED:
        for at in range(TERM_ROWS * out.classes):
            terms.flat[at] = 0
        _class_voters(index, table, out)
        _span_voters(index, out)
        for at in range(VOTERS * out.classes):
            terms.flat[at] = _log(1 + terms.flat[at])
        index.cache[Cache.STAGE] = VOTED
    if not weights.size:
        return 0
    _combine(weights, out)
    for label in range(out.classes):
        share = index.cache[Cache.REMOTENESS] * (terms[_SHARES, label] - terms[RESULT, label])
        terms[RESULT, label] += share
    for label in range(out.classes):
        best = label if terms[RESULT, label] > terms[RESULT, best] else best
    return best


@exact
def _log(x: float) -> float:
    """Return `log(x)` for x ≥ 1, to 12 digits. Unlike a call of `math.log`, this vectorises.

    With `x = 2ᵉ m` and `s = (m - 1) / (m + 1)`, it is `e log 2 + 2 (s + s³/3 + s⁵/5 + ...)`.
    """
    bits = np.float64(x).view(np.int64)
    exponent = (bits - _ROOT_OF_HALF) >> 52
    m = np.int64(bits - (exponent << 52)).view(np.float64)
    s, series = (m - 1) / (m + 1), 0.0
    for power in range(13, 0, -2):
        series = series * (s * s) + 2 / power
    return float(np.int32(exponent) * math.log(2) + s * series)


@subroutine
def _combine(weights: Floats, out: Prediction) -> None:
    result = out.terms[RESULT]
    for label in range(out.classes):
        result[label] = 0
    for voter in range(weights.shape[1]):
        weight, terms = weights[0, voter], out.terms[_row_of(voter)]
        for label in range(out.classes):
            result[label] += weight * terms[label]
    _softmax(result, out.classes)


@inlined
def _row_of(voter: int) -> int:
    return voter if voter < VOTERS else voter - VOTERS + TERM_ROWS


@inlined
def _floor(classes: int) -> float:
    return 0.3 / max(classes, 1) + 0.02


@inlined
def _span_voters(index: IndexArrays, out: Prediction) -> None:
    voter, rounding = Voter.RECENT_ROWS.value, index.cache[Cache.ROUNDING]
    for place in range(len(RECENT_SPANS)):
        voters = _RECENT_VOTERS[place]
        found = nearest_recent(index, RECENT_SPANS[place], NEAREST[voters - 1])
        _tally(index, found, voter, voters, out)
        voter += voters
    _tally(index, nearest(index, False, NEAREST[3]), Voter.WINDOW.value, 4, out)
    found = nearest(index, True, NEAREST[2])
    _tally(index, found, Voter.ALL_ROWS.value, 3, out)
    indexing.note_remoteness(index, found)
    if found and index.distances[index.slots[0]] <= rounding:
        _tally(index, found, Voter.COPIES.value, 1, out)
    if found >= _ENOUGH_COPIES and index.distances[index.slots[_ENOUGH_COPIES - 1]] <= rounding:
        for label in range(out.classes):
            out.terms[Voter.LINEAR, label] = 0


@subroutine
def _tally(index: IndexArrays, found: int, first: int, voters: int, out: Prediction) -> None:
    """Write `s / ε` for a span's voters. Rows that tie with the last of a voter's count too."""
    tally, slots, labels = out.terms[_TALLY], index.slots, index.rows[Row.TARGET]
    total, place = 0.0, 0
    for number in range(voters):
        while place < found and (
            place < NEAREST[number]
            or index.distances[slots[place]] == index.distances[slots[place - 1]]
        ):
            weight = row_vote(index, slots[place])
            tally[int(labels[slots[place]])] += weight
            total, place = total + weight, place + 1
        terms, factor = out.terms[first + number], 1 / (total * _floor(out.classes) or 1.0)
        for slot in slots[:place]:
            terms[int(labels[slot])] = tally[int(labels[slot])] * factor
    for slot in slots[:place]:
        tally[int(labels[slot])] = 0


@inlined
def _class_voters(index: IndexArrays, table: Floats, out: Prediction) -> None:
    """Write `s / ε` for the voters that use no neighbour. Small shares matter more in these."""
    (terms, inputs, classes), counts = out, index.counts
    floor, shares = _floor(classes), terms[_LINEAR_SHARES]
    if counts[Count.ROWS]:
        previous = index.rows[Row.TARGET, (counts[Count.ROWS] - 1) % counts[Count.WINDOW_SIZE]]
        terms[Voter.PREVIOUS_LABEL, int(previous)] = 1 / floor
    for j in range(len(inputs) - 1):
        inputs[j] = min(max(index.point[SCALED, j], -_LINEAR_REACH), _LINEAR_REACH)
    inputs[-1], recent, usual = 1, 1e-300, 1e-300
    for label in range(classes):
        slopes, score = table[label][CLASS_HEADER:], 0.0
        for j in range(len(inputs)):
            score += slopes[j] * inputs[j]
        shares[label], recent, usual = score, recent + table[label, 0], usual + table[label, 1]
    _softmax(shares, classes)
    for label in range(classes):
        terms[Voter.RECENT_CLASSES, label] = 10 / floor / recent * table[label, 0]
        terms[_SHARES, label] = table[label, 1] / usual if usual > 1e-100 else 1 / classes
        terms[Voter.USUAL_CLASSES, label] = 10 / floor / usual * table[label, 1]
        terms[Voter.LINEAR, label] = 20 / floor * shares[label]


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


@entry
def learn(weights: Floats, table: Floats, given: Prediction, label: int, rate: float) -> float:
    """Learn from a prediction's terms. Return the share that its five nearest gave `label`."""
    _step_classes(table, given, label, rate)
    if label >= given.classes:
        return 0.0
    _combine(weights, given)
    _step_weights(weights, given, label, rate)
    return nearest_share(given.terms, label)


@inlined
def nearest_share(terms: Floats, label: int) -> float:
    return _floor(terms.shape[1]) * math.expm1(terms[Voter.ALL_ROWS + 1, label])


@inlined
def _step_weights(weights: Floats, given: Prediction, label: int, rate: float) -> None:
    """`g = f(label) - Σ P(c) f(c)`, where f is a voter's term, and `θ += η g / √(Σ g²)`."""
    terms = given.terms
    for voter in range(weights.shape[1]):
        own = terms[_row_of(voter)]
        slope = own[label]
        for other in range(given.classes):
            slope -= terms[RESULT, other] * own[other]
        slope *= rate
        weights[1, voter] = _SUM_KEPT * weights[1, voter] + slope * slope
        weights[0, voter] += _RATE * slope / math.sqrt(weights[1, voter] + 1e-3)


@inlined
def _step_classes(table: Floats, given: Prediction, label: int, rate: float) -> None:
    """Count the class, and take an AdaGrad step in the softmax regression."""
    terms, inputs, classes = given
    for other in range(min(max(classes, label + 1), len(table))):
        own = table[other]
        own[0] = _RECENT_KEPT * own[0] + 1e-200 + (other == label)  # It stays a normal number.
        own[1] = _USUAL_KEPT * own[1] + 1e-200 + (other == label)
        share = terms[_LINEAR_SHARES, other] if other < classes else 0.0
        error = rate * ((other == label) - share)
        if abs(error) > 1e-2:
            slopes, sums = own[CLASS_HEADER:], own[CLASS_HEADER + len(inputs) :]
            for j in range(len(inputs)):
                slope = error * inputs[j]
                sums[j] = _LINEAR_SUM_KEPT * sums[j] + slope * slope
                slopes[j] += _LINEAR_RATE * slope / math.sqrt(sums[j] + 0.1)
