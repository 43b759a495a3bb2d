"""The schema of dense rows: their features, and those that join or leave."""

import copy
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from itertools import compress
from operator import length_hint
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from streamdml.base import discovery
from streamdml.base.categories import plain
from streamdml.base.features import (
    Features,
    Point,
    has_categories,
    is_mapping,
    is_one_point,
    is_sequence,
)
from streamdml.base.metric import Metric, features_of
from streamdml.base.storage.saved import KEYS, Codec, Saved
from streamdml.base.validation import frames, size
from streamdml.base.validation.values import as_array
from streamdml.compiled.layout import Column, Floats
from streamdml.errors import InputError, brief, in_row
from streamdml.online.schema import planning
from streamdml.online.schema.admission import Admission
from streamdml.online.schema.base import Batch, Plan, Schema
from streamdml.online.schema.category_admission import CategoryAdmission
from streamdml.online.schema.planning import Known
from streamdml.online.schema.sparsity import SparsityCheck
from streamdml.online.schema.witnesses import ESTABLISHED_AFTER, LASTING, MOST, FeatureWitnesses

_NUMBERS_AT_ONCE = 1 << 17  # of a large batch, so that its copies stay in the cache
_NEARLY_ALL, _LARGEST_WEIGHT = 0.9, 3.0
_FEW_EVENTS = 30
_SURELY_NUMBERS = 1000  # whole numbers in text, after which a word is a mistake


class Map(Protocol):
    """What a schema needs of its learner's embedding."""

    components: Floats
    columns: Floats
    init: Metric | None

    def rank_for(self, width: int) -> int: ...

    def zero_categories(self, new: list[int], earlier: list[int]) -> None: ...


