"""Testing the candidates on a piece of evidence, in ways that no metric's unit can sway."""

import numpy as np

from streamdml.auto.field import Field, Seat
from streamdml.compiled import trials
from streamdml.online import space
from streamdml.storage import State, matching
from streamdml.values import Floats

_REMEMBERED, _STALE_AFTER = 16, 256
_SIMILAR, _DISSIMILAR, _MEASURED = range(3)
_PARTS = ("counts", "differences", "squares", "levels", "times", "strangers")


class Trials:
    """A pair is right if it is in order with the last pairs of the other kind.

    Those were measured before they were learned from too, or a learner would seem to know them.
    Where there are none, a point of an earlier event stands in for one that is unlike it.
    """

    def __init__(self, width: int) -> None:
        self.counts = np.zeros(4, np.int64)  # of each kind of pair, and of strangers
        self.differences = np.zeros((3, _REMEMBERED, width))
        self.squares = np.zeros((3, _REMEMBERED, len(Seat)))
        self.levels = np.zeros((3, _REMEMBERED))  # 0 if similar, 1 if not, or the distance
        self.times = np.full((3, _REMEMBERED), -np.inf)
        self.strangers = np.zeros((_REMEMBERED, width))

    def triplet(self, field: Field, points: Floats) -> Floats:
        """Return each candidate's score."""
        near, far = _measured(field, _differences(field, points))
        scores: Floats = (1 + np.sign(far - near)) / 2
        return scores

    def pair(
        self, field: Field, pair: Floats, verdict: float, is_distance: bool, time: int
    ) -> Floats | None:
        """As `triplet`, or None if there is nothing to compare with."""
        kind = _MEASURED if is_distance else _SIMILAR if verdict else _DISSIMILAR
        level, others = (verdict, kind) if is_distance else (kind, 1 - kind)
        difference = _differences(field, pair)
        (squares,) = _measured(field, difference)
        scores = np.empty(len(Seat))
        is_fresh = self.times[others] > time - _STALE_AFTER
        compared = trials.rank(
            self.squares[others], self.levels[others], is_fresh, squares, level, scores
        )
        slot = self._next_slot(kind)
        self.differences[kind, slot], self.squares[kind, slot] = difference[0], squares
        self.levels[kind, slot], self.times[kind, slot] = level, time

        slot = self._next_slot(-1)
        if not (compared or is_distance) and self.counts[-1] > _REMEMBERED:
            scores = self.triplet(field, np.vstack([pair, self.strangers[slot]]))
            scores, compared = scores if verdict else 1 - scores, True
        self.strangers[slot] = pair[1]
        return scores if compared else None

    def measure_again(self, field: Field, seat: Seat) -> None:
        """For a candidate that has been replaced."""
        mapped = self.differences @ field[seat]._arrays.components.T
        self.squares[:, :, seat] = np.einsum("kij,kij->ki", mapped, mapped).clip(max=1e300)

    def widen(self, added: int) -> None:
        self.differences = np.pad(self.differences, [(0, 0), (0, 0), (0, added)])
        self.strangers = np.pad(self.strangers, [(0, 0), (0, added)], constant_values=np.nan)

    def add_to(self, state: State) -> None:
        state.arrays.update({f"trials.{name}": getattr(self, name) for name in _PARTS})

    def restore(self, state: State) -> None:
        for name in _PARTS:
            setattr(self, name, matching(state.arrays, f"trials.{name}", getattr(self, name)))

    def _next_slot(self, kind: int) -> int:
        self.counts[kind] += 1
        return int(self.counts[kind]) % _REMEMBERED


def _differences(field: Field, points: Floats) -> Floats:
    centred = space.centered(field.base, points)
    differences: Floats = centred[1:] - centred[0]
    return differences


def _measured(field: Field, differences: Floats) -> Floats:
    squares = np.zeros((len(differences), len(Seat)))
    for seat, member in field.items():
        trials.measure(member._arrays.components, differences, squares, int(seat))
    return squares
