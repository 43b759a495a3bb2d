"""Scoring candidates on pairs and triplets, and adding up their scores."""

from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

from streamdml.compiled.jit import entry
from streamdml.compiled.layout import Arrays, Floats
from streamdml.compiled.mapping import dot
from streamdml.compiled.products import multiply

_STALE_AFTER = 256  # events


class Kind(IntEnum):
    """What is said of a pair."""

    SIMILAR = 0
    DISSIMILAR = 1
    MEASURED = 2


class PairField(IntEnum):
    """What is kept beside a pair."""

    KIND = 0
    LEVEL = 1  # 0 if similar, 1 if not, or the distance
    TIME = 2


@entry
def measure(arrays: Arrays, differences: Floats, out: Floats, candidate: int) -> None:
    """Write ‖Lv‖² for each row v."""
    u = arrays.work.images[0]
    for t in range(len(differences)):
        multiply(arrays.components, differences[t], u)
        square = dot(u, u)
        out[t, candidate] = square if square < 1e300 else 1e300


@entry
def add_up(
    results: Floats,
    ids: bytes,
    half_lives: Floats,
    tests: Floats,
    hits: Floats,
    soft_hits: Floats,
    gaps: Floats,
) -> None:
    """Add (tests, 2, ids) `results` to each memory's faded sums. Id i scores as `ids[i]`."""
    for memory in range(len(half_lives)):
        kept = 0.5 ** (len(results) / half_lives[memory])
        tests[memory] = kept * tests[memory] + len(results)
        for i in range(len(ids)):
            hits[memory, i] *= kept
            soft_hits[memory, i] *= kept
            for j in range(len(ids)):
                gaps[memory, i, j] *= kept * kept
    for i in range(len(ids)):
        a, hit, soft_hit = ids[i], 0.0, 0.0
        for t in range(len(results)):
            hit += results[t, 0, a]
            soft_hit += (results[t, 0, a] + results[t, 1, a]) / 2
        for memory in range(len(half_lives)):
            hits[memory, i] += hit
            soft_hits[memory, i] += soft_hit
        for j in range(i):
            b, gap = ids[j], 0.0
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
    known_attributes: Floats,
    differences: Floats,
    squares: Floats,
    attributes: Floats,
    out: Floats,
    compared: NDArray[np.bool_],
) -> None:
    """Write the share of known pairs that each new one is in order with, and make it known.

    Mark which had any to compare with.
    """
    remembered, candidates = known_squares.shape[1], squares.shape[1]
    for i in range(len(squares)):
        kind, level = int(attributes[i, PairField.KIND]), attributes[i, PairField.LEVEL]
        other, count = kind if kind == Kind.MEASURED.value else 1 - kind, 0
        for candidate in range(candidates):
            out[i, candidate] = 0
        for t in range(remembered):
            is_fresh = (
                known_attributes[other, t, PairField.TIME]
                > attributes[i, PairField.TIME] - _STALE_AFTER
            )
            if is_fresh and known_attributes[other, t, PairField.LEVEL] != level:
                count += 1
                sign = 1.0 if known_attributes[other, t, PairField.LEVEL] > level else -1.0
                for candidate in range(candidates):
                    gap = sign * (known_squares[other, t, candidate] - squares[i, candidate])
                    out[i, candidate] += 0.5 * (gap > 0) + 0.5 * (gap >= 0)
        compared[i] = count > 0
        counts[kind] += 1
        slot = counts[kind] % remembered
        for candidate in range(candidates):
            out[i, candidate] /= max(count, 1)
            known_squares[kind, slot, candidate] = squares[i, candidate]
        for j in range(differences.shape[1]):
            known_differences[kind, slot, j] = differences[i, j]
        for j in range(attributes.shape[1]):
            known_attributes[kind, slot, j] = attributes[i, j]
