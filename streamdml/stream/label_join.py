"""Answering `predict` events, and joining each to the `label` that comes under its id."""

import json
import math
import struct
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any, NamedTuple, cast

import msgspec
import numpy as np

from streamdml.base.categories import Encoding
from streamdml.base.clock import Clock
from streamdml.base.model.counts import Counts
from streamdml.base.model.events import Label, Origin, Predict, origin_of
from streamdml.base.model.outputs import Applied, Output, Rejection
from streamdml.base.model.protocol import Model, Predictor
from streamdml.base.storage import State, id_digest, key_from_json, other_spelling, typed
from streamdml.base.validation.evidence import checked_id, checked_weight
from streamdml.base.validation.times import checked_time
from streamdml.errors import InputError, brief
from streamdml.stream.segments import ReadSegment, SegmentedQueue

_DAY = 86_400.0
_MOST_BYTES = 512 << 20  # of rows, and of early labels
_ANSWER_BYTES = 2 << 20  # of the latest answers, for requests that are sent again
_CLOCK_SPAN, _SWEEPS = 1001, 8  # events; in a wait
_TIME = struct.Struct("<d")  # It begins each record. Infinity stands for none.


class Limits(NamedTuple):
    """How many rows may wait for their labels, and for how many seconds."""

    max_waiting: int = 1_000_000
    label_window: float = 30 * _DAY


class _Row(NamedTuple):
    id: Any
    x: Any
    prediction: Any
    trivial: Any
    number: int  # among the answers
    time: float | None


class _EarlyLabel(NamedTuple):
    id: Any
    y: Any
    weight: float
    time: float | None
    origin: Any


