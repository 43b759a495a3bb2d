"""Team-draft interleaving (Radlinski, Kurup and Joachims 2008), and the verdict of its clicks."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from streamdml.errors import InputError, brief
from streamdml.search.examples import Example

Team = str | None

_SIGNS = {"own": -1, None: 0, "learned": 1}
_KEPT = 0.9995  # of the recent verdicts, for each new one
_LOST_AT, _BACK_AT = -3.0, 0.0  # in standard errors
_Z = 1.96


def drafted(
    own: Sequence[int], learned: Sequence[int], random: np.random.Generator
) -> tuple[list[int], list[Team]]:
    """Merge two orders. In each round a coin says which picks its best remaining result first.

    A result that both would pick next belongs to neither.
    """
    picked: dict[int, Team] = {}
    left = {"own": list(own[::-1]), "learned": list(learned[::-1])}

    def best(team: str) -> int | None:
        while left[team] and left[team][-1] in picked:
            left[team].pop()
        return left[team][-1] if left[team] else None

    coins = iter(random.integers(2, size=len(own)).tolist())
    while (first := best("own")) is not None:
        if first == best("learned"):
            picked[first] = None
            continue
        for team in ("own", "learned")[:: 1 if next(coins) else -1]:
            if (result := best(team)) is not None:
                picked[result] = team
    return list(picked), list(picked.values())


def checked_teams(teams: Sequence[Any] | None, results: int) -> tuple[int, ...]:
    if teams is None:
        return ()
    if len(teams) != results:
        raise InputError(f"there are {len(teams):,} teams for {results:,} results")
    if not all(isinstance(team, str | None) and team in _SIGNS for team in teams):
        raise InputError(f'a team is "own", "learned" or null, unlike {brief(teams)}')
    return tuple(_SIGNS[team] for team in teams)


def verdict(example: Example) -> int:
    """Return 1 if a list's clicks favour the learned order, -1 if the user's own, and else 0."""
    if not example.teams:
        return 0
    return int(np.sign(sum(example.teams[at] * w for at, w in example.clicks.items())))


def preference(wins: float, losses: float) -> tuple[float, float, float] | None:
    """Return the share of wins, and its 95% interval (Wilson 1927)."""
    if not (count := wins + losses):
        return None
    center, half = wins + _Z**2 / 2, _Z * math.sqrt(wins * losses / count + _Z**2 / 4)
    return wins / count, (center - half) / (count + _Z**2), (center + half) / (count + _Z**2)


@dataclass
class Tally:
    """The impressions and clicks so far, and how the learned order has fared when interleaved."""

    impressions: int = 0
    clicks: int = 0
    wins: int = 0
    losses: int = 0
    margin: float = 0.0  # the recent wins less losses
    variance: float = 0.0  # of that, were the orders equally good
    has_lost: bool = False

    def count(self, example: Example, is_late: bool) -> None:
        self.impressions += not is_late
        self.clicks += len(example.clicked)
        if example.weight and (sign := verdict(example)):
            self.wins, self.losses = self.wins + (sign > 0), self.losses + (sign < 0)
            self.margin, self.variance = _KEPT * self.margin + sign, _KEPT**2 * self.variance + 1
            lead = self.margin / math.sqrt(self.variance)
            self.has_lost = lead < (_BACK_AT if self.has_lost else _LOST_AT)
