"""The core of `SparseMetric`: its names, its rows, and one compiled call for each event."""

from collections.abc import Collection, Hashable, Sequence
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamdml.base import limits
from streamdml.base.metric import Metric, features_of, require_metric
from streamdml.base.model.weights import UsualWeight
from streamdml.base.sparse_rows import SparseRow
from streamdml.base.storage import State, id_digest, matching, typed
from streamdml.base.validation import options
from streamdml.compiled import sparse as loops
from streamdml.compiled.layout import Floats, Slots
from streamdml.compiled.sparse import EXACT, LEARNED, USES, Total
from streamdml.compiled.vote import LABEL, RESULT, WEIGHT, Count
from streamdml.errors import InputError
from streamdml.online import explanation, witnesses
from streamdml.online.base_core import PLAIN_NEIGHBORS, BaseCore, checked_option
from streamdml.online.memory import LongTermMemory
from streamdml.online.sparse.matching import PairSample
from streamdml.online.sparse.store import Store
from streamdml.online.sparse.vocabulary import Vocabulary
from streamdml.online.task import likeliest
from streamdml.online.vote import SURE
from streamdml.online.window import Neighbors

_SAMPLE_EVERY = 4  # labelled rows, once there have been so many:
_ALL_SAMPLED = 100
_NO_PLACE = np.zeros(1)


