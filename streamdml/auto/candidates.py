"""The candidates, and the one window of rows that they share."""

from collections.abc import Hashable
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from streamdml.auto.fixed import Euclidean, Frozen, Standardized
from streamdml.compiled import candidates as together
from streamdml.compiled.candidates import CandidateId
from streamdml.compiled.layout import Arrays, Floats, Scalar
from streamdml.features import Features
from streamdml.model.saving import saved_options, with_options
from streamdml.online import space
from streamdml.online.base import OnlineLearner
from streamdml.online.core import Core
from streamdml.online.itml import ITMLCore, OnlineITML
from streamdml.online.learner import core_of
from streamdml.online.lmnn import OnlineLMNN
from streamdml.online.nca import OnlineNCA
from streamdml.online.rca import OnlineRCA
from streamdml.online.rca_core import RCACore
from streamdml.online.window import Window
from streamdml.storage import State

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
# Plain integers for the per-row path, where an enum lookup is slow.
_CLOCK, _MOST_CANDIDATES = int(Scalar.CLOCK), len(CandidateId)
_SHARED = {"raw", "init", "features", "admission", "categories", "judged", "window"}


class Candidates(dict[CandidateId, Core]):
    """The candidates' cores, by id. Each maps the window for itself, but its rows are held once."""

    itml: ITMLCore
    rca: RCACore

    def __init__(self, features: Features, window: Window, options: dict[str, Any]) -> None:
        """Make the candidates from a learner's `options`.

        Those give the rank even where it follows from `init`.
        """
        self._features, self._window, self._options = features, window, options
        for id in (*EUCLIDEANS, *LEARNERS):
            self[id] = _made(id, options)
        self.widen(features)

    @property
    def base(self) -> Arrays:
        """The arrays of the candidate that sees all evidence."""
        return self[CandidateId.ITML].arrays

    def active(self) -> list[CandidateId]:
        """Return all but the learners that have had no evidence of their kinds."""
        return [
            id for id in sorted(self) if id not in LEARNERS or self[id].arrays.scalars.item(_CLOCK)
        ]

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
            self.freeze(id, CandidateId.ITML)
            cast(Euclidean, self[id]).reset_map()
        for id in sorted(self):  # as after a resume
            self[id] = self.pop(id)
        return returned

    def set_option(self, name: str, value: Any) -> None:
        self._options = self._options | {name: value}
        for core in self.values():
            core.set_option(name, value)

    def make_room(self, rows: int) -> None:
        rank, width = self.base.components.shape
        for core in self.values():
            core.arrays = space.enlarged(core.arrays, rank, width, rows)
        self._link()

    def freeze(
        self, id: CandidateId, source: CandidateId, components: Floats | None = None
    ) -> None:
        """Make `id` a copy of `source` that learns no more, or else these `components`."""
        core, arrays = _made(id, self._options), self[source].arrays
        rank, width = arrays.components.shape
        core.arrays = space.enlarged(arrays, rank, width, len(arrays.raw))
        space.replace_map(core.arrays, arrays.components)  # It takes no step that was waiting.
        self[id] = core
        self._link()
        if components is not None:
            core.restart(components)

    def _link(self) -> None:
        """Give every core the same features, window and raw rows."""
        self.itml = cast(ITMLCore, self[CandidateId.ITML])
        self.rca = cast(RCACore, self[CandidateId.RCA])
        raw, self.itml.gathers_steps = self.base.raw, False
        for core in self.values():
            core.features, core.window = self._features, self._window
            core.arrays = core.arrays._replace(raw=raw)

    # Evidence

    def learn_labeled(
        self, row: bytes, code: int, weight: float, served: CandidateId, results: Floats, line: int
    ) -> None:
        """Test each candidate on a row, into a line of `results`, and then let it learn."""
        members, ids = [core.arrays[:-1] for core in self.values()], bytes(self)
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
            self.itml.plain_neighbors,
            self.itml.learning_rate * self.itml.learning_rate_scale,
            self.rca.sums(code),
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
        for id in LEARNERS:
            if self[id].takes_triplets:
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
        if not self.keys() >= LEARNERS.keys():
            raise ValueError("a learner is missing")
        shapes = {(c.arrays.components.shape, c.arrays.scalars[Scalar.ROWS]) for c in self.values()}
        if len(shapes) > 1:
            raise ValueError("the candidates do not match")
        self._features, self._window = features, window
        self._link()


def _made(id: CandidateId, options: dict[str, Any]) -> Core:
    """Return a new candidate: an online learner at its defaults, or one that does not learn."""
    if id in LEARNERS:
        return core_of(LEARNERS[id](**options))
    options = options | {"init": None}
    return EUCLIDEANS.get(id, Frozen)(**options)
