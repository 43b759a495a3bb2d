"""The engine, which takes records to a model, wherever they come from."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol, cast

from streamdml.base.model.counts import Counts
from streamdml.base.model.events import (
    Click,
    Event,
    Forget,
    Impression,
    Label,
    Labeled,
    Predict,
    Tombstone,
)
from streamdml.base.model.outputs import Applied, Output, Rejection, Scored
from streamdml.base.model.protocol import Model, Predictor
from streamdml.errors import InputError
from streamdml.stream.blocks import BlockReader
from streamdml.stream.codec import encode_event
from streamdml.stream.decoder import Decoded, several
from streamdml.stream.erasure import Erasures
from streamdml.stream.label_join import LabelJoin, encoded_answer, key_of
from streamdml.stream.majority import LOOKAHEAD, Majority
from streamdml.stream.recent import RecentIds, RecentRejections, digests_of
from streamdml.stream.records import OnReject, ignore, process


class Source(Protocol):
    """Records, each after its position: a line number, or a Kafka record.

    Decoding is separate, so that a bad record cannot end the loop. A table may also have a
    `BlockReader`, as `blocks`.
    """

    def __iter__(self) -> Iterator[tuple[Any, Any]]: ...

    def decode(self, record: Any) -> Decoded: ...


class _RebuiltRecord(NamedTuple):
    """The Kafka record of an event that is refused long after it was read."""

    topic: str
    partition: int
    offset: int
    key: bytes | None
    value: bytes
    timestamp: float = math.inf


class Engine:
    """The engine that applies records to one model, and counts them.

    A record that is refused changes nothing. It is counted, and goes to `on_reject` with its
    position and the reason. How records are split between calls of `run` changes no result, once
    the width is settled. An event is dropped if it repeats the last one with its id, or with
    `dedupe`, if any had its id. Each `predict` event's output goes to `on_answer`, with its
    position and id, and each labelled row's prediction to `on_score`.
    """

    on_answer: Callable[[Any, Any, bytes], None] = staticmethod(ignore)
    on_score: Callable[[Any, Scored], None] | None = None

    def __init__(
        self,
        model: Model,
        on_reject: OnReject = ignore,
        counts: Counts | None = None,
        ids: RecentIds | None = None,
        erasures: Erasures | None = None,
        dedupe: bool = False,
        join: LabelJoin | None = None,
    ) -> None:
        self.model = model
        self.counts = counts or Counts()
        self.rejections = RecentRejections(self.counts)
        self.majority = Majority(model, self.counts)
        self._count_score = (
            self.counts.add_number if model.traits.takes_numbers else self.counts.add_label
        )
        self._on_reject, self._dedupe = on_reject, dedupe
        self._ids, self._erasures = ids or RecentIds(), erasures or Erasures()
        self._join = join or LabelJoin()

    def run(self, source: Source) -> None:
        """Apply all of a source's records. The model is then ready to be read or saved."""
        blocks: BlockReader | None = getattr(source, "blocks", None)
        if blocks is None or self.on_score is not None:
            records = iter(source)
            if self.majority.is_open:
                self._apply_first(itertools.islice(records, LOOKAHEAD), source)
            self._apply_each(records, source)
            return
        for block in blocks.split(source):
            if (scores := blocks.apply(block, self.model)) is not None:
                self.counts.events += len(scores)
                self._take(scores, 0)
            else:
                self._apply_each(block, source)

    def end_file(self, flush: bool) -> None:
        """Tell the model that no more lines will come, now or with `flush`, ever."""
        outputs = [*self.model.end_stream(flush), *self._join.end(self.counts)]
        self.counts.events += self._take(outputs, 0) - 1

    def _apply_first(self, records: Iterable[tuple[Any, Any]], source: Source) -> None:
        """Decode some records, let them vote on the width, and only then apply them."""
        decoded: list[tuple[Any, Decoded | InputError]] = []
        try:
            for position, record in records:
                try:
                    decoded.append((position, source.decode(record)))
                except InputError as error:
                    decoded.append((position, error))
        finally:  # The records above a line that ends the run are still learned.
            found = (each for _, each in decoded if not isinstance(each, InputError))
            self.majority.look_ahead(event for each in found for event in several(each))
            process(decoded, self._checked, self._apply, self.counts, self._reject)

    def _checked(self, decoded: Decoded | InputError) -> Decoded:
        if isinstance(decoded, InputError):
            raise decoded
        for event in several(decoded)[:1]:
            self.majority.check(event)
        return decoded

    def _apply_each(self, records: Iterable[tuple[Any, Any]], source: Source) -> None:
        process(records, source.decode, self._apply, self.counts, self._reject)
        self.model.end_batch()

    def _apply(self, event: Decoded, position: Any) -> int:
        if isinstance(event, tuple):
            return self._apply_several(event, position)
        if type(event) is Tombstone and Tombstone not in self.model.traits.takes:
            self.counts.skipped += 1
            return 0
        if type(event) in (Predict, Label) and Labeled not in self.model.traits.takes:
            raise InputError("a ranker takes no predict or label events")
        if type(event) is Predict:
            return self._predict(event, position)
        if self._erasures.requests and self._erasures.covers(event, position):
            if type(event) is not Impression:
                return 1
            event.user = None  # What all users share stays, as it would have in the right order.
        digests = None if event.id is None else digests_of(event)
        if digests and self._ids.has(digests, self._dedupe):
            self.counts.repeated += 1
            return 0
        if type(event) is Label:
            self.model.end_batch()
            outputs: Sequence[Output] = self._join.label(self.model, self.counts, event, position)
        elif type(event) is Click:
            outputs = self._click(event, position)
        else:
            outputs = self.model.apply(event, position)
        if digests:
            self._ids.add(digests)
        elif type(event) is Forget:
            self._ids.forget(event.id, Labeled, Predict, Label)
            self._join.forget([] if event.id is None else [key_of(event.id)], self.counts)
            self._erasures.add(event, position)
            self.counts.forgotten += 1
        return self._take(outputs, position) if outputs else 1

    def _click(self, event: Click, position: Any) -> Sequence[Output]:
        self.counts.clicks_read += 1
        try:
            return self.model.apply(event, position)
        except InputError:
            self.counts.clicks_refused += 1
            raise

    def _predict(self, event: Predict, position: Any) -> int:
        """Answer a row, even one that is a repeat or has been forgotten, and so is not kept."""
        self.model.end_batch()
        digests, join = digests_of(event), self._join
        is_repeat = digests is not None and self._ids.has(digests, self._dedupe)
        outputs: Sequence[Output] = [Applied(0)] * is_repeat
        answer = join.answer_to(event.id) if is_repeat else None
        if digests is not None and not (is_repeat or self._erasures.covers(event, position)):
            if key_of(event.id) not in join.early.records:  # An id may be used for another row.
                self._ids.forget(event.id, Label)
            answer, outputs = join.predict(self.model, self.counts, event, position)
            self._ids.add(digests)
        elif answer is None:
            fields = cast(Predictor, self.model).answer(event.x)
            answer = encoded_answer(event.id, fields)
            if not is_repeat:
                self.counts.add_answer(fields["novelty"])
        self.counts.repeated += is_repeat
        self.on_answer(position, event.id, answer)
        return self._take(outputs, position) if outputs else 1

    def _apply_several(self, events: tuple[Event, ...], position: Any) -> int:
        """Apply the events of one record. Each that is refused counts as a rejection."""
        self.counts.skipped += not events
        for number, event in enumerate(events, 1):
            try:
                applied = self._apply(event, position)
            except InputError as error:
                self.counts.rejected += 1
                self._reject(position, f"event {number} of {len(events)}: {error}")
            else:
                self.counts.events += applied
        return 0

    def _reject(self, position: Any, reason: str) -> None:
        self.rejections.add(reason)
        self._on_reject(position, reason)

    def _take(self, outputs: Iterable[Output], position: Any) -> int:
        """Count or reject a model's outputs, and return how many events it has applied."""
        applied = 1
        for output in outputs:
            if type(output) is Scored:
                self._count_score(output)
                if self.on_score is not None:
                    self.on_score(position, output)
            elif type(output) is Applied:
                applied = output.events
            elif type(output) is Rejection:
                record = _RebuiltRecord(*output.origin, None, encode_event(output.fields))
                self.counts.rejected += 1
                self.counts.clicks_refused += output.fields.get("type") == "click"
                self._reject(record.offset if type(position) is int else record, output.reason)
        return applied
