"""Noticing that a dense learner is given sparse rows, whose absent features it misreads."""

from streamdml.base.features import Features
from streamdml.base.storage.saved import Saved
from streamdml.compiled.layout import Column, Floats
from streamdml.online.schema.base import Names

_SUSPECT_EVENTS = 20
_FEWEST_FEATURES = 10
_WARNING = (
    "these rows look sparse, but an absent feature counts as missing here, not as 0. For TF-IDF or "
    "counts use AutoMetric or SparseMetric. For categories give the text itself, or turn "
    "OneHotEncoder's drop_zeros off"
)


class SparsityCheck(Saved):
    """A count of the events that look sparse, less the others.

    An event looks so if it names a feature that the last one did not, and either that feature has
    only ever been 1, or the event lacks most features and none has had them all.
    """

    saved = {"_last": list[int], "_count": int, "_most_named": int}

    def __init__(self) -> None:
        self._last: list[int] = []  # the places of the last event's features
        self._count = self._most_named = 0

    @property
    def is_due(self) -> bool:
        return self._count >= _SUSPECT_EVENTS

    def remarks(self, features: Features, names: Names, columns: Floats) -> list[str]:
        """Count an event, and return the warning if this is the first time that it is due."""
        if self.is_due:
            return []
        named = sorted(features.positions[name] for name in names if name in features.positions)
        returned = set(named).difference(self._last)
        self._last, is_thin = named, max(2 * len(named) + 1, _FEWEST_FEATURES) <= features.width
        self._most_named = max(self._most_named, len(named))
        is_thin &= self._most_named < features.width
        is_suspect = any(
            is_thin or (columns[Column.MEAN, j], columns[Column.MOVES, j]) == (1, 1)
            for j in returned
        )
        if returned:
            self._count = max(self._count + (1 if is_suspect else -1), 0)
        return [_WARNING] * (self._count == _SUSPECT_EVENTS)
