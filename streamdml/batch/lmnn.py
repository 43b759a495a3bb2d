"""Large-margin nearest neighbours."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from streamdml.base.validation.values import Floats
from streamdml.batch import sampling, search, threads
from streamdml.batch.base import FromTriplets
from streamdml.batch.descent import MapObjective
from streamdml.batch.evidence import NONE, Evidence, Partition, Rows, as_rows, paired
from streamdml.batch.iterative import (
    IterativeSolver,
    Run,
    principal_axes,
    sized_start,
)
from streamdml.batch.scatter import pair_scatter
from streamdml.compiled.losses import margin_loss, squared_distances
from streamdml.errors import InputError

# The most that one search may add, shared equally among rows. It bounds memory on noisy labels.
_MOST_IMPOSTORS = 4_000_000
# A row's next nearest are kept too, as they are the likeliest to move into its margin.
_SPARE_IMPOSTORS, _SPARE_REACH = 15, 2.0
# A given triplet has one impostor to push, not thousands. A full pull would collapse the metric,
# and the few that are violated would influence it too much.
_TRIPLET_PULL, _TRIPLET_REGULARIZATION = 0.01, 10
_FIRST_STEPS = 4
_TARGET_SQUARE = 4.0  # under the prior, against a margin of 1


@dataclass(kw_only=True, eq=False, repr=False)
class LMNN(IterativeSolver, FromTriplets):
    """Large-margin nearest neighbours (Weinberger and Saul 2009), from labels or triplets.

    It pulls each row's nearest few of its class in, and pushes other classes a margin beyond them.

    Parameters
    ----------
    n_neighbors
        The target neighbours of each row.
    n_components
        The number of dimensions to map to. By default, all. A sparse matrix needs it.
    push
        The weight μ of pushing impostors out, against 1 - μ for pulling targets in.
    retarget
        How often the targets are picked again, under the metric so far.
    regularization
        The pull toward Euclidean distance. 0 is the paper's problem.
    standardize, init, max_iter, max_seconds, tol, random_state
        As for every `IterativeSolver`.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> X, y = load_wine(return_X_y=True)
    >>> LMNN(n_components=2, random_state=0).fit(X, y).metric_
    Metric(13 features -> 2 dimensions, LMNN, 178 events)

    """

    n_neighbors: int = 3
    n_components: int | None = None
    push: float = 0.5
    retarget: int = 3
    regularization: float = 1.0
    tol: float = 1e-3

    _takes = ("labels", "triplets")
    _uses_neighbors = _uses_threads = _takes_sparse = True

    def _iterate(self, evidence: Evidence, run: Run) -> Floats:
        triplets = sampling.apart(evidence, evidence.triplets, 2)
        terms = _Terms(Partition(evidence.labels, run.random), triplets, self.push)
        X = evidence.points[terms.rows]
        terms.pick_targets(X if run.init is None else X @ run.init.T, self.n_neighbors)
        if not len(terms.pulled):
            raise InputError("in every triplet, the far point is the anchor itself")
        unit, L = sized_start(X, terms.pulled, self.n_components, run.init, _TARGET_SQUARE)
        X = X / unit
        strength = self.regularization * (1 if evidence.has_labels else _TRIPLET_REGULARIZATION)
        objective = MapObjective(X, strength, pair_scatter(X, terms.pulled))
        for _ in range(self.retarget if evidence.has_labels else 0):
            if not run.descent.is_spent:
                terms.search(X @ L.T)
                L = objective.minimise(terms.loss, L, run.descent, _FIRST_STEPS)
                terms.pick_targets(X @ L.T, self.n_neighbors)
        return principal_axes(X, self._settle(objective, terms, L, run)) / unit

    def _settle(self, objective: MapObjective, terms: "_Terms", L: Floats, run: Run) -> Floats:
        """Descend and search in turn, until a search of all pairs finds no impostor missing."""
        best, steps = L, _FIRST_STEPS
        run.descent.converged = False
        while True:
            missing = terms.search(objective.X @ L.T)
            # Both are measured anew, as the search may have added to either's loss.
            if L is not best and objective(terms.loss, L)[0] <= objective(terms.loss, best)[0]:
                best = L
            run.descent.converged &= not missing
            if run.descent.converged or run.descent.is_spent:
                return best
            L = objective.minimise(terms.loss, best, run.descent, steps)
            steps *= 2


class _Terms:
    """The loss's terms, on `rows`: the labelled ones by class, and then those of the triplets.

    Only an active set of impostors is kept: those that some search found in or near a margin.
    """

    def __init__(self, classes: Partition, triplets: Rows, push: float) -> None:
        self.rows = np.concatenate([classes.rows, triplets.ravel()])
        self._classes, self._size, self._push = classes, len(classes.rows), float(push)
        self._pulls = (1 - push) * np.repeat([1, _TRIPLET_PULL], [self._size, triplets.size])
        self._given = as_rows(np.arange(self._size, len(self.rows)), 3)
        self._active: NDArray[np.int64] = np.empty(0, np.int64)

    def pick_targets(self, Z: Floats, count: int) -> None:
        self._targets = np.full((len(Z), count), NONE, np.int32)
        self._targets[: self._size] = search.nearest_own(Z[: self._size], self._classes, count)
        self._targets[self._given[:, 0], 0] = self._given[:, 1]
        self.pulled = paired(self._targets)
        self._active = self._active[:0]

    def search(self, Z: Floats) -> int:
        """Add to the active set, and return how many impostors it lacked."""
        size, missing = self._size, 0
        if size:
            radii = np.full(len(Z), -np.inf)
            np.maximum.at(radii, self.pulled[:, 0], 1 + squared_distances(Z, self.pulled))
            shares, full = size + 1, size
            # Before reporting none missing, search again with all the room given to the full rows.
            while 0 < full < shares and not missing:
                shares = full
                missing, full = self._add(Z[:size], radii[:size], shares)
        self._starts = np.searchsorted(self._active, size * np.arange(len(Z) + 1))
        self._starts += np.searchsorted(self._given[:, 0], np.arange(len(Z) + 1))
        impostors = (self._active % max(size, 1)).astype(np.int32)
        self._impostors = np.concatenate([impostors, self._given[:, 2]])
        return missing

    def _add(self, Z: Floats, radii: Floats, shares: int) -> tuple[int, int]:
        """Return how many impostors were new, and how many rows had no room for more."""
        most = min(len(Z), _MOST_IMPOSTORS // shares + 1)
        found = search.negatives_within(
            Z, self._classes, radii, most, _SPARE_IMPOSTORS, _SPARE_REACH
        )

        def merge(rows: slice) -> tuple[NDArray[np.int64], int, int]:
            bounds = [rows.start * len(Z), rows.stop * len(Z)]
            active, inside, spare = (
                pairs[slice(*np.searchsorted(pairs, bounds))] for pairs in (self._active, *found)
            )
            known, full = _union(active, inside), np.bincount(inside // len(Z)) == most
            return _union(known, spare), len(known) - len(active), int(full.sum())

        parts, new, full = zip(*threads.in_parts(merge, len(Z)), strict=True)
        self._active = np.concatenate(parts)
        return sum(new), sum(full)

    def loss(self, Z: Floats) -> tuple[float, Floats]:
        terms = self._targets, self._starts, self._impostors, self._pulls, self._push
        return threads.summed(margin_loss, Z, *terms)


def _union(first: NDArray[np.int64], second: NDArray[np.int64]) -> NDArray[np.int64]:
    both = np.sort(np.concatenate([first, second]))  # np.union1d takes many times as long.
    return both[np.diff(both, prepend=-1) > 0]
