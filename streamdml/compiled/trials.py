"""Scoring one candidate among several on a piece of evidence."""

import numpy as np
from numpy.typing import NDArray

from streamdml.compiled.jit import entry
from streamdml.compiled.layout import Arrays, Floats, Vote
from streamdml.compiled.mapping import dot, multiply
from streamdml.compiled.window import locate, nearest, scan, vote, winner


@entry
def classify(arrays: Arrays, x: Floats, wanted: int, label: int, out: Floats, seat: int) -> None:
    """Write whether the vote goes to `label`, and below that the label's share of it."""
    squared = scan(arrays, locate(arrays, x))
    slots, right, total = nearest(squared, wanted), 0.0, 0.0
    for slot in slots:
        weight = vote(arrays.votes, squared, slot)
        right += weight if arrays.votes[Vote.LABEL, slot] == label else 0.0
        total += weight
    out[0, seat], out[1, seat] = winner(arrays.votes, squared, slots) == label, right / total


@entry
def measure(components: Floats, differences: Floats, out: Floats, seat: int) -> None:
    """Write ‖Lv‖² for each row v."""
    u = np.empty(len(components))
    for t in range(len(differences)):
        multiply(components, differences[t], u)
        square = dot(u, u)
        out[t, seat] = square if square < 1e300 else 1e300


@entry
def rank(
    known: Floats,
    levels: Floats,
    usable: NDArray[np.bool_],
    squares: Floats,
    level: float,
    out: Floats,
) -> bool:
    """Write the share of `known` pairs that a new one is in order with. Tell if any differ."""
    count = 0
    out[:] = 0
    for t in range(len(known)):
        if usable[t] and levels[t] != level:
            count += 1
            for seat in range(len(out)):
                is_right = (known[t, seat] > squares[seat]) == (levels[t] > level)
                out[seat] += 0.5 if known[t, seat] == squares[seat] else is_right
    for seat in range(len(out)):
        out[seat] /= max(count, 1)
    return count > 0
