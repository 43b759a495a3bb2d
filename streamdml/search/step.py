"""One step on a batch of feedback: NCA (Goldberger et al. 2004) around each query."""

import numpy as np

from streamdml.base.validation.values import Floats
from streamdml.search.examples import Batch, Mapped, mapped
from streamdml.search.vectors import Vector

_TEMPERATURE = 0.7  # of the mean squared distance of what was shown
_NEGATIVES = 20  # as many as the random items count for, together
_LARGEST_STRETCH = 0.5
_FARTHEST = 10.0  # Beyond this squared distance, a result's gradient is damped.
_PRIOR = 0.003


def stepped(L: Vector, prior: Vector, batch: Batch, propensities: Floats, rate: float) -> Vector:
    """Lower `-Σ log(e_clicked / Σ e)`, where `e = exp(-‖u‖² / T)` and `u = L(x - query)`.

    The sum is over the results and the random items. A result that was not clicked is in it only by
    its examination propensity, and a click weighs one over the root of that.
    With `G = Σ w u uᵀ` the step is `L ← (I - η G/‖G‖) L`.
    That never changes L's row space, so at low rank it is along the plain gradient, `Σ w u vᵀ`.
    """
    now = mapped(batch, L)
    is_low_rank = len(L) < L.shape[1]
    G = gradient(batch, now, mapped(batch, None) if is_low_rank else now, propensities)
    size = np.linalg.norm(G)
    if not 0 < size < np.inf:
        return L
    G, rate = (G / size).astype(np.float32), rate * len(L) ** 0.25
    square = G @ G.T
    rate = min(rate, _LARGEST_STRETCH / float(np.linalg.norm(square)) ** 0.5)  # ≥ ‖G‖₂
    moved = L - rate * (G * float(np.linalg.norm(L) / len(L) ** 0.5) if is_low_rank else G @ L)
    # Hold the size, and shrink toward the prior, so that no direction ever collapses to zero.
    spreads = batch.negatives.std(axis=0) + 1e-6
    moved *= np.linalg.norm(prior * spreads) / np.linalg.norm(moved * spreads)
    moved += _PRIOR * rate * (prior - moved)
    return moved if np.isfinite(moved).all() else L


def _loss_weights(batch: Batch, now: Mapped, propensities: Floats) -> tuple[Floats, Floats]:
    """Return the loss's derivative by each squared distance, times T: of results and of negatives.

    A rating also has a virtual result at the mean distance, which is the target of a dislike.
    """
    owners, clicks = batch.owners, batch.clicks
    least = np.minimum(np.minimum.reduceat(now.squares, batch.starts), 1.0)
    least = np.minimum(least, now.negative_squares.min(axis=1))
    shown = np.exp((least[owners] - now.squares) / _TEMPERATURE) * np.where(clicks, 1, propensities)
    sampled = np.exp((least[:, None] - now.negative_squares) / _TEMPERATURE)
    sampled *= min(_NEGATIVES / sampled.shape[1], 1)
    virtual = batch.are_ratings * np.exp((least - 1) / _TEMPERATURE)
    totals = np.maximum(batch.summed(shown) + sampled.sum(axis=1) + virtual, 1e-300)
    weights = batch.weights / batch.weights.max()
    targets = batch.click_weights / np.sqrt(np.maximum(propensities, 0.1))
    normalizers = weights * np.where(batch.summed(clicks), batch.summed(targets), 1) / totals
    return weights[owners] * targets - normalizers[owners] * shown, -normalizers[:, None] * sampled


def gradient(batch: Batch, left: Mapped, right: Mapped, propensities: Floats) -> Floats:
    """Return `Σ w u vᵀ`. Each query is paired with each negative, so those terms are expanded."""
    shown, sampled = _loss_weights(batch, left, propensities)
    damping = _FARTHEST / np.maximum(left.squares, _FARTHEST)
    # Where the loss favours longer distances overall, the gradient must allow for T growing with
    # them. Or each step would stretch the widest direction, until it is the only one. Where it
    # favours shorter ones, the step only whitens.
    of_scale = (shown * damping) @ left.squares + np.vdot(sampled, left.negative_squares)
    shown -= min(float(of_scale), 0) / (float(damping @ left.squares) or 1.0)
    shown = (shown * damping).astype(np.float32)
    sampled = sampled.astype(np.float32)
    of_queries = sampled.sum(axis=1)[:, None] * right.queries - sampled @ right.negatives
    of_negatives = sampled.sum(axis=0)[:, None] * right.negatives - sampled.T @ right.queries
    lefts = np.vstack([left.differences, left.queries, left.negatives])
    rights = np.vstack([shown[:, None] * right.differences, of_queries, of_negatives])
    products: Floats = (lefts.T @ rights).astype(np.float64)
    return products
