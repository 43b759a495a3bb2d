"""What follows from each test: switches, drifts, and challengers from the batch solver."""

import dataclasses
import logging
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from streamdml.auto import judge
from streamdml.auto.drift import DriftWatch
from streamdml.auto.field import LEARNERS, Field
from streamdml.auto.scoreboard import BLOCK, LONG, Scoreboard
from streamdml.auto.solves import Solves
from streamdml.auto.trials import PairTrials
from streamdml.compiled.field import Seat
from streamdml.compiled.layout import Column
from streamdml.features import Features
from streamdml.storage import State, matching, typed
from streamdml.utils.linalg import rotation
from streamdml.validation.values import Floats

_log = logging.getLogger("streamdml")

COUNTED = ("switches", "drifts", "solves", "failed_solves", "skipped_solves")
_CHANGES_KEPT = 100
_SHORTEST_PERIOD = 250
_MOST_PAIRS = 250  # between two reviews


class Change(NamedTuple):
    """`kind` is "switch", "drift", "solve", "failed solve" or "skipped solve"."""

    events: int
    kind: str
    detail: str


class Contest:
    """All of it falls on counts of events, so the same evidence always has the same outcome."""

    def __init__(
        self, field: Field, window_size: int, watch: DriftWatch | None, solves: Solves | None
    ) -> None:
        self.field, self.solves, self._watch = field, solves, watch
        self._period = max(window_size, _SHORTEST_PERIOD)
        self.board = Scoreboard()
        self.trials = PairTrials(
            field.base.components.shape[1], min(self._period // 4, _MOST_PAIRS)
        )
        self.served, self.events = Seat.LMNN, 0
        self.counts = dict.fromkeys(COUNTED, 0)
        self.changes: deque[Change] = deque(maxlen=_CHANGES_KEPT)
        self.on_review: Callable[[Contest, list[Seat]], None] | None = None
        self._judge = judge.Judge()
        self._keep_at, self._wary_until = self._period, 0

    def before_event(self) -> None:
        """This may wait for the solver."""
        if self.solves is not None and self.solves.is_due(self.events):
            L, message, is_skipped = self.solves.take()
            name = type(self.solves.solver).__name__
            if is_skipped:
                self._record("skipped_solves", "skipped solve", f"{name}: {message}")
            elif L is None or not self._is_sound(L):
                reason = message if L is None else "its result is not finite, or is all zeros"
                self._record("failed_solves", "failed solve", f"{name}: {reason}", logging.WARNING)
            else:
                self._enter(L)
                level = logging.INFO if message else logging.DEBUG
                self._record("solves", "solve", message or name, level)

    def room_for_pairs(self) -> int:
        """How many may be learned at once, with the outcome that they would have one by one."""
        room = self.trials.room
        return room if self.solves is None else min(room, self.solves.calm_for(self.events))

    def after_events(self, count: int) -> None:
        if not self.events and Seat.LMNN not in self.field.active() and self.served is Seat.LMNN:
            self.served = Seat.ITML
        self.events += count
        if self.board.filled == BLOCK or (self.trials.waiting and not self.trials.room):
            self._review()
        if self.solves is not None:
            self.solves.advance(self.events, self.field[self.served]._arrays.components)

    def widen(self, features: Features) -> None:
        added = features.width - self.field.base.components.shape[1]
        self.field.widen(features)
        self.trials.widen(len(self.field.base.components), added)
        if self.solves is not None:
            self.solves.sample.widen(added)
        if self.served not in self.field:
            self.served = Seat.ITML

    def keep_given(self, components: Floats | None = None) -> None:
        """A user's own metric gives way only to one that is clearly better."""
        self.field.freeze(Seat.KEPT, Seat.ITML, components)
        self._judge.kept_accuracy = 1.0

    def hold(self, components: Floats) -> None:
        """Serve this map, and start everything else from it."""
        for seat in (Seat.SOLVED, Seat.CHALLENGER):
            self.field.pop(seat, None)
        self.trials.waiting = 0  # They would test metrics that are gone.
        self.keep_given(components)
        for seat in Seat:
            if seat in LEARNERS:
                self.field[seat]._restart(components)
            if seat in self.field:
                self._tie(seat, self.served)
        self.served, self._keep_at = Seat.KEPT, self.events + self._period
        if self.solves is not None:
            self.solves.cancel()
            self.solves.start_afresh(self.events, self._period)

    def _review(self) -> None:
        active = self.field.active()
        of_pairs = self.trials.score(self.field) if self.trials.waiting else None
        if not (errors := self.board.close_block(self.served, active, of_pairs)):
            return
        if self._watch is not None and self._watch.has_worsened(errors):
            self._on_drift()
        successor = self._judge.successor(self.board, self.served, active, len(errors))
        if successor is not None:
            self._record("switches", "switch", f"from {self.served} to {successor}")
            self.served = successor
        if Seat.CHALLENGER in self.field and judge.challenger_wins(self.board):
            self.field[Seat.SOLVED] = self.field.pop(Seat.CHALLENGER)
            self._tie(Seat.SOLVED, Seat.CHALLENGER)
        if self.events < self._wary_until:
            # Or a learner that has caught up would long be blamed for its time behind.
            self.board.fade(LONG, 0.25 ** (len(errors) / self._period))
            for seat, source in judge.stragglers(self.board, active).items():
                self.field[seat]._restart(self.field[source]._arrays.components)
                self.field[seat]._forget(0 if source is Seat.STANDARDIZED else self._period)
                self._tie(seat, source)
        elif self.events >= self._keep_at and self.served is not Seat.KEPT:
            self._keep_at = self.events + self._period // 2
            if self._judge.should_keep(self.board, self.served, Seat.KEPT in self.field):
                self.field.freeze(Seat.KEPT, self.served)
                self._tie(Seat.KEPT, self.served)
        if self.on_review is not None:
            self.on_review(self, active)

    def _on_drift(self) -> None:
        self._record("drifts", "drift", f"{self.served} has begun to err more")
        if self.events >= self._wary_until:
            self.board.shorten()
            for seat in LEARNERS:
                self.field[seat]._forget(self._period)
            if self.solves is not None:
                self.solves.start_afresh(self.events, self._period)
            self._wary_until = self.events + 2 * self._period

    def _is_sound(self, L: Floats) -> bool:
        with np.errstate(all="ignore"):
            size = np.abs(L * self.field.base.columns[Column.SCALE, : L.shape[1]]).max()
        return bool(1e-100 < size < 1e100)

    def _enter(self, L: Floats) -> None:
        """A result has to beat the one before it, if that is any good, and else what is served."""
        served, scales = (
            self.field[self.served]._arrays.components,
            self.field.base.columns[Column.SCALE],
        )
        # Features that came since the solve began have no part in it.
        L = np.pad(L, [(0, new - old) for new, old in zip(served.shape, L.shape, strict=True)])
        L = rotation(L * scales, served * scales) @ L
        is_good = self.board.leads_over(self.served)[LONG, Seat.SOLVED] > 0
        if self.served is Seat.SOLVED or (Seat.SOLVED in self.field and is_good):
            seat, rival = Seat.CHALLENGER, Seat.SOLVED
        else:
            seat, rival = Seat.SOLVED, self.served
            self.field.pop(Seat.CHALLENGER, None)
        self.field.freeze(seat, Seat.ITML, L)
        self._tie(seat, rival)

    def _tie(self, seat: Seat, other: Seat) -> None:
        self.board.tie(seat, other)
        self.trials.measure_again(self.field, seat)

    def _record(self, count: str, kind: str, detail: str, level: int = logging.INFO) -> None:
        self.counts[count] += 1
        self.changes.append(Change(self.events, kind, detail))
        _log.log(level, "%s at event %s: %s", kind, f"{self.events:,}", detail)

    def add_to(self, state: State) -> None:
        state.values["contest"] = {
            "served": str(self.served),
            "events": self.events,
            "counts": dict(self.counts),
            "changes": [list(change) for change in self.changes],
            "judge": dataclasses.asdict(self._judge),
            "keep_at": self._keep_at,
            "wary_until": self._wary_until,
        }
        for part in (self.field, self.board, self.trials, self.solves):
            if part is not None:
                part.add_to(state)
        if self._watch is not None:
            state.arrays["errors"] = np.frombuffer(bytes(self._watch.errors), np.uint8)

    def restore(self, state: State) -> None:
        """The field must be restored, and all else as wide as it."""
        values = state.values["contest"]
        self.served, self.events = Seat[values["served"].upper()], typed(values["events"], int)
        self.counts.update(typed(values["counts"], dict[str, int]))
        self.changes.extend(typed(values["changes"], list[Change]))
        self._judge = typed(values["judge"], judge.Judge)
        self._keep_at, self._wary_until = values["keep_at"], values["wary_until"]
        for part in (self.board, self.trials, self.solves):
            if part is not None:
                part.restore(state)
        if self._watch is not None:
            errors = matching(state.arrays, "errors", np.empty(len(state.arrays["errors"]), "u1"))
            self._watch = DriftWatch(self._watch.detector, errors.tobytes())
