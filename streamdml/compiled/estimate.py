"""The learned vote on a number: a kernel mean, corrected by voters whose weights are least squares.

With m the kernel mean of the 32 nearest rows, and v_e what voter e says less m,

    ŷ = m + θ·v        θ = (Σ ω v vᵀ + λI)⁻¹ Σ ω v (y - m)

A row's ω is 1 over the usual squared error, or less where it is far out, and fades with
age. ŷ stays within the targets of those rows and the previous one, unless going beyond them has
lately been right, as under a trend. Even then it does not cross 0 before they do.

Two voters are Gaussian processes on those rows alone: `m + kᵀ (K + noise)⁻¹ (y - m)`, where for
offsets a and b from the point, over their root mean square,

    K = 1 + α a·b + 1 / (1 + ‖a - b‖² / ℓ)

A row whose target is an outlier is stored with a weight of 0, and has no say in anything.
"""

import math
from enum import IntEnum
from typing import Any

import numpy as np

from streamdml.compiled import index as indexing
from streamdml.compiled import lanes
from streamdml.compiled.jit import entry, exact, query
from streamdml.compiled.layout import TILE, Cache, Count, Floats, IndexArrays, Row
from streamdml.compiled.mlkr import observe_error
from streamdml.compiled.vote import RECENT_SPANS


class Voter(IntEnum):
    """The place of each voter, or of a kind's first. They are saved."""

    NEAREST = 0  # the plain votes of 5 and of 32
    RECENT_ROWS = 2  # the plain votes of 5, among the last 8 rows and the last 64
    LOCAL_FITS = 4  # a smooth Gaussian process, and a close one
    PREVIOUS_TARGETS = 6  # the last two
    RECENT_ERRORS = 8  # m's last, m's running mean, and the smooth process's last
    RECENT_MEAN = 11  # of about 50 targets
    MEAN = 12  # of all
    WORDS = 13  # only with words: their plain votes of 5 and of 32


VOTERS, MOST_VOTERS = Voter.WORDS.value, Voter.WORDS + 2
# The rows of `weights`. After them comes Σ ω v vᵀ.
THETA, _MOMENTS, _ERRORS, _RESIDUALS, _PRODUCTS = range(5)
_RECENT_MEAN, _ALL_MEAN, _COUNT = range(3, 6)  # after the three residuals
_BELOW, _ABOVE = 6, 7  # there too: the recent shares of estimates beyond a bound that were better
_BEYOND_RATE, _GO_BEYOND = 0.05, 0.6
WEIGHT_ROWS = _PRODUCTS + MOST_VOTERS
# The rows of `terms`, each of TILE numbers. After them come the offsets' coordinates.
_VOTES, _TARGETS, _WEIGHTS, _SQUARES, _SOLUTION, _INVERSES, _MATRIX = range(7)
_GRAM = _MATRIX + TILE
TERM_ROWS = _GRAM + TILE
# Places in the row of votes, which is the prediction. UNORDERED is the estimate without the voters
# that go by the order of the rows, and SCALE is the size of error that is to be expected.
_MEAN, _LOW, _HIGH, ESTIMATE, UNORDERED, SCALE, VOTES = range(MOST_VOTERS, MOST_VOTERS + 7)
_FITS = ((1.0, 2.0, 0.1), (0.1, 0.5, 0.05))  # α, ℓ and the noise
_RECENT_TARGETS, _SCALE_FLOOR = 25, 0.2
_CHANGED = 6.0  # the latest squared errors over the usual ones. One outlier cannot reach it.
_LARGEST_ERROR, _LARGEST_VOTE = 7.0, 20.0  # in usual errors
_SPARE = 2  # neighbours, in case some are outliers
REACH = 4.0  # in ranges of the other targets
# No target is an outlier if such a share of the rows have it: among many values, or among few.
_COMMON, _COMMON_AMONG_FEW = 0.3, 0.05
_CONSTANT_RANGE = 25.0  # of targets that are all the same, as a multiple of their size


@query
def is_outlier(targets: Floats, count: int, target: float) -> bool:
    """Tell whether a target is far outside the other values in `targets`, less their extremes.

    A value counts once however many rows have it, so that a code such as -999 stays an outlier.
    """
    lowest = low = math.inf
    highest = high = -math.inf
    copies = 0
    for other in targets[:count]:
        copies += other == target
        if other != target and other != lowest:
            lowest, low = min(lowest, other), min(low, max(lowest, other))
        if other != target and other != highest:
            highest, high = max(highest, other), max(high, min(highest, other))
        if low <= target <= high or copies > max(2, _COMMON * count):
            return False
    if not low < high:  # There are too few values to leave any out.
        low, high = lowest, highest
        if copies > max(2, _COMMON_AMONG_FEW * count):
            return False
    reach = REACH * (high - low if high > low else _CONSTANT_RANGE * abs(high))
    return 0 < reach < math.inf and not low - reach <= target <= high + reach


