"""The rules that say, from the scores, what is served, kept and started afresh."""

from dataclasses import dataclass

from streamdml.auto.candidates import EUCLIDEANS, LEARNERS
from streamdml.auto.scoreboard import EVER, LONG, SHORT, Scoreboard
from streamdml.compiled.candidates import CandidateId

# Leads are in standard errors. A first switch is cheap, as little is known of what is served.
# Each one raises the bar for the next, which is what ends flapping.
_BAR, _BAR_A_SWITCH, _SWITCH_HALF_LIFE = 1.0, 0.3, 50_000
_EARLY_TESTS = 24  # On a few tests a standard error is itself a guess.
# A tie goes to Euclidean distance, and against a copy, which unlike a learner will not improve.
_BONUSES = dict.fromkeys(EUCLIDEANS, 0.5) | {CandidateId.KEPT: -0.5}
_SUDDEN = 3.5
_KEEP, _KEEP_WHEN_WORSE, _WORSE_BY, _OVER_CHANCE = 2.0, 4.0, 0.05, 0.6


@dataclass
class SelectionRules:
    recent_switches: float = 0.0
    kept_accuracy: float = 0.0

    def successor(
        self, board: Scoreboard, served: CandidateId, active: list[CandidateId], tests: int
    ) -> CandidateId | None:
        """Return the candidate that has earned the served one's place, after more `tests`."""
        self.recent_switches *= 0.5 ** (tests / _SWITCH_HALF_LIFE)
        long, short, _ = board.leads_over(served).tolist()
        candidate_ids = [
            candidate for candidate in active if candidate is not CandidateId.CHALLENGER
        ]
        memory, winners = (
            SHORT,
            [candidate for candidate in candidate_ids if short[candidate] > _SUDDEN],
        )
        if not winners:
            bar = _BAR + _BAR_A_SWITCH * self.recent_switches + _EARLY_TESTS / board.tests[EVER]
            bar += _BONUSES.get(served, 0)
            memory = LONG
            winners = [
                candidate
                for candidate in candidate_ids
                if short[candidate] > 0 and long[candidate] + _BONUSES.get(candidate, 0) > bar
            ]
        if not winners:
            return None
        self.recent_switches += 1
        return max(winners, key=lambda candidate: board.scores[memory, candidate])

    def should_keep(self, board: Scoreboard, served: CandidateId, has_kept: bool) -> bool:
        """While scores are low the evidence may be nonsense, and the kept metric the good one."""
        accuracy = float(board.accuracy(SHORT)[served])
        lead = board.leads_over(CandidateId.KEPT)[LONG, served]
        if has_kept and accuracy < self.kept_accuracy - _WORSE_BY:
            is_better = lead > _KEEP_WHEN_WORSE and accuracy > _OVER_CHANCE
        else:
            is_better = not has_kept or lead > _KEEP
        if is_better:
            self.kept_accuracy = accuracy
        return bool(is_better)


def challenger_wins(board: Scoreboard) -> bool:
    return bool(board.leads_over(CandidateId.SOLVED)[LONG, CandidateId.CHALLENGER] > _BAR)


def lagging_learners(
    board: Scoreboard, active: list[CandidateId]
) -> dict[CandidateId, CandidateId]:
    """Return each learner that is far behind a metric that does not learn, with that metric."""
    fixed = [
        candidate
        for candidate in (CandidateId.STANDARDIZED, CandidateId.KEPT)
        if candidate in active
    ]
    if not fixed:
        return {}
    best = max(fixed, key=lambda candidate: board.scores[SHORT, candidate])
    leads = board.leads_over(best)[SHORT]
    return {
        candidate: best
        for candidate in LEARNERS
        if candidate in active and leads[candidate] < -_SUDDEN
    }
