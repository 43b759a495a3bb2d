"""How a learner's labels have been coming: how late, and for how many of its predictions."""

import math
from dataclasses import dataclass

from streamdml.online.waiting import AT_ONCE, Given

_KEPT = 0.998  # from one label to the next
_DELAY_RATE, _LATE = 0.05, 0.3
_ASKED_PER_LABEL, _SELECTIVE = 1.5, 10.0


@dataclass(slots=True)
class LabelTiming:
    """Running measures of the labels, which say how far a prediction may lean on the last rows."""

    # It may if it is one of fewer than so many since a label, as labels have shown how those fare.
    horizon: float = 0.0
    log_delay: float = 0.0  # the mean of log(1 + delay)
    unlabeled: float = 0.0  # the predictions beyond what a label for most of them would explain
    is_late: bool = False
    is_selective: bool = False  # Many predictions get no label, so those that do may be the wrong.

    def observe(self, given: Given | None) -> None:
        if given is AT_ONCE and self.horizon == 2 and not (self.log_delay or self.unlabeled):
            return
        horizon = _KEPT * self.horizon if self.horizon < 1e9 else 0.0
        asked, place = (0, 0) if given is None else given[:2]
        self.horizon = 2.0 * place if 2 * place > horizon else horizon
        if asked > 1 or self.unlabeled:
            self.unlabeled = max(_KEPT * self.unlabeled + asked - _ASKED_PER_LABEL, 0.0)
        if given is not None and place and (given.delay or self.log_delay):
            self.log_delay += _DELAY_RATE * (math.log1p(given.delay) - self.log_delay)
        self.is_late, self.is_selective = self.log_delay > _LATE, self.unlabeled > _SELECTIVE

    @property
    def delay(self) -> int:
        """The rows that are usually learned between a prediction and its label."""
        return math.ceil(math.expm1(self.log_delay))