@query
def plain_vote(index: IndexArrays, packed: bytes, wanted: int, memory: bool, delay: int) -> float:
    """Return the mean target of the nearest rows, each by its weight over its distance."""
    indexing.measure(index, packed, 0)
    indexing.hide_latest(index, delay)
    count = _gather(index, indexing.nearest(index, memory, wanted + _SPARE))
    return _plain_mean(index, min(wanted, count), 0.0)


@query
def predict(
    index: IndexArrays, packed: bytes, plain: int, weights: Floats, theta: Floats, terms: Floats
) -> None:
    """Write the votes, and the estimates by the θ in `theta`, or else by so many `plain` rows.

    For a second vote on the same point, the votes are taken to be in `terms` already.
    """
    indexing.measure(index, packed, 0)
    votes = terms[_VOTES]
    if index.cache[Cache.STAGE] != indexing.VOTED:
        for place in range(VOTES):
            votes[place] = 0
        count = _gather(index, indexing.nearest(index, True, max(TILE, plain + _SPARE)))
        indexing.note_remoteness(index, count)
        votes[SCALE] = _scale(index, min(count, TILE), math.sqrt(weights[_ERRORS, 1]))
        if plain:
            votes[_MEAN] = votes[_LOW] = votes[_HIGH] = _plain_mean(index, min(plain, count), 0.0)
        elif count > 0:
            _ask_voters(index, count, weights, terms)
        index.cache[Cache.STAGE] = indexing.VOTED
    _combine(theta, votes)


@query
def add_words(words: IndexArrays, theta: Floats, votes: Floats) -> None:
    """After `predict`, add the votes of the rows whose words are nearest, and estimate again."""
    count = _gather(words, indexing.nearest(words, True, TILE))
    while count and words.distances[words.slots[count - 1]] >= 2 * words.cache[Cache.FAR]:
        count -= 1  # It shares no word.
    for place in range(2):
        vote = _plain_mean(words, count if place else min(count, 5), votes[_MEAN])
        votes[Voter.WORDS + place] = vote
        votes[_LOW] = min(votes[_LOW], votes[_MEAN] + vote)
        votes[_HIGH] = max(votes[_HIGH], votes[_MEAN] + vote)
    _combine(theta, votes)


@exact
def _scale(index: IndexArrays, count: int, usual: float) -> float:
    """Return the mean error on the first `slots`, plus a part of the usual one."""
    total, known = usual, 1
    for slot in index.slots[:count]:
        total, known = (
            total + index.rows[Row.ERROR, slot],
            known + (index.rows[Row.ERROR, slot] > 0),
        )
    return total / known + _SCALE_FLOOR * usual


@exact
def _combine(weights: Floats, votes: Floats) -> float:
    """Write the estimates, and return the one that has no bounds."""
    whole = unordered = 0.0
    for voter in range(weights.shape[1]):
        part = weights[THETA, voter] * votes[voter]
        is_recent = Voter.RECENT_ROWS <= voter < Voter.LOCAL_FITS
        by_order = is_recent or Voter.PREVIOUS_TARGETS <= voter < Voter.MEAN
        whole, unordered = whole + part, unordered + (0.0 if by_order else part)
    low, high = votes[_LOW], votes[_HIGH]
    votes[UNORDERED] = min(max(votes[_MEAN] + unordered, low), high)
    if weights[_RESIDUALS, _BELOW] > _GO_BEYOND:
        low = 0.0 if low >= 0 else -math.inf
    if weights[_RESIDUALS, _ABOVE] > _GO_BEYOND:
        high = 0.0 if high <= 0 else math.inf
    votes[ESTIMATE] = min(max(votes[_MEAN] + whole, low), high)
    return float(votes[_MEAN] + whole)


@exact
def _gather(index: IndexArrays, found: int) -> int:
    """Keep in `slots` the rows that have a say, and return how many."""
    count = 0
    for slot in index.slots[:found]:
        if index.rows[Row.WEIGHT, slot] > 0:
            index.slots[count], count = slot, count + 1
    return count


@exact
def _plain_mean(index: IndexArrays, count: int, origin: float) -> float:
    """Return the plain vote of the first `slots`, less `origin`. With none, it is 0."""
    if not count:
        return 0.0
    first, total, moment = index.rows[Row.TARGET, index.slots[0]], 0.0, 0.0
    for slot in index.slots[:count]:
        weight = indexing.row_vote(index, slot)
        total, moment = total + weight, moment + weight * (index.rows[Row.TARGET, slot] - first)
    return float(first - origin + moment / total)


