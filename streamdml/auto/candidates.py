"""The candidates, and the one window of rows that they share."""

from collections.abc import Hashable
from typing import Any

from streamdml.auto.fixed import Euclidean, Frozen, Standardized
from streamdml.compiled import candidates as together
from streamdml.compiled.candidates import CandidateId
from streamdml.compiled.layout import Arrays, Floats, Scalar
from streamdml.features import Features
from streamdml.metric import Metric
from streamdml.online import space
from streamdml.online.base import OnlineLearner
from streamdml.online.itml import OnlineITML
from streamdml.online.lmnn import OnlineLMNN
from streamdml.online.nca import OnlineNCA
from streamdml.online.rca import OnlineRCA
from streamdml.online.window import Window
from streamdml.storage import State

EUCLIDEANS = CandidateId.EUCLIDEAN, CandidateId.STANDARDIZED
LEARNERS = CandidateId.ITML, CandidateId.LMNN, CandidateId.NCA, CandidateId.RCA
# For each row's path, where an enum is slow to look into.
_CLOCK, _ITML, _RCA, _CANDIDATES = (
    int(Scalar.CLOCK),
    CandidateId.ITML,
    CandidateId.RCA,
    len(CandidateId),
)
_SHARED = {"raw", "init", "features", "window"}
_KINDS: tuple[Any, ...] = (
    *(Euclidean, Standardized, OnlineITML, OnlineLMNN, OnlineNCA, OnlineRCA),
    *(Frozen, Frozen, Frozen),
)


class Candidates(dict[CandidateId, Any]):
    """Each candidate maps the window for itself. The raw rows, ids and labels are held once."""

    def __init__(self, features: Features, window: Window, options: dict[str, Any]) -> None:
        """`options` are a learner's. They give the rank even where it follows from `init`."""
        self._features, self._window, self._options = features, window, options
        for candidate in (*EUCLIDEANS, *LEARNERS):
            self[candidate] = self._made(
                candidate, options["init"] if candidate in LEARNERS else None
            )
        self.widen(features)

    @property
    def base(self) -> Arrays:
        """Those of the candidate that sees all evidence."""
        arrays: Arrays = self[CandidateId.ITML]._arrays
        return arrays

    def active(self) -> list[CandidateId]:
        """A learner that has had no evidence of its kinds takes no part."""
        return [
            s for s in sorted(self) if s not in LEARNERS or self[s]._arrays.scalars.item(_CLOCK)
        ]

    def widen(self, features: Features) -> None:
        for candidate, member in list(self.items()):
            if candidate in EUCLIDEANS and member._rank(features.width) < features.width:
                del self[candidate]  # It has no form with so few components.
            elif member._features.width < features.width:
                member._adopt(features)
        self.share(features)

    def make_room(self, rows: int) -> None:
        rank, width = self.base.components.shape
        for member in self.values():
            member._arrays = space.enlarged(member._arrays, rank, width, rows)
        self.share()

    def share(self, features: Features | None = None, window: Window | None = None) -> None:
        self._features, self._window = features or self._features, window or self._window
        raw, self[CandidateId.ITML]._gathers_steps = self.base.raw, False
        for member in self.values():
            member._features, member._window = self._features, self._window
            member._arrays = member._arrays._replace(raw=raw)

    def freeze(
        self, candidate: CandidateId, source: CandidateId, components: Floats | None = None
    ) -> None:
        """Seat a copy of `source` that learns no more, or else these `components`."""
        member, arrays = self._made(candidate, None), self[source]._arrays
        rank, width = arrays.components.shape
        member._arrays = space.enlarged(arrays, rank, width, len(arrays.raw))
        space.replace_map(member._arrays, arrays.components)  # It takes no step that was waiting.
        self[candidate] = member
        self.share()
        if components is not None:
            member._restart(components)

    # Evidence

    def learn_labeled(
        self, row: bytes, code: int, weight: float, served: CandidateId, results: Floats, line: int
    ) -> None:
        """Write each candidate's test in a line of `results`, unless the window is empty."""
        members, candidate_ids = [member._arrays[:-1] for member in self.values()], bytes(self)
        members += members[:1] * (_CANDIDATES - len(members))  # Each length would be compiled anew.
        itml, work = self[_ITML], self[served]._arrays.work
        due = together.learn_labeled(
            tuple(members),
            candidate_ids,
            candidate_ids.index(served),
            work,
            row,
            code,
            weight,
            itml.n_neighbors,
            itml.learning_rate * itml._learning_rate_scale,
            self[_RCA]._sums(code),
            results,
            line,
        )
        if due:
            for candidate, member in self.items():
                if due >> candidate & 1:
                    member._refresh()

    def learn_pairs(
        self, pairs: Floats, verdicts: Floats, are_distances: bool, weights: Floats
    ) -> None:
        for candidate, member in self.items():
            if candidate is CandidateId.ITML or candidate not in LEARNERS:
                member._learn_pairs(pairs, verdicts, are_distances, weights)
        if not are_distances and verdicts.any():
            similar = verdicts == 1
            self[CandidateId.RCA]._learn_members(pairs[similar], weights[similar], None)

    def learn_triplet(self, points: Floats, weight: float) -> None:
        for candidate in (CandidateId.ITML, CandidateId.LMNN, CandidateId.NCA):
            self[candidate]._learn_triplet(points, weight)
        self.note(points, 1, 1)

    def learn_chunklet(
        self, rows: Floats, weight: float, group: Hashable | None, others: list[Hashable]
    ) -> None:
        self[CandidateId.ITML]._learn_chunklet(rows, weight, group, others)
        self[CandidateId.RCA]._learn_chunklet(rows, weight, group, [])

    def note(self, points: Floats, near: int, far: int) -> None:
        """Show evidence to the candidates that do not learn."""
        for candidate, member in self.items():
            if candidate not in LEARNERS:
                member.note(points, near, far)

    # State

    def add_to(self, state: State) -> None:
        members = state.values["candidates"] = {}
        for candidate, member in self.items():
            values, arrays = member._state()
            members[str(candidate)] = {k: v for k, v in values.items() if k not in _SHARED}
            state.arrays.update(
                {f"{candidate}.{k}": v for k, v in arrays.items() if k not in _SHARED}
            )

    def restore(self, state: State, features: Features, window: Window) -> None:
        self.clear()
        for candidate in CandidateId:
            if (values := state.values["candidates"].get(str(candidate))) is not None:
                shared = ("raw", "init") if candidate in LEARNERS else ("raw",)
                arrays = {
                    name.removeprefix(f"{candidate}."): array
                    for name, array in state.arrays.items()
                    if name.startswith(f"{candidate}.") or name in shared
                }
                self[candidate] = _KINDS[candidate]._from_state(
                    State(state.values | values, arrays)
                )
        if not self.keys() >= set(LEARNERS):
            raise ValueError("a learner is missing")
        shapes = {
            (m._arrays.components.shape, m._arrays.scalars[Scalar.ROWS]) for m in self.values()
        }
        if len(shapes) > 1:
            raise ValueError("the candidates do not match")
        self.share(features, window)

    def _made(self, candidate: CandidateId, init: Metric | None) -> OnlineLearner:
        member: OnlineLearner = _KINDS[candidate](**self._options | {"init": init})
        return member
