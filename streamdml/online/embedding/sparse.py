"""The embedding of sparse rows: a vector for each name, and one compiled call for each event."""

import secrets
from collections.abc import Collection, Hashable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamdml.base import limits
from streamdml.base.model.weights import UsualWeight
from streamdml.base.sparse_rows import SparseRow
from streamdml.base.storage.saved import Array, Codec, Saved
from streamdml.compiled import sparse as loops
from streamdml.compiled.layout import Floats, Singles, aligned_zeros
from streamdml.compiled.sparse import EXACT, LEARNED, USES, SparseArrays, Total
from streamdml.online.embedding.base import Embedding
from streamdml.online.embedding.matching import PairSample
from streamdml.online.index.sparse import STEP_ROWS, SparseIndex
from streamdml.online.schema import witnesses
from streamdml.online.schema.vocabulary import Vocabulary

_SAMPLE_EVERY = 4  # labelled rows, once there have been so many:
_ALL_SAMPLED = 100


def _generator(saved: Sequence[str]) -> np.random.PCG64:
    random, numbers = np.random.PCG64(0), dict(zip(("state", "inc"), map(int, saved), strict=True))
    random.state = random.state | {"state": numbers}  # type: ignore[assignment]
    return random


class SparseEmbedding(Embedding):
    """A map with a column for each name of its vocabulary, which it adds the new names to."""

    saved = {
        "columns": Array("names", "rank", dtype=np.float32, used=lambda own: own.used(own.columns)),
        "_names": Array("names", 3, used=lambda own: own.used(own._names)),
        "totals": Array(len(Total)),
        "_random": Codec(lambda random: list(map(str, random.state["state"].values())), _generator),
        "_weight": Codec(UsualWeight.to_json, UsualWeight.from_json),
        "judged_pairs": Saved,
        "implied_pairs": Saved,
    }

    def __init__(
        self,
        vocabulary: Vocabulary,
        index: SparseIndex,
        learning_rate: float,
        seed: int | None,
        most_names: int | None = None,
    ) -> None:
        self._most_names = most_names or limits.MOST_FEATURES
        self._vocabulary, self._index, self.learning_rate = vocabulary, index, learning_rate
        self.rank = index.inputs
        self.columns, self._names = np.zeros((0, self.rank), np.float32), np.zeros((0, 3))
        self.totals = np.zeros(len(Total))
        self.totals[Total.THRESHOLD] = 0.5
        self._random = np.random.PCG64(secrets.randbits(48) if seed is None else seed % 2**48)
        self._signs = np.array([-1, 1], np.float32) / np.float32(self.rank**0.5)
        self._weight = UsualWeight()
        self.judged_pairs, self.implied_pairs = PairSample(), PairSample()
        self.restored()

    def restored(self) -> None:
        self._link(self.columns, self._names, len(self.columns))

    def _link(self, columns: Singles, names: Floats, room: int) -> None:
        """Make `arrays` from these, with room for so many names."""
        self.columns = aligned_zeros((room, self.rank), np.float32)
        self.columns[: len(columns)] = columns
        self._names = np.pad(names, [(0, room - len(names)), (0, 0)])
        self.arrays = self._index.map = SparseArrays(
            self.columns,
            self._names,
            self.totals,
            np.zeros(room, np.float32),
            aligned_zeros((2 + STEP_ROWS, self.rank), np.float32),
            np.zeros((3, STEP_ROWS)),
        )

    def used(self, table: NDArray[Any]) -> NDArray[Any]:
        return table[: len(self._vocabulary)]

    @property
    def usual_weight(self) -> float:
        return self._weight.usual

    # Names

    def uses(self, names: Collection[Hashable]) -> Floats:
        """Return about how many points have had each name."""
        places, table = self._vocabulary.places, self._names
        return np.array([table.item(places[n], USES) if n in places else 0.0 for n in names])

    def _admit(self, rows: Sequence[SparseRow]) -> None:
        """Give each new name a column. At the limit, the rarest quarter of the names make room."""
        vocabulary = self._vocabulary
        self._index.drop_point()
        if not vocabulary.places and vocabulary.width is None:
            vocabulary.width = rows[0].width
        for row in rows:
            if names := vocabulary.new_names(row):
                if len(vocabulary) + len(names) > self._most_names:
                    self._drop_rarest(rows)
                start, end = len(vocabulary), len(vocabulary) + len(names)
                if end > len(self.columns):
                    self._link(self.columns[:start], self._names[:start], end + end // 2 + 64)
                self.columns[start:end] = self._random_columns(len(names))
                vocabulary.add(names)

    def _take(self, rows: Sequence[SparseRow]) -> None:
        """Make room for an event's names, and follow the sizes of their values."""
        self._admit(rows)
        for factors in filter(None, map(self._vocabulary.learn_units, rows)):
            self._index.rescale(factors)
            loops.remap(self.arrays, self._index.entries, self._index.arrays)

    def _random_columns(self, count: int) -> NDArray[Any]:
        rank = self.rank
        bits = np.unpackbits(self._random.random_raw(count * (rank // 64 + 1)).view(np.uint8))
        return self._signs.take(bits[: count * rank]).reshape(count, rank)

    def _drop_rarest(self, rows: Sequence[SparseRow]) -> None:
        """Of names that are equally rare the oldest go, and those of these rows stay."""
        places, names = self._vocabulary.places, {name for row in rows for name in row.entries}
        uses = self._names[: len(places), USES].copy()
        known = [places[name] for name in names if name in places]
        uses[known] = np.inf
        kept = min(self._most_names * 3 // 4, self._most_names - len(names) + len(known))
        is_kept = np.ones(len(places), np.bool_)
        is_kept[np.argsort(uses, kind="stable")[: max(len(places) - max(kept, len(known)), 0)]] = 0
        self._keep_names(is_kept)
        self._names[:, USES] /= 2

    def _keep_names(self, is_kept: NDArray[np.bool_]) -> None:
        places = np.flatnonzero(is_kept)
        self._index.keep_names(is_kept)
        self._index.drop_point()
        self._link(self.columns[places], self._names[places], len(is_kept))
        self._vocabulary.keep(is_kept)

    # Evidence

    def learn_labeled(self, row: SparseRow, code: float, weight: float) -> None:
        index = self._index
        index.locate(row)
        if index.number <= _ALL_SAMPLED or index.number % _SAMPLE_EVERY == 1:
            for similar in (True, False):
                if (slot := loops.typical_slot(index.arrays, code, similar)) >= 0:
                    exact, learned = index.entries.cosines[[EXACT, LEARNED], slot].tolist()
                    self.implied_pairs.add(exact, learned, 0.0, similar)
        self._take([row])
        index.place([row])
        rate = self.learning_rate * self._weight.relative(weight)
        loops.learn_labeled(self.arrays, index.entries, index.arrays, code, rate)

    def refused_pairs(self, labels: Floats, are_distances: bool) -> str | None:
        return "distances" if are_distances else None

    def learn_pairs(self, pairs: Any, labels: Floats, are_distances: bool, weights: Floats) -> None:
        index = self._index
        for pair, similar, weight in zip(pairs, map(bool, labels), weights.tolist(), strict=True):
            similarities = self.similarities(*pair)
            self.judged_pairs.add(*similarities, similar)
            self._take(pair)
            index.place(pair)
            details = (
                similarities[EXACT],
                similar,
                self._weight.relative(weight),
                self.learning_rate,
            )
            loops.learn_pair(self.arrays, index.entries, index.arrays, *details)

    def learn_triplet(self, points: Sequence[SparseRow], weight: float) -> None:
        (anchor, near, far), index = points, self._index
        for other in (near, far):
            exact, learned, _ = self.similarities(anchor, other)
            self.implied_pairs.add(exact, learned, 0.0, other is near)
        self._take(points)
        index.place(points)
        self.arrays.step_terms[0, 1:3] = self._cosine(anchor, near), self._cosine(anchor, far)
        rate = self.learning_rate * self._weight.relative(weight)
        loops.learn_triplet(self.arrays, index.entries, index.arrays, rate)

    def similarities(self, a: SparseRow, b: SparseRow) -> tuple[float, float, float]:
        self._index.place([a, b])
        return self._cosine(a, b), *loops.compare(self.arrays, self._index.entries, 1)

    def _cosine(self, *rows: SparseRow) -> float:
        return SparseRow.cosine(*map(self._vocabulary.units.applied, rows))

    # Changes from outside

    def restart(self, components: tuple[SparseRow, Floats]) -> None:
        """Carry on from the columns of a row's names. All other names start afresh."""
        (row, columns), places = components, self._vocabulary.places
        self._admit([row])
        self.columns[: len(places)] = self._random_columns(len(places))
        self.columns[[places[name] for name in row.entries]] = columns
        loops.remap(self.arrays, self._index.entries, self._index.arrays)

    def forget(self, digests: Collection[int], gone: Floats) -> None:
        """Drop the names that only these rows had."""
        table = self._vocabulary.witnessed()
        if len(places := witnesses.remove(table, digests)):
            held = self._index.table()[:, places].tocsc()
            for place, rows in zip(places, np.split(held.indices, held.indptr[1:-1]), strict=True):
                witnesses.refill(table, place, self._index.ids, rows)
        if not table[0].all():
            self._keep_names(table[0] != 0)
