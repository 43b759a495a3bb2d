"""The distance of a sparse learner."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from itertools import compress
from typing import Any

import numpy as np

from streamdml.base import limits
from streamdml.base.metric import Metric
from streamdml.base.sparse_rows import SparseRow
from streamdml.compiled.layout import Floats, IndexArrays, Slots
from streamdml.compiled.sparse import EXACT
from streamdml.online.distance.base import Distance
from streamdml.online.embedding.sparse import SparseEmbedding
from streamdml.online.index.sparse import SparseIndex
from streamdml.online.schema import witnesses
from streamdml.online.schema.vocabulary import Vocabulary


class SparseDistance(Distance):
    """The distance between rows under `Lx / ‖Lx‖`. Its baseline is the exact cosine."""

    def __init__(
        self, vocabulary: Vocabulary, embedding: SparseEmbedding, index: SparseIndex
    ) -> None:
        self._vocabulary, self._embedding, self._index = vocabulary, embedding, index

    def metric(self, name: str, now: int) -> Metric:
        is_shown = witnesses.have_recurred(self._vocabulary.witnessed())
        names, width = list(compress(self._vocabulary.places, is_shown)), self._vocabulary.width
        units = np.array(list(map(self._vocabulary.units.of, names)))
        components: Floats = self._embedding.columns[: len(is_shown)][is_shown].T / units
        is_numbered = width is not None and width <= limits.MOST_FEATURES
        if width is not None and is_numbered:
            components, known = np.zeros((len(components), width)), components
            components[:, np.array(names, np.intp)] = known
        shown = None if is_numbered else names
        return Metric(components, feature_names=shown, sparse=True, learner=name, events=now)

    def project(self, row: SparseRow, *, as_published: bool = False) -> Floats:
        """Return `Lx / ‖Lx‖` in double precision, over all names or those that `metric` has."""
        known = self._vocabulary.known(row)
        if as_published:
            is_shown = witnesses.have_recurred(self._vocabulary.witnesses[:, [p for p, _ in known]])
            known = list(compress(known, is_shown))
        columns = self._embedding.columns[[place for place, _ in known]]
        return _unit(np.array([value for _, value in known]) @ columns.astype(np.float64))

    def transform_one(self, x: Any, now: int) -> list[float]:
        return self.project(self._vocabulary.query(x), as_published=True).tolist()  # type: ignore[no-any-return]

    def transform_many(self, X: Any, now: int) -> Floats:
        mapped = [self.project(row, as_published=True) for row in self._vocabulary.queries(X)]
        return np.reshape(mapped, (len(mapped), self._embedding.rank))

    def mapped(self, table: Any) -> Floats:
        used = np.unique(table.indices)
        return _unit(table[:, used] @ self._embedding.columns[used].astype(np.float64))

    def nearest(
        self, rows: Sequence[SparseRow], wanted: int, memory: bool
    ) -> Iterator[tuple[Slots, Floats]]:
        """The stored rows are mapped anew for this."""
        slots = self._index.slots(memory=memory)
        mapped = self.mapped(self._index.table()[slots])
        for row in rows:
            distances = np.linalg.norm(mapped - self.project(row), axis=1)
            best = np.argsort(distances, kind="stable")[
                : wanted * bool(self._vocabulary.known(row))
            ]
            yield slots[best], distances[best]

    def voters(
        self, rows: Sequence[SparseRow], wanted: int
    ) -> list[tuple[int, float, Mapping[Hashable, float]]]:
        """They are the nearest in the vote, and near by the names that they share with the row."""
        (row,), index, names = rows, self._index, [*self._vocabulary.places]
        index.locate(row)
        entries = self._vocabulary.units.applied(row).entries
        slots = index.slots()
        slots = slots[np.argsort(index.arrays.distances[slots], kind="stable")[:wanted]]
        table, gains = index.table()[slots], list[Mapping[Hashable, float]]()
        for own in (table[[place]] for place in range(len(slots))):
            pairs = zip(map(names.__getitem__, own.indices), own.data.tolist(), strict=True)
            gains.append({name: value * entries.get(name, 0) for name, value in pairs})
        distances = np.linalg.norm(self.mapped(table) - self.project(row), axis=1)
        return list(zip(slots.tolist(), distances.tolist(), gains, strict=True))

    def pair_log_odds(
        self, first: Sequence[SparseRow], second: Sequence[SparseRow], now: int
    ) -> Floats:
        embedding = self._embedding
        similarities = np.array(list(map(embedding.similarities, first, second))).reshape(-1, 3)
        if embedding.judged_pairs.has_both_kinds():
            return embedding.judged_pairs.log_odds(similarities, True)
        if embedding.implied_pairs.has_both_kinds():
            return embedding.implied_pairs.log_odds(similarities, False)
        # With too little evidence, a cosine of a half is the threshold.
        exact: Floats = similarities[:, EXACT]
        return 4 * (exact - 0.5) * bool(now)

    def baseline(self, row: SparseRow) -> tuple[IndexArrays, bool]:
        self._index.locate(row)
        squares = np.maximum(2 - 2 * self._index.entries.cosines[EXACT], np.float32(1e-6))
        return self._index.arrays._replace(distances=squares), False


def _unit(mapped: Floats) -> Floats:
    lengths = np.linalg.norm(mapped, axis=-1, keepdims=True)
    unit: Floats = mapped / np.where(lengths > 0, lengths, 1)
    return unit
