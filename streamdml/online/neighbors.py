"""The nearest stored rows by the exact distance, for many points at once."""

from collections.abc import Callable, Iterator

import numpy as np
from numpy.typing import NDArray

from streamdml.base.linalg import lengths
from streamdml.compiled.layout import Floats

_SPARE = 8
_DISTANCES_AT_ONCE = 1 << 20
_FARTHEST = 1e100


def nearest_rows(
    apply_map: Callable[[Floats], Floats], stored: Floats, points: Floats, wanted: int
) -> Iterator[tuple[NDArray[np.intp], Floats]]:
    """Yield the places of each point's nearest rows, and their distances. Both come centred.

    One product for each block of points gives a few candidates more than are wanted, and those are
    then measured by their differences.
    """
    images, count = apply_map(stored.T).T, min(2 * wanted + _SPARE, len(stored))
    unit = np.median(np.abs(images)) or 1.0
    near = (images / unit).clip(-_FARTHEST, _FARTHEST)
    halves = np.einsum("ij,ij->i", near, near) / 2
    step = _DISTANCES_AT_ONCE // max(len(stored), count * stored.shape[1]) + 1
    for start in range(0, len(points), step):
        block = points[start : start + step]
        mapped = (apply_map(block.T).T / unit).clip(-_FARTHEST, _FARTHEST)
        places = np.sort(np.argpartition(halves - mapped @ near.T, count - 1)[:, :count])
        differences = (stored[places] - block[:, None]).reshape(-1, stored.shape[1])
        distances = lengths(apply_map(differences.T)).reshape(places.shape)
        order = distances.argsort(kind="stable")[:, :wanted]
        best = (np.take_along_axis(each, order, axis=1) for each in (places, distances))
        yield from zip(*best, strict=True)
