"""A learner's core: its map, its window, and how they start, grow, answer and are saved."""

import abc
from collections.abc import Collection, Hashable, Mapping, Sequence
from itertools import compress
from typing import Any, ClassVar, cast

import numpy as np
from numpy.typing import NDArray

from streamdml.base import discovery
from streamdml.base.categories import Indicator
from streamdml.base.features import Features
from streamdml.base.linalg import lengths
from streamdml.base.metric import Metric, features_of, require_metric
from streamdml.base.storage import State, id_digest, matching
from streamdml.base.validation import size
from streamdml.compiled import baseline, mapping
from streamdml.compiled import window as search
from streamdml.compiled.layout import (
    Arrays,
    Column,
    Floats,
    Form,
    Scalar,
    Vote,
    is_single,
    stored_rows,
)
from streamdml.compiled.waiting import in_parallel
from streamdml.errors import InputError
from streamdml.online import space
from streamdml.online.admission import Admission, Names
from streamdml.online.base_core import PLAIN_NEIGHBORS, BaseCore
from streamdml.online.category_admission import CategoryAdmission
from streamdml.online.chunklets import OpenChunklets
from streamdml.online.memory import Memory, all_held
from streamdml.online.neighbors import nearest_rows
from streamdml.online.sparsity import SparsityCheck
from streamdml.online.voting import Voting
from streamdml.online.window import Neighbors
from streamdml.online.witnesses import LASTING, MOST, FeatureWitnesses

_ROWS = int(Scalar.ROWS)
# The window is in single precision, and RCA's lags a little, so more rows are measured exactly.
_SPARE_NEIGHBORS = 8
_NUMBERS_AT_ONCE = 1 << 16


