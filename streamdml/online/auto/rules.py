"""The rules that decide, from the scores, which candidate is served, kept or restarted."""

from dataclasses import dataclass

from streamdml.compiled.candidates import CandidateId
from streamdml.online.auto.candidates import EUCLIDEANS, LEARNERS, Candidates
from streamdml.online.auto.scoreboard import EVER, LONG, SHORT, Scoreboard

# Leads are in standard errors. A first switch is cheap, as little is known of what is served.
# Each one raises the threshold for the next, which is what ends flapping.
_THRESHOLD, _THRESHOLD_PER_SWITCH, _SWITCH_HALF_LIFE = 1.0, 0.3, 50_000
_EARLY_TESTS = 24  # On a few tests a standard error is itself a guess.
# A tie goes to Euclidean distance, and against a copy, which unlike a learner will not improve.
_BONUSES = dict.fromkeys(EUCLIDEANS, 0.5) | {CandidateId.KEPT: -0.5}
_SUDDEN_LEAD = 3.5
_KEEP, _KEEP_WHEN_WORSE, _WORSE_BY, _OVER_CHANCE = 2.0, 4.0, 0.05, 0.6


@dataclass
class SelectionRules:
    """The tests that a candidate must pass to be served or kept, and what they remember."""

    recent_switches: float = 0.0
    kept_accuracy: float = 0.0

    def successor(
        self, board: Scoreboard, served: CandidateId, active: list[CandidateId], tests: int
    ) -> CandidateId | None:
        """Return the candidate that should replace the served one, if any, after more `tests`."""
        self.recent_switches *= 0.5 ** (tests / _SWITCH_HALF_LIFE)
        long, short, _ = board.leads_over(served).tolist()
        ids = [id for id in active if id is not CandidateId.CHALLENGER]
        memory = SHORT
        winners = [id for id in ids if short[id] > _SUDDEN_LEAD]
        if not winners:
            bar = _THRESHOLD + _THRESHOLD_PER_SWITCH * self.recent_switches
            bar += _EARLY_TESTS / board.tests[EVER]
            bar += _BONUSES.get(served, 0)
            memory = LONG
            winners = [id for id in ids if short[id] > 0 and long[id] + _BONUSES.get(id, 0) > bar]
        if not winners:
            return None
        self.recent_switches += 1
        return max(winners, key=lambda id: board.soft_hits[memory, id])

    def has_fallen(self, board: Scoreboard, served: CandidateId) -> bool:
        """Tell whether scores are well under those from when the kept metric was made.

        The evidence may then be nonsense, and the kept metric the good one.
        """
        return bool(board.accuracy(SHORT)[served] < self.kept_accuracy - _WORSE_BY)

    def should_keep(self, board: Scoreboard, served: CandidateId, candidates: Candidates) -> bool:
        """Tell whether the served metric should replace the kept one."""
        accuracy = float(board.accuracy(SHORT)[served])
        lead = board.leads_over(CandidateId.KEPT)[LONG, served]
        if not candidates.has_kept:
            is_better = True
        elif self.has_fallen(board, served):
            is_better = lead > _KEEP_WHEN_WORSE and accuracy > _OVER_CHANCE
        else:  # One that rests takes too few tests to be beaten in them.
            is_resting = CandidateId.KEPT not in candidates
            is_better = lead > _KEEP or (is_resting and accuracy > self.kept_accuracy)
        if is_better:
            self.kept_accuracy = accuracy
        return bool(is_better)


def challenger_wins(board: Scoreboard) -> bool:
    return bool(board.leads_over(CandidateId.SOLVED)[LONG, CandidateId.CHALLENGER] > _THRESHOLD)


def lagging_learners(
    board: Scoreboard, active: list[CandidateId]
) -> dict[CandidateId, CandidateId]:
    """Return each learner that is far behind a metric that does not learn, with that metric."""
    fixed = [id for id in (CandidateId.STANDARDIZED, CandidateId.KEPT) if id in active]
    if not fixed:
        return {}
    best = max(fixed, key=lambda id: board.soft_hits[SHORT, id])
    leads = board.leads_over(best)[SHORT]
    return {id: best for id in LEARNERS if id in active and leads[id] < -_SUDDEN_LEAD}
