"""Testing the candidates on triplets and pairs, in ways that no metric's unit can sway."""

import numpy as np

from streamdml.auto.candidates import LEARNERS, Candidates
from streamdml.compiled import evaluation
from streamdml.compiled.candidates import CandidateId
from streamdml.compiled.evaluation import Kind, PairField
from streamdml.online import space
from streamdml.storage import State, matching
from streamdml.validation.values import Floats

_REMEMBERED = 16
_PARTS = ("counts", "differences", "squares", "remarks", "points", "said")


def score_triplet(candidates: Candidates, points: Floats) -> Floats:
    """Return each candidate's score."""
    squares = np.zeros((2, len(CandidateId)))
    centred = space.centered(candidates.base, points)
    differences = centred[1:] - centred[0]
    for candidate, member in candidates.items():
        evaluation.measure(member._arrays, differences, squares, int(candidate))
    scores: Floats = (1 + np.sign(squares[1] - squares[0])) / 2
    return scores


class PairEvaluator:
    """A pair is right if it is in order with the last pairs of the other kind.

    Where there are none, a point of an earlier event stands in for one that is unlike it. Pairs are
    scored a block at a time, for speed, under the metrics that the learners had before that block.
    """

    def __init__(self, width: int, most: int) -> None:
        self.waiting = self._scored = 0
        # The waiting pairs come after some that are kept to be strangers.
        self.points = np.zeros((_REMEMBERED + most, 2, width))
        self.said = np.zeros((most, len(PairField)))
        self._maps: dict[CandidateId, Floats] = {}
        # The last pairs of each kind.
        self.counts = np.zeros(len(Kind), np.int64)
        self.differences = np.zeros((len(Kind), _REMEMBERED, width))
        self.squares = np.zeros((len(Kind), _REMEMBERED, len(CandidateId)))
        self.attributes = np.full((len(Kind), _REMEMBERED, len(PairField)), -np.inf)

    @property
    def room(self) -> int:
        """Blocks are short at first, while the learners change fast."""
        return min(max(self._scored // 16, _REMEMBERED), len(self.said)) - self.waiting

    def add(
        self,
        candidates: Candidates,
        pairs: Floats,
        verdicts: Floats,
        are_distances: bool,
        time: int,
    ) -> None:
        """Call it before they are learned from. They must fit in the block."""
        if not self.waiting:
            self._maps = {
                candidate: candidates[candidate]._arrays.components.copy() for candidate in LEARNERS
            }
        start, self.waiting = self.waiting, self.waiting + len(pairs)
        self.points[_REMEMBERED + start : _REMEMBERED + self.waiting] = pairs
        said = self.said[start : self.waiting].T
        said[PairField.KIND] = Kind.MEASURED if are_distances else 1 - verdicts
        said[PairField.LEVEL] = verdicts if are_distances else 1 - verdicts
        said[PairField.TIME] = np.arange(time, time + len(pairs))

    def score(self, candidates: Candidates) -> Floats:
        """Return the candidates' scores for each waiting pair that can be compared with any."""
        count, self.waiting = self.waiting, 0
        points = space.centered(candidates.base, self.points[: _REMEMBERED + count])
        firsts, said = points[_REMEMBERED:, 0], self.said[:count]
        differences = firsts - points[_REMEMBERED:, 1]
        squares, scores = (
            self._measured(candidates, differences),
            np.empty((count, len(CandidateId))),
        )
        has_negative = self._scored + np.arange(count) >= _REMEMBERED
        memory = self.counts, self.differences, self.squares, self.attributes
        compared = np.empty(count, np.bool_)
        evaluation.rank(*memory, differences, squares, said, scores, compared)
        lone = ~compared & has_negative & (said[:, PairField.KIND] != Kind.MEASURED)
        if lone.any():
            negatives = self._measured(candidates, firsts[lone] - points[:count][lone, 1])
            signs = 1 - 2 * said[lone, PairField.LEVEL, None]
            scores[lone] = (1 + signs * np.sign(negatives - squares[lone])) / 2
        self.points[:_REMEMBERED] = self.points[count : _REMEMBERED + count]
        self._maps, self._scored = {}, self._scored + count
        known: Floats = scores[compared | lone]
        return known

    def measure_again(self, candidates: Candidates, candidate: CandidateId) -> None:
        """For a candidate that has been replaced."""
        if self._scored:
            self.squares[:, :, candidate] = _squares(
                self.differences, candidates[candidate]._arrays.components
            )

    def widen(self, rank: int, added: int) -> None:
        wider = [(0, 0), (0, 0), (0, added)]
        self.differences = np.pad(self.differences, wider)
        self.points = np.pad(self.points, wider, constant_values=np.nan)
        self._maps = {s: np.pad(L, [(0, rank - len(L)), (0, added)]) for s, L in self._maps.items()}

    def add_to(self, state: State) -> None:
        state.values["waiting_pairs"] = self.waiting
        state.arrays.update({f"trials.{name}": getattr(self, name) for name in _PARTS})
        if self.waiting:
            state.arrays.update({f"trials.{candidate}": L for candidate, L in self._maps.items()})

    def restore(self, state: State) -> None:
        self.waiting, saved = range(len(self.said))[state.values["waiting_pairs"]], state.arrays
        for name in _PARTS:
            setattr(self, name, matching(saved, f"trials.{name}", getattr(self, name)))
        self._scored = int(self.counts.sum())
        if self.room < 1 or not np.isin(self.said[:, PairField.KIND], list(Kind)).all():
            raise ValueError("the waiting pairs make no sense")
        if self.waiting:
            self._maps = {s: matching(saved, f"trials.{s}", saved["components"]) for s in LEARNERS}

    def _measured(self, candidates: Candidates, differences: Floats) -> Floats:
        squares = np.zeros((len(differences), len(CandidateId)))
        for candidate, member in candidates.items():
            squares[:, candidate] = _squares(
                differences, self._maps.get(candidate, member._arrays.components)
            )
        return squares


def _squares(differences: Floats, components: Floats) -> Floats:
    mapped = differences @ components.T
    squares: Floats = np.fmin(np.einsum("...j,...j->...", mapped, mapped), 1e300)
    return squares
