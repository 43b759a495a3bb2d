"""Scoring the candidates on triplets and pairs, in ways that do not depend on a metric's unit."""

import numpy as np
from numpy.typing import NDArray

from streamdml.base.storage import State, grown, matching, stored_key
from streamdml.base.validation.values import Floats
from streamdml.compiled import evaluation
from streamdml.compiled.candidates import CandidateId
from streamdml.compiled.evaluation import Kind, PairField
from streamdml.compiled.layout import Scalar
from streamdml.online import space
from streamdml.online.auto.candidates import LEARNERS, Candidates

_REMEMBERED = 16
# The arrays that are saved, each with the axes that an enum indexes.
_PARTS = {
    "counts": [0],
    "differences": [0],
    "squares": [0, 2],
    "attributes": [0, 2],
    "points": [],
    "waiting_attributes": [1],
}


def score_triplet(candidates: Candidates, points: Floats) -> Floats:
    """Return each candidate's score: 1 if the near point is nearer, and a half for a tie."""
    squares = np.zeros((2, len(CandidateId)))
    centred = space.centered(candidates.base, points)
    differences = centred[1:] - centred[0]
    for id, core in candidates.items():
        evaluation.measure(core.arrays, differences, squares, int(id))
    return _ordered(squares)


def score_learned_triplet(candidates: Candidates, points: Floats) -> Floats:
    """Do as `score_triplet` just after learning it, from the distances that this began with."""
    squares = np.zeros((2, len(CandidateId)))
    for id, core in candidates.items():
        if id is not CandidateId.RCA:
            squares[:, id] = core.arrays.work.squares[:2]
        elif core.arrays.scalars[Scalar.CLOCK]:  # It takes no triplets.
            centred = space.centered(candidates.base, points)
            evaluation.measure(core.arrays, centred[1:] - centred[0], squares, int(id))
    return _ordered(np.fmin(squares, 1e300))


def _ordered(squares: Floats) -> Floats:
    scores: Floats = (1 + np.sign(squares[1] - squares[0])) / 2
    return scores