@exact
def _ask_voters(index: IndexArrays, count: int, weights: Floats, terms: Floats) -> None:
    votes, counts = terms[_VOTES], index.counts
    low, high = _load_neighbors(index, count, terms)
    mean = votes[_MEAN]
    votes[Voter.NEAREST] = _plain_mean(index, min(count, 5), mean)
    votes[Voter.NEAREST + 1] = _plain_mean(index, count, mean)
    for place in range(2):
        votes[Voter.LOCAL_FITS + place] = _local_fit(terms, count, _FITS[place])
        recent = _gather(index, indexing.nearest_recent(index, RECENT_SPANS[place], 5))
        votes[Voter.RECENT_ROWS + place] = _plain_mean(index, recent, mean)
        slot = (counts[Count.ROWS] - 1 - place) % counts[Count.WINDOW_SIZE]
        has_say = place < counts[Count.ROWS] and index.rows[Row.WEIGHT, slot] > 0
        previous = index.rows[Row.TARGET, slot] if has_say else mean
        votes[Voter.PREVIOUS_TARGETS + place] = previous - mean
        low, high = min(low, previous), max(high, previous)
    for place in range(3):
        votes[Voter.RECENT_ERRORS + place] = weights[_RESIDUALS, place]
    reach = _LARGEST_ERROR * math.sqrt(weights[_ERRORS, 1]) * (weights[_RESIDUALS, _COUNT] > 0)
    for place in range(2):  # After a change of level, a mean would drown the other voters.
        gap = weights[_RESIDUALS, _RECENT_MEAN + place] - mean
        votes[Voter.RECENT_MEAN + place] = min(max(gap, -reach), reach)
    votes[_LOW], votes[_HIGH] = low, high


@exact
def _load_neighbors(index: IndexArrays, count: int, terms: Floats) -> tuple[float, float]:
    """Write the kernel mean, and what the local fits need. Return the least and greatest target."""
    located, rank = index.point[indexing.MAPPED], index.mapped.shape[1]
    temperature, unit, usual, nearest = 1e-300, 1e-300, 0.0, min(count, 10)
    for j in range(count):
        square = terms[_SQUARES, j] = min(index.distances[index.slots[j]], 1e38)
        temperature += 0.5 * square / nearest if j < nearest else 0.0
        unit, usual = unit + square / count, usual + index.rows[Row.WEIGHT, index.slots[j]] / count
    low = high = first = index.rows[Row.TARGET, index.slots[0]]
    total, moment, to_unit = 0.0, 0.0, 1 / math.sqrt(unit)
    for j in range(count):
        target, (tile, lane) = index.rows[Row.TARGET, index.slots[j]], divmod(index.slots[j], TILE)
        terms[_WEIGHTS, j] = max(index.rows[Row.WEIGHT, index.slots[j]] / usual, 1e-100)
        weight = terms[_WEIGHTS, j] * math.exp(
            (terms[_SQUARES, 0] - terms[_SQUARES, j]) / temperature
        )
        total, moment = total + weight, moment + weight * (target - first)
        terms[_TARGETS, j], low, high = target, min(low, target), max(high, target)
        for r in range(rank):
            terms[TERM_ROWS + r, j] = to_unit * (index.mapped[tile, r, lane] - located[r])
    terms[_VOTES, _MEAN] = first + moment / total
    for j in range(count):
        products = lanes.zeros(terms, TILE)
        for r in range(TERM_ROWS, TERM_ROWS + rank):
            products = lanes.add_product(products, lanes.load(terms, r * TILE, TILE), terms[r, j])
        lanes.store(terms, (_GRAM + j) * TILE, products)
        terms[_SQUARES, j] = terms[_GRAM + j, j]
    return low, high


@exact
def _local_fit(terms: Floats, count: int, fit: tuple[float, float, float]) -> float:
    """Return what a Gaussian process says, less the kernel mean. Far rows count as noisier."""
    linear, reach, noise = fit
    squares = lanes.load(terms, _SQUARES * TILE, TILE)
    for j in range(count):
        products = lanes.load(terms, (_GRAM + j) * TILE, TILE)
        apart = (squares + terms[_SQUARES, j] - products * 2.0) * (1 / reach)
        lanes.store(
            terms, (_MATRIX + j) * TILE, products * linear + lanes.inverse(apart + 1.0) + 1.0
        )
        terms[_MATRIX + j, j] += noise * ((1 + terms[_SQUARES, j]) / terms[_WEIGHTS, j])
        terms[_SOLUTION, j] = 1 / (1 + terms[_SQUARES, j] / reach) + 1
    _solve(terms, count)
    total = 0.0
    for j in range(count):
        total += terms[_SOLUTION, j] * (terms[_TARGETS, j] - terms[_VOTES, _MEAN])
    return total