class Core(BaseCore):
    """A map over some features, a window of labelled rows under it, and a rule that moves it.

    It takes rows that have been checked, in the order of `features.columns`. A single row comes as
    the bytes of its doubles. Its options are its constructor's arguments, kept as attributes.
    """

    takes_triplets: ClassVar[bool] = False
    takes_chunklets: ClassVar[bool] = False
    is_averaged: ClassVar[bool] = False  # whether it adopts a group's mean map
    form: ClassVar[Form] = Form.SINGLE
    learning_rate_scale = 1.0  # Steps that are averaged with others' are made longer.
    last_points: OpenChunklets | None = None  # of named chunklets, if it pairs new points with them

    def __init__(
        self,
        n_neighbors: int | str,
        window_size: int,
        n_components: int | None,
        init: Metric | None,
        seed: int | None,
        memory_size: int | None = None,
    ) -> None:
        require_metric(init)
        super().__init__(n_neighbors, window_size, n_components, init, seed, memory_size)
        self._scaled: baseline.Scaled | None = None
        self.features = Features()
        self.admission = Admission(self.window_size)
        self.category_admission = CategoryAdmission({}, set())
        self.witnesses = FeatureWitnesses(self.features)
        self._sparsity = SparsityCheck()
        self.arrays = space.allocate()
        self.arrays.scalars[[Scalar.SEED, Scalar.FORM]] = self.drawn_seed(), self.form
        if init is not None and init.components.size:
            self._start_from(init)
        self.voting: Voting | None = None  # None for a plain vote of the window alone
        self._configure_voting()

    def _configure_voting(self) -> None:
        plain, size = self.vote_options()
        self.plain_neighbors = plain or PLAIN_NEIGHBORS
        if plain and not size:
            self.voting = None
        elif self.voting is None:
            self.voting = Voting(self, plain, size)
        else:
            self.voting.configure(plain, size)

    @property
    def metric(self) -> Metric:
        """The distance learned so far, as a snapshot that later learning never changes."""
        arrays, features = self.arrays, self.features
        scales = np.where(space.varied(arrays), np.sqrt(arrays.columns[Column.MOVE_VARIANCE]), 0)
        if self.init is not None and self.init.feature_scales is not None and not self.events:
            scales = self.init.feature_scales
        center = features.published_center(arrays.columns[Column.CENTER, features.order])
        private = set(self.private_features())
        is_shown = np.array([name not in private for name in features.names], np.bool_)
        return Metric(
            self.components[:, features.order[is_shown]],
            center[is_shown],
            compress(features.names, is_shown) if features.named else None,
            feature_scales=scales[features.order[is_shown]],
            normalize=features.normalize,
            learner=self.name,
            events=self.events,
        )

    def private_features(self) -> list[Hashable]:
        """Return the features that may be one row's own, which its metric leaves out."""
        return self.witnesses.private(self.baseline_arrays.columns[Column.COUNT], self.events)

    def as_published(self, rows: Floats) -> Floats:
        """Take from some rows the values of the features that its metric leaves out."""
        if self.witnesses.have_room:
            rows[..., [self.features.positions[name] for name in self.private_features()]] = np.nan
        return rows

    @property
    def components(self) -> Floats:
        """L as users get it, with its columns in the order of the rows."""
        return self.arrays.components

    @property
    def searched_components(self) -> Floats:
        """L as votes use it, which may leave out a correction that is slow to make."""
        return self.components

    @property
    def memories(self) -> list[Memory]:
        return [self.window] if self.voting is None else [self.window, self.voting.memory]

    def apply_map(self, offsets: Floats) -> Floats:
        """Multiply a vector, or columns, by L."""
        return self.arrays.components @ offsets

    @property
    def members(self) -> Mapping[str, "Core"]:
        """The cores that have a map of their own, by name."""
        return {"served": self}

    @property
    def baseline_arrays(self) -> Arrays:
        """The arrays whose statistics of the features cover all evidence."""
        return self.arrays

    # Evidence

    def learn_row(self, row: bytes, label: Hashable, weight: float, id: Hashable | None) -> None:
        """Count a labelled row, put it in the window, and learn from it."""
        window, number = self.window, int(self.arrays.scalars.item(_ROWS))
        if number < window.size and number == len(self.arrays.raw):
            self.make_room(min(2 * number + 64, window.size))
            self.rows_changed()
        if number + window.number_offset >= window.review_at or label not in window.codes:
            weight = self.task.review(self, number, label, weight)
        if self.voting is not None and number:
            self.voting.learn(self, number, row, label, weight)
        elif self.voting is not None:  # The step's loop can compile while the vote's do.
            with in_parallel([f"labels:{self.name}", f"vote:{self.name}"]):
                self.voting.learn(self, number, row, label, weight)
        self.events += 1
        if self.witnesses.have_room:
            self.witnesses.add_rows(np.frombuffer(row), window.digest(number, id))
        if self.learn_labeled(row, window.add(number, label, id), weight):
            self.refresh()

    def next_digest(self, id: Hashable | None) -> int:
        """Return the digest of the next labelled row's id."""
        return self.window.digest(int(self.arrays.scalars.item(_ROWS)), id)

    def take_pairs(
        self, pairs: Floats, verdicts: Floats, are_distances: bool, weights: Floats
    ) -> None:
        """Learn from pairs, and count them as events. The next two do the same for their kinds."""
        self.learn_pairs(pairs, verdicts, are_distances, weights)
        self.witnesses.add_rows(pairs, LASTING)
        self.events += len(pairs)
        if not are_distances:
            self.count_judged(len(pairs), int(np.count_nonzero(verdicts)))
        self.map_changed()

    def take_triplet(self, points: Floats, weight: float) -> None:
        self.learn_triplet(points, weight)
        self.witnesses.add_rows(points, LASTING)
        self.events += 1
        self.map_changed()

    def take_chunklet(
        self, rows: Floats, weight: float, group: Hashable | None, others: list[Hashable]
    ) -> None:
        self.learn_chunklet(rows, weight, group, others)
        self.witnesses.add_rows(rows, LASTING)
        self.events += 1
        self.map_changed()

    def map_changed(self) -> None:
        if self.voting is not None:
            self.voting.map_changed()

    def rows_changed(self) -> None:
        if self.voting is not None:
            self.voting.rows_changed()

    def features_changed(self) -> None:
        self.witnesses = self.witnesses.following(self.features)
        if self.voting is not None:
            self.voting.follow_features(self)

    @abc.abstractmethod
    def learn_labeled(self, row: bytes, code: Any, weight: float) -> bool:
        """Store a row and learn from it. Tell whether a refresh is due."""

    def check_pairs(self, verdicts: Floats, are_distances: bool) -> None:
        """Refuse pairs of a kind that it cannot learn from."""
        self.refuse("pairs")

    def learn_pairs(
        self, pairs: Floats, verdicts: Floats, are_distances: bool, weights: Floats
    ) -> None:
        """Learn from (n, 2, d) `pairs` that `check_pairs` has let through."""
        self.refuse("pairs")

    def learn_triplet(self, points: Floats, weight: float) -> None:
        """Learn from an anchor, a near point and a far one."""
        self.refuse("triplets")

    def learn_chunklet(
        self, rows: Floats, weight: float, group: Hashable | None, others: list[Hashable]
    ) -> None:
        """Learn from rows of one `group`, which differs from the `others`."""
        self.refuse("chunklets")

    @abc.abstractmethod
    def refresh(self) -> None:
        """Do the work that is too slow for every update, and schedule the next time."""

    # Queries

    def vote_on_rows(self, rows: Floats, with_shares: bool) -> tuple[list[Any], Floats]:
        """Return each row's label and, if wanted, each label's share of its votes."""
        labels = self.window.labels
        winners = np.zeros(len(rows), np.int64)
        shares = np.zeros((len(rows), len(labels) if with_shares else 0))
        if not labels:
            return [None] * len(rows), shares
        step = _NUMBERS_AT_ONCE // (len(labels) + rows.shape[1]) + 1
        for start in range(0, len(rows), step):
            part = slice(start, start + step)
            packed, own = rows[part].tobytes(), winners[part]
            if self.voting is None:
                search.vote_on_rows(self.arrays, packed, self.plain_neighbors, own, shares[part])
            else:
                chances = self.voting.probabilities(self, packed, len(own))
                own[:], shares[part] = chances.argmax(axis=1), chances[:, : shares.shape[1]]
        return [labels[code] for code in winners.tolist()], shares

    def predict_baseline(self, row: bytes) -> Any:
        """Predict by standardised Euclidean distance over the same window.

        Call it before predicting, as it overwrites the cached distances that learning reuses.
        """
        scaled, shape = self._scaled, (len(self.baseline_arrays.mapped), self.features.width)
        if scaled is None or scaled.tiles.shape[:2] != shape:
            scaled = self._scaled = baseline.Scaled.blank(*shape)
        return self.task.predict_baseline(self, scaled, row)

    def vote_shares(self, row: bytes) -> Floats:
        if self.voting is not None:
            return self.voting.probabilities(self, row, 1)[0]  # type: ignore[no-any-return]
        shares = np.zeros(len(self.window.labels))
        search.vote_shares(self.arrays, row, self.plain_neighbors, shares)
        return shares

    def neighbors(self, row: Floats, wanted: int) -> Neighbors:
        arrays, window = self.arrays, self.window
        if not stored_rows(arrays):
            return Neighbors([], [], [])
        slots = np.zeros(min(2 * wanted + _SPARE_NEIGHBORS, stored_rows(arrays)), np.int64)
        search.neighbors(arrays, row.tobytes(), slots)
        distances = self.distances(arrays.raw[slots], row)
        best = np.argsort(distances, kind="stable")[:wanted]
        return Neighbors(
            [window.ids[slot] for slot in slots[best]],
            window.decoded(arrays.votes[Vote.LABEL, slots[best]]),
            distances[best].tolist(),
        )

    def neighbors_of_rows(self, rows: Floats, wanted: int, memory: bool) -> list[Neighbors]:
        held = all_held(self.memories if memory else [self.window], self.arrays)
        if not held.ids:
            return [Neighbors([], [], []) for _ in rows]
        labels = self.window.decoded(held.codes)
        stored, points = (space.centered(self.arrays, each) for each in (held.rows, rows))
        return [
            Neighbors(
                [held.ids[p] for p in places], [labels[p] for p in places], distances.tolist()
            )
            for places, distances in nearest_rows(self.apply_map, stored, points, wanted)
        ]

    def distances(self, rows: Floats, origin: Floats) -> Floats:
        """Return the distance to each of `rows` from `origin`, or from its own row of that."""
        differences = space.centered(self.arrays, rows) - space.centered(self.arrays, origin)
        return lengths(self.apply_map(differences.T))

    def center_shift(self) -> Floats | None:
        """Return what takes a mapped row to where `metric` maps it, if their centres differ."""
        if not self.features.encoding.columns:
            return None
        center, order = self.arrays.columns[Column.CENTER], self.features.order
        offsets = np.zeros(len(center))
        offsets[order] = center[order] - self.features.published_center(center[order])
        offsets[[self.features.positions[name] for name in self.private_features()]] = 0
        return self.apply_map(offsets) if offsets.any() else None

    def project(self, row: Floats) -> Floats:
        """Return `L(row - center)`."""
        mapped = np.empty(len(self.arrays.components))
        mapping.project(self.arrays, row, mapped)
        return mapped

    # Changes from outside

    def restart(self, components: Floats) -> None:
        """Carry on from another map of the same shape. The window stays."""
        space.replace_map(self.arrays, components)
        self.arrays.distance_stats[:] = 0
        space.remap(self.arrays)

    def replace_map(self, components: Floats) -> None:
        """Carry on from a map that is close to its own. The caller must remap the window."""
        space.replace_map(self.arrays, components)
        self.arrays.subspace_gradient[:] = 0  # It was taken with respect to the old L.

    def reset(self, metric: Metric) -> None:
        """Carry on from one of this learner's earlier metrics. Newer features start at 0."""
        features, own = self.features, self.arrays.components
        names = features_of(metric).names
        is_known = np.array([name in features.positions for name in names], np.bool_)
        has_narrowed = features.named and is_known.any() and not is_known.all()
        if not has_narrowed and (not is_known.all() or min(metric.components.shape) > len(own)):
            raise InputError("its features or components are not this learner's")
        components = np.zeros((max(len(metric.components), len(own)), features.width))
        places = [features.positions[name] for name in compress(names, is_known)]
        components[: len(metric.components), places] = metric.components[:, is_known]
        self.restart(space.reduced(components, self.arrays.columns[Column.SCALE], own))
        self.map_changed()

    def take_over(self) -> None:
        """Carry on from the arrays of another kind of core, which it has just been given."""

    def discount(self, events: int) -> None:
        """Cap the weight of what was learned at this many events, so that it adapts sooner."""

    def rank_for(self, width: int) -> int:
        """Return the number of components that it has with this many features."""
        if self.n_components is not None:
            return min(self.n_components, width)
        if self.init is not None and len(self.init.components) < len(self.init.center):
            return len(self.init.components)
        return width

    # Dropping rows and classes

    def forget(self, digests: Collection[int]) -> None:
        """Remove the rows whose ids have these digests. Peer rows have no ids, so they all go."""
        arrays, window, before = self.arrays, self.window, self._all_rows_by_class()
        slots = space.oldest_first(arrays)
        ids = [window.ids[slot] for slot in slots]
        stays = np.array([id is not None and id_digest(id) not in digests for id in ids], np.bool_)
        if self.voting is not None:
            self.voting.forget(digests)
        if not stays.all():
            rows, gone = arrays.raw[slots[stays]], arrays.raw[slots[~stays]]
            window.ids = list(compress(ids, stays))
            window.number_offset += int(arrays.scalars[Scalar.ROWS]) - len(rows)
            for member in self.members.values():
                member.keep_rows(slots[stays], rows, gone)
            self._scaled = None
            if self.voting is not None:
                self.voting.keep_window_slots(self, slots[stays])
        self.drop_emptied_classes(digests, before, self._all_rows_by_class())
        held = [memory.held(self.arrays)[:2] for memory in self.memories]
        counts, events = self.baseline_arrays.columns[Column.COUNT], self.events
        provisional = self.admission.provisional(events)
        lost = set(self.witnesses.forget(digests, counts, events, provisional, held))
        self._drop_features(lost)
        self.admission.forget(digests, lost)
        self.category_admission.forget(digests)

    def keep_rows(self, slots: NDArray[np.int64], rows: Floats, gone: Floats) -> None:
        """Do its own map's part of `forget`."""
        space.keep_rows(self.arrays, slots, rows, gone)

    def recode(self, codes: NDArray[np.int64]) -> None:
        """Give each class the new code at its old one's place. With -1 it is dropped."""
        labels = self.arrays.votes[Vote.LABEL, : stored_rows(self.arrays)]
        labels[:] = codes[labels.astype(np.int64)]

    def _rows_by_class(self) -> NDArray[np.int64]:
        return self.window.class_counts(self.arrays.votes[Vote.LABEL, : stored_rows(self.arrays)])

    def _all_rows_by_class(self) -> NDArray[np.int64]:
        codes = np.concatenate([memory.held(self.arrays).codes for memory in self.memories])
        return self.window.class_counts(codes)

    def _keep_classes(self, is_kept: NDArray[np.bool_]) -> None:
        if not is_kept.all():
            codes = self.window.keep_labels(is_kept)
            self.recode(codes)
            if self.voting is not None:
                self.voting.recode(codes)

    # Adding and dropping features

    def _start_from(self, init: Metric) -> None:
        components, names = init.components, init.feature_names
        width = components.shape[1]
        rank = self.rank_for(width)
        size.require_size(rank, width)
        if len(components) > rank:  # Keep the directions that count most.
            scales = 1.0 if init.feature_scales is None else init.feature_scales
            outputs = np.linalg.svd(components * scales, full_matrices=False).U
            components = outputs[:, :rank].T @ components
        self.features = Features(
            features_of(init).names,
            named=names is not None,
            normalize=init.normalize,
        )
        self.witnesses = FeatureWitnesses(self.features)
        self.witnesses.add(self.features.names, LASTING, MOST)
        self.arrays = space.enlarged(self.arrays, rank, width, 0)
        self.arrays.components[: len(components)] = components
        self.arrays.columns[Column.CENTER] = init.center
        self.arrays.scalars[Scalar.TARGET_NORM] = 0

    def blank_features(self) -> set[Hashable]:
        """Return the features whose values have all been missing, so that they may yet be text."""
        counts, columns = self.baseline_arrays.columns[Column.COUNT], self.features.columns
        blank = {columns[place] for place in np.flatnonzero(counts == 0)}
        return blank.difference(features_of(self.init).names) if blank and self.init else blank

    def admit(
        self,
        changed: Features | None,
        names: Names,
        categories: Sequence[Indicator],
        events: int,
        witness: int,
    ) -> list[str]:
        """Count `events` with these names, and take on the features that they leave, if changed.

        Return what the user should be warned of.
        """
        old = self.features
        features = old if changed is None else changed
        first = self.admission.record(old, features, names, self.events, events, witness)
        if features is not old:
            self._drop_features(old.positions.keys() - features.positions.keys())
            self.adopt_features(features)
            self._zero_new_categories(old)
            first |= self.category_admission.first_witnesses(features.encoding, categories)
            for name, digest in first.items():
                self.witnesses.add([name], digest)
        suspects = self.category_admission.record(features.encoding, categories, witness)
        remarks = list(map(discovery.many_values_warning, suspects))
        return remarks + self._sparsity.remarks(features, names, self.baseline_arrays.columns)

    def _drop_features(self, names: Collection[Hashable]) -> None:
        if names:
            is_kept = np.array([name not in names for name in self.features.columns], np.bool_)
            self.narrow(self.features.without(names), is_kept)
            self.features_changed()

    def _zero_new_categories(self, old: Features) -> None:
        """Give a new category the value 0 wherever its column had another one."""
        places = self.features.positions
        for known in self.features.encoding.columns.values():
            earlier = [places[name] for name in known.values() if name in old.positions]
            new = [places[name] for name in known.values() if name not in old.positions]
            if not (earlier and new):
                continue
            tables = [member.arrays.raw for member in self.members.values()]
            for rows in tables + [memory.held(self.arrays).rows for memory in self.memories[1:]]:
                rows[:, new] = 0 * rows[:, earlier[:1]]  # A missing value stays one.
            for member in self.members.values():
                columns = member.arrays.columns
                columns[Column.COUNT, new] = count = columns[Column.COUNT, earlier].max()
                columns[Column.MOVES, new] = min(count, 1)
            self.rows_changed()

    def narrow(self, features: Features, is_kept: NDArray[np.bool_]) -> None:
        """Keep only these `features`, which are the marked columns."""
        self.features = features
        self.arrays = space.narrowed(self.arrays, self.rank_for(features.width), is_kept)
        space.remap(self.arrays)

    def adopt_features(self, features: Features) -> None:
        """Make room for new features. Every check on the evidence must come before this."""
        if features is not self.features:
            self.widen(features.width)
            self.features = features
            self.features_changed()

    def widen(self, width: int) -> None:
        self.arrays = space.widened(self.arrays, self.rank_for(width), width)

    def features_with(self, *tables: Any) -> Features:
        """Return the features that learning from `tables` would leave. This changes nothing."""
        features = self.features
        for table in tables:
            features = features.including(table)
        if features is not self.features:
            size.require_size(self.rank_for(features.width), features.width)
        return features

    def make_room(self, rows: int) -> None:
        """Let the window hold this many rows."""
        rank, width = self.arrays.components.shape
        self.arrays = space.enlarged(self.arrays, rank, width, rows)
        if is_single(self.arrays) and not stored_rows(self.arrays):
            space.remap(self.arrays)  # With no window, the map was kept in doubles alone.

    # State

    def state(self) -> State:
        state = super().state()
        state.values.update(
            {
                "features": self.features.to_json(),
                "admission": self.admission.to_json(self.events),
                "categories": self.category_admission.to_json(),
            }
        )
        state.arrays.update(space.stored(self.arrays), witnesses=self.witnesses.table)
        if self.voting is not None:
            self.voting.add_to(state, len(self.window.labels))
        return state

    def restore(self, state: State) -> None:
        super().restore(state)
        (values, saved), window = state, self.window
        self.features = Features.from_json(values["features"])
        table = matching(saved, "witnesses", FeatureWitnesses(self.features).table)
        self.witnesses = FeatureWitnesses(self.features, table.copy())
        self.admission = Admission.from_json(values["admission"], self.window_size, self.events)
        self.category_admission = CategoryAdmission.from_json(values["categories"])
        width, capacity = self.features.width, len(saved["raw"])
        arrays = self.arrays = space.restored(saved, self.rank_for(width), width, self.form)
        rows = arrays.scalars[Scalar.ROWS]
        codes = arrays.votes[Vote.LABEL, : stored_rows(arrays)]
        if not (
            0 <= min(rows, window.size) <= len(window.ids) <= capacity <= window.size
            and window.are_codes(codes)
        ):
            raise ValueError("the window's parts do not match")
        if self.voting is not None:
            self.voting = None
            self._configure_voting()
            cast(Voting, self.voting).restore(self, state)