class LabelJoin:
    """The rows that wait for their labels, and the labels that came before their rows.

    Both wait by the rows' time, which is the median of the latest ones, as some clocks are wrong.
    A label waits until that is a day past its own. So a topic that is read far ahead loses nothing.
    """

    def __init__(self) -> None:
        self.limits, self.rows, self.early = Limits(), SegmentedQueue(), SegmentedQueue()
        self._clock, self._swept_at = Clock(_CLOCK_SPAN), [0.0, 0.0]
        self._answers: OrderedDict[int, bytes] = OrderedDict()
        self._answer_bytes = 0

    def predict(
        self, model: Model, counts: Counts, event: Predict, position: Any
    ) -> tuple[bytes, list[Output]]:
        """Answer a row that has an id, and keep it. Return the answer, and any other outputs."""
        learner, id = cast(Predictor, model), checked_id(_not_empty(event.id, "id"))
        key, time = key_of(id), _time_of(event, position)
        given = None if event.prediction in (None, ()) else learner.checked_target(event.prediction)
        categories = Encoding(event.x if type(event.x) is dict else ()).to_json()
        x = msgspec.Raw(_packed((id, event.x, categories)))  # A refusal must change nothing.
        answer = learner.answer(event.x, awaits_label=True)
        counts.add_answer(answer["novelty"])
        scored = answer["prediction"] if event.prediction is None else given
        row = x, scored, learner.trivial_answer(), counts.answered, time
        if time is not None:
            self._clock.advance(time)
        self.rows.add(key, self._record(row, time))
        outputs: list[Output] = []
        if (record := self.early.pop(key)) is not None:
            label = _early_label(record)
            try:
                self._join(model, counts, key, label)
                outputs.append(Applied(2))
            except InputError as error:
                outputs.append(_rejection(label, str(error)))
        self._remember(key, encoded := encoded_answer(id, answer))
        return encoded, outputs + self._expire(counts)

    def label(self, model: Model, counts: Counts, event: Label, position: Any) -> list[Output]:
        if event.id is None:
            raise InputError("a label needs the id of its predict event")
        learner, id = cast(Predictor, model), checked_id(_not_empty(event.id, "id"))
        y, weight = learner.checked_target(_not_empty(event.y, "y")), checked_weight(event.weight)
        time = _time_of(event, position)
        label, key = _EarlyLabel(id, y, weight, time, tuple(origin_of(position))), key_of(id)
        if key in self.rows.records:
            self._join(model, counts, key, label)
            self._count_waiting(counts)
            return []
        for spelling in (id, other_spelling(id)):
            if (has_changed := learner.relabel(spelling, y, weight)) is not None:
                counts.repeated += not has_changed
                return [Applied(int(has_changed))]
        counts.repeated += key in self.early.records
        self.early.add(key, self._record(label, time))
        return [Applied(0), *self._expire(counts)]

    def answer_to(self, id: Hashable) -> bytes | None:
        """Return the answer that a recent row was given."""
        return self._answers.get(key_of(id))

    def end(self, counts: Counts) -> list[Output]:
        """Refuse the labels that still wait."""
        refused = self._unmatched(list(self.early.records), counts)
        self._count_waiting(counts)
        return refused

    def forget(self, keys: Iterable[int], counts: Counts) -> None:
        for key in keys:
            self.rows.erase(key)
            self.early.erase(key)
            self._answer_bytes -= len(self._answers.pop(key, b""))
        self._count_waiting(counts)

    def _join(self, model: Model, counts: Counts, key: int, label: _EarlyLabel) -> None:
        (id, x, categories), *given = _DECODER.decode(
            memoryview(self.rows.records[key])[_TIME.size :]
        )
        if categories:  # They were declared, and so its names stand for them.
            x = dict(zip(Encoding.from_json(categories).marked(x), x.values(), strict=True))
        row = _Row(key_from_json(id), x, *given)
        cast(Predictor, model).learn_one(row.x, label.y, label.weight, row.id)
        self.rows.pop(key)
        answers = map(key_from_json, (row.prediction, row.trivial))
        counts.add_joined(label.y, *answers, is_number=model.traits.takes_numbers)
        counts.delay_rows += counts.answered - row.number
        if row.time is not None and label.time is not None:
            counts.delay_seconds += min(max(label.time - row.time, 0), self.limits.label_window)
            counts.delays_timed += 1

    def _record(self, fields: tuple[Any, ...], time: float | None) -> bytes:
        """A date in the past must not cut a wait short."""
        since = max(self._clock.now, -math.inf if time is None else time)
        return _TIME.pack(since if since > -math.inf else math.inf) + _packed(tuple(fields))

    def _remember(self, key: int, answer: bytes) -> None:
        self._answer_bytes += len(answer) - len(self._answers.pop(key, b""))
        self._answers[key] = answer
        while self._answer_bytes > _ANSWER_BYTES:
            self._answer_bytes -= len(self._answers.popitem(last=False)[1])

    def _expire(self, counts: Counts) -> list[Output]:
        for key in self._overdue(self.rows, 0, self.limits.label_window):
            self.rows.pop(key)
            counts.expired += 1
        overdue = self._overdue(self.early, 1, min(self.limits.label_window, _DAY))
        refused = self._unmatched(overdue, counts)
        self._count_waiting(counts)
        return refused

    def _overdue(self, queue: SegmentedQueue, number: int, wait: float) -> Iterable[int]:
        """Yield the keys that must leave. The caller removes each before it takes the next."""
        while len(queue.records) > self.limits.max_waiting or queue.size > _MOST_BYTES:
            yield next(iter(queue.records))
        now = self._clock.now
        if len(self._clock) and abs(now - self._swept_at[number]) > wait / _SWEEPS:
            self._swept_at[number], records = now, queue.records.items()
            yield from [key for key, each in records if _TIME.unpack_from(each)[0] + wait < now]

    def _unmatched(self, keys: Iterable[int], counts: Counts) -> list[Output]:
        labels = [_early_label(self.early.pop(key) or b"") for key in keys]
        counts.unmatched_labels += len(labels)
        why = "it never came, has expired, or was learned too long ago to be corrected"
        return [
            _rejection(each, f"no row waits under id {brief(each.id)}: {why}") for each in labels
        ]

    def _count_waiting(self, counts: Counts) -> None:
        counts.waiting, counts.early_labels = len(self.rows.records), len(self.early.records)

    # Saving

    @property
    def segments(self) -> dict[str, int]:
        """The size of each segment that its state names."""
        return self.rows.names | self.early.names

    def seal(self, write: Callable[[str, bytes], None]) -> None:
        """Have `write` store the segments that its next state will name."""
        self.rows.seal(write)
        self.early.seal(write)

    def unseal(self) -> None:
        """Have its next state hold all rows itself."""
        self.rows.unseal()
        self.early.unseal()

    def state(self) -> State:
        answers = msgspec.msgpack.encode(dict(self._answers))
        state = State(
            {"limits": self.limits, "swept_at": self._swept_at},
            {"times": np.array(self._clock.times), "answers": np.frombuffer(answers, np.uint8)},
        )
        for name in ("rows", "early"):
            state.values[name], arrays = getattr(self, name).state()
            state.arrays.update({f"{name}.{key}": array for key, array in arrays.items()})
        return state

    def restore(self, state: State, read: ReadSegment) -> None:
        self.limits = typed(state.values["limits"], Limits)
        self._swept_at = typed(state.values["swept_at"], list[float])
        self._clock.restore(state.arrays["times"].tolist())
        answers = msgspec.msgpack.decode(state.arrays["answers"].data, type=dict[int, bytes])
        for key, answer in answers.items():
            self._remember(key, answer)
        for name in ("rows", "early"):
            getattr(self, name).restore(State(state.values[name], within(state.arrays, name)), read)


