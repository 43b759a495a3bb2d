"""The learner that serves whichever distance is winning."""

from typing import Any, cast

from streamdml.base.metric import Metric
from streamdml.online.auto.core import AutoCore
from streamdml.online.auto.model import AutoModel
from streamdml.online.auto.selection import Change, ModelSelection
from streamdml.online.base import OnlineLearner
from streamdml.online.learner import core_of, lock_of


class AutoMetric(OnlineLearner, core=AutoCore, model=AutoModel):
    """Run Euclidean distance and the online learners side by side, and serve the one that wins.

    Each piece of evidence tests every candidate before any learns from it. It takes every kind.

    Parameters
    ----------
    n_neighbors, window_size, memory_size, n_components, init, seed
        As for `OnlineITML`. With fewer components than features, no candidate is Euclidean.
    drift_detector
        One of River's, or its name, or None. It watches the served candidate's errors.
    solver
        A batch solver or its name, to run now and then in another process. Its result is served
        only if it wins on later evidence. By default there is none.
    solve_every
        The events from the start of one solve to that of the next.
    solve_delay
        The events from a solve's start to when its result is used: by default half of those. If
        it is not ready by then, learning waits.
    solve_timeout
        The seconds after which a solve counts as failed.
    sample_size
        How many of the latest points the solver gets.

    Examples
    --------
    >>> from river import datasets, evaluate, metrics
    >>> model = AutoMetric(seed=0)
    >>> score = evaluate.progressive_val_score(datasets.ImageSegments(), model, metrics.Accuracy())
    >>> score.get() > 0.92, model.scores[model.leader] > model.scores["standardized"]
    (True, True)

    """

    __module__ = "streamdml"

    drift_detector: Any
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
        drift_detector: Any = "adwin",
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
            drift_detector=drift_detector,
            solver=solver,
            solve_every=solve_every,
            solve_delay=solve_delay,
            solve_timeout=solve_timeout,
            sample_size=sample_size,
            seed=seed,
        )

    @property
    def leader(self) -> str:
        """The name of the candidate that is served."""
        with lock_of(self):
            return str(self._selection.served)

    @property
    def scores(self) -> dict[str, float]:
        """Each candidate's share of recent tests that it got right, best first."""
        with lock_of(self):
            return self._selection.scores()

    @property
    def lead(self) -> float:
        """The leader's score less the next best. It is negative while that is too close to call."""
        with lock_of(self):
            return self._selection.lead()

    @property
    def counts(self) -> dict[str, int]:
        """The switches, drifts, solves, failed solves and skipped solves so far."""
        with lock_of(self):
            return dict(self._selection.counts)

    @property
    def changes(self) -> list[Change]:
        """The last hundred of what `counts` counts, each with `events`, `kind` and `detail`."""
        with lock_of(self):
            return list(self._selection.changes)

    @property
    def _selection(self) -> ModelSelection:
        return cast(AutoCore, core_of(self)).selection
