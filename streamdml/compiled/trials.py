"""Scoring one candidate among several on a piece of evidence."""

from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

from streamdml.compiled import window
from streamdml.compiled.jit import entry
from streamdml.compiled.layout import Arrays, Floats, Vote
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
def classify(arrays: Arrays, packed: bytes, wanted: int, label: int, out: Floats, seat: int) -> None:
    """Write whether the vote goes to `label`, and below that the label's share of it."""
    voters, right, total = window.poll(arrays, packed, wanted), 0.0, 0.0
    for slot in arrays.work.slots[:voters]:
        weight = window.vote(arrays, slot)
        right += weight if arrays.votes[Vote.LABEL, slot] == label else 0.0
        total += weight
    out[0, seat], out[1, seat] = window.winner(arrays, voters) == label, right / total


@entry
def measure(arrays: Arrays, differences: Floats, out: Floats, seat: int) -> None:
    """Write ‖Lv‖² for each row v."""
    u = arrays.work.images[0]
    for t in range(len(differences)):
        multiply(arrays.components, differences[t], u)
        square = dot(u, u)
        out[t, seat] = square if square < 1e300 else 1e300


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
