"""Scoring candidates on pairs and triplets, and adding up their scores."""

from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

from streamdml.compiled.jit import entry
from streamdml.compiled.layout import Arrays, Floats
from streamdml.compiled.mapping import dot, multiply

_STALE_AFTER = 256  # events


class Kind(IntEnum):
    SIMILAR = 0
    DISSIMILAR = 1
    MEASURED = 2


class Remark(IntEnum):
    """What is kept beside a pair."""

    KIND = 0
    LEVEL = 1  # 0 if similar, 1 if not, or the distance
    TIME = 2


@entry
def measure(arrays: Arrays, differences: Floats, out: Floats, seat: int) -> None:
    """Write ‖Lv‖² for each row v."""
    u = arrays.work.images[0]
    for t in range(len(differences)):
        multiply(arrays.components, differences[t], u)
        square = dot(u, u)
        out[t, seat] = square if square < 1e300 else 1e300


@entry
def add_up(
    results: Floats,
    seats: bytes,
    half_lives: Floats,
    tests: Floats,
    hits: Floats,
    merits: Floats,
    gaps: Floats,
) -> None:
    """Add (tests, 2, seats) `results` to each memory's faded sums. Seat i scores as `seats[i]`."""
    for memory in range(len(half_lives)):
        kept = 0.5 ** (len(results) / half_lives[memory])
        tests[memory] = kept * tests[memory] + len(results)
        for i in range(len(seats)):
            hits[memory, i] *= kept
            merits[memory, i] *= kept
            for j in range(len(seats)):
                gaps[memory, i, j] *= kept * kept
    for i in range(len(seats)):
        a, hit, merit = seats[i], 0.0, 0.0
        for t in range(len(results)):
            hit += results[t, 0, a]
            merit += (results[t, 0, a] + results[t, 1, a]) / 2
        for memory in range(len(half_lives)):
            hits[memory, i] += hit
            merits[memory, i] += merit
        for j in range(i):
            b, gap = seats[j], 0.0
            for t in range(len(results)):
                gap += (
                    results[t, 0, a] + results[t, 1, a] - results[t, 0, b] - results[t, 1, b]
                ) ** 2
            for memory in range(len(half_lives)):
                gaps[memory, i, j] += gap / 4
                gaps[memory, j, i] += gap / 4


@entry
def rank(
    counts: NDArray[np.int64],
    known_differences: Floats,
    known_squares: Floats,
    known_remarks: Floats,
    differences: Floats,
    squares: Floats,
    remarks: Floats,
    out: Floats,
    compared: NDArray[np.bool_],
) -> None:
    """Write the share of known pairs that each new one is in order with, and make it known.

    Mark which had any to compare with.
    """
    remembered, seats = known_squares.shape[1], squares.shape[1]
    for i in range(len(squares)):
        kind, level = int(remarks[i, Remark.KIND]), remarks[i, Remark.LEVEL]
        other, count = kind if kind == Kind.MEASURED.value else 1 - kind, 0
        for seat in range(seats):
            out[i, seat] = 0
        for t in range(remembered):
            is_fresh = known_remarks[other, t, Remark.TIME] > remarks[i, Remark.TIME] - _STALE_AFTER
            if is_fresh and known_remarks[other, t, Remark.LEVEL] != level:
                count += 1
                sign = 1.0 if known_remarks[other, t, Remark.LEVEL] > level else -1.0
                for seat in range(seats):
                    gap = sign * (known_squares[other, t, seat] - squares[i, seat])
                    out[i, seat] += 0.5 * (gap > 0) + 0.5 * (gap >= 0)
        compared[i] = count > 0
        counts[kind] += 1
        slot = counts[kind] % remembered
        for seat in range(seats):
            out[i, seat] /= max(count, 1)
            known_squares[kind, slot, seat] = squares[i, seat]
        for j in range(differences.shape[1]):
            known_differences[kind, slot, j] = differences[i, j]
        for j in range(remarks.shape[1]):
            known_remarks[kind, slot, j] = remarks[i, j]