def within(arrays: Mapping[str, Any], name: str) -> dict[str, Any]:
    """Return the arrays whose names begin with `name` and a dot, without that."""
    prefix = f"{name}."
    return {k.removeprefix(prefix): a for k, a in arrays.items() if k.startswith(prefix)}


def key_of(id: Hashable) -> int:
    """Return an id's digest, which is the same for 7 and "7"."""
    return id_digest(other_spelling(id) if type(id) is str else id)


def encoded_answer(id: Any, answer: dict[str, Any]) -> bytes:
    try:
        return msgspec.json.encode({"id": id} | answer)
    except UnicodeError:  # A label may have half of a surrogate pair.
        return json.dumps({"id": id} | answer).encode()


def _not_empty(value: Any, field: str) -> Any:
    if isinstance(value, str) and not value.strip():
        raise InputError(f"its {field} is empty")
    return value


def _time_of(event: Predict | Label, position: Any) -> float | None:
    """Return an event's own time, or else when Kafka or the service received it."""
    if event.time is not None:
        return checked_time(event.time)
    stamp = getattr(position, "timestamp", -1)
    return None if stamp < 0 else stamp / 1000


def _early_label(record: bytes) -> _EarlyLabel:
    id, y, *others = _DECODER.decode(record[_TIME.size :])
    return _EarlyLabel(key_from_json(id), key_from_json(y), *others)


def _rejection(label: _EarlyLabel, reason: str) -> Rejection:
    fields = {"type": "label", "id": label.id, "y": label.y}
    fields |= {} if label.weight == 1 else {"weight": label.weight}
    return Rejection(Origin(*label.origin), fields, reason)


def _packed(value: Any) -> bytes:
    try:
        return _ENCODER.encode(value)
    except (OverflowError, UnicodeError, TypeError) as error:
        raise InputError(f"it cannot be stored: {error}") from None


# The only arrays in events are those that came as `$f32`.
_ENCODER = msgspec.msgpack.Encoder(enc_hook=lambda array: msgspec.msgpack.Ext(0, array.tobytes()))
_DECODER = msgspec.msgpack.Decoder(ext_hook=lambda _, data: np.frombuffer(bytes(data), "<f4"))
