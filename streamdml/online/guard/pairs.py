"""Testing maps on pairs and triplets, in a way that does not depend on a map's unit."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamdml.base.features import realigned
from streamdml.base.storage.saved import Array, Saved
from streamdml.compiled.layout import Floats, Slots
from streamdml.online.embedding.dense import DenseEmbedding
from streamdml.online.index.dense import View

JUDGED, MEASURED = -1, -2  # the groups of similar and dissimilar pairs, and of given distances
_LEVEL, _GROUP = range(2)
_SHORTEST_BLOCK = _PARTNERS = 16


class Tested(NamedTuple):
    """A block of pairs under each of some maps."""

    scores: Floats  # (tests, maps)
    squares: Floats  # (maps, pairs), which include any made-up negatives
    levels: Floats  # (pairs,): 0 if similar, 1 if not, or the distance
    groups: Floats


class PairTests(Saved):
    """The pairs that wait to be tested, a block at a time, under the maps from before that block.

    A pair is right if its distance is in order with those of the next few in its group. A triplet
    is a group of two. Where all judged pairs are alike, unrelated points stand for the other kind.
    """

    saved = {
        "_points": Array("pairs", 2, "width", used=lambda self: self._points[: self.count]),
        "_notes": Array("pairs", 2, used=lambda self: self._notes[: self.count]),
        "_tested": int,
        "live": Saved,
    }

    def __init__(self, embedding: DenseEmbedding, longest: int) -> None:
        self._embedding, self._longest = embedding, longest
        self._points, self._notes = np.empty((0, 2, embedding.columns.shape[1])), np.empty((0, 2))
        self.count = self._tested = 0
        self.live = View()

    def restored(self) -> None:
        self.count = len(self._points)
        if self.count and self.live.components is None:
            raise ValueError("the pairs that wait have no map")

    @property
    def room(self) -> int:
        """How many more pairs the block takes. It is short at first, while the map changes fast."""
        return min(max(self._tested // 16, _SHORTEST_BLOCK), self._longest) - self.count

    def add(
        self, pairs: Floats | Sequence[Floats], levels: Floats | Sequence[float], group: int
    ) -> None:
        """Add pairs to the block, before they are learned from."""
        if not self.count:
            self.live.replace(self._embedding.exact_components())
        start, self.count = self.count, self.count + len(pairs)
        if self.count > len(self._points):
            more = (0, self._longest + 1)
            self._points, self._notes = (
                np.pad(self._points, [more, (0, 0), (0, 0)]),
                np.pad(self._notes, [more, (0, 0)]),
            )
        self._points[start : self.count], notes = pairs, self._notes[start : self.count]
        notes[:, _LEVEL], notes[:, _GROUP] = levels, group

    def tested(self, views: Sequence[View]) -> Tested:
        """Test the block under each view's map, and empty it."""
        count, (levels, groups) = self.count, self._notes[: self.count].T
        points = self._embedding.centered(self._points[:count])
        differences = points[:, 0] - points[:, 1]
        partners = np.minimum(np.arange(count)[:, None] + np.arange(1, _PARTNERS + 1), count - 1)
        is_counted = (groups[partners] == groups[:, None]) & (partners > np.arange(count)[:, None])
        is_counted[:, 1:] &= partners[:, 1:] > partners[:, :-1]
        judged = np.flatnonzero(groups == JUDGED)
        if len(judged) > 1 and len(set(levels[judged])) == 1:
            negatives = points[judged, 0] - points[np.roll(judged, len(judged) // 2), 1]
            partners[judged, 0], is_counted[judged, 0] = count + np.arange(len(judged)), True
            differences = np.vstack([differences, negatives])
            levels, groups = np.r_[levels, 1 - levels[judged]], np.r_[groups, groups[judged]]
        signs = is_counted * np.sign(levels[partners] - levels[:count, None])
        squares = np.array([view.squares(differences) for view in views])
        agreement = (signs * np.sign(squares[:, partners] - squares[:, :count, None])).sum(axis=2)
        compared = np.count_nonzero(signs, axis=1)
        scores = (1 + agreement.T[compared > 0] / compared[compared > 0, None]) / 2
        self._tested += count
        self.clear()
        return Tested(scores, squares, levels, groups)

    def clear(self) -> None:
        self.count = 0
        self.live.replace(None)

    def set_features(self, sources: Slots) -> None:
        self._points = realigned(self._points, sources, np.nan)
        if self.live.components is not None:
            self.live.replace(self._embedding.reshaped(self.live.components, sources))
