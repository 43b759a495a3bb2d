"""The schedule of batch solves: their starts and their results fall on counts of events."""

import json
import logging
from collections.abc import Collection
from concurrent.futures import Future
from typing import Any, NamedTuple

import numpy as np

from streamdml.base.storage import State, Unsavable, grown, matching
from streamdml.base.validation import options
from streamdml.base.validation.values import Floats
from streamdml.errors import InputError, brief
from streamdml.online.auto.sample import PointField, Points, Sample
from streamdml.online.auto.worker import Outcome, Worker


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


class SolveOptions:
    """The options of a core that may run periodic solves, as its attributes."""

    def set_solve_options(
        self, solver: Any, every: int, delay: int | None, timeout: float, sample_size: int
    ) -> None:
        options.require_whole("solve_every", every, 1)
        if delay is not None:
            options.require_whole("solve_delay", delay, 1)
            options.require_between("solve_delay", delay, 1, every)
        options.require_between("solve_timeout", timeout, 0, 1e6)
        options.require_whole("sample_size", sample_size, 4)
        self.solver, self.solve_every, self.sample_size = solver, int(every), int(sample_size)
        self.solve_delay = None if delay is None else int(delay)
        self.solve_timeout = float(timeout)

    def new_solves(self, width: int, *, of_numbers: bool = False) -> "Solves | None":
        if self.solver is None:
            return None
        from streamdml.batch.base import takes_targets

        if takes_targets(solver := made_solver(self.solver)) != of_numbers:
            raise InputError(
                "MLKR is the solver for MetricRegressor (--learner regressor), and the others are "
                "for AutoMetric"
            )
        delay = self.solve_delay or (self.solve_every + 1) // 2
        timing = Timing(self.solve_every, delay, self.solve_timeout)
        return Solves(solver, timing, self.sample_size, width)


class Result(NamedTuple):
    """A solve's map, if it is usable, with the count that it adds to and a line for the log."""

    components: Floats | None
    counted: str
    detail: str
    level: int

    @property
    def kind(self) -> str:
        return self.counted.replace("_", " ").removesuffix("s")


class _Job(NamedTuple):
    """A solve's sample, its starting map, and the count of events at which its result is due."""

    sample: Points
    start: Floats
    due: int


class Solves:
    """The periodic solves: their sample, their schedule, and the one that is under way.

    A job is part of the state, and its process is not: a copy or a resumed run solves anew.
    """

    def __init__(self, solver: Any, timing: Timing, sample_size: int, width: int) -> None:
        from streamdml.batch.base import evidence_kinds

        self.solver, self._timing = solver, timing
        self.sample = Sample(sample_size, evidence_kinds(solver), width)
        self._start_at = timing.every
        self._job: _Job | None = None
        self._worker: Worker | None = None
        self._future: Future[Outcome] | None = None

    @property
    def delay(self) -> int:
        return self._timing.delay

    def room(self, events: int) -> int:
        """Return how many more events can be learned without waiting for a result."""
        job, delay = self._job, self._timing.delay
        if job is None:
            return delay
        return job.due - events + (delay if self._submitted(job).done() else 0)

    def events_until_due(self, events: int) -> int:
        """Return how many events may pass before a solve starts or is due."""
        return max((self._start_at if self._job is None else self._job.due) - events, 1)

    def is_due(self, events: int) -> bool:
        return self._job is not None and events >= self._job.due

    def take(self, scales: Floats) -> Result:
        """Wait for the result, on features of these scales. An interruption changes nothing."""
        assert self._job is not None
        L, message, is_skipped = self._submitted(self._job).result()
        self._job = self._future = None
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

    def advance(self, events: int, start: Floats) -> None:
        if self._job is None and events >= self._start_at:
            self._job = _Job(self.sample.oldest_first(), start.copy(), events + self._timing.delay)
            self._start_at = events + self._timing.every
        if self._job is not None:
            self._submitted(self._job)

    def start_afresh(self, events: int, wait: int) -> None:
        """Drop the evidence so far, and solve again once there is some that is new."""
        self.sample.clear()
        self._start_at = events + min(wait, self._timing.every)

    def forget(self, digests: Collection[int]) -> None:
        """Remove rows from the sample. A solve that has any of them starts again without."""
        self.sample.forget(digests)
        if (job := self._job) is not None:
            sample = job.sample.without(digests)
            if len(sample.rows) < len(job.sample.rows):
                self.release()
                self._job = job._replace(sample=sample)

    def cancel(self) -> None:
        self.release()
        self._job = None

    def release(self) -> None:
        """End the process. A job that it had is solved again if learning goes on."""
        if self._worker is not None:
            self._worker.close()
        self._worker = self._future = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_worker": None, "_future": None}

    def add_to(self, state: State) -> None:
        job, ring = self._job, self.sample.ring
        state.values["solves"] = {
            "added": self.sample.added,
            "start_at": self._start_at,
            "due": job and job.due,
        }
        state.arrays.update(sample_rows=ring.rows, sample_notes=ring.notes)
        if job is not None:
            rows, notes = job.sample
            state.arrays.update(job_rows=rows, job_notes=notes, job_start=job.start)

    def restore(self, state: State) -> None:
        values, saved = state.values["solves"], state.arrays
        count, width = len(saved["sample_rows"]), self.sample.ring.rows.shape[1]
        self.sample.ring = Points(
            matching(saved, "sample_rows", np.empty((count, width))),
            grown(saved, "sample_notes", np.zeros((count, len(PointField))), 1),
        )
        self.sample.added, self._start_at = values["added"], values["start_at"]
        if values["due"] is not None:
            rows = saved["job_rows"]
            sample = Points(
                rows, grown(saved, "job_notes", np.zeros((len(rows), len(PointField))), 1)
            )
            self._job = _Job(sample, saved["job_start"], values["due"])

    def _submitted(self, job: _Job) -> Future[Outcome]:
        if self._future is None:
            import cloudpickle  # It also takes a solver whose class is in a script or a notebook.

            self._worker = self._worker or Worker()
            arguments = cloudpickle.dumps((self.solver, job.sample, job.start))
            self._future = self._worker.submit(arguments, self._timing.timeout)
        return self._future
