"""The learner that serves whichever distance is winning."""

from collections.abc import Hashable
from typing import Any, Self

import numpy as np

from streamdml import limits
from streamdml.auto import drift, solves
from streamdml.auto.candidates import Candidates
from streamdml.auto.evaluation import score_triplet
from streamdml.auto.sample import group_number
from streamdml.auto.scoreboard import LONG
from streamdml.auto.selection import Change, ModelSelection
from streamdml.compiled.candidates import CandidateId
from streamdml.compiled.layout import Arrays, Floats, Scalar
from streamdml.features import Features, Point
from streamdml.metric import Metric
from streamdml.online.base import OnlineLearner
from streamdml.storage import State
from streamdml.validation import evidence, options

_ROWS = int(Scalar.ROWS)


class AutoMetric(OnlineLearner):
    """Run Euclidean distance and the online learners side by side, and serve the one that wins.

    Each piece of evidence tests every candidate before any learns from it. It takes every kind.

    Parameters
    ----------
    n_neighbors, window_size, n_components, init, seed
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

    _learns_from = "labels, pairs, triplets and chunklets"
    _takes_chunklets = True

    def __init__(
        self,
        n_neighbors: int = 5,
        *,
        window_size: int = 1000,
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
        options.require_whole("solve_every", solve_every, 1)
        if solve_delay is not None:
            options.require_whole("solve_delay", solve_delay, 1)
            options.require_between("solve_delay", solve_delay, 1, solve_every)
        options.require_between("solve_timeout", solve_timeout, 0, 1e6)
        options.require_whole("sample_size", sample_size, 4)
        self.drift_detector, self.solver = drift_detector, solver
        self.solve_every, self.sample_size = int(solve_every), int(sample_size)
        self.solve_delay = None if solve_delay is None else int(solve_delay)
        self.solve_timeout = float(solve_timeout)
        super().__init__(n_neighbors, window_size, n_components, init, seed)

        rank = self._rank(limits.MOST_FEATURES)
        shared = {
            "n_neighbors": self.n_neighbors,
            "window_size": self.window_size,
            "n_components": rank if rank < limits.MOST_FEATURES else None,
            "init": init,
            "seed": int(self._arrays.scalars[Scalar.SEED]),
        }
        self._start_selection(Candidates(self._features, self._window, shared))
        if self._features.width:
            self._selection.keep_given()

    @property
    def leader(self) -> str:
        """The name of the candidate that is served."""
        return str(self._selection.served)

    @property
    def scores(self) -> dict[str, float]:
        """Each candidate's share of recent tests that it got right, best first."""
        selection = self._selection
        accuracies = selection.board.accuracy(LONG).tolist()
        candidate_ids = selection.candidates.active() if selection.board.tests[LONG] else ()
        return {str(s): accuracies[s] for s in sorted(candidate_ids, key=lambda s: -accuracies[s])}

    @property
    def lead(self) -> float:
        """The leader's score less the next best. It is negative while that is too close to call."""
        scores = self.scores
        return scores.pop(self.leader, 0.0) - max(scores.values(), default=0.0)

    @property
    def counts(self) -> dict[str, int]:
        """The switches, drifts, solves, failed solves and skipped solves so far."""
        return dict(self._selection.counts)

    @property
    def changes(self) -> list[Change]:
        """The last hundred of what `counts` counts, each with `events`, `kind` and `detail`."""
        return list(self._selection.changes)

    def learn_triplet(self, anchor: Point, near: Point, far: Point, w: float = 1.0) -> None:
        """Learn that `anchor` is closer to `near` than to `far`."""
        w = evidence.checked_weight(w)
        points, selection = self._admit_points([anchor, near, far], w), self._selection
        if w:
            selection.before_event()
            selection.board.next_line()[:] = score_triplet(selection.candidates, points)
            selection.candidates.learn_triplet(points, w)
            self._events += 1
            self._end_event("triplets", points)

    def _keep(self, row: bytes, label: Hashable, weight: float, id: Hashable | None) -> None:
        if self._selection.solves is not None:
            self._selection.before_event()
        OnlineLearner._keep(self, row, label, weight, id)

    def _learn_labeled(self, row: bytes, code: int, weight: float) -> bool:
        selection, board = self._selection, self._selection.board
        is_test = self._arrays.scalars.item(_ROWS) > 0
        selection.candidates.learn_labeled(
            row, code, weight, selection.served, board.block, board.filled
        )
        board.filled += is_test
        if selection.solves is not None:
            selection.solves.sample.add("labels", np.frombuffer(row)[None], code)
        selection.after_events(1)
        self._follow()
        return False

    def _check_pairs(self, verdicts: Floats, are_distances: bool) -> None:
        pass

    def _learn_pairs(
        self, pairs: Floats, verdicts: Floats, are_distances: bool, weights: Floats
    ) -> None:
        selection, start = self._selection, 0
        while start < len(pairs):
            selection.before_event()
            count = min(selection.room_for_pairs(), len(pairs) - start)
            part, start = slice(start, start + count), start + count
            said = pairs[part], verdicts[part], are_distances
            selection.pair_evaluator.add(selection.candidates, *said, selection.events)
            selection.candidates.learn_pairs(*said, weights[part])
            if selection.solves is not None:
                selection.solves.sample.add_pairs(*said)
            selection.after_events(count)
            self._follow()

    def _learn_chunklet(
        self, rows: Floats, weight: float, group: Hashable | None, others: list[Hashable]
    ) -> None:
        """The test is its first point, with one of its group and one of a group that differs."""
        selection = self._selection
        selection.before_event()
        candidates = selection.candidates
        last = candidates[CandidateId.ITML]._last_points.peek
        mates = [row for row in (*rows[1:2], last(group)) if row is not None][:1]
        rivals = [row for row in map(last, others) if row is not None][:1]
        points = np.array([rows[0], *mates, *rivals])
        if mates and rivals:
            selection.board.next_line()[:] = score_triplet(candidates, points)
        elif mates or rivals:
            selection.pair_evaluator.add(
                candidates, points[None], np.array([len(mates)]), False, selection.events
            )
        candidates.learn_chunklet(rows, weight, group, others)
        candidates.note(np.vstack([points, rows[2:]]), len(mates), len(rivals))
        number = -1 - selection.events if group is None else group_number(group)
        self._end_event("chunklets", rows, number, [group_number(other) for other in others])

    def _end_event(self, kind: str, rows: Floats, *said: Any) -> None:
        if self._selection.solves is not None:
            self._selection.solves.sample.add(kind, rows, *said)
        self._selection.after_events(1)
        self._follow()

    def _make_room(self, rows: int) -> None:
        self._selection.candidates.make_room(rows)
        self._follow()

    def _follow(self) -> None:
        """Whatever a learner answers, it answers from these arrays."""
        self._arrays = self._selection.candidates[self._selection.served]._arrays

    def _start_selection(self, candidates: Candidates) -> None:
        watch = periodic = None
        if self.drift_detector is not None:
            watch = drift.DriftWatch(drift.made_detector(self.drift_detector))
        if self.solver is not None:
            delay = self.solve_delay or (self.solve_every + 1) // 2
            timing = solves.Timing(self.solve_every, delay, self.solve_timeout)
            solver = solves.made_solver(self.solver)
            periodic = solves.Solves(solver, timing, self.sample_size, self._features.width)
        self._selection = ModelSelection(candidates, self.window_size, watch, periodic)
        self._follow()

    def _adopt(self, features: Features) -> None:
        if features is not self._features:
            self._selection.widen(features)
            self._features = features
            self._follow()

    def _restart(self, components: Floats) -> None:
        self._selection.hold(components)
        self._follow()

    def _room(self) -> int | None:
        selection = self._selection
        return None if selection.solves is None else selection.solves.room(selection.events)

    def _release(self) -> None:
        if self._selection.solves is not None:
            self._selection.solves.release()

    def _report(self) -> dict[str, Any]:
        counts = {name: n for name, n in self.counts.items() if self.solver or "solves" not in name}
        return {"leader": self.leader, "lead": self.lead, "scores": self.scores} | counts

    @property
    def _baseline_arrays(self) -> Arrays:
        return self._selection.candidates.base

    def _refresh(self) -> None:
        """Each candidate has its own."""

    def _settings(self) -> dict[str, Any]:
        settings, selection = super()._settings(), self._selection
        if self.drift_detector is not None:
            settings["drift_detector"] = drift.described(drift.made_detector(self.drift_detector))
        if selection.solves is not None:
            settings["solver"] = solves.described(selection.solves.solver)
        return settings

    def __setstate__(self, state: Any) -> None:
        super().__setstate__(state)
        self._selection.candidates.share(
            self._features, self._window
        )  # Each part was copied alone.
        self._follow()

    def _state(self) -> State:
        state = super()._state()
        self._selection.add_to(state)
        return state

    @classmethod
    def _from_state(cls, state: State) -> Self:
        learner = super()._from_state(state)
        candidates = learner._selection.candidates
        candidates.restore(state, learner._features, learner._window)
        learner._start_selection(candidates)
        learner._selection.restore(state)
        learner._follow()
        return learner
