"""Scatter matrices, and the directions in which one is large against another."""

import numpy as np

from streamdml.base.validation.values import Floats
from streamdml.batch.evidence import Rows

_BLOCK = 4096
_LEAST_SHRINKAGE = 1e-10
_LEAST_AUTOMATIC = 1e-4


def differences(points: Floats, pairs: Rows) -> Floats:
    result: Floats = points[pairs[:, 0]] - points[pairs[:, 1]]
    return result


def second_moment(rows: Floats) -> Floats:
    return rows.T @ rows / max(len(rows), 1)


def pair_scatter(points: Floats, pairs: Rows) -> Floats:
    """Return Σ vvᵀ over the pairs."""
    total = np.zeros((points.shape[1],) * 2)
    for start in range(0, len(pairs), _BLOCK):
        block = differences(points, pairs[start : start + _BLOCK])
        total += block.T @ block
    return total


def automatic_shrinkage(rows: Floats, independent: int, width: int) -> float:
    """Return the shrinkage of Ledoit and Wolf (2004) for the rows' scatter S.

    It is the variance of S, over ‖S - (tr S / width) I‖². The rows hold only `independent`
    independent observations. They lie in `width` dimensions, though they may be given in fewer,
    which is why scikit-learn's function cannot serve.
    """
    rows = rows / (np.abs(rows).max() or 1)
    S, squares = second_moment(rows), np.einsum("ij,ij->i", rows, rows)
    distance = np.vdot(S, S) - np.trace(S) ** 2 / width
    variance = (np.mean(squares**2) - np.vdot(S, S)) / independent
    # The estimate is 0 for rows that all lie on one line, however few.
    least = max(_LEAST_AUTOMATIC, 1 / independent**2)
    return float(np.clip(variance / distance, least, 1)) if distance > 0 else 1.0


def shrunk(scatter: Floats, amount: float, width: int | None = None) -> Floats:
    """Return `(1 - amount) · scatter + amount · (tr scatter / width) · I`, never singular."""
    amount = max(amount, _LEAST_SHRINKAGE)
    level = np.trace(scatter) / (width or len(scatter)) or 1.0
    result: Floats = (1 - amount) * scatter + amount * level * np.eye(len(scatter))
    return result


def estimate(rows: Floats, independent: int, width: int, amount: float | None) -> Floats:
    """Return the rows' second moment, shrunk by `amount`, or else by `automatic_shrinkage`."""
    amount = automatic_shrinkage(rows, independent, width) if amount is None else amount
    return shrunk(second_moment(rows), amount, width)


def inverse_root(scatter: Floats) -> Floats:
    values, vectors = np.linalg.eigh(scatter)
    result: Floats = vectors / np.sqrt(np.maximum(values, 1e-14 * values[-1])) @ vectors.T
    return result


def fisher(between: Floats, within: Floats) -> tuple[Floats, Floats]:
    """Solve `between · w = λ · within · w`. Return λ, largest first, and each w as a row.

    Each has `wᵀ · within · w = 1`.
    """
    whiten = inverse_root(within)
    values, vectors = np.linalg.eigh(whiten @ between @ whiten)
    return np.maximum(values[::-1], 0), vectors.T[::-1] @ whiten


def weighted_directions(between: Floats, within: Floats) -> Floats:
    """Return all of Fisher's directions, each times √λ, so that the weak ones count for little."""
    values, directions = fisher(between, within)
    result: Floats = np.sqrt(values)[:, None] * directions
    return result


def discriminants(between: Floats, within: Floats, count: int | None) -> Floats:
    """Return Fisher's directions. By default, those with any between-class scatter."""
    values, directions = fisher(between, within)
    return directions[: count or max(np.count_nonzero(values > 1e-11 * values[0]), 1)]


def leading_directions(points: Floats, similar: Rows, count: int) -> Floats:
    """Return orthonormal rows along which the points vary most against similar pairs."""
    within = shrunk(pair_scatter(points, similar), 0.5)
    directions = fisher(second_moment(points), within)[1][:count]
    return np.ascontiguousarray(np.linalg.qr(directions.T)[0].T)
