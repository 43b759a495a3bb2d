"""Samples of the evidence, and the pairs and triplets that follow from labels and chunklets."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamdml.base.validation.values import Floats
from streamdml.batch import search
from streamdml.batch.evidence import NONE, Evidence, Partition, Rows, as_rows
from streamdml.compiled.losses import squared_distances
from streamdml.errors import InputError

_PROPORTIONAL_SHARE = 0.9  # of the total weight
_FEWEST_DRAWN = 20


def local_triplets(evidence: Evidence, count: int, most: int, random: np.random.Generator) -> Rows:
    """Return up to `most` triplets from the labels.

    Each is a labelled row, its j-th nearest row of the same class, and its j-th nearest of the
    rest.
    """
    if not evidence.has_labels:
        return as_rows([], 3)
    classes = Partition(thinned(evidence.labels, max(most // count, 4), random), random)
    Z = evidence.points[classes.rows]
    own, negatives = (
        search.nearest_own(Z, classes, count),
        search.nearest_negatives(Z, classes, count),
    )
    anchors, ranks = np.nonzero((own != NONE) & (negatives != NONE))
    places = np.column_stack([anchors, own[anchors, ranks], negatives[anchors, ranks]])
    return as_rows(classes.rows[places], 3)


def pairs_of_both_kinds(
    evidence: Evidence, most: int, random: np.random.Generator
) -> tuple[Rows, Rows]:
    """Return the similar and the dissimilar pairs, with up to `most` of each from the labels."""
    classes = Partition(evidence.labels)
    places, ends = np.arange(len(classes.rows)), classes.ranges[:, 1]
    similar, dissimilar = stated_pairs(evidence)
    own = _drawn(places + 1, ends, most, random)
    across = _drawn(ends, np.full(len(ends), len(ends)), most, random)
    similar = as_rows(np.vstack([similar, classes.rows[own]]), 2)
    dissimilar = apart(evidence, as_rows(np.vstack([dissimilar, classes.rows[across]]), 2))
    if not len(similar):
        raise InputError("there is no similar pair, and this method needs both kinds")
    if not len(dissimilar):
        raise InputError(
            "there is no dissimilar pair of two different points, and this method needs both kinds"
        )
    return similar, dissimilar


def stated_pairs(evidence: Evidence) -> tuple[Rows, Rows]:
    """Return the given similar and dissimilar pairs, with those that chunklets imply.

    Consecutive rows of a chunklet are similar, and the i-th rows of two conflicting chunklets are
    dissimilar.
    """
    chunklets = Partition(evidence.chunklets)
    linked = np.flatnonzero(np.arange(1, len(chunklets.rows) + 1) < chunklets.ranges[:, 1])
    links = np.column_stack([chunklets.rows[linked], chunklets.rows[linked + 1]])
    similar = np.vstack([evidence.similar, links])
    parts = np.searchsorted(chunklets.numbers, evidence.conflicts)
    counts = chunklets.sizes[parts].min(axis=1)
    steps = np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)
    firsts = np.repeat(chunklets.starts[parts], counts, axis=0)
    across = chunklets.rows[firsts + steps[:, None]]
    return as_rows(similar, 2), as_rows(np.vstack([evidence.dissimilar, across]), 2)


def apart(evidence: Evidence, tuples: Rows, other: int = 1) -> Rows:
    """Drop the tuples whose first point equals the `other` one, as no metric can separate them."""
    return as_rows(tuples[are_apart(evidence, tuples, other)], tuples.shape[1])


def are_apart(evidence: Evidence, tuples: Rows, other: int = 1) -> NDArray[np.bool_]:
    squares = squared_distances(evidence.points, as_rows(tuples[:, [0, other]], 2))
    return squares > 1e-24 * float(np.vdot(evidence.points, evidence.points)) / len(evidence.points)


def stratified_samples(labels: Rows, size: int, random: np.random.Generator) -> list[Rows]:
    """Split the labelled rows into stratified samples of about `size`.

    A row is the only one of its class in a sample only if its class has no other row.
    """
    classes = Partition(labels, random)
    starts, ends = classes.ranges.T
    places = np.arange(len(starts))
    # Rows are assigned in pairs, and a class's leftover row goes with its last pair.
    is_first = ((places - starts) % 2 == 0) & ((places + 1 < ends) | (places == starts))
    samples = -(-len(places) // size)
    sample_of_row = np.cumsum(is_first) % samples
    return [rows for sample in range(samples) if len(rows := classes.rows[sample_of_row == sample])]


def without_repeats(evidence: Evidence) -> Rows:
    """Return labels that leave each distinct point once, in its commonest class or classes.

    A row whose nearest neighbours are its own copies would add no information.
    """
    rows = np.flatnonzero(evidence.labels != NONE)
    if not len(rows):
        return evidence.labels
    as_bytes = (evidence.points[rows] + 0.0).view(f"V{8 * evidence.points.shape[1]}").ravel()
    points = np.unique(as_bytes, return_inverse=True)[1]
    keys = points * (int(evidence.labels.max()) + 1) + evidence.labels[rows]
    _, firsts, counts = np.unique(keys, return_index=True, return_counts=True)
    most = np.zeros(len(rows), counts.dtype)
    np.maximum.at(most, points[firsts], counts)
    kept, labels = rows[firsts[counts == most[points[firsts]]]], np.full_like(evidence.labels, NONE)
    labels[kept] = evidence.labels[kept]
    left = Partition(labels)
    return labels if len(left) > 1 and left.sizes.max() > 1 else evidence.labels


def thinned(labels: Rows, size: int, random: np.random.Generator) -> Rows:
    """Return the labels of one stratified sample of about `size` rows, with `NONE` for the rest."""
    kept = np.full_like(labels, NONE)
    rows = max(stratified_samples(labels, size, random), key=len)
    kept[rows] = labels[rows]
    return kept


def drawn_by_weight(weights: Floats, labels: Rows, seed: int) -> NDArray[np.bool_]:
    """Mark a sample of events, each with a chance in proportion to its weight, and none twice.

    The heaviest are always drawn, so equal weights draw all. A few huge ones count as less, or they
    would be the whole sample. The draw is systematic, so each class keeps its share of the weight.
    """
    ascending, random = np.sort(weights), np.random.default_rng(seed)
    totals = np.cumsum(ascending)
    full = min(
        ascending[np.searchsorted(totals, _PROPORTIONAL_SHARE * totals[-1])],
        ascending[-min(_FEWEST_DRAWN, len(weights) // 4 + 1)],
    )
    is_drawn: NDArray[np.bool_] = weights >= full
    order = random.permutation(np.flatnonzero(~is_drawn))
    order = order[np.argsort(labels[order], kind="stable")]
    marks = np.floor(random.random() + np.cumsum(weights[order] / full))
    is_drawn[order] = np.diff(marks, prepend=0) > 0
    return is_drawn


def _drawn(
    firsts: NDArray[Any], ends: NDArray[Any], most: int, random: np.random.Generator
) -> Rows:
    """Return all pairs (i, j) with `firsts[i] <= j < ends[i]`, or `most` of them at random."""
    before = np.concatenate([[0], np.cumsum(ends - firsts)])
    total = int(before[-1])
    numbers = np.arange(total) if total <= most else np.sort(random.integers(total, size=most))
    rows = np.searchsorted(before, numbers, side="right") - 1
    return as_rows(np.column_stack([rows, firsts[rows] + numbers - before[rows]]), 2)
