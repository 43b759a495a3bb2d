"""Each candidate's score on evidence that it had not yet learned from."""

import numpy as np

from streamdml.compiled import trials
from streamdml.compiled.field import Seat
from streamdml.storage import State, matching
from streamdml.validation.values import Floats

BLOCK = 16
# Three memories, by their half-lives in tests: a long one finds small leads, and a short one finds
# large ones soon.
LONG, SHORT, EVER = range(3)
_HALF_LIVES = np.array([3000, 150, np.inf])
HIT, SHARE = range(2)
_PARTS = ("block", "tests", "hits", "merits", "gaps")


class Scoreboard:
    """A test gives a hit, and the share of the votes that were right. Both are from 0 to 1.

    Hits are what is reported. Decisions go by merit, the mean of the two, which is less noisy.
    """

    def __init__(self) -> None:
        seats = len(Seat)
        self.filled = 0
        self.block = np.zeros((BLOCK, 2, seats))
        self.tests = np.zeros(3)
        self.hits, self.merits = np.zeros((2, 3, seats))
        self.gaps = np.zeros((3, seats, seats))  # Σ (weight · difference in merit)²

    def next_line(self) -> Floats:
        """Return where the next test's results go."""
        self.filled += 1
        line: Floats = self.block[self.filled - 1]
        return line

    def close_block(self, served: Seat, active: list[Seat], more: Floats | None) -> list[bool]:
        """Add up the block and `more` scores, and return the served candidate's errors in them."""
        results, self.filled = self.block[: self.filled], 0
        if more is not None:
            results = np.concatenate([results, np.stack([more, more], axis=1)])
        seats = bytearray([served]) * len(Seat)  # An empty seat is level with what is served.
        for seat in active:
            seats[seat] = seat
        sums = self.tests, self.hits, self.merits, self.gaps
        trials.add_up(results, bytes(seats), _HALF_LIVES, *sums)
        errors: list[bool] = (results[:, HIT, int(served)] < 0.5).tolist()
        return errors

    def accuracy(self, memory: int) -> Floats:
        accuracies: Floats = self.hits[memory] / max(self.tests[memory], 1)
        return accuracies

    def leads_over(self, seat: Seat) -> Floats:
        """Return each candidate's lead in each memory, in standard errors of a paired test."""
        leads: Floats = self.merits - self.merits[:, int(seat), None]
        return leads / np.sqrt(self.gaps[:, int(seat)] + 1)

    def tie(self, seat: Seat, other: Seat) -> None:
        """Give a newcomer the record of `other`. Its count of all hits is a plot's, and stays."""
        self.block[:, :, seat] = self.block[:, :, other]
        self.hits[:EVER, seat] = self.hits[:EVER, other]
        self.merits[:, seat] = self.merits[:, other]
        self.gaps[:, seat] = self.gaps[:, other]
        self.gaps[:, :, seat] = self.gaps[:, :, other]

    def shorten(self) -> None:
        """Forget all but the recent tests, and let those count for little beside the next."""
        self.fade(SHORT, 0.25)
        for part in (self.tests, self.hits, self.merits, self.gaps):
            part[LONG] = part[SHORT]

    def fade(self, memory: int, kept: float) -> None:
        for part in (self.tests, self.hits, self.merits):
            part[memory] *= kept
        self.gaps[memory] *= kept**2

    def add_to(self, state: State) -> None:
        state.values["block_filled"] = self.filled
        state.arrays.update({f"board.{name}": getattr(self, name) for name in _PARTS})

    def restore(self, state: State) -> None:
        self.filled = range(BLOCK)[state.values["block_filled"]]
        for name in _PARTS:
            setattr(self, name, matching(state.arrays, f"board.{name}", getattr(self, name)))
