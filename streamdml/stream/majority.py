"""Letting the majority of the first events settle a new model's width, and not just the first."""

import logging
from collections import Counter
from collections.abc import Iterable, Iterator, Sized
from typing import Any

from streamdml.base.model.counts import Counts
from streamdml.base.model.events import Event, Item
from streamdml.base.model.protocol import Model, blank_like
from streamdml.errors import InputError

_log = logging.getLogger("streamdml")

LOOKAHEAD = 100  # events
SETTLED_AFTER = 32  # learned events
_NAMED = -1  # in place of a width


class Majority:
    """A vote on the width, among the events so far and the next few."""

    def __init__(self, model: Model, counts: Counts) -> None:
        self._model, self._counts = model, counts
        self._votes: Counter[int] = Counter()
        self._width: int | None = None
        self.is_closed = model.traits.takes_sparse_rows

    @property
    def is_open(self) -> bool:
        return not self.is_closed and self._counts.events < SETTLED_AFTER

    def look_ahead(self, events: Iterable[Event]) -> None:
        """Count the coming events. A model that has learned only a minority starts again."""
        points = (next(_points(event), None) for event in events)
        self._votes.update(
            _NAMED if isinstance(p, dict) else len(p) for p in points if p is not None
        )
        if not self._votes:
            return
        features, (self._width, votes) = self._model.known_features, self._votes.most_common(1)[0]
        own = {features.width, _NAMED} if features.named else {features.width}
        support = max(self._counts.events, sum(self._votes[width] for width in own))
        if features.width and self._width not in own and votes > support:
            self._start_again()

    def check(self, event: Event) -> None:
        """Refuse an event of a minority's width, as the first for a model to learn from."""
        if self._width is None or self._model.known_features.width:
            return
        point = next(_points(event), None)
        if point is None or len(point) == self._width:
            return
        if self._width != _NAMED or not isinstance(point, dict):
            usual = "named features" if self._width == _NAMED else f"{self._width} features"
            raise InputError(
                f"a point of length {len(point)} does not fit the {usual} that most of the first "
                "records have"
            )

    def _start_again(self) -> None:
        model, counts, blank = self._model, self._counts, blank_like(self._model)
        held = max(model.metric.events, len(model.item_store) if Item in model.traits.takes else 0)
        is_given = blank.known_features.width or held > counts.events
        if is_given or not counts.events or counts.answered:
            self.is_closed = True  # The user gave it those features, or has had its answers.
            return
        _log.warning(
            "most records have another width than the first %d, which now count as rejected",
            counts.events,
        )
        model.close()
        model.replace_with(blank)
        kept = Counts(0, counts.rejected + counts.events, counts.lost, skipped=counts.skipped)
        vars(counts).update(vars(kept))


def _points(event: Event) -> Iterator[Any]:
    """Yield an event's points that are not empty, and are not an item's id."""
    singles = (getattr(event, name, None) for name in ("x", "a", "anchor", "query", "item"))
    for point in (*singles, *getattr(event, "points", ()), *getattr(event, "results", ())):
        if isinstance(point, Sized) and not isinstance(point, str) and len(point):
            yield point
