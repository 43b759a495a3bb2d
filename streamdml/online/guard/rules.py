"""The rules that decide, from the scores, which map is the champion, and when it is copied."""

from dataclasses import dataclass

from streamdml.online.guard.scoreboard import LONG, SHORT, Contender, Scoreboard

# Leads are in standard errors. A first switch is cheap, as little is known of the champion.
# Each one raises the threshold for the next, which is what ends flapping.
_THRESHOLD, _THRESHOLD_PER_SWITCH, _SWITCH_HALF_LIFE = 1.0, 0.3, 50_000
_EARLY_TESTS = 24  # On a few tests a standard error is itself a guess.
_BONUSES = {Contender.SNAPSHOT: -0.5}  # A tie goes against a copy, which will not improve.
_SUDDEN_LEAD, _CLOSE_RACE = 3.5, 1.5
_KEEP, _KEEP_WHEN_WORSE, _WORSE_BY, _OVER_CHANCE = 2.0, 4.0, 0.05, 0.6


@dataclass
class Rules:
    """The tests that a map must pass to be served or copied, and what they remember."""

    recent_switches: float = 0.0
    snapshot_accuracy: float = 0.0
    is_contested: bool = False  # whether another map has lately done better than the champion

    def successor(
        self, board: Scoreboard, champion: Contender, present: list[Contender], events: int
    ) -> Contender | None:
        """Return the contender that should replace the champion, if any, after more `events`."""
        self.recent_switches *= 0.5 ** (events / _SWITCH_HALF_LIFE)
        long, short, _ = board.leads_over(champion)
        rivals = [each for each in present if each is not Contender.CHALLENGER]
        self.is_contested = any(short[each] > _CLOSE_RACE for each in rivals)
        memory, winners = SHORT, [each for each in rivals if short[each] > _SUDDEN_LEAD]
        if not winners:
            bar = _THRESHOLD + _THRESHOLD_PER_SWITCH * self.recent_switches
            bar += _EARLY_TESTS / board.tests[LONG] + _BONUSES.get(champion, 0)
            memory = LONG
            winners = [c for c in rivals if short[c] > 0 and long[c] + _BONUSES.get(c, 0) > bar]
        if not winners:
            return None
        self.recent_switches += 1
        return max(winners, key=lambda each: board.soft_hits[memory, each])

    def should_copy(self, board: Scoreboard, champion: Contender, has_snapshot: bool) -> bool:
        """Tell whether a copy of the champion should replace the snapshot.

        Where scores are well under those from when that was made, the evidence may be nonsense, and
        the snapshot the good map.
        """
        accuracy = board.accuracy(SHORT)[champion]
        lead = board.leads_over(Contender.SNAPSHOT)[LONG][champion]
        if accuracy < self.snapshot_accuracy - _WORSE_BY:
            is_better = lead > _KEEP_WHEN_WORSE and accuracy > _OVER_CHANCE
        else:
            is_better = lead > _KEEP
        if is_better or not has_snapshot:
            self.snapshot_accuracy = accuracy
        return is_better or not has_snapshot


def challenger_wins(board: Scoreboard) -> bool:
    return board.leads_over(Contender.SOLVED)[LONG][Contender.CHALLENGER] > _THRESHOLD


def far_ahead_of_live(board: Scoreboard, present: list[Contender]) -> Contender | None:
    """Return a map that does not learn, if the live one is far behind it."""
    fixed = [each for each in (Contender.STANDARDIZED, Contender.SNAPSHOT) if each in present]
    best = max(fixed, key=lambda each: board.soft_hits[SHORT, each], default=None)
    is_ahead = best is not None and board.leads_over(Contender.LIVE)[SHORT][best] > _SUDDEN_LEAD
    return best if is_ahead else None
