"""Picking near rows out of a tile of distances."""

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
