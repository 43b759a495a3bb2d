"""What the embeddings of dense rows share: L, the features' scales, and an index that follows."""

import abc
import secrets
from collections.abc import Collection

import numpy as np
from numpy.typing import NDArray

from streamdml.base import blas
from streamdml.base.features import realigned
from streamdml.base.linalg import lengths, rotation, svd
from streamdml.base.metric import Metric
from streamdml.base.storage.saved import Array, Saved
from streamdml.base.validation import size
from streamdml.compiled import mapping, scaling
from streamdml.compiled.index import SCALE
from streamdml.compiled.layout import (
    COLUMN_ROWS,
    FIRST_MOVES,
    MOST_TERMS,
    SCALARS,
    TILE,
    WIDE,
    Column,
    DistanceStat,
    EmbeddingArrays,
    Floats,
    IndexArrays,
    Scalar,
    Slots,
    aligned_copy,
    aligned_zeros,
)
from streamdml.online.embedding.base import Embedding
from streamdml.online.embedding.chunklets import OpenChunklets
from streamdml.online.index.dense import DenseIndex, View

_EXACT_ROWS = 256  # Until it has had so many, the index does not lag at all.
_RAREST_LOOK, _RAREST_WIDE_LOOK = 16, 512  # updates between two looks at the index's map
_LARGEST_GROWTH = 1.5  # of squared distances in a wide index, by scales that it has yet to take on
_ROWS, _CLOCK, _USUAL_WEIGHT = int(Scalar.ROWS), int(Scalar.CLOCK), int(Scalar.USUAL_WEIGHT)
_REFRESH_AT, _NOT_BEFORE = int(Scalar.REFRESH_AT), int(Scalar.REFRESH_NOT_BEFORE)
_FOLLOW_AT = int(Scalar.FOLLOW_AT)


