"""The candidates, and the one window of rows that they share."""

from collections.abc import Hashable
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from streamdml.base.features import Features
from streamdml.base.model.saving import saved_options, with_options
from streamdml.base.storage import State, matching
from streamdml.compiled import candidates as together
from streamdml.compiled.candidates import CandidateId
from streamdml.compiled.layout import Arrays, Floats, Scalar, is_single
from streamdml.online import space
from streamdml.online.auto.fixed import Euclidean, Frozen, Standardized
from streamdml.online.base import OnlineLearner
from streamdml.online.core import Core
from streamdml.online.itml import ITMLCore, OnlineITML
from streamdml.online.learner import core_of
from streamdml.online.lmnn import OnlineLMNN
from streamdml.online.nca import OnlineNCA
from streamdml.online.rca import OnlineRCA
from streamdml.online.rca_core import RCACore
from streamdml.online.stepwise import StepwiseCore
from streamdml.online.window import Window

EUCLIDEANS: dict[CandidateId, type[Frozen]] = {
    CandidateId.EUCLIDEAN: Euclidean,
    CandidateId.STANDARDIZED: Standardized,
}
LEARNERS: dict[CandidateId, type[OnlineLearner]] = {
    CandidateId.ITML: OnlineITML,
    CandidateId.LMNN: OnlineLMNN,
    CandidateId.NCA: OnlineNCA,
    CandidateId.RCA: OnlineRCA,
}
STEPWISE = CandidateId.ITML, CandidateId.LMNN, CandidateId.NCA
# Plain integers for the per-row path, where an enum lookup is slow.
_CLOCK, _MOST_CANDIDATES = int(Scalar.CLOCK), len(CandidateId)
_NO_SUMS = np.empty(0), np.empty(0), np.empty((0, 0, 0)), np.empty(0)
_SHARED = {"raw", "init", "features", "admission", "categories", "judged", "window", "witnesses"}


