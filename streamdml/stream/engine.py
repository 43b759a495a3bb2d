"""The one loop that takes records, wherever they come from, to a learner."""

import operator
from collections.abc import Callable, Iterator
from typing import Any, Protocol

from streamdml.errors import InputError
from streamdml.online.base import OnlineLearner
from streamdml.online.pairs import PairQueue
from streamdml.stream.counts import Counts
from streamdml.stream.events import (
    Chunklet,
    Event,
    Labeled,
    Pair,
    Triplet,
    Unlabeled,
    decode_event,
    kind_of,
)


class Source(Protocol):
    """Records and their positions. Decoding is apart, so that a bad record cannot end the loop."""

    def __iter__(self) -> Iterator[tuple[Any, Any]]: ...

    def decode(self, record: Any) -> Event: ...


class Polled:
    """Kafka's records as a source. Each stands for its own position."""

    decode = staticmethod(decode_event)

    def __init__(self, records: list[Any]) -> None:
        self._records = records

    def __iter__(self) -> Iterator[tuple[Any, Any]]:
        return zip(self._records, map(operator.attrgetter("value"), self._records), strict=True)


class Engine:
    """Feed a learner, testing it on each labelled event before it learns from that event.

    A record that is refused changes nothing. It is counted, and goes to `on_reject` with its
    position and the reason. How records are split between calls of `run` changes no result.
    """

    def __init__(
        self,
        learner: OnlineLearner,
        on_reject: Callable[[Any, str], None],
        counts: Counts | None = None,
    ) -> None:
        self.learner = learner
        self.counts = counts or Counts()
        self._on_reject = on_reject
        self._pairs = PairQueue(learner)

    def run(self, source: Source) -> None:
        counts, pairs, decode = self.counts, self._pairs, source.decode
        for position, record in source:
            try:
                event = decode(record)
                if type(event) is Pair and pairs.add(
                    event.a, event.b, event.similar, event.distance, event.weight
                ):
                    counts.events += 1
                else:
                    pairs.flush()
                    self.learn(event)
            except InputError as error:
                counts.rejected += 1
                self._on_reject(position, str(error))
        pairs.flush()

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
            case _:
                raise InputError(f"{kind_of(event)} events are for --learner feedback")
        self.counts.events += 1

    def _test_then_learn(self, event: Labeled) -> None:
        predicted, baseline = self.learner._predict_with_baseline(event.x)
        self.learner.learn_one(event.x, event.y, event.weight, event.id)
        self.counts.labeled += 1
        self.counts.correct += predicted == event.y
        self.counts.baseline_correct += baseline == event.y