class DenseEmbedding(Embedding):
    """A linear map L, which the index follows with a lag.

    Slow work, called a refresh, falls on counts of updates and never on time, so the same evidence
    always gives the same map. While a guard serves another `champion`, the index follows that, and
    the steps take their neighbours from a view of their own.
    """

    saved = {
        "components": Array("rank", "width"),
        "columns": Array(COLUMN_ROWS, "width"),
        "distance_stats": Array(len(DistanceStat), 3),
        "scalars": Array(SCALARS),
        "champion": Array("rank", "width", optional=True),
        "_own_view": Saved,
    }
    lag = 0.04  # the share by which L may have moved since the index's rows were mapped
    rows_per_wait = 16  # So many rows add an update to the wait between two looks at that.
    last_points: OpenChunklets | None = None  # of named chunklets, if it pairs new points with them
    learning_rate_scale = 1.0  # Steps that are averaged with others' are made longer.

    def __init__(
        self, index: DenseIndex, n_components: int | None, init: Metric | None, seed: int | None
    ) -> None:
        self.index, self.init, self._n_components = index, init, n_components
        self.components, self.columns = np.zeros((0, 0)), np.zeros((COLUMN_ROWS, 0))
        self.distance_stats, self.scalars = np.zeros((len(DistanceStat), 3)), np.zeros(SCALARS)
        self.scalars[[Scalar.TARGET_NORM, Scalar.USUAL_WEIGHT]] = 1
        self.scalars[Scalar.SEED] = secrets.randbits(48) if seed is None else seed % 2**48
        self.champion: Floats | None = None
        self.champion_stats = self.distance_stats  # They count only while there is a champion.
        self._own_view = View()
        if init is not None and init.components.size:
            self._start_from(init)
        self._link()

    def _start_from(self, init: Metric) -> None:
        components, width = init.components, len(init.center)
        size.require_size(rank := self.rank_for(width), width)
        if len(components) > rank:  # Keep the directions that count most.
            scales = 1.0 if init.feature_scales is None else init.feature_scales
            components = svd(components * scales)[0][:, :rank].T @ components
        self.components = np.pad(components, [(0, rank - len(components)), (0, 0)])
        self.columns = np.zeros((COLUMN_ROWS, width))
        self.columns[Column.CENTER], self.columns[Column.SCALE] = init.center, 1
        self.scalars[Scalar.TARGET_NORM] = 0
        self.index.set_features(np.full(width, -1), self.columns)

    def restored(self) -> None:
        rank, width = self.components.shape
        views = self.index.view, *[self._own_view] * (self.champion is not None)
        is_mapped = all(view.components is not None for view in views)
        if rank != self.rank_for(width) or (self.index.ids and not is_mapped):
            raise ValueError("the map does not match the features or the rows")
        self._link()

    def _link(self) -> None:
        """Make `arrays`, after any of them has been replaced."""
        self.components = aligned_copy(self.components)
        rank, width = self.components.shape
        self.arrays = EmbeddingArrays(
            components=self.components,
            columns=self.columns,
            subspace_gradient=np.zeros((rank, 0)),
            accumulated=np.zeros((0, 0, 0), np.float32),
            distance_stats=self.distance_stats,
            scalars=self.scalars,
            differences=aligned_zeros((MOST_TERMS, width), np.float64),
            images=aligned_zeros((MOST_TERMS, rank), np.float64),
            squares=np.zeros(MOST_TERMS),
            slopes=np.zeros(MOST_TERMS),
            terms=aligned_zeros((2, MOST_TERMS, rank), np.float64),
            along=aligned_zeros((MOST_TERMS, TILE), np.float64),
        )

    def rank_for(self, width: int) -> int:
        """Return the number of components that it has with this many features."""
        if self._n_components is not None:
            return min(self._n_components, width)
        if self.init is not None and len(self.init.components) < len(self.init.center):
            return len(self.init.components)
        return width

    @property
    def usual_weight(self) -> float:
        return float(self.scalars.item(_USUAL_WEIGHT))

    @property
    def published(self) -> Floats | None:
        """The map that users read, unless that is L."""
        return self.champion

    # The map. A subclass whose `components` lack a last correction makes that here.

    def exact_components(self) -> Floats:
        return self.components

    def apply_map(self, offsets: Floats) -> Floats:
        """Multiply a vector, or columns, by L."""
        return self.components @ offsets

    def project(self, row: Floats) -> Floats:
        """Return `L(row - center)`."""
        return self.project_by(self.components, row)

    def project_by(self, components: Floats, row: Floats) -> Floats:
        mapped = np.empty(len(components))
        mapping.project(components, self.columns, row, np.empty(len(row)), mapped)
        return mapped

    def centered(self, rows: Floats) -> Floats:
        offsets: Floats = rows - self.columns[Column.CENTER]
        offsets[np.isnan(offsets)] = 0
        return offsets

    def varied(self) -> NDArray[np.bool_]:
        """Mark the features that have moved by more than rounding error."""
        scaling.mark_varied(self.columns, mask := np.empty(self.columns.shape[1], np.bool_))
        return mask

    def standardizing(self) -> Floats:
        """Return, as one row, the weights that divide each feature by its standard deviation."""
        scaling.standardize(self.columns, weights := np.empty((1, self.columns.shape[1])))
        return weights

    # Refreshing, and the index

    def catch_up(self) -> None:
        """Do what a loop has said is due."""
        scalars = self.scalars
        if scalars.item(_CLOCK) >= max(scalars.item(_REFRESH_AT), scalars.item(_NOT_BEFORE)):
            with blas.one_thread(self.components.size):
                self.refresh()
        if self.components.size < WIDE**2 or self._must_follow():
            self.follow()

    def _must_follow(self) -> bool:
        """Among hundreds of features some scale has always moved, so only a large change counts."""
        growth = self.columns[Column.SCALE] / self.index.units[SCALE]
        is_due = self.scalars.item(_CLOCK) >= self.scalars.item(_FOLLOW_AT)
        return bool(is_due or np.square(growth.clip(max=1e9)).mean() > _LARGEST_GROWTH)

    @abc.abstractmethod
    def refresh(self) -> None:
        """Do the work that is too slow for every update, and schedule the next time."""

    def _schedule(self, longest_wait: int) -> int:
        """Set the next refresh, and return the wait: short at first, while scales are unsure."""
        clock = int(self.scalars[Scalar.CLOCK])
        wait = min(max(clock // 4, 1), longest_wait)
        self.scalars[Scalar.REFRESH_AT] = clock + wait
        return wait

    def follow(self, *, exactly: bool = False) -> None:
        """Give the index the map, if that has moved enough to be worth mapping its rows anew."""
        index, scalars = self.index, self.scalars
        if not (rows := scalars.item(_ROWS)):
            return
        lag = 0.0 if exactly or rows < _EXACT_ROWS else self.lag
        index.follow(self.columns, self.components if self.champion is None else self.champion, lag)
        if self.champion is not None:
            self._own_view.follow(index.arrays, self.components, lag)
        if self.components.size >= WIDE**2:
            wait = min(rows // 8, _RAREST_WIDE_LOOK)
        else:
            wait = 0 if rows < _EXACT_ROWS else min(rows // self.rows_per_wait, _RAREST_LOOK)
        scalars[_FOLLOW_AT] = scalars.item(_CLOCK) + wait

    def count_rows(self, rows: int) -> None:
        """Prepare for rows that the index will store, but that it does not learn from."""
        if not self.scalars[Scalar.ROWS]:
            self.replace_map(self.exact_components())
        self.scalars[Scalar.ROWS] += rows
        self.follow()

    def searched(self) -> IndexArrays:
        """Return the index under L."""
        return (
            self.index.arrays if self.champion is None else self._own_view.over(self.index.arrays)
        )

    def serve(self, champion: Floats | None, *, is_new: bool) -> None:
        """Have the index follow a champion, or with None L. One that is not new has only moved."""
        self.champion = None if champion is None else np.array(champion, order="C")
        if champion is None:
            self._own_view.replace(None)
        self.follow(exactly=is_new)

    # Changes from outside

    def replace_map(self, components: Floats) -> None:
        """Carry on from a map of the same shape that is close to its own."""
        self.components[:] = components

    def restart(self, components: Floats) -> None:
        self.replace_map(reduced(components, self.columns[Column.SCALE], self.components))
        self.distance_stats[:] = 0
        self.follow(exactly=True)

    def latest_components(self) -> Floats:
        """Return a copy of L that has taken all of its accumulated updates."""
        return self.exact_components().copy()

    def discount(self, events: int) -> None:
        """Cap the weight of what was learned at this many events, so that it adapts sooner."""

    def forget(self, digests: Collection[int], gone: Floats) -> None:
        columns = self.columns
        for held in (columns[Column.LAST], *columns[Column.FIRST : Column.FIRST + FIRST_MOVES]):
            np.copyto(held, columns[Column.MOVE_MEAN], where=(held == gone).any(axis=0))
        if len(gone) and (served := self.index.view.components) is not None:
            self.index.follow(columns, served, 0.0)  # An early centre may be a forgotten row.

    def set_features(self, sources: Slots) -> None:
        """The features that stay come first, in their order."""
        self.columns = realigned(self.columns, sources, 0.0)
        widest = self.columns[Column.SCALE].max(where=self.varied(), initial=0)
        self.columns[Column.SCALE, sources < 0] = scaling.IDLE_SCALE * widest or 1.0
        self.components = self.reshaped(self.components, sources)
        if self.champion is not None:
            self.champion = self.reshaped(self.champion, sources)
        self._own_view.replace(None)
        self._link()
        self.index.set_features(sources, self.columns)
        self.follow(exactly=True)

    def reshaped(self, components: Floats, sources: Slots) -> Floats:
        """Return a map for the new features, which keeps the distances on those that stay."""
        stay, rank, width = sources[sources >= 0], self.rank_for(len(sources)), len(sources)
        kept = components[:, stay]
        # Where each feature had a component of its own, those that stay keep their outputs.
        like = kept[stay] if len(kept) == components.shape[1] else kept
        like = like[: self.rank_for(len(stay))]
        kept = reduced(kept, self.columns[Column.SCALE, : len(stay)], like)
        wider = np.zeros((rank, width))
        wider[: len(kept), : len(stay)], added = kept, wider[:, len(stay) :]
        if rank - len(kept) == width - len(stay):
            np.fill_diagonal(added[len(kept) :], 1)
        else:
            random = np.random.default_rng([int(self.scalars[Scalar.SEED]), width])
            added[:] = random.standard_normal(added.shape)
        self._level(wider, sources < 0)
        return wider

    def _level(self, components: Floats, is_new: NDArray[np.bool_]) -> None:
        """Give the new features, once they are scaled, the weight that is typical of the others."""
        if is_new.any():
            weights = lengths(components.compress(is_new, axis=1))
            weights = np.where(weights > 0, weights, 1) * self.columns[Column.SCALE, is_new]
            factors = np.ones(len(is_new))  # Scaling every column is quicker than picking some.
            typical = scaling.typical_weight(components, self.columns, self.varied() & ~is_new)
            factors[is_new] = typical / weights
            components *= factors

    def zero_categories(self, new: list[int], earlier: list[int]) -> None:
        """Give a column's `new` categories the value 0 wherever it had an `earlier` one."""
        self.index.raw[:, new] = 0 * self.index.raw[:, earlier[:1]]  # A missing value stays one.
        self.columns[Column.COUNT, new] = count = self.columns[Column.COUNT, earlier].max()
        self.columns[Column.MOVES, new] = min(count, 1)
        self.index.relink()
        self.follow()


def reduced(components: Floats, scales: Floats, like: Floats) -> Floats:
    """Return the leading directions of a map on scaled features: as many as `like`, and near it."""
    if len(components) == len(like):
        return components
    leading = svd(components * scales)[0][:, : len(like)].T @ components
    rotated: Floats = rotation(leading * scales, like * scales) @ leading
    return rotated
