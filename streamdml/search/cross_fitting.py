"""Cross-fitting: two maps each learn from one fold of the queries, and are tested on the other."""

import numpy as np

from streamdml.search.examples import Batch, mapped
from streamdml.search.guard import Guard
from streamdml.search.step import stepped
from streamdml.search.vectors import Vector
from streamdml.storage import State, matching, stored_key, typed
from streamdml.validation.values import Floats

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
        self.guard, self.steps = Guard(), 0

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
        own = None
        if self.incumbents is None and served is not None:
            own = (served / (np.abs(served).max() or 1.0)).astype(np.float32)
        for fold, batch in batches.items():
            incumbent = own if self.incumbents is None else self.incumbents[1 - fold]
            self.guard.weigh(batch, mapped(batch, self.maps[1 - fold]), mapped(batch, incumbent))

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
        return cross_fit
