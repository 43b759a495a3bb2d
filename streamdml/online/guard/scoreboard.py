"""Each contender's score on evidence that it had not yet learned from."""

from enum import IntEnum

import numpy as np

from streamdml.base.storage.saved import Array, Saved
from streamdml.compiled.layout import Floats

# Three memories. The long one finds small leads, and the short one finds large ones soon.
LONG, SHORT, EVER = range(3)
_LONG_HALF_LIFE, _SHORT_HALF_LIFE = 3000, 150  # in events, and in tests


class Contender(IntEnum):
    """The maps that a guard compares."""

    EUCLIDEAN = 0
    STANDARDIZED = 1
    LIVE = 2  # the one that learns
    SNAPSHOT = 3  # a copy of the champion from when things went well
    SOLVED = 4  # a batch solver's result
    CHALLENGER = 5  # a newer one, which has to beat that


_COUNT = len(Contender)


class Scoreboard(Saved):
    """The contenders' test results, added up at three rates of decay.

    A test gives a hit, and a finer measure such as the share of the votes that were right. Hits are
    what is reported. Decisions go by soft hits, the mean of the two, which is less noisy.
    """

    saved = {
        "tests": Array(3),
        "hits": Array(3, _COUNT),
        "soft_hits": Array(3, _COUNT),
        "gaps": Array(3, _COUNT, _COUNT),
    }

    def __init__(self) -> None:
        self.tests = np.zeros(3)
        self.hits, self.soft_hits = np.zeros((2, 3, _COUNT))
        self.gaps = np.zeros((3, _COUNT, _COUNT))  # Σ (weight · difference in soft hits)²

    def add(self, results: Floats, events: int) -> None:
        """Add the (tests, contenders, 2) results from so many events."""
        self.fade(LONG, 0.5 ** (events / _LONG_HALF_LIFE))
        self.fade(SHORT, 0.5 ** (len(results) / _SHORT_HALF_LIFE))
        soft = (results[..., 0] + results[..., 1]) / 2
        self.tests += len(results)
        self.hits += results[..., 0].sum(axis=0)
        self.soft_hits += soft.sum(axis=0)
        self.gaps += np.square(soft[:, None] - soft[..., None]).sum(axis=0)

    def accuracy(self, memory: int) -> list[float]:
        return (self.hits[memory] / max(self.tests[memory], 1)).tolist()  # type: ignore[no-any-return]

    def leads_over(self, other: Contender) -> list[list[float]]:
        """Return each contender's lead in each memory, in standard errors of a paired test."""
        leads = self.soft_hits - self.soft_hits[:, int(other), None]
        return (leads / np.sqrt(self.gaps[:, int(other)] + 1)).tolist()  # type: ignore[no-any-return]

    def tie(self, new: Contender, other: Contender) -> None:
        """Give a new contender the scores of `other`. Its all-time hits stay, for the plot."""
        self.hits[:EVER, new] = self.hits[:EVER, other]
        self.soft_hits[:, new] = self.soft_hits[:, other]
        self.gaps[:, new] = self.gaps[:, other]
        self.gaps[:, :, new] = self.gaps[:, :, other]

    def shorten(self) -> None:
        """Forget all but the recent tests, and let those count for little beside the next."""
        self.fade(SHORT, 0.25)
        for part in (self.tests, self.hits, self.soft_hits, self.gaps):
            part[LONG] = part[SHORT]

    def fade(self, memory: int, kept: float) -> None:
        self.tests[memory] *= kept
        self.hits[memory] *= kept
        self.soft_hits[memory] *= kept
        self.gaps[memory] *= kept**2
