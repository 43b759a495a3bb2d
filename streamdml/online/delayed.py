"""A learner whose labels are held back, to measure it as it would fare in production."""

from collections import deque
from collections.abc import Sequence
from typing import Any

from streamdml.base.model.events import Event, Forget, Labeled, origin_of
from streamdml.base.model.outputs import Applied, Output, Rejection
from streamdml.errors import InputError


class DelayedLabels:
    """A model that predicts each labelled event as it comes, and learns it `delay` of them later.

    All else is the learner's own. The rows that come before it has learned any are not scored.
    """

    def __init__(self, learner: Any, delay: int) -> None:
        self._learner, self._delay = learner, delay
        self._held: deque[tuple[Labeled, Any, Any]] = deque()  # with position and baseline's vote

    def __getattr__(self, name: str) -> Any:
        return getattr(self._learner, name)

    def apply_rows(self, rows: Any, labels: Any) -> None:
        return None

    def apply(self, event: Event, position: Any) -> Sequence[Output]:
        if type(event) is Forget:
            self._held = deque(each for each in self._held if each[0].id != event.id)
        if type(event) is not Labeled:
            return list(self._learner.apply(event, position))
        self._learner.end_batch()
        core = self._learner._core
        row, target = core.query(event.x), core.head.checked(event.y)
        scored, kept = core.scored(row, target, at_once=False)
        self._held.append((event, position, kept))
        return [*[scored] * bool(core.index.ids), *self._learn_all_but(self._delay)]

    def end_stream(self, flush: bool) -> Sequence[Output]:
        return self._learn_all_but(0)

    def _learn_all_but(self, count: int) -> list[Output]:
        refused: list[Output] = []
        while len(self._held) > count:
            event, position, kept = self._held.popleft()
            try:
                self._learner._learn_event(event, kept)
            except InputError as error:
                refused.append(Rejection(origin_of(position), {}, str(error)))
        # Each was counted as an event when it came.
        return [*refused, Applied(1 - len(refused))]
