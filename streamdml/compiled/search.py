"""Picking near rows out of many distances."""

import numpy as np
from numpy.typing import NDArray

from streamdml.compiled.jit import kernel

_RUN = 64


@kernel
def sift(
    scores: NDArray[np.float32],
    first: int,
    skipped: NDArray[np.int64],
    radius: NDArray[np.float32],
    inside: NDArray[np.int32],
    inside_counts: NDArray[np.int64],
    beyond: NDArray[np.int32],
    beyond_scores: NDArray[np.float32],
) -> None:
    """Take in the scores of columns from `first` on, but for each row's `skipped` range.

    Columns under a row's `radius` are added to `inside` while there is room. Of the others,
    `beyond` keeps the lowest in order, if they are under what `beyond_scores` began with.
    """
    last = beyond.shape[1] - 1
    for row in range(len(scores)):
        line, limit = scores[row], beyond_scores[row, last]
        line[max(skipped[row, 0] - first, 0) : max(skipped[row, 1] - first, 0)] = np.inf
        for start in range(0, len(line), _RUN):
            # Nearly every run has no hit, and this count takes a few vector instructions.
            run, hits = line[start : start + _RUN], np.int32(0)
            for place in range(len(run)):
                hits = np.int32(hits + (run[place] < limit))
            for place in range(len(run) if hits else 0):
                score, column = run[place], first + start + place
                if score >= limit:
                    continue
                if score < radius[row]:
                    if inside_counts[row] < inside.shape[1]:
                        inside[row, inside_counts[row]] = column
                        inside_counts[row] += 1
                    continue
                slot = last
                while slot and beyond_scores[row, slot - 1] > score:
                    beyond[row, slot] = beyond[row, slot - 1]
                    beyond_scores[row, slot] = beyond_scores[row, slot - 1]
                    slot -= 1
                beyond[row, slot], beyond_scores[row, slot] = column, score
                limit = beyond_scores[row, last]


@kernel
def kth_least(values: NDArray[np.float32], k: int) -> np.float32:
    """Return the k-th least, from 1, of values that are not negative.

    They sort as their bits do, and a count vectorises, so bisection beats a partial sort.
    """
    bits, low, high = values.view(np.int32), np.int32(0), np.int32(2**31 - 1)
    while low < high:
        middle, count = np.int32(low + (high - low) // 2), np.int32(0)
        for i in range(len(bits)):
            count = np.int32(count + (bits[i] <= middle))
        if count < k:
            low = np.int32(middle + 1)
        else:
            high = middle
            if count == k:
                break
    found = np.zeros(1, np.int32)
    most = np.int32(0)
    for i in range(len(bits)):
        most = max(most, bits[i] if bits[i] <= high else np.int32(0))
    found[0] = most
    return found.view(np.float32)[0]  # type: ignore[no-any-return]


@kernel
def at_most(values: NDArray[np.float32], limit: np.float32) -> NDArray[np.int64]:
    """Return the places of the values that are no more than `limit`."""
    places, count = np.empty(len(values) + 1, np.int64), 0
    for i in range(len(values)):
        places[np.uint64(count)] = i  # Writing each one spares a branch that cannot be predicted.
        count += values[i] <= limit
    return places[:count]
