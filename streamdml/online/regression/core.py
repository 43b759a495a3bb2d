"""The core of `MetricRegressor`: MLKR's steps, checked against Euclidean distance and a solver."""

import logging
import math
from collections.abc import Collection, Hashable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamdml.base.features import Features
from streamdml.base.linalg import rotation
from streamdml.base.metric import Metric
from streamdml.base.storage import State, id_digest, matching, typed
from streamdml.compiled import mlkr, targets
from streamdml.compiled.layout import Column, Floats, Scalar, Vote
from streamdml.online import space
from streamdml.online.auto import solves
from streamdml.online.neighbors import nearest_rows
from streamdml.online.stepwise import StepwiseCore
from streamdml.online.task import NUMBERS

_log = logging.getLogger("streamdml")

_COUNTED = ("switches", "solves", "failed_solves", "skipped_solves")
_TEST_EVERY = 8  # rows
_TESTS_KEPT = 0.993
_PULL = 1 / 14  # toward Euclidean distance, for each test and standard error that it is ahead by


class RegressorCore(StepwiseCore, solves.SolveOptions):
    """A stepwise core whose targets are numbers."""

    task = NUMBERS
    learns_from = "rows with a number as their target"
    takes_triplets = False

    def __init__(
        self,
        n_neighbors: int | str,
        window_size: int,
        memory_size: int | None,
        n_components: int | None,
        init: Metric | None,
        learning_rate: float,
        solver: Any,
        solve_every: int,
        solve_delay: int | None,
        solve_timeout: float,
        sample_size: int,
        seed: int | None,
    ) -> None:
        self.set_solve_options(solver, solve_every, solve_delay, solve_timeout, sample_size)
        super().__init__(
            n_neighbors, window_size, n_components, init, learning_rate, seed, memory_size
        )
        self._errors, self._near = np.zeros(3), np.zeros((mlkr.SLOPES + 1, mlkr.NEIGHBORS))
        self._lead = self._lead_squares = 0.0  # fading sums over the tests
        self.solves = self.new_solves(self.features.width, of_numbers=True)
        self.counts = dict.fromkeys(_COUNTED if self.solves else (), 0)

    def learn_row(self, row: bytes, label: Hashable, weight: float, id: Hashable | None) -> None:
        if self.solves is not None and self.solves.is_due(self.events):
            self._take_result(self.solves)
        super().learn_row(row, label, weight, id)
        if self.solves is not None:
            self._add_to_sample(self.solves)
            self.solves.advance(self.events, self.arrays.components)

    def learn_labeled(self, row: bytes, code: float, weight: float) -> bool:
        rate = self.learning_rate * self.learning_rate_scale
        if not self.events % _TEST_EVERY and weight and rate and self._errors[1]:
            self._test(row, code)
        return mlkr.learn_labeled(self.arrays, row, code, weight, rate, self._errors, self._near)

    def _test(self, row: bytes, target: float) -> None:
        """Compare two plain votes, and pull the map toward Euclidean distance while that leads."""
        theirs = (self.predict_baseline(row) - target) ** 2
        ours = (targets.estimate(self.arrays, row, self.plain_neighbors) - target) ** 2
        lead = (theirs - ours) / (theirs + ours + 4 * self._errors.item(1))
        self._lead = _TESTS_KEPT * self._lead + lead
        self._lead_squares = _TESTS_KEPT**2 * self._lead_squares + lead * lead
        if self._lead < 0 < self._lead_squares:
            self.arrays.scalars[Scalar.SHRINKAGE] -= (
                _PULL * self._lead / math.sqrt(self._lead_squares)
            )

    # Periodic solves

    def _add_to_sample(self, periodic: solves.Solves) -> None:
        """Add the latest row, unless it is wild. The first rows are not yet known to be sound."""
        number = int(self.arrays.scalars[Scalar.ROWS]) - 1
        slot = number % self.window_size
        target, weight = self.arrays.votes[:, slot].tolist()
        if weight and number >= targets.JUDGED_FROM:
            digest = id_digest(self.window.ids[slot])
            periodic.sample.add("targets", self.arrays.raw[slot, None], target, id=digest)

    def _take_result(self, periodic: solves.Solves) -> None:
        """Carry on from the solver's map if it does better on the rows that have come since."""
        own, scales = self.arrays.components, self.arrays.columns[Column.SCALE]
        result = periodic.take(scales)
        self.counts[result.counted] += 1
        _log.log(result.level, "%s at event %s: %s", result.kind, f"{self.events:,}", result.detail)
        if (L := result.components) is not None:
            L = np.pad(L, [(0, new - old) for new, old in zip(own.shape, L.shape, strict=True)])
            if self._later_error(L, periodic.delay) < self._later_error(own, periodic.delay):
                size = np.linalg.norm(own * scales) / np.linalg.norm(L * scales)
                super().restart(size * rotation(L * scales, own * scales) @ L)
                self.map_changed()
                self.counts["switches"] += 1

    def _later_error(self, components: Floats, rows: int) -> float:
        """Return the squared error of the latest rows, each from its nearest among the older."""
        arrays, slots = self.arrays, space.oldest_first(self.arrays)
        slots = slots[arrays.votes[Vote.WEIGHT, slots] > 0]
        if not (count := min(rows, len(slots) // 2)):
            return math.inf
        X, y = space.centered(arrays, arrays.raw[slots]), arrays.votes[Vote.LABEL, slots]
        found = nearest_rows(components.__matmul__, X[:-count], X[-count:], self.plain_neighbors)
        return float(np.square([y[places].mean() for places, _ in found] - y[-count:]).sum())

    def widen(self, width: int) -> None:
        if self.solves is not None:
            self.solves.sample.widen(width - self.arrays.components.shape[1])
        super().widen(width)

    def narrow(self, features: Features, is_kept: NDArray[np.bool_]) -> None:
        super().narrow(features, is_kept)
        if self.solves is not None:
            self.solves.cancel()
            self.solves.sample.narrow(is_kept)

    def forget(self, digests: Collection[int]) -> None:
        super().forget(digests)
        if self.solves is not None:
            self.solves.forget(digests)

    def restart(self, components: Floats) -> None:
        super().restart(components)
        self._lead = self._lead_squares = 0.0
        if self.solves is not None:
            self.solves.cancel()
            self.solves.start_afresh(self.events, self.window_size)

    # State

    def settings(self) -> dict[str, Any]:
        named = {} if self.solves is None else {"solver": solves.described(self.solves.solver)}
        return super().settings() | named

    def state(self) -> State:
        state = super().state()
        state.values.update(lead=[self._lead, self._lead_squares], solve_counts=dict(self.counts))
        state.arrays["errors"] = self._errors
        if self.solves is not None:
            self.solves.add_to(state)
        return state

    def restore(self, state: State) -> None:
        super().restore(state)
        self._lead, self._lead_squares = typed(state.values["lead"], tuple[float, float])
        self._errors = matching(state.arrays, "errors", self._errors)
        self.counts = typed(state.values["solve_counts"], dict[str, int])
        self.solves = self.new_solves(self.features.width, of_numbers=True)
        if self.solves is not None:
            self.solves.restore(state)
