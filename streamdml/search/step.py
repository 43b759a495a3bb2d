"""One step on a batch of feedback: NCA (Goldberger et al. 2004) around each query."""

import numpy as np

from streamdml.search.lessons import Batch, Mapped, mapped
from streamdml.search.vectors import Vector
from streamdml.validation.values import Floats

_TEMPERATURE = 0.7  # of the mean squared distance of what was shown
_STRANGERS = 20  # as many as the random items count for, together
_LARGEST_STRETCH = 0.5
_FARTHEST = 10.0  # A result beyond this pulls no harder.
_PRIOR = 0.003


def stepped(L: Vector, prior: Vector, batch: Batch, looks: Floats, rate: float) -> Vector:
    """Lower `-Σ log(e_clicked / Σ e)`, where `e = exp(-‖u‖² / T)` and `u = L(x - query)`.

    The sum is over the results and the random items. A result that was not clicked is in it only by
    `looks`, its chance of having been seen, and a click weighs one over the root of that.
    With `G = Σ w u uᵀ` the step is `L ← (I - η G/‖G‖) L`.
    That never changes L's row space, so at low rank it is along the plain gradient, `Σ w u vᵀ`.
    """
    now = mapped(batch, L)
    is_low_rank = len(L) < L.shape[1]
    G = gradient(batch, now, mapped(batch, None) if is_low_rank else now, looks)
    size = np.linalg.norm(G)
    if not 0 < size < np.inf:
        return L
    G, rate = (G / size).astype(np.float32), rate * len(L) ** 0.25
    square = G @ G.T
    rate = min(rate, _LARGEST_STRETCH / float(np.linalg.norm(square)) ** 0.5)  # ≥ ‖G‖₂
    moved = L - rate * (G * float(np.linalg.norm(L) / len(L) ** 0.5) if is_low_rank else G @ L)
    # Hold the size, and lean toward the start, so that no direction ever withers to nothing.
    spreads = batch.strangers.std(axis=0) + 1e-6
    moved *= np.linalg.norm(prior * spreads) / np.linalg.norm(moved * spreads)
    moved += _PRIOR * rate * (prior - moved)
    return moved if np.isfinite(moved).all() else L


def _loss_weights(batch: Batch, now: Mapped, looks: Floats) -> tuple[Floats, Floats]:
    """Return the loss's derivative by each squared distance, times T: of results, and of strangers.

    A rating also has an imagined rival at the usual distance, which is the answer to a dislike.
    """
    owners, clicks = batch.owners, batch.clicks
    least = np.minimum(np.minimum.reduceat(now.squares, batch.starts), 1.0)
    least = np.minimum(least, now.stranger_squares.min(axis=1))
    shown = np.exp((least[owners] - now.squares) / _TEMPERATURE) * np.where(clicks, 1, looks)
    strange = np.exp((least[:, None] - now.stranger_squares) / _TEMPERATURE)
    strange *= min(_STRANGERS / strange.shape[1], 1)
    rival = batch.are_ratings * np.exp((least - 1) / _TEMPERATURE)
    totals = np.maximum(batch.summed(shown) + strange.sum(axis=1) + rival, 1e-300)
    weights = batch.weights / batch.weights.max()
    answers = clicks / np.sqrt(np.maximum(looks, 0.1))
    shares = weights * np.maximum(batch.summed(answers), 1) / totals
    return weights[owners] * answers - shares[owners] * shown, -shares[:, None] * strange


def gradient(batch: Batch, left: Mapped, right: Mapped, looks: Floats) -> Floats:
    """`Σ w u vᵀ`. Every query meets every stranger, so those terms are multiplied out."""
    shown, strange = _loss_weights(batch, left, looks)
    tame = _FARTHEST / np.maximum(left.squares, _FARTHEST)
    # Where the loss wants all distances longer, T must be seen to grow with them. Or each step
    # would stretch the widest direction, until it is the only one. The opposite wish only whitens.
    of_scale = (shown * tame) @ left.squares + np.vdot(strange, left.stranger_squares)
    shown -= min(float(of_scale), 0) / (float(tame @ left.squares) or 1.0)
    shown = (shown * tame).astype(np.float32)
    strange = strange.astype(np.float32)
    of_queries = strange.sum(axis=1)[:, None] * right.queries - strange @ right.strangers
    of_strangers = strange.sum(axis=0)[:, None] * right.strangers - strange.T @ right.queries
    lefts = np.vstack([left.differences, left.queries, left.strangers])
    rights = np.vstack([shown[:, None] * right.differences, of_queries, of_strangers])
    products: Floats = (lefts.T @ rights).astype(np.float64)
    return products
