"""A learner's core: its parts, and the order in which an event passes through them."""

import math
from collections.abc import Callable, Collection, Hashable
from typing import Any, cast

import numpy as np

from streamdml.base.features import Features, is_mapping
from streamdml.base.metric import Metric, words_of
from streamdml.base.model.outputs import Baselines, Scored
from streamdml.base.storage import id_digest
from streamdml.base.storage.saved import Saved
from streamdml.base.words import WordColumns, folded
from streamdml.compiled.layout import Floats, Row, Slots
from streamdml.compiled.tracking import HEAVIEST
from streamdml.online.distance.base import Distance
from streamdml.online.distance.dense import DenseDistance
from streamdml.online.distance.joint import JointDistance
from streamdml.online.embedding.base import Embedding
from streamdml.online.forgetting import ForgetRequests
from streamdml.online.guard.guard import Guard, sampled_rows
from streamdml.online.head.base import Head
from streamdml.online.index.base import EASY, HARD, SAMPLED, Index
from streamdml.online.index.dense import DenseIndex, JointRow, joint
from streamdml.online.peers import PeerRows
from streamdml.online.recent import RecentValues
from streamdml.online.schema.base import Plan, Schema
from streamdml.online.schema.dense import DenseSchema
from streamdml.online.solves.schedule import Solves
from streamdml.online.timing import LabelTiming
from streamdml.online.waiting import Given, WaitingPredictions
from streamdml.online.words import Words

_SURE = 0.9  # A row is hard if its class had less of its nearest rows' votes.
_NOVELTY_ROWS, _NOVELTY_STEP = 300, 16  # Ever fewer rows are measured, down to one in so many.


