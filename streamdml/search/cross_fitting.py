"""Cross-fitting: two maps each learn from one fold of the queries, and are tested on the other."""

import copy
from collections.abc import Iterator
from typing import Self

import numpy as np

from streamdml.base.storage.saved import Array, Saved
from streamdml.base.validation.values import Floats
from streamdml.search.clusters import WIDEST_SKETCH, QueryClusters
from streamdml.search.examples import Batch, Indices, mapped
from streamdml.search.guard import Guard
from streamdml.search.step import stepped
from streamdml.search.vectors import Vector

# In standard errors. The user's own distance takes a larger lead to replace than a learned one.
_FIRST_THRESHOLD, _THRESHOLD = 2.5, 1.25
_FIRST_LOG_ODDS = 5.0  # Chance reaches it about once in 150 runs, however often it is tested.
_EARLY_STEPS, _LEAST_RATE = 15, 0.2


class CrossFit(Saved):
    """The maps of the two folds, whose mean is the candidate, and the guard that tests them.

    `incumbents` are the maps as they were when their mean became the champion.
    """

    saved = {
        "scale": float,
        "steps": int,
        "prior": Array("rank", "width", dtype=np.float32),
        "maps": Array(2, "rank", "width", dtype=np.float32),
        "incumbents": Array(2, "rank", "width", dtype=np.float32, optional=True),
        "guard": Saved,
        "clusters": Saved,
    }

    def __init__(self, start: Floats) -> None:
        self.scale = float(np.abs(start).max()) or 1.0
        self.prior = np.ascontiguousarray(start / self.scale, np.float32)
        self.maps = np.array([self.prior, self.prior])
        self.incumbents: Vector | None = None
        self.guard, self.clusters, self.steps = Guard(), QueryClusters(start.shape[1]), 0

    @classmethod
    def blank(cls) -> Self:
        """Return one to restore a state into."""
        return cls(np.ones((1, 1)))

    def restored(self) -> None:
        if self.clusters.leaders.shape[1] != min(self.prior.shape[1], WIDEST_SKETCH):
            raise ValueError("its queries do not fit its maps")

    def __copy__(self) -> "CrossFit":
        other = object.__new__(CrossFit)
        vars(other).update(vars(self), maps=self.maps.copy())
        other.guard, other.clusters = copy.deepcopy(self.guard), copy.copy(self.clusters)
        return other

    @property
    def candidate(self) -> Floats:
        mean: Floats = self.maps.mean(axis=0, dtype=np.float64) * self.scale
        return mean

    @property
    def has_won(self) -> bool:
        if self.incumbents is not None:
            return self.guard.lead > _THRESHOLD
        is_ahead = self.guard.lead > _FIRST_THRESHOLD
        return is_ahead and bool(self.guard.evidence.sum() > _FIRST_LOG_ODDS)

    def test(self, batches: dict[int, Batch], champion: Floats | None) -> None:
        own = _in_single_precision(champion) if self.incumbents is None else None
        for fold, batch in batches.items():
            incumbent = own if self.incumbents is None else self.incumbents[1 - fold]
            self.guard.weigh(batch, mapped(batch, self.maps[1 - fold]), mapped(batch, incumbent))

    def gains(
        self, fold: int, batch: Batch, own: Floats | None
    ) -> Iterator[tuple[Indices, Floats, float]]:
        """Yield how much nearer results are under the other fold's map than under `own`.

        For each example there are the known results' positions, their gains, and its discount.
        """
        before = mapped(batch, _in_single_precision(own)).squares
        gains = before - mapped(batch, self.maps[1 - fold]).squares
        columns = (np.split(each, batch.starts[1:]) for each in (batch.positions, gains))
        return zip(*columns, self.clusters.discounts(batch.buckets), strict=True)

    def candidate_like(self, own: Floats | None, batch: Batch) -> Floats:
        """Return the candidate, scaled so that a batch's results are as far as under `own`."""
        mean = self.maps.mean(axis=0)
        before, after = (mapped(batch, L).mean_square for L in (_in_single_precision(own), mean))
        size = 1.0 if own is None else np.abs(own).max()
        scaled: Floats = mean.astype(np.float64) * (size * (before / after) ** 0.5)
        return scaled

    def learn(self, batches: dict[int, Batch], rate: float) -> None:
        self.steps += 1
        rate *= max((1 + self.steps / _EARLY_STEPS) ** -0.5, _LEAST_RATE)
        for fold, batch in batches.items():
            propensities = self.guard.propensities(batch)
            self.maps[fold] = stepped(self.maps[fold], self.prior, batch, propensities, rate)

    def promote(self) -> Floats:
        self.incumbents, self.guard.evidence[:] = self.maps.copy(), 0
        return self.candidate


def _in_single_precision(L: Floats | None) -> Vector | None:
    return None if L is None else (L / (np.abs(L).max() or 1.0)).astype(np.float32)
