"""The core of `AutoMetric`: it tests and trains its candidates, and answers as the served one."""

from collections.abc import Collection, Hashable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamdml.base import limits
from streamdml.base.features import Features
from streamdml.base.metric import Metric
from streamdml.base.storage import State, id_digest, key_digest
from streamdml.compiled.layout import Arrays, Floats, Scalar
from streamdml.online.auto import drift, solves
from streamdml.online.auto.candidates import Candidates
from streamdml.online.auto.evaluation import score_learned_triplet, score_triplet
from streamdml.online.auto.selection import ModelSelection
from streamdml.online.core import Core

_ROWS = int(Scalar.ROWS)


class AutoCore(Core, solves.SolveOptions):
    """A core whose `arrays` are always those of the candidate that is served."""

    learns_from = "labels, pairs, triplets and chunklets"
    takes_triplets = takes_chunklets = True

    def __init__(
        self,
        n_neighbors: int | str,
        window_size: int,
        n_components: int | None,
        init: Metric | None,
        drift_detector: Any,
        solver: Any,
        solve_every: int,
        solve_delay: int | None,
        solve_timeout: float,
        sample_size: int,
        seed: int | None,
        memory_size: int | None = None,
    ) -> None:
        self.set_solve_options(solver, solve_every, solve_delay, solve_timeout, sample_size)
        self.drift_detector = drift_detector
        super().__init__(n_neighbors, window_size, n_components, init, seed, memory_size)

        rank = self.rank_for(limits.MOST_FEATURES)
        shared = {
            "n_neighbors": self.plain_neighbors,
            "window_size": self.window_size,
            "n_components": rank if rank < limits.MOST_FEATURES else None,
            "init": init,
            "seed": int(self.arrays.scalars[Scalar.SEED]),
        }
        self._start_selection(Candidates(self.features, self.window, shared))
        self._use_served()
        if self.features.width:
            self.selection.keep_init()

    @property
    def members(self) -> Mapping[str, Core]:
        return {str(id): core for id, core in self.selection.candidates.items()}

    @property
    def baseline_arrays(self) -> Arrays:
        return self.selection.candidates.base

    def learn_triplet(self, points: Floats, weight: float) -> None:
        selection = self.selection
        selection.before_event()
        selection.candidates.learn_triplet(points, weight)
        selection.board.next_line()[:] = score_learned_triplet(selection.candidates, points)
        self._end_event("triplets", points)

    def learn_row(self, row: bytes, label: Hashable, weight: float, id: Hashable | None) -> None:
        if self.selection.solves is not None or not self.events:
            self.selection.before_event()
        Core.learn_row(self, row, label, weight, id)

    def learn_labeled(self, row: bytes, code: int, weight: float) -> bool:
        selection, board = self.selection, self.selection.board
        number = int(self.arrays.scalars.item(_ROWS))
        selection.candidates.learn_labeled(
            row, code, weight, selection.served, board.block, board.filled
        )
        board.filled += number > 0
        if selection.solves is not None:
            digest = id_digest(self.window.ids[number % self.window_size])
            selection.solves.sample.add("labels", np.frombuffer(row)[None], code, id=digest)
        selection.after_events(1)
        self._use_served()
        return False

    def check_pairs(self, verdicts: Floats, are_distances: bool) -> None:
        pass

    def learn_pairs(
        self, pairs: Floats, verdicts: Floats, are_distances: bool, weights: Floats
    ) -> None:
        selection, start = self.selection, 0
        selection.expect_pairs()
        while start < len(pairs):
            selection.before_event()
            count = min(selection.room_for_pairs(), len(pairs) - start)
            part, start = slice(start, start + count), start + count
            batch = pairs[part], verdicts[part], are_distances
            selection.pair_evaluator.add(selection.candidates, *batch, selection.events)
            selection.candidates.learn_pairs(*batch, weights[part])
            if selection.solves is not None:
                selection.solves.sample.add_pairs(*batch)
            selection.after_events(count)
            self._use_served()

    def learn_chunklet(
        self, rows: Floats, weight: float, group: Hashable | None, others: list[Hashable]
    ) -> None:
        """Test on the first point, with a positive and a negative, and then learn the chunklet.

        The positive is of its own group, and the negative of a group that it differs from.
        """
        selection = self.selection
        selection.expect_pairs()
        selection.before_event()
        candidates = selection.candidates
        last = candidates.itml.last_points.peek
        positives = [row for row in (*rows[1:2], last(group)) if row is not None][:1]
        negatives = [row for row in map(last, others) if row is not None][:1]
        points = np.array([rows[0], *positives, *negatives])
        if positives and negatives:
            selection.board.next_line()[:] = score_triplet(candidates, points)
        elif positives or negatives:
            selection.pair_evaluator.add(
                candidates, points[None], np.array([len(positives)]), False, selection.events
            )
        candidates.learn_chunklet(rows, weight, group, others)
        candidates.note(np.vstack([points, rows[2:]]), len(positives), len(negatives))
        number = -1 - selection.events if group is None else key_digest(group)
        self._end_event("chunklets", rows, number, [key_digest(other) for other in others])

    def _end_event(self, kind: str, rows: Floats, *details: Any) -> None:
        if self.selection.solves is not None:
            self.selection.solves.sample.add(kind, rows, *details)
        self.selection.after_events(1)
        self._use_served()

    def make_room(self, rows: int) -> None:
        self.selection.candidates.make_room(rows)
        self._use_served()

    def _use_served(self) -> None:
        """Point `arrays` at those of the candidate that is served."""
        self.arrays = self.selection.candidates[self.selection.served].arrays

    def _start_selection(self, candidates: Candidates) -> None:
        monitor = None
        if self.drift_detector is not None:
            monitor = drift.DriftMonitor(drift.made_detector(self.drift_detector))
        periodic = self.new_solves(self.features.width)
        self.selection = ModelSelection(candidates, self.window_size, monitor, periodic)

    def adopt_features(self, features: Features) -> None:
        if features is not self.features:
            self.selection.widen(features)
            self.features = features
            self._use_served()
            self.features_changed()

    def narrow(self, features: Features, is_kept: NDArray[np.bool_]) -> None:
        self.selection.narrow(features, is_kept)
        self.features = features
        self._use_served()

    def forget(self, digests: Collection[int]) -> None:
        super().forget(digests)
        if self.selection.solves is not None:
            self.selection.solves.forget(digests)

    def recode(self, codes: NDArray[np.int64]) -> None:
        for candidate in self.selection.candidates.values():
            candidate.recode(codes)
        if self.selection.solves is not None:
            self.selection.solves.sample.recode(codes)

    def set_option(self, name: str, value: Any) -> None:
        super().set_option(name, value)
        if name == "n_neighbors":
            self.selection.candidates.set_option(name, self.plain_neighbors)

    def restart(self, components: Floats) -> None:
        self.selection.restart(components)
        self._use_served()

    def refresh(self) -> None:
        """Do nothing, as each candidate refreshes itself."""

    def settings(self) -> dict[str, Any]:
        settings = super().settings()
        if self.drift_detector is not None:
            settings["drift_detector"] = drift.described(drift.made_detector(self.drift_detector))
        if self.selection.solves is not None:
            settings["solver"] = solves.described(self.selection.solves.solver)
        return settings

    def state(self) -> State:
        state = super().state()
        self.selection.add_to(state)
        return state

    def restore(self, state: State) -> None:
        super().restore(state)
        candidates = self.selection.candidates
        candidates.restore(state, self.features, self.window)
        self._start_selection(candidates)
        self.selection.restore(state)
        self._use_served()
