"""One partition's learner, among others that learn from the rest of the stream."""

from collections.abc import Callable, Sequence
from typing import Any

from streamdml.merging import guests, online, ranker
from streamdml.merging.share import Share, all_features
from streamdml.online.base import OnlineLearner
from streamdml.search import FeedbackRanker
from streamdml.stream.catalog import Learner, make_engine
from streamdml.stream.checkpoint import Checkpoint
from streamdml.stream.engine import Polled

_FIRST_ROUND = 64
_SHORTEST_RUN = 32


class Shard:
    """Early rounds double in length, so that even a replay at full speed has exchanges in time."""

    def __init__(self, checkpoint: Checkpoint, on_reject: Callable[[Any, str], None]) -> None:
        self.checkpoint, self.learner = checkpoint, checkpoint.learner
        self.backlog: list[Any] = []
        self._engine = make_engine(self.learner, on_reject, checkpoint.counts)
        self._guests: guests.Guests | None = None
        self._seat_at = self._round_ends_at = 0
        self.start_round()

    @property
    def is_at_round_end(self) -> bool:
        return bool(self.backlog) and self.checkpoint.counts.events >= self._round_ends_at

    @property
    def is_waiting(self) -> bool:
        """For a batch solve."""
        return self.learner._room() == 0

    def start_round(self) -> None:
        events = self.checkpoint.counts.events
        self._round_ends_at = events + max(events, _FIRST_ROUND)

    def learn(self) -> bool:
        """Work off the backlog, as far as this round allows. Tell whether any of it was."""
        counts, before = self.checkpoint.counts, len(self.backlog)
        while self.backlog and not (self.is_at_round_end or self.is_waiting):
            most = min(self._round_ends_at - counts.events, self.learner._room() or before)
            if self._guests is not None:
                self._seat_guests(self._guests)
                most = min(most, max(self._seat_at - counts.labeled, _SHORTEST_RUN))
            self._engine.run(Polled(self.backlog[:most]))
            del self.backlog[:most]
        return len(self.backlog) < before

    def meet(self, others: Sequence[Share], everyone: Sequence[Share]) -> None:
        learner = self.learner
        if isinstance(learner, OnlineLearner) and others:
            online.hasten(learner, everyone)
            learner._adopt(all_features(learner._features, others))
            invited = guests.invited(learner, others, learner.window_size * 3 // 4)
            guests.introduce(learner, invited, others)
            self._guests = invited if invited.labels and self.checkpoint.counts.labeled else None

    def _seat_guests(self, invited: guests.Guests) -> None:
        """Again whenever the shard's own rows have begun to push them out of the window."""
        learner, labeled = self.learner, self.checkpoint.counts.labeled
        if labeled >= self._seat_at and isinstance(learner, OnlineLearner):
            guests.seat(learner, invited)
            self._seat_at = labeled + min(learner.window_size - len(invited.labels), labeled)


def share_of(learner: Learner) -> Share:
    if isinstance(learner, FeedbackRanker):
        return ranker.share_of(learner)
    return online.share_of(learner)


def take_back(learners: Sequence[Any], shares: Sequence[Share]) -> None:
    if learners and shares:
        (ranker if isinstance(learners[0], FeedbackRanker) else online).take_back(learners, shares)


def merge(blank: Learner, shares: Sequence[Share]) -> None:
    if shares and isinstance(blank, FeedbackRanker):
        ranker.merge(blank, shares)
    elif shares and isinstance(blank, OnlineLearner):
        online.merge(blank, shares)


def fill_window(merged: Learner, shares: Sequence[Share]) -> None:
    """Give it rows to predict by. Its metric stays as it is."""
    if isinstance(merged, OnlineLearner):
        invited = guests.invited(merged, shares, merged.window_size)
        if invited.labels:
            guests.seat(merged, invited)