class PairEvaluator:
    """The scoring of the candidates on pairs.

    A pair is right if its distance ranks correctly against the last pairs of the other kind. Where
    there are none, a point of an earlier event is the negative. Pairs are scored a block at a time,
    for speed, under the metrics that the learners had before that block.
    """

    def __init__(self, width: int, most: int) -> None:
        self.waiting = self._scored = 0
        # The waiting pairs come after some that are kept to be negatives.
        self.points = np.full((_REMEMBERED + most, 2, width), np.nan)
        self.waiting_attributes = np.zeros((most, len(PairField)))
        self._maps: dict[CandidateId, Floats] = {}
        # The last pairs of each kind.
        self.counts = np.zeros(len(Kind), np.int64)
        self.differences = np.zeros((len(Kind), _REMEMBERED, width))
        self.squares = np.zeros((len(Kind), _REMEMBERED, len(CandidateId)))
        self.attributes = np.full((len(Kind), _REMEMBERED, len(PairField)), -np.inf)

    @property
    def room(self) -> int:
        """How many more pairs the block takes. It is short at first, while learners change fast."""
        size = min(max(self._scored // 16, _REMEMBERED), len(self.waiting_attributes))
        return size - self.waiting

    def add(
        self,
        candidates: Candidates,
        pairs: Floats,
        verdicts: Floats,
        are_distances: bool,
        time: int,
    ) -> None:
        """Add pairs to the block, which must have room, before they are learned from."""
        if not self.waiting:
            self._maps = {id: candidates[id].arrays.components.copy() for id in LEARNERS}
        start, self.waiting = self.waiting, self.waiting + len(pairs)
        self.points[_REMEMBERED + start : _REMEMBERED + self.waiting] = pairs
        attributes = self.waiting_attributes[start : self.waiting].T
        attributes[PairField.KIND] = Kind.MEASURED if are_distances else 1 - verdicts
        attributes[PairField.LEVEL] = verdicts if are_distances else 1 - verdicts
        attributes[PairField.TIME] = np.arange(time, time + len(pairs))

    def score(self, candidates: Candidates) -> Floats:
        """Return the candidates' scores for each waiting pair that can be compared with any."""
        count, self.waiting = self.waiting, 0
        points = space.centered(candidates.base, self.points[: _REMEMBERED + count])
        firsts, attributes = points[_REMEMBERED:, 0], self.waiting_attributes[:count]
        differences = firsts - points[_REMEMBERED:, 1]
        squares = self._measured(candidates, differences)
        scores = np.empty((count, len(CandidateId)))
        has_negative = self._scored + np.arange(count) >= _REMEMBERED
        memory = self.counts, self.differences, self.squares, self.attributes
        compared = np.empty(count, np.bool_)
        evaluation.rank(*memory, differences, squares, attributes, scores, compared)
        lone = ~compared & has_negative & (attributes[:, PairField.KIND] != Kind.MEASURED)
        if lone.any():
            negatives = self._measured(candidates, firsts[lone] - points[:count][lone, 1])
            signs = 1 - 2 * attributes[lone, PairField.LEVEL, None]
            scores[lone] = (1 + signs * np.sign(negatives - squares[lone])) / 2
        self.points[:_REMEMBERED] = self.points[count : _REMEMBERED + count]
        self._maps, self._scored = {}, self._scored + count
        known: Floats = scores[compared | lone]
        return known

    def measure_again(self, candidates: Candidates, id: CandidateId) -> None:
        """Measure the remembered pairs under a candidate that has been replaced."""
        if self._scored:
            self.squares[:, :, id] = _squares(self.differences, candidates[id].arrays.components)

    def widen(self, rank: int, added: int) -> None:
        wider = [(0, 0), (0, 0), (0, added)]
        self.differences = np.pad(self.differences, wider)
        self.points = np.pad(self.points, wider, constant_values=np.nan)
        self._maps = {
            id: np.pad(L, [(0, rank - len(L)), (0, added)]) for id, L in self._maps.items()
        }

    def narrow(self, is_kept: NDArray[np.bool_]) -> None:
        self.differences = self.differences.compress(is_kept, axis=2)
        self.points = self.points.compress(is_kept, axis=2)
        self.waiting, self._maps = 0, {}  # They would test maps that are gone.

    @property
    def has_had_pairs(self) -> bool:
        return bool(self.waiting or self._scored)

    def add_to(self, state: State) -> None:
        if not self.has_had_pairs:
            return
        state.values["waiting_pairs"] = self.waiting
        state.arrays.update({_key(name): getattr(self, name) for name in _PARTS})
        if self.waiting:
            state.arrays.update({_key(str(id)): L for id, L in self._maps.items()})

    def restore(self, state: State) -> None:
        if "waiting_pairs" not in state.values:
            return
        saved, kinds = state.arrays, list(Kind)
        self.waiting = range(len(self.waiting_attributes))[state.values["waiting_pairs"]]
        for name, axes in _PARTS.items():
            setattr(self, name, grown(saved, _key(name), getattr(self, name), *axes))
        self._scored = int(self.counts.sum())
        if self.room < 1 or not np.isin(self.waiting_attributes[:, PairField.KIND], kinds).all():
            raise ValueError("the waiting pairs make no sense")
        if self.waiting:
            self._maps = {
                id: matching(saved, _key(str(id)), saved["components"]) for id in LEARNERS
            }

    def _measured(self, candidates: Candidates, differences: Floats) -> Floats:
        squares = np.zeros((len(differences), len(CandidateId)))
        for id, core in candidates.items():
            squares[:, id] = _squares(differences, self._maps.get(id, core.arrays.components))
        return squares


def _key(name: str) -> str:
    return f"{stored_key('pair_evaluator')}.{stored_key(name)}"


def _squares(differences: Floats, components: Floats) -> Floats:
    mapped = differences @ components.T
    squares: Floats = np.fmin(np.einsum("...j,...j->...", mapped, mapped), 1e300)
    return squares