class SparseCore(BaseCore):
    """A column for each name, and a window and a memory of rows that have been checked."""

    learns_from = "labels, triplets, and similar or dissimilar pairs"

    def __init__(
        self,
        n_neighbors: int | str,
        window_size: int,
        memory_size: int | None,
        n_components: int,
        init: Metric | None,
        learning_rate: float,
        seed: int | None,
    ) -> None:
        options.require_whole("n_components", n_components, 1)
        limits.require_within(n_components, limits.MOST_COMPONENTS, "components")
        require_metric(init, sparse=True)
        super().__init__(n_neighbors, window_size, n_components, init, seed, memory_size)
        self.learning_rate = checked_option("learning_rate", learning_rate)
        self.vocabulary, self.store = Vocabulary(), Store(int(n_components), self.window_size)
        self._random = np.random.PCG64(self.drawn_seed())
        self._signs = np.array([-1, 1], np.float32) / np.float32(n_components**0.5)
        # Its one feature is each row's place, which shows how `keep` has reordered them.
        self._memory = LongTermMemory(0, 1)
        self._is_hard = bytearray()  # by slot of the window
        self._usual_weight = UsualWeight()
        self._judged_pairs, self._implied_pairs = PairSample(), PairSample()
        self._measured: SparseRow | None = None  # the point that the work space is filled for
        self._winner: int | None = None  # of the vote on that
        self._last_known: tuple[SparseRow | None, list[tuple[int, float]]] = None, []
        self._configure_voting()
        if init is not None:
            self.reset(init)
            self.store.arrays.totals[Total.STEPS] = init.events

    def _configure_voting(self) -> None:
        self._plain, size = self.vote_options()
        self.plain_neighbors = self._plain or PLAIN_NEIGHBORS
        self._measured = None
        if size != self._memory.size:
            self._memory.size = size
            self._keep_rows(None, np.ones(len(self._memory.ids), np.bool_))

    @property
    def metric(self) -> Metric:
        is_shown = witnesses.have_recurred(self.vocabulary.witnessed())
        names, width = list(compress(self.vocabulary.places, is_shown)), self.vocabulary.width
        components = self.store.arrays.columns[: len(is_shown)][is_shown].T
        is_numbered = width is not None and width <= limits.MOST_FEATURES
        if width is not None and is_numbered:
            components, known = np.zeros((len(components), width), np.float32), components
            components[:, np.array(names, np.intp)] = known
        return Metric(
            components,
            feature_names=None if is_numbered else names,
            sparse=True,
            learner=self.name,
            events=self.events,
        )

    def reset(self, metric: Metric) -> None:
        if not metric.sparse or len(metric.components) != self.store.rank:
            raise InputError(f"its components are not this learner's: it has {self.store.rank}")
        features, used = features_of(metric), np.count_nonzero(metric.components, axis=0) > 0
        if self.events:  # A name that it has lost since may be a forgotten row's.
            used &= np.array([name in self.vocabulary.places for name in features.names], np.bool_)
        row = SparseRow(dict.fromkeys(compress(features.names, used), 1.0), 1.0, None)
        self._admit([row if features.named else row._replace(width=features.width)])
        if not self.events:
            self._witness([row], witnesses.LASTING, witnesses.MOST)
        columns, places = self.store.arrays.columns, self.vocabulary.places
        columns[: len(places)] = self._random_columns(len(places))
        columns[[places[name] for name in row.entries]] = metric.components.T[used]
        loops.remap(self.store.arrays, self.store.vote)

    # Names

    def _admit(self, rows: Sequence[SparseRow]) -> None:
        """Give each new name a column. At the limit, the rarest quarter of the names make room."""
        self._measured = None
        if not self.vocabulary.places and self.vocabulary.width is None:
            self.vocabulary.width = rows[0].width
        for row in rows:
            if names := self.vocabulary.new_names(row):
                if len(self.vocabulary) + len(names) > limits.MOST_FEATURES:
                    self._drop_rarest(rows)
                self.store.add_columns(len(self.vocabulary), self._random_columns(len(names)))
                self.vocabulary.add(names)
                self._last_known = None, []

    def _witness(self, rows: Sequence[SparseRow], digest: int, times: int = 1) -> None:
        table = self.vocabulary.witnesses
        for row in rows:
            if places := [place for place, _ in self._known(row) if not table.item(-1, place)]:
                witnesses.add(table, places, digest, times)

    def _random_columns(self, count: int) -> NDArray[Any]:
        rank = self.store.rank
        bits = np.unpackbits(self._random.random_raw(count * (rank // 64 + 1)).view(np.uint8))
        return self._signs.take(bits[: count * rank]).reshape(count, rank)

    def _drop_rarest(self, rows: Sequence[SparseRow]) -> None:
        """Of names that are equally rare the oldest go, and those of these rows stay."""
        places, names = self.vocabulary.places, {name for row in rows for name in row.entries}
        uses = self.store.arrays.names[: len(places), USES].copy()
        known = [places[name] for name in names if name in places]
        uses[known] = np.inf
        kept = min(limits.MOST_FEATURES * 3 // 4, limits.MOST_FEATURES - len(names) + len(known))
        is_kept = np.ones(len(places), np.bool_)
        is_kept[np.argsort(uses, kind="stable")[: max(len(places) - max(kept, len(known)), 0)]] = 0
        self._keep_names(is_kept)
        self.store.arrays.names[:, USES] /= 2

    def _keep_names(self, is_kept: NDArray[np.bool_]) -> None:
        self.store.keep_columns(is_kept)
        self.vocabulary = self.vocabulary.keeping(is_kept)
        self._measured, self._last_known = None, (None, [])

    def _place(self, rows: Sequence[SparseRow]) -> int:
        return self.store.place(list(map(self._known, rows)))

    def _known(self, row: SparseRow) -> list[tuple[int, float]]:
        """Return the places and values of its known names, in order, for a row of length 1."""
        last, known = self._last_known
        if row is not last:
            places, length = self.vocabulary.places, row.length
            known = sorted([(places[n], v / length) for n, v in row.entries.items() if n in places])
            self._last_known = row, known
        return known

    # Evidence

    def learn_row(
        self, row: SparseRow, label: Hashable, weight: float, id: Hashable | None
    ) -> None:
        store, window, number = self.store, self.window, self.store.rows
        self.review_classes(number, label)
        code, vote = window.codes.get(label, len(window.labels)), store.vote
        store.make_room(code)
        if store.vote is not vote:
            self._measured = None
        self._vote_on(row)
        if self.events < _ALL_SAMPLED or not self.events % _SAMPLE_EVERY:
            self._sample_pairs(code)
        self._admit([row])
        self._witness([row], window.digest(number, id))
        end, slot = self._place([row]), number % window.size
        share = loops.learn_labeled(
            *(store.arrays, store.vote, store.used, end, self._plain, code, weight),
            self._usual_weight.relative(weight),
            self.learning_rate,
            *(self._remember(slot) if number >= window.size else (-1, 0.0)),
        )
        self._is_hard[slot : slot + 1] = [share < SURE]
        window.add(number, label, id)
        store.used = end
        self.events += 1

    def _remember(self, slot: int) -> tuple[int, float]:
        """Return the place in the memory of a row that leaves the window, or -1, and its weight."""
        memory = self._memory
        if not memory.size or (len(memory.ids) == memory.size and not self._is_hard[slot]):
            return -1, 0.0
        memory.make_room()
        weight = self._usual_weight.bounded(self.store.vote.rows.item(WEIGHT, slot))
        return memory.add(self.window.ids[slot], _NO_PLACE, 0, 0), weight

    def _sample_pairs(self, code: int) -> None:
        cosines = self.store.arrays.cosines
        for similar in (True, False):
            if (slot := loops.typical_slot(self.store.vote, code, similar)) >= 0:
                exact, learned = cosines.item(EXACT, slot), cosines.item(LEARNED, slot)
                self._implied_pairs.add(exact, learned, 0.0, similar)

    def learn_pair(self, a: SparseRow, b: SparseRow, similar: bool, weight: float) -> None:
        similarities = self._similarities(a, b)
        self._judged_pairs.add(*similarities, similar)
        self._admit([a, b])
        self._witness([a, b], witnesses.LASTING)
        self._place([a, b])
        amounts = self._usual_weight.relative(weight), self.learning_rate
        loops.learn_pair(self.store.arrays, self.store.vote, similarities[EXACT], similar, *amounts)
        self.count_judged(1, similar)
        self.events += 1

    def learn_triplet(self, rows: Sequence[SparseRow], weight: float) -> None:
        anchor, near, far = rows
        for other in (near, far):
            exact, learned, _ = self._similarities(anchor, other)
            self._implied_pairs.add(exact, learned, 0.0, other is near)
        self._admit(rows)
        self._witness(rows, witnesses.LASTING)
        self._place(rows)
        self.store.arrays.step_terms[0, 1:3] = anchor.cosine(near), anchor.cosine(far)
        rate = self.learning_rate * self._usual_weight.relative(weight)
        loops.learn_triplet(self.store.arrays, self.store.vote, rate)
        self.events += 1

    # Queries

    def _measure(self, row: SparseRow) -> None:
        if self._measured is not row:
            self._measured = self._winner = None
            end = self._place([row])
            loops.measure(self.store.arrays, self.store.vote, self.store.used, end)
            self._measured = row

    def _vote_on(self, row: SparseRow) -> int:
        self._measure(row)
        if self._winner is None:
            self._winner = loops.predict(self.store.arrays, self.store.vote, self._plain)
        return self._winner

    def predict(self, row: SparseRow) -> Any:
        return self.window.labels[self._vote_on(row)] if self.window.labels else None

    def vote_shares(self, row: SparseRow) -> Floats:
        self._vote_on(row)
        return self.store.vote.terms[RESULT, : len(self.window.labels)].copy()

    def predict_baseline(self, row: SparseRow) -> Any:
        """Predict by a plain vote of the window, under the exact cosine."""
        if not (count := self.store.window_rows):
            return None
        self._measure(row)
        squares = 2 - 2 * self.store.arrays.cosines[EXACT, :count].astype(np.float64)
        slots = np.argsort(squares, kind="stable")[: self.plain_neighbors]
        codes, weights = self.store.vote.rows[:, slots]
        votes = np.bincount(codes.astype(np.int64), weights / np.sqrt(squares[slots].clip(1e-6)))
        return self.window.labels[votes.argmax()]

    def _similarities(self, a: SparseRow, b: SparseRow) -> tuple[float, float, float]:
        self._place([a, b])
        return a.cosine(b), *loops.compare(self.store.arrays, 1)

    def pair_log_odds(self, A: Sequence[SparseRow], B: Sequence[SparseRow]) -> Floats:
        similarities = np.array(list(map(self._similarities, A, B))).reshape(-1, 3)
        if self._judged_pairs.has_both_kinds():
            return self._judged_pairs.log_odds(similarities, True)
        if self._implied_pairs.has_both_kinds():
            return self._implied_pairs.log_odds(similarities, False)
        # With too little evidence, a cosine of a half is the threshold.
        exact: Floats = similarities[:, EXACT]
        return 4 * (exact - 0.5) * bool(self.events)

    def project(self, row: SparseRow, as_published: bool = False) -> Floats:
        """Return `Lx / ‖Lx‖` in double precision, over all names or those that `metric` has."""
        known = self._known(row)
        if as_published:
            is_shown = witnesses.have_recurred(self.vocabulary.witnesses[:, [p for p, _ in known]])
            known = list(compress(known, is_shown))
        columns = self.store.arrays.columns[[place for place, _ in known]]
        return _unit(np.array([value for _, value in known]) @ columns.astype(np.float64))

    def neighbors(self, rows: Sequence[SparseRow], wanted: int, memory: bool) -> list[Neighbors]:
        """Return each row's nearest under the metric. The stored rows are mapped anew for this."""
        store, ids = self.store, [*self.window.ids, *self._memory.ids * memory]
        entries = store.entries()[: len(ids)]
        used = np.unique(entries.indices)
        mapped = _unit(entries[:, used] @ store.arrays.columns[used].astype(np.float64))
        found, labels = [], [self.window.labels[code] for code in store.codes().tolist()]
        for row in rows:
            distances = np.linalg.norm(mapped - self.project(row), axis=1)
            best = np.argsort(distances, kind="stable")[:wanted].tolist()
            picked = [ids[place] for place in best], [labels[place] for place in best]
            found.append(Neighbors(*picked, distances[best].tolist()))
        return found

    def explained(self, row: SparseRow) -> str:
        """Describe a vote: its nearest rows, and the names that each shares with the point."""
        store, ids, labels = self.store, self.ids, self.window.labels
        if not ids:
            return explanation.NO_ROWS
        shares, entries, names = self.vote_shares(row), store.entries(), [*self.vocabulary.places]
        slots, codes, voters = store.slots(), store.codes(), []
        for place in np.argsort(store.vote.distances[slots], kind="stable")[: self.plain_neighbors]:
            own = entries[[place]]
            pairs = zip(map(names.__getitem__, own.indices), own.data.tolist(), strict=True)
            shared = {name: value * row.entries.get(name, 0) for name, value in pairs}
            mapped = _unit(own.data @ store.arrays.columns[own.indices].astype(np.float64))
            details = float(np.linalg.norm(mapped - self.project(row))), place < store.window_rows
            voters.append(explanation.NearRow(ids[place], labels[codes[place]], *details, shared))
        weights = None if self._plain else store.vote.weights
        return explanation.described(self.task, likeliest(labels, shares), weights, voters)

    @property
    def ids(self) -> list[Hashable]:
        """The ids of the window's rows, and then of the memory's."""
        return [*self.window.ids, *self._memory.ids]

    # Dropping rows and classes

    def forget(self, digests: Collection[int]) -> None:
        stays = np.array([id_digest(id) not in digests for id in self.ids], np.bool_)
        store, classes = self.store, len(self.window.labels)
        before, count = np.bincount(store.codes(), minlength=classes), store.window_rows
        if not stays.all():
            slots = np.arange(store.rows - count, store.rows) % self.window_size
            self._keep_rows(None if stays[:count].all() else slots[stays[slots]], stays[count:])
        self.drop_emptied_classes(digests, before, np.bincount(store.codes(), minlength=classes))
        table = self.vocabulary.witnessed()
        if len(places := witnesses.remove(table, digests)):
            held, ids = store.entries()[:, places].tocsc(), self.ids
            for place, rows in zip(places, np.split(held.indices, held.indptr[1:-1]), strict=True):
                witnesses.refill(table, place, ids, rows)
        if not table[0].all():
            self._keep_names(table[0] != 0)

    def _keep_rows(self, slots: Slots | None, stays: NDArray[np.bool_]) -> None:
        """Keep these `slots` of the window, or else all, and the marked rows of the memory."""
        store, window, memory = self.store, self.window, self._memory
        rows, count = store.rows, store.window_rows
        memory.replace_rows(np.arange(count, count + len(memory.ids), dtype=np.float64)[:, None])
        memory.keep(stays)
        if slots is not None:
            window.ids = [window.ids[slot] for slot in slots]
            window.number_offset += rows - len(slots)
            self._is_hard, rows = bytearray(self._is_hard[slot] for slot in slots), len(slots)
        places = np.r_[np.arange(count) if slots is None else slots, memory.held().rows[:, 0]]
        store.refill(store.stored().pick(places.astype(np.int64)), rows, store.vote.classes)
        self._measured = None

    def _rows_by_class(self) -> NDArray[np.int64]:
        codes = self.store.codes()[: self.store.window_rows]
        return np.bincount(codes, minlength=len(self.window.labels))

    def _keep_classes(self, is_kept: NDArray[np.bool_]) -> None:
        if not is_kept.all():
            store, codes = self.store, self.window.keep_labels(is_kept)
            recoded = store.vote.rows[LABEL, store.slots()] = codes[store.codes()]
            store.vote.counts[Count.CLASSES] = is_kept.sum()
            store.vote = store.vote._replace(classes=store.vote.classes[: len(codes)][is_kept])
            self._keep_rows(None, recoded[store.window_rows :] >= 0)

    # State

    def state(self) -> State:
        state, memory = super().state(), self._memory
        state.values.update(
            vocabulary=self.vocabulary.to_json(),
            random=[str(number) for number in self._random.state["state"].values()],
            usual_weight=self._usual_weight.to_json(),
        )
        state.arrays["is_hard"] = np.frombuffer(bytes(self._is_hard), np.uint8)
        state.arrays["witnesses"] = self.vocabulary.witnessed()
        memory.add_to(state)
        state.arrays["memory"] = np.zeros_like(state.arrays["memory"])
        self.store.add_to(state, len(self.vocabulary), len(self.window.labels))
        self._judged_pairs.add_to(state, "judged_pairs")
        self._implied_pairs.add_to(state, "implied_pairs")
        return state

    def restore(self, state: State) -> None:
        super().restore(state)
        values, count = state.values, len(self.window.ids)
        if min(typed(values["rows"], int), self.window_size) != count:
            raise ValueError("the window's parts do not match")
        self.vocabulary = Vocabulary.from_json(values["vocabulary"])
        table = self.vocabulary.witnessed()
        table[:] = matching(state.arrays, "witnesses", table)
        numbers = dict(zip(("state", "inc"), map(int, values["random"]), strict=True))
        self._random.state = self._random.state | {"state": numbers}  # type: ignore[assignment]
        self._usual_weight = UsualWeight.from_json(values["usual_weight"])
        self._is_hard = bytearray(matching(state.arrays, "is_hard", np.empty(count, np.uint8)))
        self._memory.restore(state)
        self.store.restore(state, len(self.vocabulary), len(self.window.labels), len(self.ids))
        self._judged_pairs.restore(state, "judged_pairs")
        self._implied_pairs.restore(state, "implied_pairs")


def _unit(mapped: Floats) -> Floats:
    lengths = np.linalg.norm(mapped, axis=-1, keepdims=True)
    unit: Floats = mapped / np.where(lengths > 0, lengths, 1)
    return unit
