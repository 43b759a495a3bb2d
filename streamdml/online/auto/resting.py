"""When the candidates of a wide map rest, since each costs as much as a whole learner."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

from streamdml.base.storage import typed
from streamdml.base.validation.values import Floats
from streamdml.compiled.candidates import CandidateId
from streamdml.online.auto.candidates import STEPWISE, Candidates
from streamdml.online.auto.scoreboard import HALF_LIVES, LONG, SHORT, Scoreboard


class _Turns(NamedTuple):
    """How a candidate takes turns. All but `bar` are counts of events."""

    first_rest: int
    shortest_trial: int
    longest_rest: int
    bar: float  # It stays awake with a lead of so many standard errors, or any recent one.


_CHEAP = _Turns(0, 64, 1024, -2.0)
_LEARNER = _Turns(4096, 1024, 16_384, 1.0)  # It starts as a copy, and needs time to differ.
_TURNS = {
    CandidateId.EUCLIDEAN: _CHEAP,
    CandidateId.STANDARDIZED: _CHEAP,
    CandidateId.ITML: _LEARNER._replace(first_rest=8192),
    CandidateId.LMNN: _LEARNER._replace(first_rest=0),
    CandidateId.NCA: _LEARNER,
    CandidateId.RCA: _Turns(256, 48, 8192, 1.0),
    CandidateId.KEPT: _Turns(0, 64, 2048, 1.0),
}
_REST_PER_EVENT = 4  # so far, which keeps the early rests short


def _zeros() -> list[float]:
    return [0.0] * len(CandidateId)


@dataclass
class Resting:
    """The schedule by which candidates that are behind rest, and are tried again.

    The served candidate and the best stepwise learner never rest. None does once pairs or chunklets
    have come, as RCA could not learn those again from the window.
    """

    has_pairs: bool = False
    # By id: the count of events at which its rest or its trial ends.
    until: list[int] = field(default_factory=lambda: [0] * len(CandidateId))
    # By id: fading sums over the tests that it took, of 1 and of its hits less the served one's.
    tests: list[float] = field(default_factory=_zeros)
    gains: list[float] = field(default_factory=_zeros)

    @classmethod
    def restored(cls, saved: Any, has_pairs: bool) -> Self:
        """Return a saved schedule, or a new one for a state of version 1, which has none."""
        resting = cls(has_pairs) if saved is None else typed(saved, cls)
        for by_id in (resting.until, resting.tests, resting.gains):
            by_id += [0] * (len(CandidateId) - len(by_id))
        return resting

    def applies_to(self, candidates: Candidates) -> bool:
        return len(candidates.base.wide) > 0 and not self.has_pairs

    def begin(self, candidates: Candidates) -> None:
        """Rest the costly candidates, before the first labelled row or triplet."""
        for id, turns in _TURNS.items():
            self.until[id] = turns.first_rest or turns.shortest_trial
            if turns.first_rest and id in candidates:
                candidates.rest(id)

    def count(self, active: list[CandidateId], gains: Floats, tests: int) -> None:
        """Add a block of `tests`, in which each candidate had `gains` more hits than the served."""
        kept = 0.5 ** (tests / HALF_LIVES.item(LONG))
        for id in CandidateId:
            self.tests[id] = kept * self.tests[id] + tests * (id in active)
            self.gains[id] = kept * self.gains[id] + gains.item(id)

    def tie(self, id: CandidateId, other: CandidateId) -> None:
        self.tests[id], self.gains[id] = self.tests[other], self.gains[other]

    def score(self, id: CandidateId, served: float) -> float:
        """Estimate a candidate's accuracy from the served one's, by the tests that both took."""
        return max(served + self.gains[id] / (self.tests[id] or 1), 0.0)

    def due_to_wake(self, candidates: Candidates, events: int) -> list[CandidateId]:
        return [id for id in candidates.resting() if events >= self.until[id]]

    def note_waking(self, id: CandidateId, events: int) -> None:
        self.until[id] = events + _TURNS[id].shortest_trial

    def hold_awake(self, id: CandidateId, candidates: Candidates, events: int) -> None:
        """End a candidate's rest now, or else begin its turn again."""
        if id in candidates:
            self.note_waking(id, events)
        else:
            self.until[id] = events

    def rest_laggards(
        self, candidates: Candidates, board: Scoreboard, served: CandidateId, events: int
    ) -> None:
        learners = [id for id in STEPWISE if id in candidates]
        best = max(learners, key=lambda id: (id is served, board.soft_hits[LONG, id]))
        leads = board.leads_over(served)
        for id, turns in _TURNS.items():
            may_rest = id in candidates and id not in (served, best) and events >= self.until[id]
            if may_rest and leads[SHORT, id] <= 0 and leads[LONG, id] < turns.bar:
                candidates.rest(id)
                self.until[id] = events + min(_REST_PER_EVENT * events, turns.longest_rest)