class DenseSchema(Schema):
    """A schema whose rows have a double for each feature. A single row is the bytes of those."""

    saved = {
        "_features": Codec(Features.to_json, Features.from_json),
        "_has_forgotten": bool,
        "_digit_columns": KEYS,
        "_sparsity": Saved,
        "admission": Saved,
        "_categories": Saved,
        "witnesses": Saved,
    }
    is_point, single = staticmethod(is_one_point), staticmethod(bytes)

    def __init__(self, map: Map, window_size: int, kinds: Mapping[Hashable, str]) -> None:
        self._kinds, self.takes_words = kinds, False
        self._digit_columns: list[Hashable] = []  # A postcode may begin so, and later have letters.
        self._were_digits: list[Hashable] = []
        self._map, self._features, self._has_forgotten = map, Features(), False
        self.admission, self._categories = Admission(window_size), CategoryAdmission()
        self.witnesses, self._sparsity = FeatureWitnesses(self._features), SparsityCheck()
        if (init := map.init) is not None and init.components.size:
            named = init.feature_names is not None
            self.set_features(
                Features(features_of(init).names, named=named, normalize=init.normalize)
            )
            self.witnesses.add(self._features.names, LASTING, MOST)
        self._link()

    def restored(self) -> None:
        self.witnesses = FeatureWitnesses(self._features, self.witnesses.table)
        self._link()

    def _link(self) -> None:
        self.row_width = self._features.width
        self.complete, self.needs_witnesses = (
            self._features.complete_bytes,
            self.witnesses.have_room,
        )

    @property
    def features(self) -> Features:
        return self._features

    def private_features(self, now: int) -> list[Hashable]:
        """Return the features that may be one row's own, which a metric leaves out."""
        return self.witnesses.private(self._map.columns[Column.COUNT], now)

    def _blank_features(self) -> set[Hashable]:
        counts, init = self._map.columns[Column.COUNT], self._map.init
        blank = {self._features.columns[place] for place in np.flatnonzero(counts == 0)}
        blank = blank.difference(features_of(init).names) if blank and init else blank
        places = self._features.positions
        return blank | {n for n in self._digit_columns if counts[places[n]] < _SURELY_NUMBERS}

    def features_with(self, table: Any) -> Features:
        """Return the features that learning from a table would leave."""
        if (features := self._features.including(table)) is not self._features:
            size.require_size(self._map.rank_for(features.width), features.width)
        return features

    # Queries

    def query(self, x: Point) -> bytes:
        return self.complete(x) or self.query_row(x).tobytes()

    def query_row(self, x: Point) -> Floats:
        if not self._features.width:
            return self.queries([x])[0]  # type: ignore[no-any-return]
        # Until its features have recurred, the rows may yet turn out to be sparse.
        is_young = self.takes_words and self._map.columns[Column.COUNT].min() < ESTABLISHED_AFTER
        try:
            return self._features.row(x, warns=not is_young)
        except InputError:
            return self._features.row(self._without_first_texts([x])[0])

    def queries(self, X: Any) -> Floats:
        if self._features.width:
            return self._features.rows(self._without_first_texts(X))
        # A model with no features yet still checks what it is asked about.
        return np.empty((len(self.features_with(X).rows(X)), 0))

    def _without_first_texts(self, table: Any) -> Any:
        """Return a query's points without any word in features that may yet turn out text."""
        if not (
            (blank := self._blank_features()) and (frames.is_frame(table) or is_sequence(table))
        ):
            return table
        return [
            {n: None if n in blank and discovery.is_word(v) else v for n, v in point.items()}
            if is_mapping(point)
            else point
            for point in (table if is_sequence(table) else frames.to_dicts(table))
        ]

    def read_metric(self, metric: Metric, now: int) -> Floats:
        """Features that are newer than the metric start at 0."""
        features, rank, names = self._features, len(self._map.components), features_of(metric).names
        is_known = np.array([name in features.positions for name in names], np.bool_)
        has_narrowed = features.named and is_known.any() and not is_known.all()
        if not has_narrowed and (not is_known.all() or min(metric.components.shape) > rank):
            raise InputError("its features or components are not this learner's")
        components = np.zeros((max(len(metric.components), rank), features.width))
        places = [features.positions[name] for name in compress(names, is_known)]
        components[: len(metric.components), places] = metric.components[:, is_known]
        return components

    # Evidence

    def read_event(self, points: Any, now: int) -> tuple[Floats, Plan | None]:
        if type(points) is not list:  # A chunklet may be any table.
            points = self._as_points(points)
            plan = planning.plan(self._known(now), [points], 1)
            return (plan.features or self._features).rows(points), plan
        rows = _complete_rows(self._features, points)
        return _read_event(self._known(now), points) if rows is None else (rows, None)

    def read_batch(self, tables: list[Any], now: int) -> Batch:
        features, tables = self._features, list(map(self._as_points, tables))
        if self._is_uniform(tables):
            plan = planning.plan(self._known(now), tables, length_hint(tables[0], 1))
            if plan.features is None or not features.width:  # Or features join between rows.
                read = (plan.features or features).rows
                return Batch([read(table, copy=len(tables) == 1) for table in tables], plan)
        return Batch(
            [frames.to_dicts(t) if frames.is_frame(t) else t for t in tables], is_read=False
        )

    def _known(self, now: int) -> Known:
        parts = self._features, self.admission, self._categories, self._blank_features()
        return Known(
            *parts,
            now,
            self._has_forgotten,
            self._map.rank_for,
            self._kinds,
            self.takes_words,
            self._sparse_features(now),
        )

    def _sparse_features(self, now: int) -> list[Hashable]:
        """Return the numbers that some rows have lacked, once the rows have come to look sparse."""
        if not (self.takes_words and self._sparsity.is_due):
            return []
        counts, places = self._map.columns[Column.COUNT], self._features.positions
        most = _NEARLY_ALL * now
        lacking = [n for n, at in places.items() if counts[at] < most and plain(n) is n]
        lacking = [name for name in lacking if name not in self._kinds]
        means = self._map.columns[Column.MEAN, [places[name] for name in lacking]]
        # Weights and counts are near 0. Readings that are far from it are missing where absent.
        return lacking if lacking and np.median(np.abs(means)) < _LARGEST_WEIGHT else []

    def points(self, table: Any) -> Any:
        """Return any table as a list of points."""
        if frames.is_frame(table):
            return discovery.points_of(table, discovery.text_columns(table))
        return table if is_sequence(table) else list(as_array(table))

    def _as_points(self, table: Any) -> Any:
        """Return a frame that has categories as a list of dicts, and any other table as it is."""
        if not (frames.is_frame(table) and self._features.named):
            return table
        texts = discovery.text_columns(table)
        has_raw = not {*self._features.encoding.raw, *self._kinds}.isdisjoint(
            frames.column_names(table)
        )
        return discovery.points_of(table, texts) if texts or has_raw else table

    def _is_uniform(self, tables: Sequence[Any]) -> bool:
        """Tell whether a batch can be planned at once, as its events all have the same names."""
        if not (features := self._features).named:
            return True
        if any(is_sequence(t) and (self._kinds or has_categories(features, t)) for t in tables):
            return False
        if not all(map(is_sequence, tables)):
            return True
        known = features.positions.keys()
        return all(not is_mapping(p) or known == set(p.keys()) for table in tables for p in table)

    def check_in_turn(self, tables: list[Any], weights: Sequence[float], now: int) -> None:
        known = self._known(now)
        features, blank = known.features, known.blank
        digits = set(self._digit_columns).intersection(blank)
        admission, categories = copy.copy(known.admission), copy.copy(known.categories)
        for place, (weight, *points) in enumerate(zip(weights, *tables, strict=True)):
            rows, plan = _complete_rows(features, points), None
            try:
                if rows is None:
                    rows, plan = _read_event(
                        Known(features, admission, categories, blank, now, *known[5:]), points
                    )
            except InputError as error:
                raise in_row(error, place, len(weights)) from None
            if weight and plan is None:
                blank = digits
            elif weight and plan is not None:
                planned = plan.features or features
                admission.record(features, planned, plan.names, now, 1)
                categories.record(planned.encoding, plan.categories)
                empty = (planned.columns[j] for j in np.flatnonzero(np.isnan(rows).all(axis=0)))
                blank = {name for name in empty if name in blank or name not in features.positions}
                features, digits = planned, {*digits, *plan.digits} & planned.positions.keys()
                blank |= digits
            now += bool(weight)

    def comparable(self, pairs: Floats) -> Floats:
        """A value that one point lacks becomes the other's, and so makes no difference."""
        is_missing = np.isnan(pairs)
        return np.where(is_missing, pairs[:, ::-1], pairs) if is_missing.any() else pairs

    def paired(
        self, first: Floats, second: Floats, used: NDArray[np.intp]
    ) -> Iterator[tuple[Any, Any, int]]:
        most = _NUMBERS_AT_ONCE // (2 * first.shape[1] + 1) + 1
        for start in range(0, len(used), most):
            places = (
                used[start : start + most] if len(used) < len(first) else slice(start, start + most)
            )
            pairs = np.stack([first[places], second[places]], axis=1)
            yield places, pairs, pairs.nbytes

    # Changes

    def settle(self, now: int) -> None:
        self.admission.settle(now)

    def set_features(self, features: Features) -> None:
        self._features, self.witnesses = features, self.witnesses.following(features)
        self._were_digits = [n for n in self._digit_columns if n not in features.positions]
        self._digit_columns = [name for name in self._digit_columns if name in features.positions]
        self._link()

    def record(self, old: Features, plan: Plan, now: int, events: int, witness: int) -> list[str]:
        features = self._features
        first = self.admission.record(old, features, plan.names, now, events, witness)
        if features is not old:
            self._digit_columns += [
                n for n in dict.fromkeys(plan.digits) if n in features.positions
            ]
            for known in features.encoding.columns.values():
                earlier = [features.positions[n] for n in known.values() if n in old.positions]
                new = [features.positions[n] for n in known.values() if n not in old.positions]
                if earlier and new:
                    self._map.zero_categories(new, earlier)
            first |= self._categories.first_witnesses(features.encoding, plan.categories)
            for name, digest in first.items():
                self.witnesses.add([name], digest)
        suspects = self._categories.record(features.encoding, plan.categories, witness)
        if self.takes_words:  # A crowded column's next value will make it one of words.
            unusable = {name.column for name in plan.categories if not discovery.is_usable(name)}
            suspects = [each for each in suspects if each in unusable]
        remarks = list(map(discovery.many_values_warning, suspects))
        raw = {*features.encoding.columns, *(plan.words.texts if plan.words else ())}
        remarks += [
            f"feature {brief(name)} had only whole numbers, and now a word, so it is read as "
            "categories. If they are amounts, give it the kind 'number'"
            for name in self._were_digits
            if name in raw and now > _FEW_EVENTS
        ]
        self._were_digits = []
        if not now:
            remarks += discovery.misspelt(
                self._kinds, {*features.names, *features.encoding.raw, *raw}
            )
        if plan.words is not None and plan.words.rest:
            self._sparsity = SparsityCheck()
        is_sparse = self._sparsity.remarks(features, plan.names, self._map.columns)
        return remarks if self.takes_words else remarks + is_sparse

    def witness_row(self, row: bytes, digest: int) -> None:
        self.witnesses.add_rows(np.frombuffer(row), digest)
        self.needs_witnesses = self.witnesses.have_room

    def witness_events(self, events: Any) -> None:
        self.witnesses.add_rows(np.asarray(events), LASTING)
        self.needs_witnesses = self.witnesses.have_room

    def forget(
        self, digests: Collection[int], ids: Sequence[Hashable], held: Floats, now: int
    ) -> Features | None:
        counts, provisional = self._map.columns[Column.COUNT], self.admission.provisional(now)
        lost = set(self.witnesses.forget(digests, counts, now, provisional, [(ids, held)]))
        self.admission.forget(digests, lost)
        self._categories.forget(digests)
        self._has_forgotten = True
        self._link()
        return self._features.without(lost) if lost else None


def _complete_rows(features: Features, points: Sequence[Point]) -> Floats | None:
    rows = [features.complete_row(point) for point in points]
    return None if not rows or any(row is None for row in rows) else np.array(rows)


def _read_event(known: Known, points: Sequence[Point]) -> tuple[Floats, Plan]:
    plan = planning.plan(known, [points], 1)
    features = plan.features or known.features
    points = [plan.words.split(point, features)[0] for point in points] if plan.words else points
    return np.array([features.row(point, warns=False) for point in points]), plan
