"""The learner whose targets are numbers."""

from typing import Any, cast

import numpy as np
from river import base

from streamdml.base.features import Point
from streamdml.base.metric import Metric
from streamdml.base.model.events import Forget, Labeled
from streamdml.base.model.protocol import Traits
from streamdml.compiled import mlkr
from streamdml.errors import InputError, brief
from streamdml.online.assembly import guarded, linear_core
from streamdml.online.core import Core
from streamdml.online.format import FORMAT
from streamdml.online.guard.report import SolvesReport
from streamdml.online.head.numbers import NumberHead
from streamdml.online.learner import Learner
from streamdml.online.options import Options


class MetricRegressor(Learner, base.MiniBatchRegressor):
    """Estimate a number from comparable rows, and learn the distance that finds them.

    Each row takes a step that lowers the error of its neighbours' weighted mean. Where that does
    not pay, Euclidean distance is served. Neither features nor targets need
    scaling. A method that refuses its input raises `InputError` and leaves the model as it was.

    Parameters
    ----------
    n_neighbors, window_size, memory_size, n_components, init, learning_rate, seed
        As for `OnlineITML`.
    kinds, solver, solve_every, solve_delay, solve_timeout, sample_size
        As for `AutoMetric`. The solver is "mlkr", or an `MLKR`.

    Examples
    --------
    >>> from river import datasets, evaluate, metrics
    >>> model = MetricRegressor(seed=0)
    >>> evaluate.progressive_val_score(datasets.TrumpApproval(), model, metrics.MAE()).get() < 0.3
    True

    References
    ----------
    Weinberger and Tesauro (2007). Metric learning for kernel regression.

    """

    __module__ = "streamdml"
    traits = Traits(FORMAT, {Labeled, Forget}, takes_numbers=True)
    _learns_from = "rows with a number as their target"

    learning_rate: float
    kinds: dict[str, str] | None
    solver: Any
    solve_every: int
    solve_delay: int | None
    solve_timeout: float
    sample_size: int

    def __init__(
        self,
        n_neighbors: int | str = "auto",
        *,
        window_size: int = 1000,
        memory_size: int | None = None,
        n_components: int | None = None,
        init: Metric | None = None,
        kinds: dict[str, str] | None = None,
        learning_rate: float = 0.2,
        solver: Any = None,
        solve_every: int = 2000,
        solve_delay: int | None = None,
        solve_timeout: float = 600.0,
        sample_size: int = 5000,
        seed: int | None = None,
    ) -> None:
        super().__init__(
            n_neighbors=n_neighbors,
            window_size=window_size,
            memory_size=memory_size,
            n_components=n_components,
            init=init,
            kinds=kinds,
            learning_rate=learning_rate,
            solver=solver,
            solve_every=solve_every,
            solve_delay=solve_delay,
            solve_timeout=solve_timeout,
            sample_size=sample_size,
            seed=seed,
        )

    @staticmethod
    def _assemble(options: Options) -> Core:
        return guarded(linear_core(options, mlkr, NumberHead), options)

    def report(self) -> SolvesReport:
        core = self._core
        counts = {} if core.guard is None or core.solves is None else core.guard.counts
        return SolvesReport(**{name: count for name, count in counts.items() if name != "drifts"})

    def predict_one(self, x: Point, **kwargs: Any) -> float:
        """Return the estimate for a point. As in River, it is 0 before any row."""
        return super().predict_one(x) or 0.0

    def predict_interval_one(self, x: Point, coverage: float = 0.8) -> tuple[float, float]:
        """Return two bounds, between which a share `coverage` of such points' targets will be.

        They are wider where its estimates have been poorer, and infinite for the first rows.
        """
        if not (isinstance(coverage, float | np.floating) and 0 < coverage < 1):
            raise InputError(f"coverage must be a share above 0 and below 1, not {brief(coverage)}")
        with self._journal.lock:
            asked = self._core.ask_point(x)
            return cast(NumberHead, self._core.head).interval(*asked, coverage)