class Core(Saved):
    """All that a learner has learned. It takes rows that its schema has read, and refuses none.

        a point ─▶ schema ─▶ embedding ─▶ index ─▶ neighbours ─▶ head ─▶ a prediction
                                ▲                                  ▲
                                ╰──────────── its label ───────────╯

    A guard, if it has one, chooses which map the index is searched under, and `solves` offer that
    guard more of them.
    """

    saved = {
        "events": int,
        "_judged": tuple[int, int],
        "forget_requests": Saved,
        # Each checks itself against those before it.
        **dict.fromkeys(("schema", "index", "embedding"), Saved),
        "has_words": bool,
        **dict.fromkeys(("words", "head", "guard", "solves"), Saved),
        "_measure_at": int,
        "timing": LabelTiming,
        **dict.fromkeys(("waiting", "_isolations"), Saved),
    }

    def __init__(
        self,
        schema: Schema,
        embedding: Embedding,
        index: Index,
        head: Head,
        distance: Distance,
        guard: Guard | None = None,
        solves: Solves | None = None,
        make_words: Callable[[], Words] | None = None,
    ) -> None:
        self.words: Words | None = None
        self._make_words = make_words
        self.schema, self.embedding, self.index, self.head = schema, embedding, index, head
        self.distance, self.guard, self.solves = distance, guard, solves
        self.events, self.forget_requests = 0, ForgetRequests()
        self._judged = 0, 0  # pairs, and the similar ones among them
        self.waiting, self.timing = WaitingPredictions(index, head.terms), LabelTiming()
        self._isolations, self._measure_at = RecentValues(_NOVELTY_ROWS), 0
        self._asks_head = not head.is_plain or index.memory_size > 0 or guard is not None
        # In a group: the peer rows, and the count of labelled events at which they are next stored.
        self.is_in_group, self.peers, self.insert_peers_at = False, list[PeerRows](), 0

    def saving(self) -> None:
        self.schema.settle(self.events)

    def restored(self) -> None:
        if self.schema.row_width != self.index.arrays.raw.shape[1]:
            raise ValueError("the features do not match the rows")
        if self.words is not None and self.words.index.ids != self.index.ids:
            raise ValueError("the words do not match the rows")

    # Words

    @property
    def has_words(self) -> bool:
        return self.words is not None

    @has_words.setter
    def has_words(self, wanted: bool) -> None:
        if wanted and self.words is None:
            if self._make_words is None:
                raise ValueError("this learner takes no words")
            self.words = words = self._make_words()
            cast(DenseIndex, self.index).join(words.index)
            self.head.join(words.index)
            self.waiting.clear()  # Their terms lack the new voters.
            parts = cast(DenseSchema, self.schema), cast(DenseDistance, self.distance)
            self.distance = JointDistance(*parts, words, self.head)

    def _add_words(self, columns: WordColumns) -> Words:
        self.has_words = True
        (texts, rest), words = cast(Words, self.words).columns, cast(Words, self.words)
        words.columns = WordColumns(
            tuple(dict.fromkeys(texts + columns.texts)), rest or columns.rest
        )
        return words

    def without_words(self, points: Any) -> Any:
        """Return a table as its schema reads it."""
        if self.words is None:
            return points
        schema = cast(DenseSchema, self.schema)
        return [self.words.split(x, schema.features)[0] for x in schema.points(points)]

    def joined(self, row: Any, x: Any) -> Any:
        """Return a point's whole row, given the one that its schema has read."""
        if (words := self.words) is None:
            return row
        texts = (folded(x.get(name)) if is_mapping(x) else "" for name in words.columns.texts)
        return JointRow(bytes(row), words.split(x, self.schema.features)[1], tuple(texts))

    def query(self, x: Any) -> Any:
        if self.words is None:
            return self.schema.query(x)
        return self.joined(self.schema.query(self.without_words([x])[0]), x)

    def queries(self, X: Any) -> Any:
        if self.words is None:
            return self.schema.queries(X)
        points = cast(DenseSchema, self.schema).points(X)
        return list(map(self.joined, self.schema.queries(self.without_words(points)), points))

    @property
    def similar_share(self) -> float:
        """The share of judged pairs that were similar. It is a half until both kinds came."""
        pairs, similar = self._judged
        return similar / pairs if 0 < similar < pairs else 0.5

    # Predictions

    def mode(self, more: int = 0) -> tuple[bool, bool]:
        """Return whether the latest prediction, or that after `more`, is late and ordered."""
        return self.timing.is_late, self.waiting.place + more < self.timing.horizon

    def ask(self, row: Any) -> tuple[bytes, bool, bool]:
        """Note that a row is predicted. Return its point and its mode, as a head takes them."""
        if not (self.head.learns_late and self.index.ids):
            return self.index.locate(row), False, False
        (waiting := self.waiting).add(row)
        return self.index.locate(row), self.timing.is_late, waiting.place < self.timing.horizon

    def ask_point(self, x: Any) -> tuple[bytes | None, bool, bool]:
        """Do as `ask` for any point. One of which nothing is known becomes None."""
        return self._unless_unknown(row := self.query(x), self.ask(row))

    def _unless_unknown(self, row: Any, asked: tuple[bytes, bool, bool]) -> tuple[Any, bool, bool]:
        return (None, *asked[1:]) if self.index.is_unknown(row) else asked

    def ask_table(self, rows: Any) -> tuple[Any, bool, bool]:
        if self.head.learns_late and self.index.ids:
            self.waiting.add_table(rows, self.schema.single if self.words is None else joint)
        return rows, *self.mode()

    def answer(self, row: Any, awaits_label: bool) -> dict[str, Any]:
        """A row that is only read is not counted, so only late labels let it lean on the order."""
        if awaits_label:
            point, late, ordered = self.ask(row)
        else:
            point, (late, ordered) = self.index.locate(row), self.mode(1)
            ordered &= late
        answer = self.head.answer(*self._unless_unknown(row, (point, late, ordered)))
        return answer | {"novelty": self.novelty(row), "events": self.events}

    def novelty(self, row: Any) -> float:
        if self.index.is_unknown(row):
            return 1.0
        return self._isolations.share_below(self.index.isolation(self.index.locate(row)))

    def scored(self, row: Any, target: Any, *, at_once: bool = True) -> tuple[Scored, Any]:
        """Predict a labelled event's row, and by the baselines too if it is in the sample.

        If its label is learned `at_once`, nobody has the prediction, and so it tells nothing of how
        labels come. Return also any prediction for `learn_baseline`.
        """
        head, asked = self.head, (self.index.locate(row), False, True) if at_once else self.ask(row)
        if not ((rows := sampled_rows(self.events)) and self.index.count):
            return Scored(target, head.predict(*self._unless_unknown(row, asked))), None
        (arrays, is_whole), point, same, kept = self.distance.baseline(row), asked[0], None, None
        if is_whole and not head.is_plain:
            same, kept = head.baseline_vote(arrays, point)
        elif is_whole and self.index.memory_size:
            same = head.plain_vote(arrays, point, memory=True)
        baselines = Baselines(rows, head.plain_vote(arrays, point, memory=False), same)
        return Scored(target, head.predict(*self._unless_unknown(row, asked)), baselines), kept

    def learn_baseline(self, prediction: Any, target: Any) -> None:
        self.head.learn_baseline(prediction, self.head.checked(target))

    # Evidence

    def learn_row(
        self, row: Any, target: Any, weight: float, id: Hashable | None, given: Given | None = None
    ) -> None:
        """Let the head, the guard and the embedding learn from a labelled row, and store it."""
        head, index = self.head, self.index
        if self.solves is not None:
            self._take_solve(self.solves)
        code: Any = head.codes.get(target)
        if is_unknown := code is None or index.number >= head.review_at:
            self._recode(head.review(target))
            code, weight = head.encode(target, weight, row)
        if (id is not None or (given is not None and given.is_repeat)) and self._learn_again(
            row, target, code, weight, id, given
        ):
            return
        id, retention, heaviest = index.next_id(id), HARD, math.inf
        if self.events >= self._measure_at:
            self._measure_novelty(row, given)
        if self._asks_head:
            usual = self.embedding.usual_weight
            share = self._teach_head(index.locate(row), code, min(weight / usual, HEAVIEST), given)
            retention = SAMPLED if head.is_sorted else HARD if share < _SURE else EASY
            heaviest = HEAVIEST * usual
        if is_unknown:
            head.add(target, id)
        if self.words is not None:
            row, words, _ = joint(row)
            self.words.learn_row(words, code, weight, id, retention, heaviest)
        self.embedding.learn_labeled(row, code, weight)
        index.add(row, code, weight, id, retention, heaviest, head.error)
        if self.schema.needs_witnesses:
            self.schema.witness_row(row, id_digest(id))
        self.events += 1
        if self.guard is not None:
            if self.solves is not None and weight and head.trusts_targets:
                rows = np.frombuffer(row)[None]
                self.solves.sample.add(self.solves.row_kind, rows, code, id=id_digest(id))
            if self.solves is not None or self.events >= self.guard.look_at:
                self._tend(self.guard)

    def _teach_head(self, point: bytes, code: Any, rate: float, given: Given | None) -> float:
        """Return the share that the row's nearest give its label now."""
        timing, head = self.timing, self.head
        timing.observe(given)
        share = head.learn(point, code, rate, timing.is_selective)
        delay = timing.is_late and timing.delay
        as_given = None if delay else share
        if given is not None and given.terms is not None:
            as_given = head.learn_late(given.terms, code, rate)
        if self.guard is not None and rate:
            self.guard.test_row(point, code, as_given, self.events, delay)
        return share

    def _measure_novelty(self, row: Any, given: Given | None) -> None:
        # Rows lie ever closer until the index is full, so until then old measures would mislead.
        fills = 4 * self.events // (self.index.window_size + self.index.memory_size)
        self._measure_at = self.events + min(fills + 1, _NOVELTY_STEP)
        if given is not None and given.delay:
            self._isolations.add(given.isolation)
        elif self.index.ids:
            self._isolations.add(self.index.isolation(self.index.locate(row)))

    def _learn_again(
        self, row: Any, target: Any, code: Any, weight: float, id: Any, given: Given | None
    ) -> bool:
        """Tell whether a row is held already, and if so change that one.

        With the same id, it takes the new label. A sampler's repeat adds to its weight, and the
        vote learns from its one prediction again.
        """
        index, head = self.index, self.head
        if id is not None:
            if (slot := index.slot_of(id, row)) is None:
                return False
            head.add(target, id)
        else:
            slot = (index.count - 1) % index.window_size
            if given is None or not index.count or index.rows[Row.TARGET, slot] != code:
                return False
            head.learn(
                None, code, rate := min(weight / self.embedding.usual_weight, HEAVIEST), False
            )
            if given.terms is not None:
                head.learn_late(given.terms, code, rate)
            weight += index.rows.item(Row.WEIGHT, slot)
        self._relabel(slot, code, weight)
        index.number, self.events = index.number + 1, self.events + 1
        if self.guard is not None:
            self._tend(self.guard)
        return True

    def relabel(self, slot: int, target: Any, weight: float) -> None:
        self.head.add(target, self.index.ids[slot])
        self._relabel(slot, self.head.codes.get(target, target), weight)

    def _relabel(self, slot: int, code: Any, weight: float) -> None:
        self.index.relabel(slot, code, weight)
        if self.words is not None:
            self.words.index.relabel(slot, code, weight)

    def learn_pairs(self, pairs: Any, labels: Floats, are_distances: bool, weights: Floats) -> None:
        """Learn from pairs, in parts that end where one by one something would be due."""
        guard, solves, start, pairs = self.guard, self.solves, 0, self.schema.comparable(pairs)
        while start < len(pairs):
            count = (
                len(pairs) - start if guard is None else min(len(pairs) - start, guard.pairs.room)
            )
            if solves is not None:
                self._take_solve(solves)
                count = min(count, solves.events_until_due(self.events))
            part, start = slice(start, start + count), start + count
            batch = pairs[part], labels[part], are_distances
            if guard is not None:
                guard.test_pairs(*batch)
            if solves is not None:
                solves.sample.add_pairs(*batch)
            self.embedding.learn_pairs(*batch, weights[part])
            self._count(batch[0])
        if not are_distances:
            self._judged = self._judged[0] + len(pairs), self._judged[1] + int(labels.sum())

    def learn_records(
        self, a: JointRow, b: JointRow, label: Floats, is_distance: bool, w: float
    ) -> None:
        """Learn from a pair that has words. They learn nothing from a distance."""
        if self.words is not None and not is_distance:
            features = cast(JointDistance, self.distance).pair_features(a, b, self.events)
            self.words.learn_pair((a.words, b.words), features, bool(label[0]), w)
        pair = np.array([[np.frombuffer(a.dense), np.frombuffer(b.dense)]])
        self.learn_pairs(pair, label, is_distance, np.array([w]))

    def learn_triplet(self, points: Any, weight: float) -> None:
        if self.words is not None:
            self.words.learn_triplet([row.words for row in points], weight)
            points = np.array([np.frombuffer(row.dense) for row in points])
        if self.solves is not None:
            self._take_solve(self.solves)
            self.solves.sample.add("triplets", points)
        if self.guard is not None:
            self.guard.test_triplet(points)
        self.embedding.learn_triplet(points, weight)
        self._count([points])

    def learn_chunklet(
        self, rows: Any, weight: float, group: Hashable | None, others: list[Hashable]
    ) -> None:
        if self.solves is not None:
            self._take_solve(self.solves)
            self.solves.sample.add_chunklet(rows, group, others, self.events)
        if self.guard is not None:
            self.guard.test_chunklet(rows, group, others)
        self.embedding.learn_chunklet(rows, weight, group, others)
        self._count([rows])

    def _count(self, events: Any) -> None:
        """Count events that have no label, given the points of each."""
        if self.schema.needs_witnesses:
            self.schema.witness_events(events)
        self.events += len(events)
        if self.guard is not None:
            self._tend(self.guard, has_rows=False)

    def _tend(self, guard: Guard, *, has_rows: bool = True) -> None:
        is_due = self.events >= guard.look_at if has_rows else guard.pairs.room <= 0
        if is_due and guard.look(self.events) and self.solves is not None:
            self.solves.start_afresh(self.events, guard.period)
        if self.solves is not None:
            self.solves.advance(self.events, guard.served_components)

    def _take_solve(self, solves: Solves) -> None:
        """Offer the guard the solver's result if that is due, which may mean waiting for it."""
        if solves.is_due(self.events) and self.guard is not None:
            result = solves.take(self.guard.scales)
            if result.components is not None:
                self.guard.offer(result.components)
            self.guard.record(self.events, *result[1:])

    # Other changes

    def admit(self, plan: Plan, events: int, witness: int) -> list[str]:
        """Carry out the plan for some `events`. Return what the user should be warned of."""
        old = self.schema.features
        self.set_features(plan.features)
        if plan.words is not None:
            self._add_words(plan.words)
        return self.schema.record(old, plan, self.events, events, witness)

    def set_features(self, features: Features | None) -> None:
        if features is not None and features is not self.schema.features:
            sources = features.sources_in(self.schema.features)
            self.waiting.freeze()
            self.schema.set_features(features)
            for part in (self.embedding, self.head, self.guard, self.solves):
                if part is not None:
                    part.set_features(sources)

    def _recode(self, codes: Slots | None) -> None:
        if codes is not None:
            self.waiting.clear()
            self.index.recode(codes)
            if self.words is not None:
                self.words.index.recode(codes)
            self.embedding.recode(codes)
            if self.solves is not None:
                self.solves.sample.recode(codes)

    def forget(self, digests: Collection[int]) -> None:
        """Remove the rows whose ids have these digests, and the names that only they had."""
        index, before = self.index, self.index.targets()
        self.waiting.freeze()
        gone = index.forget(digests)
        self.waiting.forget(np.setdiff1d(before, index.targets()))
        if self.words is not None:
            self.words.forget(digests)
        self._recode(self.head.forget(digests, before))
        self.embedding.forget(digests, gone)
        held = index.arrays.raw[: len(index.ids)]
        self.set_features(self.schema.forget(digests, index.ids, held, self.events))
        if self.solves is not None:
            self.solves.forget(digests)
        # All peer rows have left the window, and those that are not forgotten go back in.
        self.peers, self.insert_peers_at = [each.without(digests) for each in self.peers], 0

    def roll_back_to(self, metric: Metric) -> None:
        self.restart(self.schema.read_metric(metric, self.events))
        self.restart_words(metric, is_given=False)

    def restart_words(self, metric: Metric, *, is_given: bool) -> None:
        if (part := words_of(metric)) is not None:
            self._add_words(part.columns).restart(part.metric, is_given=is_given)

    def restart(self, components: Any) -> None:
        """Serve another map, and carry on from it. The rows stay."""
        self.embedding.restart(components)
        if self.guard is not None:
            self.guard.restart(self.events)
            if self.solves is not None:
                self.solves.cancel()
                self.solves.start_afresh(self.events, self.guard.period)