class Candidates(dict[CandidateId, Core]):
    """The candidates' cores, by id. Each maps the window for itself, but its rows are held once.

    One that rests has no core. It gets a new one when it wakes, from a learner that is awake.
    """

    _learner: StepwiseCore  # the first that is awake
    _rca: RCACore | None

    def __init__(self, features: Features, window: Window, options: dict[str, Any]) -> None:
        """Make the candidates from a learner's `options`.

        Those give the rank even where it follows from `init`.
        """
        self._features, self._window, self._options = features, window, options
        self._kept: Floats | None = None  # the kept map, while that rests
        for id in (*EUCLIDEANS, *LEARNERS):
            self[id] = _made(id, options)
        self.widen(features)

    @property
    def base(self) -> Arrays:
        """The arrays of the candidate that sees all evidence."""
        return self._learner.arrays

    @property
    def itml(self) -> ITMLCore:
        return cast(ITMLCore, self[CandidateId.ITML])

    @property
    def rca(self) -> RCACore:
        return cast(RCACore, self[CandidateId.RCA])

    @property
    def has_kept(self) -> bool:
        return CandidateId.KEPT in self or self._kept is not None

    def active(self) -> list[CandidateId]:
        """Return all but the learners that have had no evidence of their kinds."""
        return [
            id for id in sorted(self) if id not in LEARNERS or self[id].arrays.scalars.item(_CLOCK)
        ]

    def rank_for(self, width: int) -> int:
        return self._learner.rank_for(width)

    def resting(self) -> list[CandidateId]:
        """Return the candidates that rest."""
        if not len(self.base.wide):
            return []
        kept = [] if self._kept is None else [CandidateId.KEPT]
        return [id for id in (*EUCLIDEANS, *LEARNERS) if id not in self] + kept

    def rest(self, id: CandidateId) -> None:
        core = self.pop(id)
        if id is CandidateId.KEPT:
            self._kept = core.arrays.components
        self._link()

    def wake(self, id: CandidateId) -> CandidateId:
        """Give a resting candidate a core. Return the learner that this starts from."""
        source = next(each for each in STEPWISE if each in self)
        if id is CandidateId.KEPT:
            self.freeze(id, source, self._kept)
        else:
            self._copy(id, self.base).take_over()
        return source

    def widen(self, features: Features) -> None:
        for id, core in list(self.items()):
            if id in EUCLIDEANS and core.rank_for(features.width) < features.width:
                del self[id]  # It has no form with so few components.
            elif core.features.width < features.width:
                core.adopt_features(features)
        self._features = features
        self._link()

    def narrow(self, features: Features, is_kept: NDArray[np.bool_]) -> list[CandidateId]:
        """Drop features. Return the Euclidean candidates that fit the rank again."""
        for core in self.values():
            core.narrow(features, is_kept)
        self._features = features
        self._link()
        is_square = len(self.base.components) == features.width
        returned = [id for id in EUCLIDEANS if is_square and id not in self]
        for id in returned:
            self.wake(id)
        return returned

    def set_option(self, name: str, value: Any) -> None:
        self._options = self._options | {name: value}
        for core in self.values():
            core.set_option(name, value)

    def make_room(self, rows: int) -> None:
        for core in self.values():
            Core.make_room(core, rows)
        self._link()

    def freeze(
        self, id: CandidateId, source: CandidateId | None = None, components: Floats | None = None
    ) -> None:
        """Make `id` a copy of `source` that learns no more, or else these `components`."""
        arrays = self.base if source is None else self[source].arrays
        core = self._copy(id, arrays)
        if id is CandidateId.KEPT:
            self._kept = None
        if components is not None:
            core.restart(components)
            return
        space.replace_map(core.arrays, core.arrays.components)  # It takes no step that was waiting.
        if is_single(core.arrays) and not is_single(arrays):
            space.remap(core.arrays)

    def _copy(self, id: CandidateId, arrays: Arrays) -> Core:
        """Give `id` a new core, with a copy of these arrays."""
        core = _made(id, self._options)
        rank, width = arrays.components.shape
        core.arrays = space.enlarged(arrays, rank, width, len(arrays.raw))
        core.arrays.scalars[Scalar.FORM] = core.form
        core.learning_rate_scale = self._learner.learning_rate_scale
        self[id] = core
        self._link()
        return core

    def _link(self) -> None:
        """Give every core the same features, window and raw rows, and order them by id."""
        for id in sorted(self):
            self[id] = self.pop(id)
        self._learner = cast(StepwiseCore, next(self[id] for id in STEPWISE if id in self))
        self._rca = cast("RCACore | None", self.get(CandidateId.RCA))
        if CandidateId.ITML in self:
            self.itml.gathers_steps = False
        raw = self.base.raw
        for core in self.values():
            core.features, core.window = self._features, self._window
            core.arrays = core.arrays._replace(raw=raw)

    # Evidence

    def learn_labeled(
        self, row: bytes, code: int, weight: float, served: CandidateId, results: Floats, line: int
    ) -> None:
        """Test each candidate on a row, into a line of `results`, and then let it learn."""
        members, ids = [core.arrays[:-1] for core in self.values()], bytes(self)
        learner = self._learner
        # Pad the tuple, as numba would compile anew for each length.
        members += members[:1] * (_MOST_CANDIDATES - len(members))
        due = together.learn_labeled(
            tuple(members),
            ids,
            ids.index(served),
            self[served].arrays.work,
            row,
            code,
            weight,
            learner.plain_neighbors,
            learner.learning_rate * learner.learning_rate_scale,
            _NO_SUMS if self._rca is None else self._rca.sums(code),
            results,
            line,
        )
        if due:
            for id, core in self.items():
                if due >> id & 1:
                    core.refresh()

    def learn_pairs(
        self, pairs: Floats, verdicts: Floats, are_distances: bool, weights: Floats
    ) -> None:
        for core in (self.itml, *self._frozen()):
            core.learn_pairs(pairs, verdicts, are_distances, weights)
        if not are_distances and verdicts.any():
            similar = verdicts == 1
            self.rca.learn_members(pairs[similar], weights[similar], None)

    def learn_triplet(self, points: Floats, weight: float) -> None:
        for id in STEPWISE:
            if id in self:
                self[id].learn_triplet(points, weight)
        self.note(points, 1, 1)

    def learn_chunklet(
        self, rows: Floats, weight: float, group: Hashable | None, others: list[Hashable]
    ) -> None:
        self.itml.learn_chunklet(rows, weight, group, others)
        self.rca.learn_chunklet(rows, weight, group, [])

    def note(self, points: Floats, near: int, far: int) -> None:
        """Show evidence to the candidates that do not learn."""
        for core in self._frozen():
            core.note(points, near, far)

    def _frozen(self) -> list[Frozen]:
        return cast("list[Frozen]", [core for id, core in self.items() if id not in LEARNERS])

    # State

    def add_to(self, state: State) -> None:
        saved = state.values["candidates"] = {}
        for id, core in self.items():
            values, arrays = with_options(core.state(), core.name, core.settings())
            saved[str(id)] = {k: v for k, v in values.items() if k not in _SHARED}
            state.arrays.update({f"{id}.{k}": v for k, v in arrays.items() if k not in _SHARED})
        if self._kept is not None:
            state.arrays["resting_kept"] = self._kept

    def restore(self, state: State, features: Features, window: Window) -> None:
        self.clear()
        for id in CandidateId:
            if (values := state.values["candidates"].get(str(id))) is not None:
                arrays = {
                    name.removeprefix(f"{id}."): array
                    for name, array in state.arrays.items()
                    if name.startswith(f"{id}.") or name in _SHARED
                }
                own = State(state.values | values, arrays)
                self[id] = _made(id, saved_options(own))
                self[id].restore(own)
        may_rest = all(len(core.arrays.wide) for core in self.values())
        if not (self.keys() & STEPWISE if may_rest else self.keys() >= LEARNERS.keys()):
            raise ValueError("a learner is missing")
        shapes = {(c.arrays.components.shape, c.arrays.scalars[Scalar.ROWS]) for c in self.values()}
        if len(shapes) > 1:
            raise ValueError("the candidates do not match")
        self._features, self._window, self._kept = features, window, None
        self._link()
        if "resting_kept" in state.arrays:
            self._kept = matching(state.arrays, "resting_kept", self.base.components)


def _made(id: CandidateId, options: dict[str, Any]) -> Core:
    """Return a new candidate: an online learner at its defaults, or one that does not learn."""
    if id in LEARNERS:
        return core_of(LEARNERS[id](**options))
    options = options | {"init": None}
    return EUCLIDEANS.get(id, Frozen)(**options)
