"""Model selection: switching candidates, responding to drift, and testing the solver's results."""

import dataclasses
import logging
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamdml.base.features import Features
from streamdml.base.linalg import rotation
from streamdml.base.storage import State, matching, stored_key, typed
from streamdml.base.validation.values import Floats
from streamdml.compiled.candidates import CandidateId
from streamdml.compiled.layout import Column, stored_rows
from streamdml.online.auto import rules
from streamdml.online.auto.candidates import LEARNERS, STEPWISE, Candidates
from streamdml.online.auto.drift import DriftMonitor
from streamdml.online.auto.evaluation import PairEvaluator
from streamdml.online.auto.resting import Resting
from streamdml.online.auto.scoreboard import BLOCK, EVER, LONG, Scoreboard
from streamdml.online.auto.solves import Solves

_log = logging.getLogger("streamdml")

COUNTED = ("switches", "drifts", "solves", "failed_solves", "skipped_solves")
_CHANGES_KEPT = 100
_SHORTEST_PERIOD = 250
_MOST_PAIRS = 250  # between two reviews


class Change(NamedTuple):
    """A switch, a drift, a solve, a failed solve or a skipped solve, as `kind` says."""

    events: int
    kind: str
    detail: str


class ModelSelection:
    """The choice of which candidate is served, reviewed after each block of tests.

    All of it is scheduled by counts of events, so the same evidence always has the same outcome.
    """

    def __init__(
        self,
        candidates: Candidates,
        window_size: int,
        monitor: DriftMonitor | None,
        solves: Solves | None,
    ) -> None:
        self.candidates, self.solves, self._monitor = candidates, solves, monitor
        self._period = max(window_size, _SHORTEST_PERIOD)
        self.board = Scoreboard()
        width = candidates.base.components.shape[1]
        self.pair_evaluator = PairEvaluator(width, min(self._period // 4, _MOST_PAIRS))
        self.served, self.events = CandidateId.LMNN, 0
        self.counts = dict.fromkeys(COUNTED, 0)
        self.changes: deque[Change] = deque(maxlen=_CHANGES_KEPT)
        self.on_review: Callable[[ModelSelection, list[CandidateId]], None] | None = None
        self._rules, self._resting = rules.SelectionRules(), Resting()
        self._keep_at, self._recovering_until = self._period, 0

    def scores(self) -> dict[str, float]:
        """Return each candidate's recent accuracy, best first."""
        accuracies = self.board.accuracy(LONG).tolist()
        ids = self.candidates.active() if self.board.tests[LONG] else []
        if ids and any(self._resting.tests) and self._resting.applies_to(self.candidates):
            ids += [id for id in self.candidates.resting() if self._resting.tests[id]]
            served = accuracies[self.served]
            for id in set(ids) - {self.served}:
                most = 1.0 if id in self.candidates else served  # or it would not be resting
                accuracies[id] = min(self._resting.score(id, served), most)
        return {str(id): accuracies[id] for id in sorted(ids, key=lambda id: -accuracies[id])}

    def lead(self) -> float:
        """Return the served candidate's score less the best of the others."""
        scores = self.scores()
        return scores.pop(str(self.served), 0.0) - max(scores.values(), default=0.0)

    def before_event(self) -> None:
        """Take the solver's result if that is due, which may mean waiting for it."""
        if not self.events and self._resting.applies_to(self.candidates):
            self._resting.begin(self.candidates)
        if self.solves is not None and self.solves.is_due(self.events):
            result = self.solves.take(self.candidates.base.columns[Column.SCALE])
            if result.components is not None:
                self._add_solved(result.components)
            self._record(result.counted, result.kind, result.detail, result.level)

    def expect_pairs(self) -> None:
        """Wake all candidates for good, before a pair or a chunklet."""
        if not self._resting.has_pairs:
            self._resting.has_pairs = True
            self._wake(self.candidates.resting())

    def room_for_pairs(self) -> int:
        """Return how many pairs may be learned at once, with the same outcome as one by one."""
        room = self.pair_evaluator.room
        return room if self.solves is None else min(room, self.solves.events_until_due(self.events))

    def after_events(self, count: int) -> None:
        if not self.events and self.served is CandidateId.LMNN:
            has_learned = CandidateId.LMNN in self.candidates.active()
            self.served = CandidateId.LMNN if has_learned else CandidateId.ITML
        self.events += count
        evaluator = self.pair_evaluator
        if self.board.filled == BLOCK or (evaluator.waiting and not evaluator.room):
            self._review()
        if self.solves is not None:
            self.solves.advance(self.events, self.candidates[self.served].arrays.components)

    def widen(self, features: Features) -> None:
        added = features.width - self.candidates.base.components.shape[1]
        resting = self.candidates.resting()
        stays_wide = self.candidates.rank_for(features.width) == features.width
        self._wake([id for id in resting if id is CandidateId.KEPT or not stays_wide])
        self.candidates.widen(features)
        self.pair_evaluator.widen(len(self.candidates.base.components), added)
        if self.solves is not None:
            self.solves.sample.widen(added)
        if self.served not in self.candidates:
            self.served = CandidateId.ITML

    def narrow(self, features: Features, is_kept: NDArray[np.bool_]) -> None:
        self._wake(self.candidates.resting())
        returned = self.candidates.narrow(features, is_kept)
        self.pair_evaluator.narrow(is_kept)
        for id in returned:
            self._tie(id, self.served)
        if self.solves is not None:
            self.solves.cancel()
            self.solves.sample.narrow(is_kept)

    def keep_init(self, components: Floats | None = None) -> None:
        """Keep a user's own metric as a candidate, until another is clearly better."""
        self.candidates.freeze(CandidateId.KEPT, None, components)
        self._rules.kept_accuracy = 1.0

    def restart(self, components: Floats) -> None:
        """Serve this map, and start everything else from it."""
        for id in (CandidateId.SOLVED, CandidateId.CHALLENGER):
            self.candidates.pop(id, None)
        self.pair_evaluator.waiting = 0  # They would test metrics that are gone.
        self.keep_init(components)
        for id, core in self.candidates.items():
            if id in LEARNERS:
                core.restart(components)
            self._tie(id, self.served)
        self.served, self._keep_at = CandidateId.KEPT, self.events + self._period
        if self.solves is not None:
            self.solves.cancel()
            self.solves.start_afresh(self.events, self._period)

    def _review(self) -> None:
        active, evaluator = self.candidates.active(), self.pair_evaluator
        pair_scores = evaluator.score(self.candidates) if evaluator.waiting else None
        hits = self.board.hits[EVER].copy() if self._resting.applies_to(self.candidates) else None
        if not (errors := self.board.close_block(self.served, active, pair_scores)):
            return
        if hits is not None:
            hits = self.board.hits[EVER] - hits
            self._resting.count(active, hits - hits[self.served], len(errors))
        if self._monitor is not None and self._monitor.has_worsened(errors):
            self._on_drift()
        successor = self._rules.successor(self.board, self.served, active, len(errors))
        if successor is not None:
            self._record("switches", "switch", f"from {self.served} to {successor}")
            self.served = successor
        if CandidateId.CHALLENGER in self.candidates and rules.challenger_wins(self.board):
            self.candidates[CandidateId.SOLVED] = self.candidates.pop(CandidateId.CHALLENGER)
            self._tie(CandidateId.SOLVED, CandidateId.CHALLENGER)
        if self.events < self._recovering_until:
            # Or a learner that has caught up would long be penalised for its earlier errors.
            self.board.fade(LONG, 0.25 ** (len(errors) / self._period))
            for id, source in rules.lagging_learners(self.board, active).items():
                learner = self.candidates[id]
                learner.restart(self.candidates[source].arrays.components)
                learner.discount(0 if source is CandidateId.STANDARDIZED else self._period)
                self._tie(id, source)
        elif self.events >= self._keep_at and self.served is not CandidateId.KEPT:
            self._keep_at = self.events + self._period // 2
            if self._rules.should_keep(self.board, self.served, self.candidates):
                self.candidates.freeze(CandidateId.KEPT, self.served)
                self._tie(CandidateId.KEPT, self.served)
        if hits is not None and self.events >= self._recovering_until:
            if self._rules.has_fallen(self.board, self.served):
                self._resting.hold_awake(CandidateId.KEPT, self.candidates, self.events)
            self._resting.rest_laggards(self.candidates, self.board, self.served, self.events)
            self._wake(self._able(self._resting.due_to_wake(self.candidates, self.events)))
        if self.on_review is not None:
            self.on_review(self, active)

    def _able(self, ids: list[CandidateId]) -> list[CandidateId]:
        """Leave out RCA if there have been only triplets, which it cannot learn from."""
        return [id for id in ids if id is not CandidateId.RCA or stored_rows(self.candidates.base)]

    def _wake(self, ids: list[CandidateId]) -> None:
        for id in ids:
            source = self.candidates.wake(id)
            self._resting.note_waking(id, self.events)
            if id in STEPWISE:
                self._tie(id, source)

    def _on_drift(self) -> None:
        self._record("drifts", "drift", f"{self.served} has begun to err more")
        if self.events >= self._recovering_until:
            self.board.shorten()
            if self._resting.applies_to(self.candidates):
                self._level_candidates()
            for id in LEARNERS.keys() & self.candidates.keys():
                self.candidates[id].discount(self._period)
            if self.solves is not None:
                self.solves.start_afresh(self.events, self._period)
            self._recovering_until = self.events + 2 * self._period

    def _level_candidates(self) -> None:
        """Wake all, and give all the served one's scores, which those at rest already share."""
        self._wake(self._able(self.candidates.resting()))
        for id in self.candidates.keys() - {self.served}:
            self._tie(id, self.served)

    def _add_solved(self, L: Floats) -> None:
        """Add a solver's result. It must beat the last one, if that is good, or else the leader."""
        served = self.candidates[self.served].arrays.components
        scales = self.candidates.base.columns[Column.SCALE]
        # Features that came since the solve began have no part in it.
        L = np.pad(L, [(0, new - old) for new, old in zip(served.shape, L.shape, strict=True)])
        L = rotation(L * scales, served * scales) @ L
        is_good = self.board.leads_over(self.served)[LONG, CandidateId.SOLVED] > 0
        if self.served is CandidateId.SOLVED or (CandidateId.SOLVED in self.candidates and is_good):
            id, incumbent = CandidateId.CHALLENGER, CandidateId.SOLVED
        else:
            id, incumbent = CandidateId.SOLVED, self.served
            self.candidates.pop(CandidateId.CHALLENGER, None)
        self.candidates.freeze(id, None, L)
        self._tie(id, incumbent)

    def _tie(self, id: CandidateId, other: CandidateId) -> None:
        self.board.tie(id, other)
        self._resting.tie(id, other)
        self.pair_evaluator.measure_again(self.candidates, id)

    def _record(self, count: str, kind: str, detail: str, level: int = logging.INFO) -> None:
        self.counts[count] += 1
        self.changes.append(Change(self.events, kind, detail))
        _log.log(level, "%s at event %s: %s", kind, f"{self.events:,}", detail)

    def add_to(self, state: State) -> None:
        state.values[stored_key("selection")] = {
            "served": str(self.served),
            "events": self.events,
            "counts": dict(self.counts),
            "changes": [list(change) for change in self.changes],
            stored_key("rules"): dataclasses.asdict(self._rules),
            "resting": dataclasses.asdict(self._resting),
            "keep_at": self._keep_at,
            stored_key("recovering_until"): self._recovering_until,
        }
        for part in (self.candidates, self.board, self.pair_evaluator, self.solves):
            if part is not None:
                part.add_to(state)
        if self._monitor is not None:
            state.arrays["errors"] = np.frombuffer(bytes(self._monitor.errors), np.uint8)

    def restore(self, state: State) -> None:
        """Restore a state. The candidates must be restored first, and all else be as wide."""
        values = state.values[stored_key("selection")]
        self.served = CandidateId[values["served"].upper()]
        self.events = typed(values["events"], int)
        self.counts.update(typed(values["counts"], dict[str, int]))
        self.changes.extend(typed(values["changes"], list[Change]))
        self._rules = typed(values[stored_key("rules")], rules.SelectionRules)
        self._keep_at = values["keep_at"]
        self._recovering_until = values[stored_key("recovering_until")]
        for part in (self.board, self.pair_evaluator, self.solves):
            if part is not None:
                part.restore(state)
        self._resting = Resting.restored(values.get("resting"), self.pair_evaluator.has_had_pairs)
        if self._resting.has_pairs and self.candidates.resting():
            raise ValueError("a candidate is missing")
        if self._monitor is not None:
            errors = matching(state.arrays, "errors", np.empty(len(state.arrays["errors"]), "u1"))
            self._monitor = DriftMonitor(self._monitor.detector, errors.tobytes())
