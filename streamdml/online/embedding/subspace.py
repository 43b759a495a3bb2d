"""The search for the subspace of a linear embedding with `n_components`.

Its updates multiply L from the left, so they only change distances within the subspace. `step` and
`reinitialize` move the subspace itself. Both work on `A = L · diag(scale)`, over the features that
have varied.
"""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from streamdml.base.linalg import rotation, svd
from streamdml.compiled.layout import Column, Floats, Row, Scalar
from streamdml.online.embedding.dense import DenseEmbedding

STEP_EVERY = 32
_REINITIALIZE_EVERY = 1024
_FEWEST_ROWS = 20
_RIDGE = 0.05
_SAMPLE_ROWS = 1000
# The size of a subspace step, over the learning rate. It is larger without labels, as the subspace
# is then never reinitialised.
_LABEL_STEP = 0.85
_CONSTRAINT_STEP = 2.5
GIVEN_SUPPORT = 30.0  # in a subspace that was given, or solved for


def scaled_map(embedding: DenseEmbedding) -> tuple[NDArray[np.bool_], Floats]:
    """Return which features have varied, and A."""
    active = embedding.varied()
    return active, embedding.components[:, active] * embedding.columns[Column.SCALE, active]


def set_scaled_map(embedding: DenseEmbedding, active: NDArray[np.bool_], scaled: Floats) -> None:
    embedding.components[:, active] = scaled / embedding.columns[Column.SCALE, active]


def step(embedding: DenseEmbedding, learning_rate: float) -> None:
    """Rotate the subspace along the part of the plain gradient that lies outside it."""
    scalars = embedding.scalars
    if scalars[Scalar.CLOCK] < scalars[Scalar.SUBSPACE_STEPPED_AT] + STEP_EVERY:
        return
    scalars[Scalar.SUBSPACE_STEPPED_AT] = scalars[Scalar.CLOCK]
    active, scaled = scaled_map(embedding)
    gradient = embedding.arrays.subspace_gradient[:, active]
    embedding.arrays.subspace_gradient[:] = 0
    rank, width = scaled.shape
    if width <= rank:
        return
    outputs, singular_values, inputs = svd(scaled)
    gradient = outputs.T @ gradient
    gradient -= gradient @ inputs.T @ inputs
    length = math.sqrt(np.vdot(gradient, gradient) / rank)
    if length > 1e-12:
        scalars[Scalar.SUBSPACE_SUPPORT] += STEP_EVERY / width
        size = _LABEL_STEP if scalars[Scalar.ROWS] else _CONSTRAINT_STEP
        size *= learning_rate * max(1 / math.sqrt(1 + scalars[Scalar.SUBSPACE_SUPPORT]), 0.02)
        left, _, right = svd(inputs + size / length * gradient)
        set_scaled_map(embedding, active, (outputs * singular_values) @ left @ right)


def reinitialize(embedding: DenseEmbedding, as_classes: Callable[[Floats], Floats]) -> None:
    """Periodically, move to a closed-form subspace if it is better on the window.

    In a subspace that misses the signal, neighbours are unrelated points, and their gradient is
    uninformative. Each candidate is fitted to the older rows, and scored by its 1-NN accuracy on
    the newer ones. The winner is fitted again to all.
    """
    rows = int(embedding.scalars[Scalar.ROWS])
    count = min(embedding.index.window_rows, _SAMPLE_ROWS)
    if count < _FEWEST_ROWS or rows < embedding.scalars[Scalar.REINITIALIZE_AT]:
        return
    embedding.scalars[Scalar.REINITIALIZE_AT] = rows + min(rows // 2, _REINITIALIZE_EVERY)
    active, current = scaled_map(embedding)
    slots = embedding.index.oldest_first()[-count:]
    points = embedding.centered(embedding.index.raw[slots])[:, active]
    points = np.clip(points / embedding.columns[Column.SCALE, active], -10, 10)
    labels, older = as_classes(embedding.index.rows[Row.TARGET, slots]), count * 3 // 4
    rank, width = current.shape
    if width <= rank or len(np.unique(labels[:older])) < 2:
        return

    def hits(scaled: Floats) -> NDArray[np.int64]:
        mapped = points @ scaled.T
        known, queries = mapped[:older], mapped[older:]
        nearest = np.argmin(np.square(known).sum(axis=1) - 2 * queries @ known.T, axis=1)
        return (labels[nearest] == labels[older:]).astype(np.int64)  # type: ignore[no-any-return]

    # The bars of a sign test. The current map has learned from the newer rows, which flatters it
    # while rows are few, so LDA need not be clearly better.
    chosen, best_hits, bars = None, hits(current), (-1 if rows < 2 * width else 0, 2, 2)
    for number, directions in enumerate(_candidates(points[:older], labels[:older], rank)):
        gains = (own := hits(_completed(directions, current))) - best_hits
        if gains.sum() > bars[number] * math.sqrt(np.count_nonzero(gains)):
            chosen, best_hits = number, own
    if chosen is not None:
        best = _completed(_candidates(points, labels, rank)[chosen], current)
        support = embedding.scalars[Scalar.SUBSPACE_SUPPORT]
        embedding.scalars[Scalar.SUBSPACE_SUPPORT] = max(support, GIVEN_SUPPORT)
        size = float(np.linalg.norm(current) / np.linalg.norm(best))
        set_scaled_map(embedding, active, size * rotation(best, current) @ best)


def _candidates(points: Floats, labels: Floats, rank: int) -> list[Floats]:
    """Return LDA's directions, in full and in diagonal form, and the most informative features."""
    members = (labels == np.unique(labels)[:, None]).astype(np.float64)
    counts = members.sum(axis=1, keepdims=True)
    points = points - points.mean(axis=0)
    total = np.square(points).mean(axis=0) + 0.01
    means = members @ points / counts
    # A few pseudo-observations with the overall variance keep small classes from looking tight.
    variances = (members @ np.square(points) - counts * means**2 + 5 * total) / (counts + 5)
    within = np.sqrt((counts * variances).sum(axis=0) / len(points))
    between = svd(np.sqrt(counts) * means / within)[2][: min(rank, len(counts) - 1)]

    # The likelihood ratio for a Gaussian in each class, which detects unequal variances too.
    evidence = (counts * np.log(total / variances)).sum(axis=0)
    informative = np.argsort(-evidence, kind="stable")[:rank]
    features = np.zeros((rank, len(total)))
    features[np.arange(rank), informative] = np.maximum(evidence[informative], 1) ** 0.25
    residuals = (points - members.T @ means) / within
    return [
        _discriminants(residuals, np.sqrt(counts) * means / within, rank) / within,
        between / within,
        features,
    ]


def _discriminants(residuals: Floats, means: Floats, rank: int) -> Floats:
    """Return LDA's directions, under a covariance within classes that is shrunk toward I."""
    count, width = residuals.shape
    _, spreads, axes = svd(residuals / math.sqrt(count))
    ridge = _RIDGE + width / count
    changes = (1 + spreads**2 / ridge) ** -0.5 - 1

    def whitened(rows: Floats) -> Floats:
        return np.asarray(rows + rows @ axes.T * changes @ axes)

    return whitened(svd(whitened(means))[2][: min(rank, len(means) - 1)])


def _completed(directions: Floats, current: Floats) -> Floats:
    """Fill up the rank with the strongest of the current directions, at a lower weight."""
    missing = len(current) - len(directions)
    basis = svd(directions)[2]
    others = svd(current - current @ basis.T @ basis)[2][:missing]
    weight = 0.3 * np.linalg.norm(directions) / math.sqrt(len(directions))
    return np.vstack([directions, weight * others])
