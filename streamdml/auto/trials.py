"""Testing the candidates on triplets and pairs, in ways that no metric's unit can sway."""

import numpy as np

from streamdml.auto.field import LEARNERS, Field
from streamdml.compiled import trials
from streamdml.compiled.field import Seat
from streamdml.compiled.trials import Kind, Remark
from streamdml.online import space
from streamdml.storage import State, matching
from streamdml.validation.values import Floats

_REMEMBERED = 16
_PARTS = ("counts", "differences", "squares", "remarks", "points", "said")


def score_triplet(field: Field, points: Floats) -> Floats:
    """Return each candidate's score."""
    squares = np.zeros((2, len(Seat)))
    centred = space.centered(field.base, points)
    differences = centred[1:] - centred[0]
    for seat, member in field.items():
        trials.measure(member._arrays, differences, squares, int(seat))
    scores: Floats = (1 + np.sign(squares[1] - squares[0])) / 2
    return scores


class PairTrials:
    """A pair is right if it is in order with the last pairs of the other kind.

    Where there are none, a point of an earlier event stands in for one that is unlike it. Pairs are
    scored a block at a time, for speed, under the metrics that the learners had before that block.
    """

    def __init__(self, width: int, most: int) -> None:
        self.waiting = self._scored = 0
        # The waiting pairs come after some that are kept to be strangers.
        self.points = np.zeros((_REMEMBERED + most, 2, width))
        self.said = np.zeros((most, len(Remark)))
        self._maps: dict[Seat, Floats] = {}
        # The last pairs of each kind.
        self.counts = np.zeros(len(Kind), np.int64)
        self.differences = np.zeros((len(Kind), _REMEMBERED, width))
        self.squares = np.zeros((len(Kind), _REMEMBERED, len(Seat)))
        self.remarks = np.full((len(Kind), _REMEMBERED, len(Remark)), -np.inf)

    @property
    def room(self) -> int:
        """Blocks are short at first, while the learners change fast."""
        return min(max(self._scored // 16, _REMEMBERED), len(self.said)) - self.waiting

    def add(
        self, field: Field, pairs: Floats, verdicts: Floats, are_distances: bool, time: int
    ) -> None:
        """Call it before they are learned from. They must fit in the block."""
        if not self.waiting:
            self._maps = {seat: field[seat]._arrays.components.copy() for seat in LEARNERS}
        start, self.waiting = self.waiting, self.waiting + len(pairs)
        self.points[_REMEMBERED + start : _REMEMBERED + self.waiting] = pairs
        said = self.said[start : self.waiting].T
        said[Remark.KIND] = Kind.MEASURED if are_distances else 1 - verdicts
        said[Remark.LEVEL] = verdicts if are_distances else 1 - verdicts
        said[Remark.TIME] = np.arange(time, time + len(pairs))

    def score(self, field: Field) -> Floats:
        """Return the candidates' scores for each waiting pair that can be compared with any."""
        count, self.waiting = self.waiting, 0
        points = space.centered(field.base, self.points[: _REMEMBERED + count])
        firsts, said = points[_REMEMBERED:, 0], self.said[:count]
        differences = firsts - points[_REMEMBERED:, 1]
        squares, scores = self._measured(field, differences), np.empty((count, len(Seat)))
        has_stranger = self._scored + np.arange(count) >= _REMEMBERED
        memory = self.counts, self.differences, self.squares, self.remarks
        compared = np.empty(count, np.bool_)
        trials.rank(*memory, differences, squares, said, scores, compared)
        lone = ~compared & has_stranger & (said[:, Remark.KIND] != Kind.MEASURED)
        if lone.any():
            strange = self._measured(field, firsts[lone] - points[:count][lone, 1])
            signs = 1 - 2 * said[lone, Remark.LEVEL, None]
            scores[lone] = (1 + signs * np.sign(strange - squares[lone])) / 2
        self.points[:_REMEMBERED] = self.points[count : _REMEMBERED + count]
        self._maps, self._scored = {}, self._scored + count
        known: Floats = scores[compared | lone]
        return known

    def measure_again(self, field: Field, seat: Seat) -> None:
        """For a candidate that has been replaced."""
        if self._scored:
            self.squares[:, :, seat] = _squares(self.differences, field[seat]._arrays.components)

    def widen(self, rank: int, added: int) -> None:
        wider = [(0, 0), (0, 0), (0, added)]
        self.differences = np.pad(self.differences, wider)
        self.points = np.pad(self.points, wider, constant_values=np.nan)
        self._maps = {s: np.pad(L, [(0, rank - len(L)), (0, added)]) for s, L in self._maps.items()}

    def add_to(self, state: State) -> None:
        state.values["waiting_pairs"] = self.waiting
        state.arrays.update({f"trials.{name}": getattr(self, name) for name in _PARTS})
        if self.waiting:
            state.arrays.update({f"trials.{seat}": L for seat, L in self._maps.items()})

    def restore(self, state: State) -> None:
        self.waiting, saved = range(len(self.said))[state.values["waiting_pairs"]], state.arrays
        for name in _PARTS:
            setattr(self, name, matching(saved, f"trials.{name}", getattr(self, name)))
        self._scored = int(self.counts.sum())
        if self.room < 1 or not np.isin(self.said[:, Remark.KIND], list(Kind)).all():
            raise ValueError("the waiting pairs make no sense")
        if self.waiting:
            self._maps = {s: matching(saved, f"trials.{s}", saved["components"]) for s in LEARNERS}

    def _measured(self, field: Field, differences: Floats) -> Floats:
        squares = np.zeros((len(differences), len(Seat)))
        for seat, member in field.items():
            squares[:, seat] = _squares(
                differences, self._maps.get(seat, member._arrays.components)
            )
        return squares


def _squares(differences: Floats, components: Floats) -> Floats:
    mapped = differences @ components.T
    squares: Floats = np.fmin(np.einsum("...j,...j->...", mapped, mapped), 1e300)
    return squares
