"""The schedule of batch solves: their starts and their results fall on counts of events."""

import json
import logging
from collections.abc import Callable, Collection
from concurrent.futures import Future
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamdml.base.storage import Unsavable
from streamdml.base.storage.saved import Array, Saved
from streamdml.base.validation.values import Floats
from streamdml.errors import InputError, brief
from streamdml.online.solves.process import Outcome, SolverProcess
from streamdml.online.solves.sample import PointField, Points, Sample


def made_solver(given: Any) -> Any:
    """Return a checked solver, from a name, a solver, or what `described` returns for one."""
    from streamdml.batch import checks
    from streamdml.batch.base import Solver
    from streamdml.batch.catalog import make_solver

    if isinstance(given, str):
        given = {"name": given, "options": {}}
    if isinstance(given, dict) and given.keys() == {"name", "options"}:
        given = make_solver(given["name"], given["options"], seed=0)
    if not isinstance(given, Solver):
        raise InputError(
            f"solver must be None, or a batch solver that ends in a Metric, not {brief(given)}"
        )
    checks.options(given, None)
    return given


def described(solver: Any) -> dict[str, Any] | Unsavable:
    """Return a solver's name and options, as a saved state holds them."""
    from streamdml.batch.catalog import LINEAR

    name = next((name for name, kind in LINEAR.items() if kind is type(solver)), None)
    if name is None:
        reason = f"cannot save {type(solver).__name__}: it is not one of streamdml's solvers"
        return Unsavable(solver, reason)
    try:
        options = json.dumps(solver.get_params(), allow_nan=False, default=np.generic.item)
    except (TypeError, ValueError):
        reason = f"cannot save {brief(solver)}: its options must be numbers, text or lists"
        return Unsavable(solver, reason)
    return {"name": name, "options": json.loads(options)}


class Timing(NamedTuple):
    """The events between solves, the events until a result is used, and a timeout in seconds."""

    every: int
    delay: int
    timeout: float


class Result(NamedTuple):
    """A solve's map, if it is usable, with the count that it adds to and a line for the log."""

    components: Floats | None
    counted: str
    detail: str
    level: int


class Solves(Saved):
    """The periodic solves: their sample, their schedule, and the one that is under way.

    That is part of the state, and its process is not: a copy or a resumed run solves anew.
    """

    saved = {
        "sample": Saved,
        "_start_at": int,
        "_due": int | None,
        "_rows": Array("solved rows", "solved width", optional=True),
        "_notes": Array("solved rows", len(PointField), optional=True),
        "_start": Array(None, "solved width", optional=True),
    }

    def __init__(
        self, solver: Any, timing: Timing, sample_size: int, width: int, of_numbers: bool
    ) -> None:
        from streamdml.batch.base import evidence_kinds, takes_targets

        self.solver, self._timing = made_solver(solver), timing
        if takes_targets(self.solver) != of_numbers:
            raise InputError(
                "MLKR is the solver for MetricRegressor (--learner regressor), and the others are "
                "for AutoMetric"
            )
        self.sample = Sample(sample_size, evidence_kinds(self.solver), width)
        self.row_kind = "targets" if of_numbers else "labels"
        self._start_at = timing.every
        # The solve that is under way: when its result is due, its sample, and its starting map.
        self._due: int | None = None
        self._rows: Any = None
        self._notes: Any = None
        self._start: Any = None
        self._process: SolverProcess | None = None
        self._future: Future[Outcome] | None = None

    def room(self, events: int) -> int:
        """Return how many more events can be learned without waiting for a result."""
        if self._due is None:
            return self._timing.delay
        return self._due - events + (self._timing.delay if self._submitted().done() else 0)

    def events_until_due(self, events: int) -> int:
        """Return how many events may pass before a solve starts or is due."""
        return max((self._start_at if self._due is None else self._due) - events, 1)

    def is_due(self, events: int) -> bool:
        return self._due is not None and events >= self._due

    def take(self, scales: Floats) -> Result:
        """Wait for the result, on features of these scales. An interruption changes nothing."""
        L, message, is_skipped = self._submitted().result()
        self._due = self._rows = self._notes = self._start = self._future = None
        name = type(self.solver).__name__
        if is_skipped:
            return Result(None, "skipped_solves", f"{name}: {message}", logging.INFO)
        with np.errstate(all="ignore"):
            if L is not None and 1e-100 < np.abs(L * scales[: L.shape[1]]).max() < 1e100:
                return Result(
                    L, "solves", message or name, logging.INFO if message else logging.DEBUG
                )
        reason = message if L is None else "its result is not finite, or is all zeros"
        return Result(None, "failed_solves", f"{name}: {reason}", logging.WARNING)

    def advance(self, events: int, start: Callable[[], Floats]) -> None:
        """Begin a solve if that is due, from the map that `start` returns."""
        if self._due is None and events >= self._start_at:
            (self._rows, self._notes), self._start = self.sample.oldest_first(), start().copy()
            self._due, self._start_at = events + self._timing.delay, events + self._timing.every
        if self._due is not None:
            self._submitted()

    def start_afresh(self, events: int, wait: int) -> None:
        """Drop the evidence so far, and solve again once there is some that is new."""
        self.sample.clear()
        self._start_at = events + min(wait, self._timing.every)

    def forget(self, digests: Collection[int]) -> None:
        """Remove rows from the sample. A solve that has any of them starts again without."""
        self.sample.forget(digests)
        if self._due is not None:
            sample = Points(self._rows, self._notes).without(digests)
            if len(sample.rows) < len(self._rows):
                self.release()
                self._rows, self._notes = sample

    def set_features(self, sources: NDArray[np.int64]) -> None:
        if np.sum(sources >= 0) < self.sample.rows.shape[1]:
            self.cancel()
        self.sample.set_features(sources)

    def cancel(self) -> None:
        self.release()
        self._due = self._rows = self._notes = self._start = None

    def release(self) -> None:
        """End the process. A job that it had is solved again if learning goes on."""
        if self._process is not None:
            self._process.close()
        self._process = self._future = None

    def _submitted(self) -> Future[Outcome]:
        if self._future is None:
            import cloudpickle  # It also takes a solver whose class is in a script or a notebook.

            from streamdml.online.solves.job import solve

            self._process = self._process or SolverProcess()
            job = partial(solve, self.solver, Points(self._rows, self._notes), self._start)
            self._future = self._process.submit(cloudpickle.dumps(job), self._timing.timeout)
        return self._future
