"""Relevant component analysis, online."""

import warnings
from collections.abc import Hashable
from typing import Self

import numpy as np

from streamdml import limits
from streamdml.compiled import rca, scaling
from streamdml.compiled.layout import Column, Floats, Scalar
from streamdml.compiled.rca import HEADER, Pool
from streamdml.metric import Metric
from streamdml.online import scatter, space
from streamdml.online.base import OnlineLearner
from streamdml.online.chunklets import OpenChunklets
from streamdml.online.ridge import UpdatedMap
from streamdml.storage import State, matching
from streamdml.utils.linalg import lengths, rotation
from streamdml.validation import options

_REFRESH_EVERY = 512
_PRIOR_PER_FEATURE = 1.0  # points' worth of belief that the features are uncorrelated
_INIT_PER_FEATURE = 10.0


class OnlineRCA(OnlineLearner):
    """Learn a distance that plays down the ways in which similar points differ.

    The metric is the inverse of the covariance within chunklets. A class is one chunklet, and so
    is a similar pair. There is no step size to choose.

    Parameters
    ----------
    n_neighbors, window_size, n_components, seed
        As for `OnlineITML`.
    init
        A `Metric` to start from. It gives way to the closed form after ten points a feature.
    forgetting
        The share of its weight that each point loses with every later one. With 0.001 the metric
        reflects about the last thousand points. By default nothing is forgotten.
    ridge
        The share of each feature's variance that is added to the covariance.

    Examples
    --------
    >>> model = OnlineRCA()
    >>> for person in range(50):
    ...     model.learn_chunklet([{"height": 150 + person, "light": lux} for lux in (1, 5, 9)])
    >>> model.predict_pair({"height": 170, "light": 2}, {"height": 170, "light": 8}) > 0.5
    True
    >>> model.predict_pair({"height": 160, "light": 5}, {"height": 190, "light": 5}) > 0.5
    False

    References
    ----------
    Bar-Hillel, Hertz, Shental and Weinshall (2003). Learning distance functions using equivalence
    relations.

    """

    _learns_from = "labels, similar pairs and chunklets"
    _takes_chunklets = True

    def __init__(
        self,
        n_neighbors: int = 5,
        *,
        window_size: int = 1000,
        n_components: int | None = None,
        init: Metric | None = None,
        forgetting: float = 0.0,
        ridge: float = 0.05,
        seed: int | None = None,
    ) -> None:
        options.require_between("forgetting", forgetting, 0, 0.5)
        options.require_between("ridge", ridge, 1e-9, 1e3)
        self.forgetting = float(forgetting)
        self.ridge = float(ridge)
        super().__init__(n_neighbors, window_size, n_components, init, seed)

        width = self._features.width
        self._chunklets = OpenChunklets()
        self._overall = self._new_chunklet()
        self._scatters, self._deviations = self._blank_scatters(width), np.zeros(width)
        self._pending = np.zeros((len(self._scatters), 1, width))
        self._pool = np.zeros(len(Pool))
        self._pool[Pool.KEEP] = 1 - self.forgetting
        self._pool[Pool.SERVES_INIT] = width > 0
        self._pool[Pool.PRIOR] = max(_INIT_PER_FEATURE * width, 1)
        self._solved_ridge = np.empty(0)  # Empty unless the steps since have been exact.

    @property
    def _components(self) -> Floats:
        if self._solved_ridge.size:
            return self._mapped(np.eye(self._features.width))
        return space.stepped(self._arrays)

    def _project(self, row: Floats) -> Floats:
        return self._mapped(space.centered(self._arrays, row))

    def _mapped(self, offsets: Floats) -> Floats:
        """Steps leave the ridge as it was. Without that lag, the order of points has no say."""
        stepped = space.stepped(self._arrays)
        if not self._solved_ridge.size:
            return stepped @ offsets
        root = np.sqrt(self._pool[Pool.FREEDOM] + self._pool[Pool.PRIOR])
        old, new = self._solved_ridge / root, self._ridge() / root
        return UpdatedMap(stepped, old, new)(offsets)

    def _learn_chunklet(
        self, rows: Floats, weight: float, group: Hashable | None, others: list[Hashable]
    ) -> None:
        name = None if group is None else ("group", group)
        self._learn_members(rows[None], np.array([weight], np.float64), name)
        if others:
            warnings.warn(
                "OnlineRCA learns a chunklet's points, not its differs_from", stacklevel=3
            )

    def _learn_labeled(self, row: bytes, code: int, weight: float) -> bool:
        return rca.learn_labeled(self._arrays, row, code, weight, self._sums(code))

    def _check_pairs(self, verdicts: Floats, are_distances: bool) -> None:
        if are_distances or not verdicts.all():
            self._refuse("distances" if are_distances else "dissimilar pairs")

    def _learn_pairs(
        self, pairs: Floats, verdicts: Floats, are_distances: bool, weights: Floats
    ) -> None:
        self._learn_members(pairs, weights, None)

    def _learn_members(self, chunklets: Floats, weights: Floats, name: Hashable | None) -> None:
        """Learn from (n, size, d) `chunklets`. Only a single one may have a name."""
        count, size, width = chunklets.shape
        rows, done = np.require(chunklets.reshape(count * size, width), None, ["C", "W"]), 0
        chunklet = self._sums(name)[0]
        while done < len(rows):
            sums = chunklet, self._overall, self._pending, self._pool
            done, due = rca.learn_members(self._arrays, rows, weights, done, size, sums)
            if due:
                self._refresh()

    def _sums(self, name: Hashable | None) -> rca.Sums:
        """What a point of this chunklet adds to. One with no name is new, and is not kept."""
        chunklet = self._chunklets.get(name)
        if chunklet is None:
            chunklet = self._new_chunklet()
            if name is not None:
                self._chunklets.put(name, chunklet)
        return chunklet, self._overall, self._pending, self._pool

    def _new_chunklet(self) -> Floats:
        chunklet = np.full(HEADER + self._features.width, np.nan)
        chunklet[:HEADER] = 0
        return chunklet

    def _blank_scatters(self, width: int) -> Floats:
        """The scatter within chunklets and, only where `n_components` needs it, the total one."""
        reduces = self._rank(limits.MOST_FEATURES) < limits.MOST_FEATURES
        return np.zeros((1 + reduces, scatter.kept_rows(self._rank(width), width), width))

    def _refresh(self) -> None:
        arrays, pool = self._arrays, self._pool
        rank, width = arrays.components.shape
        scaling.update_columns(arrays.columns)
        if width:
            ridge = self._ridge()
            self._scatters, basis, self._deviations = self._folded(ridge)
            if pool[Pool.FREEDOM] >= pool[Pool.PRIOR]:
                pool[Pool.SERVES_INIT] = 0
            if not pool[Pool.SERVES_INIT]:
                self._solve(ridge, basis, np.hypot(self._deviations, ridge))
        space.remap(arrays)
        wait = space.schedule(arrays, max(_REFRESH_EVERY, rank))
        self._pending = np.zeros((len(self._scatters), wait, width))
        pool[Pool.PENDING] = 0

    def _restart(self, components: Floats) -> None:
        """As with `init`, the map stands until enough new points have come."""
        super()._restart(components)
        self._forget(0)
        self._solved_ridge = np.empty(0)
        self._pool[Pool.SERVES_INIT] = 1
        self._pool[Pool.PRIOR] = max(_INIT_PER_FEATURE * self._features.width, 1)

    def _forget(self, events: int) -> None:
        if self._pool[Pool.FREEDOM] > events:
            root = np.sqrt(events / self._pool[Pool.FREEDOM])
            for part in (self._scatters, self._pending, self._deviations):
                part *= root
            self._pool[Pool.FREEDOM], self._solved_ridge = events, np.empty(0)
            # Their old means would add the change itself to the scatter.
            self._chunklets, self._overall = OpenChunklets(), self._new_chunklet()

    def _ridge(self) -> Floats:
        """The root of what the diagonal gets: a ridge, and a prior that data outweighs."""
        columns, width = self._arrays.columns, self._features.width
        # The plain variance, which unlike the scale does not depend on the order of the points.
        varied, spread = space.varied(self._arrays), np.sqrt(columns[Column.VARIANCE])
        idle = scaling.IDLE_SCALE * spread.max(where=varied, initial=0) or 1.0
        weight = self.ridge * self._pool[Pool.FREEDOM] + _PRIOR_PER_FEATURE * width
        root: Floats = np.where(varied, spread, idle) * np.sqrt(weight)
        return root

    def _folded(self, ridge: Floats) -> tuple[Floats, Floats | None, Floats]:
        """Return the scatters with the pending rows, their basis if cut, and their diagonal."""
        count = int(self._pool[Pool.PENDING])
        fading = self._pool[Pool.KEEP] ** (np.arange(count, -1, -1) / 2)
        pending = self._pending[:, :count] * fading[1:, None]
        deviations = np.hypot(fading[0] * self._deviations, lengths(pending[0]))
        spread, rank = np.hypot(deviations, ridge), len(self._arrays.components)
        return *scatter.fold(fading[0] * self._scatters, pending, spread, rank), deviations

    def _solve(self, ridge: Floats, basis: Floats | None, spread: Floats) -> None:
        arrays, pool, scatters = self._arrays, self._pool, self._scatters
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
            components = scatter.most_telling(components, scatters[1], rank)
            scale = arrays.columns[Column.SCALE]
            components = rotation(components * scale, arrays.components * scale) @ components
        elif not self.forgetting:
            self._solved_ridge = ridge
        space.replace_map(arrays, components)

    def _widen(self, width: int) -> None:
        super()._widen(width)
        added = width - self._features.width
        self._solved_ridge = np.empty(0)
        self._chunklets.widen(added)
        self._overall = np.append(self._overall, np.full(added, np.nan))
        self._deviations = np.pad(self._deviations, (0, added))
        self._pending = np.pad(self._pending, ((0, 0), (0, 0), (0, added)))
        old, self._scatters = self._scatters, self._blank_scatters(width)
        self._scatters[:, : old.shape[1], : old.shape[2]] = old

    def _state(self) -> State:
        state = super()._state()
        self._chunklets.add_to(state, len(self._overall))
        state.arrays.update(
            overall=self._overall,
            scatters=self._scatters,
            deviations=self._deviations,
            pending=self._pending,
            pool=self._pool,
        )
        if self._solved_ridge.size:
            state.arrays["ridge"] = self._solved_ridge
        return state

    @classmethod
    def _from_state(cls, state: State) -> Self:
        learner, saved = super()._from_state(state), state.arrays
        width, scalars = learner._features.width, learner._arrays.scalars
        learner._overall = matching(saved, "overall", learner._new_chunklet())
        learner._chunklets = OpenChunklets.from_state(state, len(learner._overall))
        learner._scatters = matching(saved, "scatters", learner._blank_scatters(width))
        learner._deviations = matching(saved, "deviations", np.zeros(width))
        learner._pool = matching(saved, "pool", learner._pool)
        if "ridge" in saved:
            learner._solved_ridge = matching(saved, "ridge", np.empty(width))
        room = learner._pool[Pool.PENDING] + max(
            scalars[Scalar.REFRESH_AT] - scalars[Scalar.CLOCK], 1
        )
        like = np.empty((len(learner._scatters), int(room), width))
        learner._pending = matching(saved, "pending", like)
        return learner
