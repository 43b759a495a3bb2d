"""Flexible-metric nearest neighbours (Friedman 1994): the machete and the scythe."""

import math

import numpy as np

from streamdml.compiled.dann import Stored, scan_columns
from streamdml.compiled.jit import allocating, kernel
from streamdml.compiled.layout import Floats, Singles, Slots
from streamdml.compiled.search import at_most, kth_least
from streamdml.compiled.selection import nearest

# Relevance is judged on so many of a region's rows, and on this share of those along a feature.
_MOST_JUDGED, _NEAR_SHARE, _FEWEST_NEAR = 1000, 0.2, 10


@kernel
def neighbors(rows: Stored, queries: Singles, is_machete: bool, keep: float, wanted: int) -> Slots:
    """Shrink a region around each query to `wanted` rows, and return those, nearest first."""
    wanted = min(wanted, rows.filled)
    found = np.empty((len(queries), wanted), np.int64)
    for number in range(len(queries)):
        query = queries[number]
        plain, region = scan_columns(rows.columns, rows.filled, query), np.arange(rows.filled)
        while len(region) > wanted:
            relevance = _relevance(rows, region, query)
            if relevance.max() <= 0:  # One class is left, or no feature tells the classes apart.
                break
            size = max(min(int(keep * len(region)), len(region) - 1), wanted)
            reach = _reach(rows, region, query, relevance, is_machete)
            inner = _innermost(region, reach, plain, size)
            if len(inner) < wanted:
                break
            region = inner
        best = nearest(plain[region], wanted)
        for place in range(wanted):
            found[number, place] = region[best[place]]
    return found


@allocating
def _relevance(rows: Stored, region: Slots, query: Singles) -> Floats:
    """Return each feature's relevance: Σ_c (share of c near the query along it - share in all)²."""
    judged = region[:: (len(region) - 1) // _MOST_JUDGED + 1]
    near = max(int(_NEAR_SHARE * len(judged)), min(_FEWEST_NEAR, len(judged) // 2), 1)
    labels, overall = rows.labels[judged], np.zeros(rows.classes)
    for label in labels:
        overall[label] += 1
    relevance, gaps = np.zeros(len(query)), np.empty(len(judged), np.float32)
    counts = np.empty(rows.classes)
    for j in range(len(query)):
        for place in range(len(judged)):
            gaps[place] = abs(rows.columns[j, np.uint64(judged[place])] - query[j])
        # Rows that tie all count, so a feature that is constant here has no relevance.
        close = at_most(gaps, kth_least(gaps, near))
        counts[:] = 0
        for place in close:
            counts[np.uint64(labels[np.uint64(place)])] += 1
        for label in range(rows.classes):
            relevance[j] += (counts[label] / len(close) - overall[label] / len(judged)) ** 2
    return relevance


@allocating
def _reach(
    rows: Stored, region: Slots, query: Singles, weights: Floats, is_machete: bool
) -> Singles:
    """Return how far each row is from the query.

    The machete measures along the most relevant feature. The scythe takes max_j √r_j |v_j|.
    """
    reach, best = np.zeros(len(region), np.float32), weights.argmax()
    for j in range(len(query)):
        if j == best or not is_machete:
            root = math.sqrt(weights[j])
            for place in range(len(region)):
                gap = root * abs(rows.columns[j, np.uint64(region[place])] - query[j])
                reach[place] = max(reach[place], gap)
    return reach


@allocating
def _innermost(region: Slots, reach: Singles, plain: Singles, size: int) -> Slots:
    """Keep about `size` rows. Ties at the edge go to the nearest by Euclidean distance."""
    edge = kth_least(reach, size)
    for place in range(len(region)):
        tied = plain[np.uint64(region[place])] + np.float32(1e-30)
        reach[place] = tied if reach[place] == edge else 0 if reach[place] < edge else np.inf
    edge = kth_least(reach, size)
    kept = at_most(reach, edge)
    return region[kept] if len(kept) < len(region) else region[reach < edge]
