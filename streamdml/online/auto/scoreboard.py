"""Each candidate's score on evidence that it had not yet learned from."""

import numpy as np

from streamdml.base.storage import State, grown, stored_key
from streamdml.base.validation.values import Floats
from streamdml.compiled import evaluation
from streamdml.compiled.candidates import CandidateId

BLOCK = 16
# Three memories, by their half-lives in tests: a long one finds small leads, and a short one finds
# large ones soon.
LONG, SHORT, EVER = range(3)
HALF_LIVES = np.array([3000, 150, np.inf])
HIT, SHARE = range(2)
# The arrays that are saved, each with the axes that a candidate's id indexes.
_PARTS = {"block": [2], "tests": [], "hits": [1], "soft_hits": [1], "gaps": [1, 2]}


class Scoreboard:
    """The candidates' test results, added up at three rates of decay.

    A test gives a hit, and the fraction of the votes that were right. Both are from 0 to 1. Hits
    are what is reported. Decisions go by soft hits, the mean of the two, which is less noisy.
    """

    def __init__(self) -> None:
        count = len(CandidateId)
        self.filled = 0
        self.block = np.zeros((BLOCK, 2, count))
        self.tests = np.zeros(3)
        self.hits, self.soft_hits = np.zeros((2, 3, count))
        self.gaps = np.zeros((3, count, count))  # Σ (weight · difference in soft hits)²

    def next_line(self) -> Floats:
        """Return where the next test's results go."""
        self.filled += 1
        line: Floats = self.block[self.filled - 1]
        return line

    def close_block(
        self, served: CandidateId, active: list[CandidateId], more: Floats | None
    ) -> list[bool]:
        """Add up the block and `more` scores, and return the served candidate's errors in them."""
        results, self.filled = self.block[: self.filled], 0
        if more is not None:
            results = np.concatenate([results, np.stack([more, more], axis=1)])
        ids = bytearray([served]) * len(CandidateId)  # An absent one ties with what is served.
        for id in active:
            ids[id] = id
        sums = self.tests, self.hits, self.soft_hits, self.gaps
        evaluation.add_up(results, bytes(ids), HALF_LIVES, *sums)
        errors: list[bool] = (results[:, HIT, int(served)] < 0.5).tolist()
        return errors

    def accuracy(self, memory: int) -> Floats:
        accuracies: Floats = self.hits[memory] / max(self.tests[memory], 1)
        return accuracies

    def leads_over(self, id: CandidateId) -> Floats:
        """Return each candidate's lead in each memory, in standard errors of a paired test."""
        leads: Floats = self.soft_hits - self.soft_hits[:, int(id), None]
        return leads / np.sqrt(self.gaps[:, int(id)] + 1)

    def tie(self, id: CandidateId, other: CandidateId) -> None:
        """Give a new candidate the scores of `other`. Its all-time hits stay, for the plot."""
        self.block[:, :, id] = self.block[:, :, other]
        self.hits[:EVER, id] = self.hits[:EVER, other]
        self.soft_hits[:, id] = self.soft_hits[:, other]
        self.gaps[:, id] = self.gaps[:, other]
        self.gaps[:, :, id] = self.gaps[:, :, other]

    def shorten(self) -> None:
        """Forget all but the recent tests, and let those count for little beside the next."""
        self.fade(SHORT, 0.25)
        for part in (self.tests, self.hits, self.soft_hits, self.gaps):
            part[LONG] = part[SHORT]

    def fade(self, memory: int, kept: float) -> None:
        for part in (self.tests, self.hits, self.soft_hits):
            part[memory] *= kept
        self.gaps[memory] *= kept**2

    def add_to(self, state: State) -> None:
        state.values["block_filled"] = self.filled
        state.arrays.update({f"board.{stored_key(name)}": getattr(self, name) for name in _PARTS})

    def restore(self, state: State) -> None:
        self.filled = range(BLOCK)[state.values["block_filled"]]
        for name, axes in _PARTS.items():
            key = f"board.{stored_key(name)}"
            setattr(self, name, grown(state.arrays, key, getattr(self, name), *axes))
