"""The default learner: one map under a guard."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, cast

from streamdml.base.metric import Metric
from streamdml.base.model.events import Chunklet, Forget, Labeled, Pair, Triplet
from streamdml.base.model.protocol import Traits
from streamdml.compiled import lmnn
from streamdml.online.assembly import guarded, linear_core
from streamdml.online.classifier import Classifier
from streamdml.online.core import Core
from streamdml.online.format import FORMAT
from streamdml.online.guard.guard import Change, Guard
from streamdml.online.guard.report import AutoReport
from streamdml.online.guard.timeline import Timeline
from streamdml.online.options import Options

_LEARNING_RATE = 0.2


class AutoMetric(Classifier):
    """Learn a distance from every kind of evidence, and serve it for as long as it pays.

    Labels and triplets take LMNN's step, and pairs and chunklets ITML's. Evidence first tests that
    map against Euclidean distance and an earlier copy of itself, and the one that wins is served.

    Parameters
    ----------
    n_neighbors, window_size, memory_size, n_components, init, seed
        As for `OnlineITML`. With fewer components than features, Euclidean distance is not tried.
    kinds
        What some columns hold, where its guess would be wrong: "number", "category", "tags" or
        "time".
    drift_detector
        One of River's, or its name, or None. It watches the errors of the map that is served.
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
    traits = Traits(FORMAT, {Labeled, Pair, Triplet, Chunklet, Forget})

    drift_detector: Any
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
            kinds=kinds,
            drift_detector=drift_detector,
            solver=solver,
            solve_every=solve_every,
            solve_delay=solve_delay,
            solve_timeout=solve_timeout,
            sample_size=sample_size,
            seed=seed,
        )

    @staticmethod
    def _assemble(options: Options) -> Core:
        core = linear_core(Options(**vars(options), learning_rate=_LEARNING_RATE), lmnn)
        return guarded(core, options, options.drift_detector)

    @property
    def _guard(self) -> Guard:
        return cast(Guard, self._core.guard)

    @property
    def leader(self) -> str:
        """The name of the map that is served."""
        with self._journal.lock:
            return self._guard.name(self._guard.champion)

    @property
    def scores(self) -> dict[str, float]:
        """Each map's share of recent tests that it got right, best first."""
        with self._journal.lock:
            return self._guard.scores()

    @property
    def lead(self) -> float:
        """The leader's score less the next best. It is negative while that is too close to call."""
        with self._journal.lock:
            return self._guard.lead()

    @property
    def counts(self) -> dict[str, int]:
        """The switches, drifts, solves, failed solves and skipped solves so far."""
        with self._journal.lock:
            return dict(self._guard.counts)

    @property
    def changes(self) -> list[Change]:
        """The last hundred of what `counts` counts, each with `events`, `kind` and `detail`."""
        with self._journal.lock:
            return list(self._guard.changes)

    def report(self) -> AutoReport:
        counts = {n: count for n, count in self.counts.items() if self.solver or "solves" not in n}
        return AutoReport(leader=self.leader, lead=self.lead, scores=self.scores, **counts)

    def start_plot(self, path: Path) -> Callable[[], None]:
        return Timeline(self._guard, self._core.events, path).plot