@exact
def _solve(terms: Floats, count: int) -> None:
    """Solve a positive definite system by elimination, which needs only its upper triangle.

    Indices are unsigned, as testing each for a negative value would take most of the time.
    """
    x, inverses = terms[_SOLUTION], terms[_INVERSES]
    for i in range(np.uint64(count)):
        row, value = lanes.load(terms, (_MATRIX + int(i)) * TILE, TILE), x[i]
        for j in range(i):
            pivot = terms[np.uint64(_MATRIX) + j]
            factor = -pivot[i] * inverses[j]
            row = lanes.add_product(row, lanes.load(pivot, 0, TILE), factor)
            value += factor * x[j]
        lanes.store(terms, (_MATRIX + int(i)) * TILE, row)
        x[i], inverses[i] = value, 1 / terms[np.uint64(_MATRIX) + i, i]
    for j in range(count - 1, -1, -1):
        column = np.uint64(j)
        known = x[column] = x[column] * inverses[column]
        for i in range(column):
            x[i] -= terms[np.uint64(_MATRIX) + i, column] * known


@entry
def learn(
    weights: Floats, votes: Floats, target: float, rate: float, fit: Any, terms: Floats
) -> float:
    """Learn from a row of `votes`, and return the size of their error under θ as it is now.

    `fit` is λ, and the share of each ω that is kept. `terms` is room to work in.
    """
    free = _combine(weights, votes)
    bounded = min(max(free, votes[_LOW]), votes[_HIGH])
    if bounded != free:
        side = _ABOVE if free > bounded else _BELOW
        is_better = abs(target - free) < abs(target - bounded)
        weights[_RESIDUALS, side] += _BEYOND_RATE * (1.0 * is_better - weights[_RESIDUALS, side])
    _observe(weights[_RESIDUALS], votes, target)
    _step_weights(weights, votes, target, rate, fit, terms)
    return float(min(abs(target - votes[ESTIMATE]), _LARGEST_VOTE * votes[SCALE] or math.inf))


@exact
def _observe(residuals: Floats, votes: Floats, target: float) -> None:
    residual = target - votes[_MEAN]
    residuals[0], residuals[2] = residual, residual - votes[Voter.LOCAL_FITS]
    residuals[1] += 0.1 * (residual - residuals[1])
    count = residuals[_COUNT] = residuals[_COUNT] + 1
    residuals[_RECENT_MEAN] += (target - residuals[_RECENT_MEAN]) / min(count, _RECENT_TARGETS)
    residuals[_ALL_MEAN] += (target - residuals[_ALL_MEAN]) / count


@exact
def _step_weights(
    weights: Floats, votes: Floats, target: float, rate: float, fit: Any, terms: Floats
) -> None:
    error, residual, largest = target - votes[ESTIMATE], target - votes[_MEAN], 0.0
    usual, voters = weights[_ERRORS, 1], weights.shape[1]
    kept = fit[1] * (observe_error(weights[_ERRORS], error) if error else 1.0)
    if weights[_ERRORS, 2] > _CHANGED * weights[_ERRORS, 1] > _CHANGED * usual:
        kept *= (usual / weights[_ERRORS, 1]) ** 2  # Rows from before a change lose their say.
    for voter in range(voters):
        largest = max(largest, abs(votes[voter]) / _LARGEST_VOTE)
    unit = max(math.sqrt(weights[_ERRORS, 1]), abs(error) / _LARGEST_ERROR, largest)
    if largest < 1e-150:
        return
    for a in range(voters):
        share = rate * votes[a] / unit / unit
        weights[_MOMENTS, a] = kept * weights[_MOMENTS, a] + share * residual
        for b in range(voters):
            weights[_PRODUCTS + a, b] = kept * weights[_PRODUCTS + a, b] + share * votes[b]
            terms[_MATRIX + a, b] = weights[_PRODUCTS + a, b]
        # The trivial answer is held back least, so that it soon takes over where nothing beats it.
        terms[_MATRIX + a, a] += fit[0] * (0.05 if a == Voter.MEAN else 1.0)
        terms[_SOLUTION, a] = weights[_MOMENTS, a]
    _solve(terms, voters)
    for voter in range(voters):
        weights[THETA, voter] = terms[_SOLUTION, voter]
