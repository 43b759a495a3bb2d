"""The distance of a learner that has words: `√(dense² + (scale · words)²)`."""

import re
from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from streamdml.base.metric import Metric, with_words
from streamdml.compiled.layout import Floats, IndexArrays, Slots
from streamdml.online.distance.base import Distance
from streamdml.online.distance.dense import DenseDistance
from streamdml.online.embedding.calibration import most_log_odds
from streamdml.online.head.base import Head
from streamdml.online.index.dense import JointRow
from streamdml.online.schema.dense import DenseSchema
from streamdml.online.words import Words

_LARGEST_RATIO = 100.0  # of the two parts' usual squared distances
_SUREST = 5.0  # log-odds from the numbers and categories
_GRAM, _LONG_CODE = 3, 8  # characters
_PUNCTUATION = re.compile(r"[^\w\s]")


class JointDistance(Distance):
    """Each part's share of a usual distance is its share of the learned vote."""

    def __init__(self, schema: DenseSchema, dense: DenseDistance, words: Words, head: Head) -> None:
        self._schema, self._dense, self._words, self._head = schema, dense, words, head

    def _ratio(self) -> float:
        dense, words = (max(say, 1e-3) for say in self._head.says())
        return min(max(words / dense, 1 / _LARGEST_RATIO), _LARGEST_RATIO)

    def _scale(self) -> float:
        return float(np.sqrt(self._ratio() * self._dense.variance())) or 1.0

    def metric(self, name: str, now: int) -> Metric:
        words = self._words
        sparse = words.distance.metric(name, now)
        names = sparse.feature_names or []
        sparse = Metric(sparse.components * words.weights(names), None, names, sparse=True)
        return with_words(self._dense.metric(name, now), words.columns, sparse, self._scale())

    def transform_one(self, x: Any, now: int) -> list[float]:
        others, row = self._words.split(x, self._schema.features)
        mapped = self._scale() * self._words.distance.project(row, as_published=True)
        return [*self._dense.transform_one(others, now), *mapped.tolist()]

    def transform_many(self, X: Any, now: int) -> Floats:
        mapped = [self.transform_one(x, now) for x in self._schema.points(X)]
        return np.reshape(mapped, (len(mapped), len(self.transform_one({}, now))))

    def nearest(
        self, rows: Sequence[JointRow], wanted: int, memory: bool
    ) -> Iterator[tuple[Slots, Floats]]:
        words, scale = self._words, self._scale()
        slots = words.index.slots(memory=memory)
        mapped = words.distance.mapped(words.index.table()[slots])
        for row in rows:
            by_words = scale * np.linalg.norm(mapped - words.distance.project(row.words), axis=1)
            distances = np.hypot(self._dense.to_slots(np.frombuffer(row.dense), slots), by_words)
            is_known = (
                words.vocabulary.known(row.words) or np.isfinite(np.frombuffer(row.dense)).any()
            )
            best = np.argsort(distances, kind="stable")[: wanted * bool(is_known)]
            yield slots[best], distances[best]

    def voters(
        self, rows: Sequence[JointRow], wanted: int
    ) -> list[tuple[int, float, Mapping[Hashable, float]]]:
        """They are those of the part that has more say."""
        if self._ratio() > 1 or not rows[0].dense:
            return self._words.distance.voters([rows[0].words], wanted)
        return self._dense.voters(np.frombuffer(rows[0].dense)[None], wanted)

    def baseline(self, row: JointRow) -> tuple[IndexArrays, bool]:
        if self._ratio() > 1 or not row.dense:
            return self._words.distance.baseline(row.words)
        return self._dense.baseline(row.dense)[0], False

    # Pairs

    def pair_features(self, a: JointRow, b: JointRow, now: int) -> Floats:
        """Return the similarities of two records, over the texts that both have."""
        dense = self._dense.pair_log_odds(
            np.frombuffer(a.dense)[None], np.frombuffer(b.dense)[None], now
        )
        shared = [pair for pair in zip(a.texts, b.texts, strict=True) if all(pair)]
        grams = [[_grams(text) for text in pair] for pair in shared]
        by_column = [_cosine(*pair) for pair in grams] or [0.0]
        codes = [
            _grams(" ".join(w for text in x.texts for w in text.split() if _has_digit(w)))
            for x in (a, b)
        ]
        overlap = (codes[0] & codes[1]).total() / max(min(each.total() for each in codes), 1)
        own = max(by_column), np.mean(by_column), _cosine(*codes), overlap, _shared_code(a, b)
        similarities = self._words.embedding.similarities(a.words, b.words)
        return np.array([*similarities, *own, dense.clip(-_SUREST, _SUREST).item() / _SUREST])

    def pair_log_odds(
        self, first: Sequence[JointRow], second: Sequence[JointRow], now: int
    ) -> Floats:
        pairs, judged = list(zip(first, second, strict=True)), self._words.judged_pairs
        features = np.array([self.pair_features(*pair, now) for pair in pairs]).reshape(
            len(pairs), -1 if pairs else judged.width
        )
        has_words = np.array([bool(a.words.length and b.words.length) for a, b in pairs], np.bool_)
        if judged.has_both_kinds():
            odds = judged.log_odds(features, True)
        else:
            one, other = ([row.words for row in side] for side in (first, second))
            odds = self._words.distance.pair_log_odds(one, other, now) + _SUREST * features[:, -1]
        for at in np.flatnonzero(~has_words):  # The texts that it lacks count as half of a record.
            share = self._dense.compared_share(*(np.frombuffer(x.dense)[None] for x in pairs[at]))
            odds[at] = min(_SUREST * features[at, -1], most_log_odds(share / 2).item())
        return odds


_has_digit = re.compile(r"\d").search


def _grams(text: str) -> Counter[str]:
    """Return a text's runs of three characters, within words and without punctuation."""
    words = (f" {word} " for word in _PUNCTUATION.sub("", text).split())
    return Counter({word[at : at + _GRAM] for word in words for at in range(len(word) - 2)})


def _cosine(a: Counter[str], b: Counter[str]) -> float:
    return float(len(a.keys() & b.keys()) / max(len(a) * len(b), 1) ** 0.5)


def _shared_code(a: JointRow, b: JointRow) -> float:
    """Return how long the longest code is that both records spell, from 0 to 1."""
    one, other = (_PUNCTUATION.sub("", " ".join(x.texts)).split() for x in (a, b))
    lengths = (
        len(word)
        for words, joined in ((one, "".join(other)), (other, "".join(one)))
        for word in words
        if _has_digit(word) and word in joined
    )
    return min(max(lengths, default=0) / _LONG_CODE, 1) ** 2
