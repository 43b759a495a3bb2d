"""The embedding of online RCA: running sums, and the closed form that they give."""

import warnings
from collections.abc import Collection, Hashable

import numpy as np
from numpy.typing import NDArray

from streamdml.base import limits
from streamdml.base.features import realigned
from streamdml.base.linalg import lengths, rotation
from streamdml.base.metric import Metric
from streamdml.base.storage.saved import Array, Saved
from streamdml.compiled import rca, scaling
from streamdml.compiled import ridge as series
from streamdml.compiled.layout import Column, Floats, Scalar, Slots
from streamdml.compiled.rca import HEADER, Pool
from streamdml.online.embedding import scatter
from streamdml.online.embedding.chunklets import OpenChunklets
from streamdml.online.embedding.dense import DenseEmbedding
from streamdml.online.embedding.ridge import CachedMap, UpdatedMap
from streamdml.online.index.dense import DenseIndex

_REFRESH_EVERY = 512
_PRIOR_PER_FEATURE = 1.0  # points' worth of belief that the features are uncorrelated
_INIT_PER_FEATURE = 10.0
_CLOCK, _WEIGHTS = int(Scalar.CLOCK), slice(Pool.FREEDOM, Pool.PRIOR + 1)


class RCAEmbedding(DenseEmbedding):
    """The scatter within chunklets, and the map that whitens it.

    Its steps are exact, so that the order of the points does not matter.
    """

    saved = {
        "chunklets": Saved,
        "overall": Array(None),
        "scatters": Array("scatters", None, "width"),
        "_deviations": Array("width"),
        "pending": Array("scatters", None, "width"),
        "pool": Array(len(Pool)),
        "_solved_ridge": Array("width", optional=True),
    }

    lag, rows_per_wait = 0.01, 512  # Its steps shrink as 1/t, so following closely costs little.

    def __init__(
        self,
        index: DenseIndex,
        n_components: int | None,
        init: Metric | None,
        forgetting: float,
        ridge: float,
        seed: int | None,
    ) -> None:
        super().__init__(index, n_components, init, seed)
        self.forgetting, self.ridge = forgetting, ridge
        self._solved_ridge: Floats | None = None  # unless the steps since have been exact
        self._cached = CachedMap()
        self._drop_chunklets()
        self.scatters, self._deviations = self._blank_scatters(), np.zeros(self.width)
        self.pending = np.zeros((len(self.scatters), 1, self.width))
        self.pool = np.zeros(len(Pool))
        self.pool[Pool.KEEP] = 1 - forgetting
        self.pool[Pool.SERVES_INIT] = self.width > 0
        self.pool[Pool.PRIOR] = max(_INIT_PER_FEATURE * self.width, 1)

    def restored(self) -> None:
        super().restored()
        room = max(self.scalars[Scalar.REFRESH_AT] - self.scalars[Scalar.CLOCK], 1)
        if not (
            len(self.overall) == self.chunklets.width == HEADER + self.width
            and self.scatters.shape == self._blank_scatters().shape
            and 0 <= self.pool[Pool.PENDING] <= self.pending.shape[1] - room
        ):
            raise ValueError("the sums do not match the map")
        self.pool[Pool.KEEP] = 1 - self.forgetting

    @property
    def width(self) -> int:
        return int(self.columns.shape[1])

    def exact_components(self) -> Floats:
        return self.components if self._solved_ridge is None else self.apply_map(np.eye(self.width))

    def project(self, row: Floats) -> Floats:
        if (old := self._solved_ridge) is None:
            return super().project(row)
        cached = self._cached
        components = cached.get(self.scalars.item(_CLOCK), old, self.exact_components)
        if (answer := cached.answers.get(point := row.tobytes())) is not None:
            return answer.copy()
        if components is None:
            return cached.answers.setdefault(point, self._by_series(row, old)).copy()
        return self.project_by(components, row)

    def _by_series(self, row: Floats, old: Floats) -> Floats:
        mapped = np.empty(len(row))
        freedom, prior = self.pool[_WEIGHTS].tolist()
        weight = self.ridge * freedom + _PRIOR_PER_FEATURE * len(row)
        if series.project(self.arrays, row, old, weight, freedom + prior, mapped):
            return mapped
        return self.apply_map(self.centered(row))

    def apply_map(self, offsets: Floats) -> Floats:
        """Multiply by L, corrected for the change in the ridge since the last refresh.

        The steps leave the ridge as it was. With the correction, the result does not depend on the
        order of the points.
        """
        if self._solved_ridge is None:
            return self.components @ offsets
        root = np.sqrt(self.pool[Pool.FREEDOM] + self.pool[Pool.PRIOR])
        old, new = self._solved_ridge / root, self.ridge_roots() / root
        return UpdatedMap(self.components, old, new)(offsets)

    def learn_chunklet(
        self, rows: Floats, weight: float, group: Hashable | None, others: list[Hashable]
    ) -> None:
        name = None if group is None else ("group", group)
        self.learn_members(rows[None], np.array([weight], np.float64), name)
        if others:
            warnings.warn(
                "OnlineRCA learns a chunklet's points, not its differs_from", stacklevel=6
            )

    def learn_labeled(self, row: bytes, code: float, weight: float) -> None:
        if rca.learn_labeled(self.arrays, self.index.arrays, row, code, weight, self.sums(code)):
            self.catch_up()

    def refused_pairs(self, labels: Floats, are_distances: bool) -> str | None:
        return "distances" if are_distances else None if labels.all() else "dissimilar pairs"

    def learn_pairs(
        self, pairs: Floats, labels: Floats, are_distances: bool, weights: Floats
    ) -> None:
        self.learn_members(pairs, weights, None)

    def learn_members(self, chunklets: Floats, weights: Floats, name: Hashable | None) -> None:
        """Learn from (n, size, d) `chunklets`. Only a single one may have a name."""
        count, size, width = chunklets.shape
        rows, done = np.require(chunklets.reshape(count * size, width), None, ["C", "W"]), 0
        chunklet = self.sums(name)[0]
        while done < len(rows):
            sums = chunklet, self.overall, self.pending, self.pool
            done, due = rca.learn_members(self.arrays, rows, weights, done, size, sums)
            if due:
                before = self.chunklets
                self.catch_up()
                chunklet = chunklet if self.chunklets is before else self.sums(name)[0]

    def sums(self, name: Hashable | None) -> rca.Sums:
        """Return the sums that a point adds to. A chunklet with no name is new, and is not kept."""
        chunklet = self.chunklets.get(name)
        if chunklet is None:
            chunklet = self._new_chunklet()
            if name is not None:
                self.chunklets.put(name, chunklet)
        return chunklet, self.overall, self.pending, self.pool

    def _new_chunklet(self) -> Floats:
        chunklet = np.full(HEADER + self.width, np.nan)
        chunklet[:HEADER] = 0
        return chunklet

    def _blank_scatters(self) -> Floats:
        """Return the scatter within chunklets and, where `n_components` needs it, the total one."""
        reduces = self.rank_for(limits.MOST_FEATURES) < limits.MOST_FEATURES
        return np.zeros((1 + reduces, scatter.kept_rows(*self.components.shape), self.width))

    def refresh(self) -> None:
        arrays, pool = self.arrays, self.pool
        rank, width = arrays.components.shape
        scaling.mark_restarted(arrays.columns)
        if arrays.columns[Column.HAS_RESTARTED].any():
            self._drop_sums(arrays.columns[Column.HAS_RESTARTED] == 1)
        scaling.update_columns(arrays.columns)
        if width:
            ridge = self.ridge_roots()
            self.scatters, basis, self._deviations = self.folded(ridge)
            if pool[Pool.FREEDOM] >= pool[Pool.PRIOR]:
                pool[Pool.SERVES_INIT] = 0
            if not pool[Pool.SERVES_INIT]:
                self._solve(ridge, basis, np.hypot(self._deviations, ridge))
        wait = self._schedule(max(_REFRESH_EVERY, rank))
        self.pending = np.zeros((len(self.scatters), wait, width))
        pool[Pool.PENDING] = 0

    def refresh_from(self, rows: Floats) -> None:
        """Solve for the map from scatters that are held in any number of `rows`."""
        width, pool = self.width, self.pool
        self.scatters, self._deviations = self._blank_scatters(), np.zeros(width)
        self.pending, pool[Pool.PENDING], pool[Pool.KEEP] = rows, rows.shape[1], 1
        self.refresh()
        pool[Pool.KEEP] = 1 - self.forgetting
        self.follow(exactly=True)

    def _drop_sums(self, has_changed: NDArray[np.bool_]) -> None:
        """Drop what is known of features that have changed, and let new points soon fill it in."""
        self.discount(int(_INIT_PER_FEATURE * self.width))
        for part in (self.scatters, self.pending, self._deviations):
            part[..., has_changed] = 0
        self._drop_chunklets()

    def _drop_chunklets(self) -> None:
        self.chunklets, self.overall = OpenChunklets(HEADER + self.width), self._new_chunklet()

    def forget(self, digests: Collection[int], gone: Floats) -> None:
        if len(gone):
            self.refresh()  # Until then, `pending` has a row for each point.
        super().forget(digests, gone)

    def recode(self, codes: Slots) -> None:
        new: dict[Hashable, int] = {
            old: code for old, code in enumerate(codes.tolist()) if code >= 0
        }
        self.chunklets.rename(lambda name: new.get(name) if isinstance(name, int) else name)

    def restart(self, components: Floats) -> None:
        """Serve this map, as with `init`, until enough new points have come."""
        super().restart(components)
        self.discount(0)
        self._solved_ridge = None
        self.pool[Pool.SERVES_INIT] = rca.RESTARTED
        self.pool[Pool.PRIOR] = max(_INIT_PER_FEATURE * self.width, 1)

    def discount(self, events: int) -> None:
        if self.pool[Pool.FREEDOM] > events:
            root = np.sqrt(events / self.pool[Pool.FREEDOM])
            for part in (self.scatters, self.pending, self._deviations):
                part *= root
            self.pool[Pool.FREEDOM], self._solved_ridge = events, None
            # Their old means would add the change itself to the scatter.
            self._drop_chunklets()

    def ridge_roots(self) -> Floats:
        """Return the roots of what is added to the diagonal: a ridge, and a weak prior.

        The prior has a fixed weight, so the data comes to outweigh it.
        """
        columns, width = self.arrays.columns, self.width
        # The plain variance, which unlike the scale does not depend on the order of the points.
        varied, spread = self.varied(), np.sqrt(columns[Column.VARIANCE])
        idle = scaling.IDLE_SCALE * spread.max(where=varied, initial=0) or 1.0
        weight = self.ridge * self.pool[Pool.FREEDOM] + _PRIOR_PER_FEATURE * width
        root: Floats = np.where(varied, spread, idle) * np.sqrt(weight)
        return root

    def folded(self, ridge: Floats) -> tuple[Floats, Floats | None, Floats]:
        """Return the scatters with the pending rows, their basis if cut, and their diagonal."""
        decay, pending = self._decayed()
        deviations = np.hypot(decay * self._deviations, lengths(pending[0]))
        spread, rank = np.hypot(deviations, ridge), len(self.arrays.components)
        return *scatter.fold(decay * self.scatters, pending, spread, rank), deviations

    def _decayed(self) -> tuple[float, Floats]:
        """Return the factor by which `scatters` has decayed, and the pending rows as they have."""
        count = int(self.pool[Pool.PENDING])
        decay = self.pool[Pool.KEEP] ** (np.arange(count, -1, -1) / 2)
        return decay[0], self.pending[:, :count] * decay[1:, None]

    def _solve(self, ridge: Floats, basis: Floats | None, spread: Floats) -> None:
        """Replace the map with the closed form, reduced to its rank."""
        arrays, pool, scatters = self.arrays, self.pool, self.scatters
        rank, width = arrays.components.shape
        if basis is None:
            components = scatter.whitening(scatters[0], ridge)
        else:
            inner = (scatters[0] / spread) @ basis.T
            components = (
                scatter.whitening(inner, lengths((basis * ridge / spread).T)) @ basis / spread
            )
        pool[Pool.PRIOR] = _PRIOR_PER_FEATURE * width
        components *= np.sqrt(pool[Pool.FREEDOM] + pool[Pool.PRIOR])
        if rank < width:
            components = scatter.leading_components(components, scatters[1], rank)
            scale = arrays.columns[Column.SCALE]
            components = rotation(components * scale, arrays.components * scale) @ components
        elif not self.forgetting:
            self._solved_ridge = ridge
        self.replace_map(components)

    def set_features(self, sources: Slots) -> None:
        has_lost, (decay, pending) = np.sum(sources >= 0) < self.width, self._decayed()
        super().set_features(sources)
        with_header = np.r_[:HEADER, np.where(sources < 0, -1, sources + HEADER)]
        self.chunklets.set_features(with_header)
        self.overall, self._solved_ridge = realigned(self.overall, with_header, np.nan), None
        old = realigned(self.scatters, sources, 0.0)
        if has_lost:
            self.refresh_from(
                np.concatenate([decay * old, realigned(pending, sources, 0.0)], axis=1)
            )
        else:
            self._deviations = realigned(self._deviations, sources, 0.0)
            self.pending, self.scatters = (
                realigned(self.pending, sources, 0.0),
                self._blank_scatters(),
            )
            self.scatters[:, : old.shape[1]] = old
