"""The part of a dense learner that holds its rows' words, under a sparse map of their own."""

import math
from collections.abc import Collection, Hashable, Sequence
from typing import Any

import numpy as np

from streamdml.base.features import Features
from streamdml.base.metric import Metric
from streamdml.base.sparse_rows import SparseRow
from streamdml.base.storage import id_digest
from streamdml.base.storage.saved import Saved
from streamdml.base.validation.nesting import require_small_keys
from streamdml.base.words import Word, WordColumns
from streamdml.compiled.layout import Floats
from streamdml.online.distance.sparse import SparseDistance
from streamdml.online.embedding.matching import PairSample
from streamdml.online.embedding.sparse import SparseEmbedding
from streamdml.online.index.base import Index
from streamdml.online.index.sparse import SparseIndex
from streamdml.online.schema import witnesses
from streamdml.online.schema.vocabulary import Vocabulary

_RANK = 128
_MOST_WORDS = 1 << 15  # A column of ids has a new one in each row.
PAIR_FEATURES = 9  # see `distance.joint`


class Words(Saved):
    """A vocabulary, a sparse embedding, and an index with the same slots as the learner's own.

    A word of a text counts by TF-IDF: `count · (1 + log((1 + points) / (1 + points that had it)))`.
    """

    has_own_lengths = True
    saved = {
        "columns": WordColumns,
        "_points": int,
        **dict.fromkeys(("vocabulary", "index", "embedding", "judged_pairs"), Saved),
    }

    def __init__(self, like: Index, learning_rate: float, seed: int | None) -> None:
        self.columns, self._points, self.vocabulary = WordColumns(), 0, Vocabulary(_RANK)
        self.index = SparseIndex(self.vocabulary, _RANK, like.window_size, like.memory_size, False)
        self.index.take_slots_of(like)
        self.embedding = SparseEmbedding(
            self.vocabulary, self.index, learning_rate, seed, _MOST_WORDS
        )
        self.distance = SparseDistance(self.vocabulary, self.embedding, self.index)
        self.judged_pairs = PairSample(PAIR_FEATURES)
        self._last: tuple[Any, SparseRow | None] = None, None

    def split(self, point: Any, features: Features) -> tuple[Any, SparseRow]:
        """Return a point without its words, and the row of those."""
        others, counts = self.columns.split(point, features)
        if (row := self._last[1]) is None or counts != self._last[0]:
            require_small_keys([name for name in counts if type(name) is not Word], "feature name")
            weights = self.weights(counts).tolist()
            entries = {n: v * w for (n, v), w in zip(counts.items(), weights, strict=True)}
            # One that is predicted and then learned is the same object, and so is measured once.
            self._last = counts, (row := SparseRow(entries, math.hypot(*entries.values()), None))
        return others, row

    def weights(self, names: Collection[Hashable]) -> Floats:
        """Return each name's IDF, or 1 if it is not the word of a text."""
        prefixes = tuple(f"{column}:" for column in self.columns.texts)
        is_word = [isinstance(name, str) and name.startswith(prefixes) for name in names]
        uses = np.minimum(self.embedding.uses(names), self._points)
        return np.where(is_word, 1 + np.log((1 + self._points) / (1 + uses)), 1.0)

    def learn_row(
        self, row: SparseRow, code: float, weight: float, id: Hashable, *kept: Any
    ) -> None:
        self.embedding.learn_labeled(row, code, weight)
        self.index.next_id(id)
        self.index.add(row, code, weight, id, *kept)
        self.vocabulary.witness_row(row, id_digest(id))
        self._count(1)

    def learn_pair(
        self, pair: Sequence[SparseRow], features: Floats, similar: bool, weight: float
    ) -> None:
        self.judged_pairs.add(*features.tolist(), similar)
        self.embedding.learn_pairs([pair], np.array([similar]), False, np.array([weight]))
        self.vocabulary.witness_events([pair])
        self._count(2)

    def learn_triplet(self, rows: Sequence[SparseRow], weight: float) -> None:
        self.embedding.learn_triplet(rows, weight)
        self.vocabulary.witness_events([rows])
        self._count(3)

    def restart(self, metric: Metric, *, is_given: bool) -> None:
        """Carry on from the words of a metric, which is a user's `init` or an earlier one."""
        row, columns = self.vocabulary.read_metric(metric, int(not is_given))
        self.embedding.restart((row, columns / self.weights(row.entries)[:, None]))
        if is_given:
            self.vocabulary.witness_row(row, witnesses.LASTING, witnesses.MOST)
        self._count(0)

    def forget(self, digests: Collection[int]) -> None:
        self.embedding.forget(digests, self.index.forget(digests))
        self._count(0)

    def _count(self, points: int) -> None:
        self._points, self._last = self._points + points, (None, None)
