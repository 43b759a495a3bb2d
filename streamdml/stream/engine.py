"""The one loop that takes records, wherever they come from, to a learner."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Protocol

from streamdml.errors import InputError
from streamdml.online.base import OnlineLearner
from streamdml.stream.events import Chunklet, Event, Labeled, Pair, Triplet, Unlabeled


class Source(Protocol):
    """Records and their positions. Decoding is apart, so that a bad record cannot end the loop."""

    def __iter__(self) -> Iterator[tuple[Any, Any]]: ...

    def decode(self, record: Any) -> Event: ...


@dataclass
class Counts:
    events: int = 0
    rejected: int = 0
    labeled: int = 0
    correct: int = 0
    baseline_correct: int = 0

    def summary(self) -> dict[str, Any]:
        summary: dict[str, Any] = {"events": self.events, "rejected": self.rejected}
        if self.labeled:
            summary["accuracy"] = self.correct / self.labeled
            summary["baseline_accuracy"] = self.baseline_correct / self.labeled
        return summary


class Engine:
    """Feed a learner, testing it on each labelled event before it learns from that event.

    A record that is refused changes nothing. It is counted, and goes to `on_reject` with its
    position and the reason.
    """

    def __init__(self, learner: OnlineLearner, on_reject: Callable[[Any, str], None]) -> None:
        self.learner = learner
        self.counts = Counts()
        self._on_reject = on_reject

    def run(self, source: Source) -> None:
        for position, record in source:
            try:
                self.learn(source.decode(record))
            except InputError as error:
                self.counts.rejected += 1
                self._on_reject(position, str(error))

    def learn(self, event: Event) -> None:
        learner, w = self.learner, event.weight
        match event:
            case Labeled():
                self._test_then_learn(event)
            case Pair():
                learner.learn_pair(event.a, event.b, event.similar, distance=event.distance, w=w)
            case Triplet():
                learner.learn_triplet(event.anchor, event.near, event.far, w)
            case Chunklet():
                others = event.differs_from or ()
                learner.learn_chunklet(event.points, w, group=event.group, differs_from=others)
            case Unlabeled():
                raise InputError(f"{type(learner).__name__} cannot learn from unlabeled points")
        self.counts.events += 1

    def _test_then_learn(self, event: Labeled) -> None:
        predicted, baseline = self.learner._predict_with_baseline(event.x)
        self.learner.learn_one(event.x, event.y, event.weight, event.id)
        self.counts.labeled += 1
        self.counts.correct += predicted == event.y
        self.counts.baseline_correct += baseline == event.y
