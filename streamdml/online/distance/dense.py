"""The distance of a dense learner."""

from collections.abc import Hashable, Iterator, Mapping
from itertools import compress
from typing import Any

import numpy as np

from streamdml.base.linalg import lengths
from streamdml.base.metric import Metric
from streamdml.compiled import index as loops
from streamdml.compiled.layout import Column, Floats, IndexArrays, Slots
from streamdml.online.distance.base import Distance
from streamdml.online.embedding import calibration
from streamdml.online.embedding.dense import DenseEmbedding
from streamdml.online.index.dense import DiagonalView, View
from streamdml.online.schema.dense import DenseSchema

_SPARE_NEIGHBORS = 8  # The index is in single precision, so more rows are measured exactly.
_NUMBERS_AT_ONCE = 1 << 20


class DenseDistance(Distance):
    """The distance under the map that an embedding publishes."""

    def __init__(self, schema: DenseSchema, embedding: DenseEmbedding) -> None:
        self._schema, self._embedding, self._index = schema, embedding, embedding.index
        self._current, self._standardized = View(memory=True), DiagonalView(memory=True)

    def components(self) -> Floats:
        """Return L, with its columns in the order of the rows."""
        published = self._embedding.published
        return self._embedding.exact_components() if published is None else published

    def _apply(self, offsets: Floats) -> Floats:
        published = self._embedding.published
        return self._embedding.apply_map(offsets) if published is None else published @ offsets

    def metric(self, name: str, now: int) -> Metric:
        embedding, features, init = self._embedding, self._schema.features, self._embedding.init
        scales = np.where(embedding.varied(), np.sqrt(embedding.columns[Column.MOVE_VARIANCE]), 0)
        if init is not None and init.feature_scales is not None and not now:
            scales = init.feature_scales
        center = features.published_center(embedding.columns[Column.CENTER, features.order])
        private = set(self._schema.private_features(now))
        is_shown = np.array([name not in private for name in features.names], np.bool_)
        return Metric(
            self.components()[:, features.order[is_shown]],
            center[is_shown],
            compress(features.names, is_shown) if features.named else None,
            feature_scales=scales[features.order[is_shown]],
            normalize=features.normalize,
            learner=name,
            events=now,
        )

    # The map

    def transform_one(self, x: Any, now: int) -> list[float]:
        embedding, row = self._embedding, self._as_published(self._schema.query_row(x), now)
        if not len(row):
            return self.transform_many([x], now)[0].tolist()  # type: ignore[no-any-return]
        published = embedding.published
        mapped = (
            embedding.project(row) if published is None else embedding.project_by(published, row)
        )
        return self._shifted(mapped, now).tolist()  # type: ignore[no-any-return]

    def transform_many(self, X: Any, now: int) -> Floats:
        rows = self._as_published(self._schema.queries(X), now)
        if not self._schema.features.width:
            rank = self._embedding.rank_for(self._schema.features_with(X).width)
            return np.zeros((len(rows), rank))
        return self._shifted(self._apply(self._embedding.centered(rows).T).T, now)

    def _private_places(self, now: int) -> list[int]:
        return [
            self._schema.features.positions[name] for name in self._schema.private_features(now)
        ]

    def _as_published(self, rows: Floats, now: int) -> Floats:
        """Take from some rows the values of the features that the metric leaves out."""
        if self._schema.witnesses.have_room:
            rows[..., self._private_places(now)] = np.nan
        return rows

    def _shifted(self, mapped: Floats, now: int) -> Floats:
        """Take mapped rows to where the metric maps them, if its centre is another."""
        if not (features := self._schema.features).encoding.columns:
            return mapped
        center, order = self._embedding.columns[Column.CENTER], features.order
        offsets = np.zeros(len(center))
        offsets[order] = center[order] - features.published_center(center[order])
        offsets[self._private_places(now)] = 0
        return mapped + self._apply(offsets) if offsets.any() else mapped

    # Rows and pairs

    def _distances(self, rows: Floats, others: Floats) -> Floats:
        differences = self._embedding.centered(rows) - self._embedding.centered(others)
        return lengths(self._apply(differences.T))

    def to_slots(self, row: Floats, slots: Slots) -> Floats:
        return self._distances(self._index.raw[slots], row[None])

    def variance(self) -> float:
        """Return the sum of the mapped rows' variances, were the features independent."""
        return float(
            np.square(self.components()).sum(axis=0) @ self._embedding.columns[Column.VARIANCE]
        )

    def nearest(self, rows: Floats, wanted: int, memory: bool) -> Iterator[tuple[Slots, Floats]]:
        embedding, index = self._embedding, self._index
        count = min(2 * wanted + _SPARE_NEIGHBORS, index.window_rows + memory * index.memory_rows)
        L = embedding.components if embedding.published is None else embedding.published
        arrays = self._current.follow(index.arrays, L, 0.0)
        step = _NUMBERS_AT_ONCE // (count * rows.shape[1] + 1) + 1
        for start in range(0, len(rows), step):
            points = rows[start : start + step]
            loops.neighbors(
                arrays, points.tobytes(), memory, slots := np.zeros((len(points), count), np.int64)
            )
            distances = self._distances(index.raw[slots.ravel()], points.repeat(count, axis=0))
            for x, own, found in zip(points, slots, distances.reshape(slots.shape), strict=True):
                best = np.argsort(found, kind="stable")[: 0 if np.isnan(x).all() else wanted]
                yield own[best], found[best]

    def voters(
        self, rows: Floats, wanted: int
    ) -> list[tuple[int, float, Mapping[Hashable, float]]]:
        ((slots, distances),) = self.nearest(rows, wanted, True)
        centered, L = self._embedding.centered, self.components()
        differences = centered(self._index.raw[: len(self._index.ids)]) - centered(rows)
        # A feature's part of a squared distance is `v_j (Mv)_j`. A row is near by what it saves.
        with np.errstate(over="ignore", invalid="ignore"):
            parts = differences * (differences @ L.T @ L)
            savings = np.median(parts[self._index.slots()], axis=0) - parts[slots]
        gains = [
            dict(zip(self._schema.features.columns, row, strict=True)) for row in savings.tolist()
        ]
        return list(zip(slots.tolist(), distances.tolist(), gains, strict=True))

    def pair_log_odds(self, first: Floats, second: Floats, now: int) -> Floats:
        embedding = self._embedding
        stats = embedding.distance_stats if embedding.champion is None else embedding.champion_stats
        pairs = self._schema.comparable(np.stack([first, second], axis=1))
        odds = calibration.log_odds(stats, self._distances(pairs[:, 0], pairs[:, 1]))
        odds = np.minimum(odds, calibration.most_log_odds(self.compared_share(first, second)))
        return np.where(np.isnan(first - second).all(axis=1), 0.0, odds)  # Nothing was compared.

    def compared_share(self, first: Floats, second: Floats) -> Floats:
        """Return the share of a usual squared distance that lies in what both of a pair have."""
        if not (is_missing := np.isnan(first - second)).any():
            return np.ones(len(first))
        parts = np.square(self.components()).sum(axis=0) * self._embedding.columns[Column.VARIANCE]
        return 1 - is_missing @ parts / (parts.sum() or 1)  # type: ignore[no-any-return]

    def baseline(self, row: bytes) -> tuple[IndexArrays, bool]:
        weights = self._embedding.standardizing()
        return self._standardized.follow(self._index.arrays, weights, 0.0), True
