"""Cross-fitting: two maps each learn from one fold of the queries, and are tested on the other."""

import copy

import numpy as np

from streamdml.base.storage import State, matching, stored_key, typed
from streamdml.base.validation.values import Floats
from streamdml.search.clusters import QueryClusters
from streamdml.search.examples import Batch, mapped
from streamdml.search.guard import Guard
from streamdml.search.step import stepped
from streamdml.search.vectors import Vector

# In standard errors. The user's own distance takes a larger lead to replace than a learned one.
_FIRST_THRESHOLD, _THRESHOLD = 2.5, 1.25
_FIRST_LOG_ODDS = 5.0  # Chance reaches it about once in 150 runs, however often it is tested.
_EARLY_STEPS, _LEAST_RATE = 15, 0.2


class CrossFit:
    """The maps of the two folds, whose mean is the candidate, and the guard that tests them.

    `incumbents` are the maps as they were when their mean was last served.
    """

    def __init__(self, start: Floats) -> None:
        self.scale = float(np.abs(start).max()) or 1.0
        self.prior = np.ascontiguousarray(start / self.scale, np.float32)
        self.maps = np.array([self.prior, self.prior])
        self.incumbents: Vector | None = None
        self.guard, self.clusters, self.steps = Guard(), QueryClusters(start.shape[1]), 0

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

    def test(self, batches: dict[int, Batch], served: Floats | None) -> None:
        own = _in_single_precision(served) if self.incumbents is None else None
        for fold, batch in batches.items():
            incumbent = own if self.incumbents is None else self.incumbents[1 - fold]
            self.guard.weigh(batch, mapped(batch, self.maps[1 - fold]), mapped(batch, incumbent))

    def gains(self, fold: int, batch: Batch, own: Floats | None) -> Floats:
        """Return how much nearer each result is under the other fold's map than under `own`."""
        before = mapped(batch, _in_single_precision(own)).squares
        return before - mapped(batch, self.maps[1 - fold]).squares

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

    def add_to(self, state: State) -> None:
        state.values[stored_key("cross_fit")] = {"scale": self.scale, "steps": self.steps}
        state.arrays.update(prior=self.prior, maps=self.maps, **vars(self.guard))
        self.clusters.add_to(state.arrays)
        if self.incumbents is not None:
            state.arrays[stored_key("incumbents")] = self.incumbents

    @classmethod
    def from_state(cls, state: State) -> "CrossFit":
        values, saved = state.values[stored_key("cross_fit")], state.arrays
        cross_fit = cls(saved["prior"])
        cross_fit.scale = typed(values["scale"], float)
        cross_fit.steps = typed(values["steps"], int)
        cross_fit.prior = saved["prior"]
        cross_fit.maps = matching(saved, "maps", cross_fit.maps)
        if stored_key("incumbents") in saved:
            cross_fit.incumbents = matching(saved, stored_key("incumbents"), cross_fit.maps)
        for name, like in list(vars(cross_fit.guard).items()):
            setattr(cross_fit.guard, name, matching(saved, name, like))
        cross_fit.clusters.restore(saved)
        return cross_fit


def _in_single_precision(L: Floats | None) -> Vector | None:
    return None if L is None else (L / (np.abs(L).max() or 1.0)).astype(np.float32)
