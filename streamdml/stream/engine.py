"""The one loop that takes records, wherever they come from, to a learner."""

import operator
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Protocol

from streamdml.errors import InputError
from streamdml.model.counts import Counts
from streamdml.online.base import OnlineLearner
from streamdml.online.pairs import PairQueue
from streamdml.stream.blocks import BlockReader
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
    """Records and their positions. Decoding is apart, so that a bad record cannot end the loop.

    A table may also have a `BlockReader`, as `blocks`.
    """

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
        blocks: BlockReader | None = getattr(source, "blocks", None)
        if blocks is None:
            self._learn_each(source, source.decode)
            return
        for block in blocks.split(source):
            if ready := blocks.read(block, self.learner):
                self._count_tests(len(block), *self.learner._rehearse(*ready))
            else:
                self._learn_each(block, source.decode)

    def _learn_each(
        self, records: Iterable[tuple[Any, Any]], decode: Callable[[Any], Event]
    ) -> None:
        counts, pairs = self.counts, self._pairs
        for position, record in records:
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
                predicted, baseline = learner._predict_with_baseline(event.x)
                learner.learn_one(event.x, event.y, w, event.id)
                self._count_tests(1, predicted == event.y, baseline == event.y)
                return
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

    def _count_tests(self, rows: int, correct: int, baseline_correct: int) -> None:
        counts = self.counts
        counts.events += rows
        counts.labeled += rows
        counts.correct += correct
        counts.baseline_correct += baseline_correct
