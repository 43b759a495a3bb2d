"""The core of online RCA: running sums, and the closed form that they give."""

import warnings
from collections.abc import Hashable

import numpy as np
from numpy.typing import NDArray

from streamdml.base import limits
from streamdml.base.features import Features
from streamdml.base.linalg import lengths, rotation
from streamdml.base.metric import Metric
from streamdml.base.storage import State, grown, matching
from streamdml.base.validation import options
from streamdml.compiled import rca, scaling
from streamdml.compiled import ridge as series
from streamdml.compiled.layout import Column, Floats, Form, Scalar, Vote, stored_rows
from streamdml.compiled.moments import OUTLIER
from streamdml.compiled.rca import HEADER, Pool
from streamdml.online import scatter, space
from streamdml.online.chunklets import OpenChunklets
from streamdml.online.core import Core
from streamdml.online.ridge import CachedMap, UpdatedMap

_REFRESH_EVERY = 512
_PRIOR_PER_FEATURE = 1.0  # points' worth of belief that the features are uncorrelated
_INIT_PER_FEATURE = 10.0
_CLOCK, _WEIGHTS = int(Scalar.CLOCK), slice(Pool.FREEDOM, Pool.PRIOR + 1)


class RCACore(Core):
    """RCA's core: the scatter within chunklets, and the map that whitens it."""

    learns_from = "labels, similar pairs and chunklets"
    takes_chunklets = True
    form = Form.DOUBLE  # Its steps are exact, so that the order of the points does not matter.

    def __init__(
        self,
        n_neighbors: int | str,
        window_size: int,
        n_components: int | None,
        init: Metric | None,
        forgetting: float,
        ridge: float,
        seed: int | None,
        memory_size: int | None = None,
    ) -> None:
        options.require_between("forgetting", forgetting, 0, 0.5)
        options.require_between("ridge", ridge, 1e-9, 1e3)
        self.forgetting = float(forgetting)
        self.ridge = float(ridge)
        self._solved_ridge = np.empty(0)  # Empty unless the steps since have been exact.
        self._cached = CachedMap()
        super().__init__(n_neighbors, window_size, n_components, init, seed, memory_size)
        self._start_sums()

    def _start_sums(self) -> None:
        width = self.features.width
        self.chunklets = OpenChunklets()
        self.overall = self._new_chunklet()
        self.scatters, self._deviations = self._blank_scatters(width), np.zeros(width)
        self.pending = np.zeros((len(self.scatters), 1, width))
        self.pool = np.zeros(len(Pool))
        self.pool[Pool.KEEP] = 1 - self.forgetting
        self.pool[Pool.SERVES_INIT] = width > 0
        self.pool[Pool.PRIOR] = max(_INIT_PER_FEATURE * width, 1)

    @property
    def components(self) -> Floats:
        if self._solved_ridge.size:
            return self.apply_map(np.eye(self.features.width))
        return space.stepped(self.arrays)

    @property
    def searched_components(self) -> Floats:
        return space.stepped(self.arrays)

    def project(self, row: Floats) -> Floats:
        arrays, old, cached = self.arrays, self._solved_ridge, self._cached
        if not old.size:
            if arrays.gathered.size:
                return self.apply_map(space.centered(arrays, row))
            return super().project(row)
        components = cached.get(arrays.scalars.item(_CLOCK), old, self._corrected_map)
        if (answer := cached.answers.get(point := row.tobytes())) is not None:
            return answer.copy()
        if components is None:
            return cached.answers.setdefault(point, self._by_series(row)).copy()
        series.project_by(components, arrays, row, mapped := np.empty(len(row)))
        return mapped

    def _by_series(self, row: Floats) -> Floats:
        arrays, mapped = self.arrays, np.empty(len(row))
        freedom, prior = self.pool[_WEIGHTS].tolist()
        weight = self.ridge * freedom + _PRIOR_PER_FEATURE * len(row)
        if series.project(arrays, row, self._solved_ridge, weight, freedom + prior, mapped):
            return mapped
        return self.apply_map(space.centered(arrays, row))

    def _corrected_map(self) -> Floats:
        return self.components

    def apply_map(self, offsets: Floats) -> Floats:
        """Multiply by L, corrected for the change in the ridge since the last refresh.

        The steps leave the ridge as it was. With the correction, the result does not depend on the
        order of the points.
        """
        stepped = space.stepped(self.arrays)
        if not self._solved_ridge.size:
            return stepped @ offsets
        root = np.sqrt(self.pool[Pool.FREEDOM] + self.pool[Pool.PRIOR])
        old, new = self._solved_ridge / root, self.ridge_roots() / root
        return UpdatedMap(stepped, old, new)(offsets)

    def learn_chunklet(
        self, rows: Floats, weight: float, group: Hashable | None, others: list[Hashable]
    ) -> None:
        name = None if group is None else ("group", group)
        self.learn_members(rows[None], np.array([weight], np.float64), name)
        if others:
            warnings.warn(
                "OnlineRCA learns a chunklet's points, not its differs_from", stacklevel=5
            )

    def learn_labeled(self, row: bytes, code: int, weight: float) -> bool:
        return rca.learn_labeled(self.arrays, row, code, weight, self.sums(code))

    def check_pairs(self, verdicts: Floats, are_distances: bool) -> None:
        if are_distances or not verdicts.all():
            self.refuse("distances" if are_distances else "dissimilar pairs")

    def learn_pairs(
        self, pairs: Floats, verdicts: Floats, are_distances: bool, weights: Floats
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
                self.refresh()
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
        chunklet = np.full(HEADER + self.features.width, np.nan)
        chunklet[:HEADER] = 0
        return chunklet

    def _blank_scatters(self, width: int) -> Floats:
        """Return the scatter within chunklets and, where `n_components` needs it, the total one."""
        reduces = self.rank_for(limits.MOST_FEATURES) < limits.MOST_FEATURES
        return np.zeros((1 + reduces, scatter.kept_rows(self.rank_for(width), width), width))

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
        space.remap(arrays)
        wait = space.schedule(arrays, max(_REFRESH_EVERY, rank))
        self.pending = np.zeros((len(self.scatters), wait, width))
        pool[Pool.PENDING] = 0

    def refresh_from(self, rows: Floats) -> None:
        """Solve for the map from scatters that are held in any number of `rows`."""
        width, pool = self.features.width, self.pool
        self.scatters, self._deviations = self._blank_scatters(width), np.zeros(width)
        self.pending, pool[Pool.PENDING], pool[Pool.KEEP] = rows, rows.shape[1], 1
        self.refresh()
        pool[Pool.KEEP] = 1 - self.forgetting

    def take_over(self) -> None:
        """Learn the classes of the window that it has been given, and nothing before them."""
        arrays, count = self.arrays, stored_rows(self.arrays)
        self._start_sums()
        reach, usual = OUTLIER * arrays.columns[Column.SCALE], arrays.scalars[Scalar.USUAL_WEIGHT]
        offsets = np.clip(space.centered(arrays, arrays.raw[:count]), -reach, reach)
        codes = arrays.votes[Vote.LABEL, :count]
        for code in np.unique(codes):
            members = codes == code
            mean = offsets[members].mean(axis=0)
            offsets[members] -= mean
            header = usual * members.sum(), arrays.scalars[Scalar.CLOCK]
            self.chunklets.put(int(code), np.r_[header, arrays.columns[Column.CENTER] + mean])
            self.pool[Pool.FREEDOM] += usual * (members.sum() - 1)
        self.pool[Pool.SERVES_INIT] = 0
        self.refresh_from(np.repeat(np.sqrt(usual) * offsets[None], len(self.scatters), axis=0))

    def _drop_sums(self, has_changed: NDArray[np.bool_]) -> None:
        """Drop what is known of features that have changed, and let new points soon fill it in."""
        self.discount(int(_INIT_PER_FEATURE * self.features.width))
        for part in (self.scatters, self.pending, self._deviations):
            part[..., has_changed] = 0
        self.chunklets, self.overall = OpenChunklets(), self._new_chunklet()

    def keep_rows(self, slots: NDArray[np.int64], rows: Floats, gone: Floats) -> None:
        super().keep_rows(slots, rows, gone)
        self.refresh()  # Until then, `pending` has a row for each point.

    def recode(self, codes: NDArray[np.int64]) -> None:
        super().recode(codes)
        new: dict[Hashable, int] = {
            old: code for old, code in enumerate(codes.tolist()) if code >= 0
        }
        self.chunklets.rename(lambda name: new.get(name) if isinstance(name, int) else name)

    def restart(self, components: Floats) -> None:
        """Serve this map, as with `init`, until enough new points have come."""
        super().restart(components)
        self.discount(0)
        self._solved_ridge = np.empty(0)
        self.pool[Pool.SERVES_INIT] = rca.RESTARTED
        self.pool[Pool.PRIOR] = max(_INIT_PER_FEATURE * self.features.width, 1)

    def discount(self, events: int) -> None:
        if self.pool[Pool.FREEDOM] > events:
            root = np.sqrt(events / self.pool[Pool.FREEDOM])
            for part in (self.scatters, self.pending, self._deviations):
                part *= root
            self.pool[Pool.FREEDOM], self._solved_ridge = events, np.empty(0)
            # Their old means would add the change itself to the scatter.
            self.chunklets, self.overall = OpenChunklets(), self._new_chunklet()

    def ridge_roots(self) -> Floats:
        """Return the roots of what is added to the diagonal: a ridge, and a weak prior.

        The prior has a fixed weight, so the data comes to outweigh it.
        """
        columns, width = self.arrays.columns, self.features.width
        # The plain variance, which unlike the scale does not depend on the order of the points.
        varied, spread = space.varied(self.arrays), np.sqrt(columns[Column.VARIANCE])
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
        space.replace_map(arrays, components)

    def widen(self, width: int) -> None:
        super().widen(width)
        added = width - self.features.width
        self._solved_ridge = np.empty(0)
        self.chunklets.widen(added)
        self.overall = np.append(self.overall, np.full(added, np.nan))
        self._deviations = np.pad(self._deviations, (0, added))
        self.pending = np.pad(self.pending, ((0, 0), (0, 0), (0, added)))
        old, self.scatters = self.scatters, self._blank_scatters(width)
        self.scatters[:, : old.shape[1], : old.shape[2]] = old

    def narrow(self, features: Features, is_kept: NDArray[np.bool_]) -> None:
        super().narrow(features, is_kept)
        with_header = np.concatenate([np.ones(HEADER, np.bool_), is_kept])
        self.chunklets.narrow(with_header)
        self.overall, self._solved_ridge = self.overall[with_header], np.empty(0)
        decay, pending = self._decayed()
        self.refresh_from(np.concatenate([decay * self.scatters, pending], axis=1)[..., is_kept])

    def state(self) -> State:
        state = super().state()
        self.chunklets.add_to(state, len(self.overall))
        state.arrays.update(
            overall=self.overall,
            scatters=self.scatters,
            deviations=self._deviations,
            pending=self.pending,
            pool=self.pool,
        )
        if self._solved_ridge.size:
            state.arrays["ridge"] = self._solved_ridge
        return state

    def restore(self, state: State) -> None:
        super().restore(state)
        saved, width, scalars = state.arrays, self.features.width, self.arrays.scalars
        self.overall = matching(saved, "overall", self._new_chunklet())
        self.chunklets = OpenChunklets.from_state(state, len(self.overall))
        self.scatters = matching(saved, "scatters", self._blank_scatters(width))
        self._deviations = matching(saved, "deviations", np.zeros(width))
        self.pool = grown(saved, "pool", self.pool, 0)
        if "ridge" in saved:
            self._solved_ridge = matching(saved, "ridge", np.empty(width))
        room = self.pool[Pool.PENDING] + max(scalars[Scalar.REFRESH_AT] - scalars[Scalar.CLOCK], 1)
        self.pending = matching(saved, "pending", np.empty((len(self.scatters), int(room), width)))
