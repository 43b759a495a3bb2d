"""The candidates, and the one window of rows that they share."""

from collections.abc import Hashable
from typing import Any

from streamdml.auto.fixed import Euclidean, Frozen, Standardized
from streamdml.compiled import field as together
from streamdml.compiled.field import Seat
from streamdml.compiled.layout import Arrays, Floats, Tally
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

EUCLIDEANS = Seat.EUCLIDEAN, Seat.STANDARDIZED
LEARNERS = Seat.ITML, Seat.LMNN, Seat.NCA, Seat.RCA
# For each row's path, where an enum is slow to look into.
_CLOCK, _ITML, _RCA, _SEATS = int(Tally.CLOCK), Seat.ITML, Seat.RCA, len(Seat)
_SHARED = {"raw", "init", "features", "window"}
_KINDS: tuple[Any, ...] = (
    *(Euclidean, Standardized, OnlineITML, OnlineLMNN, OnlineNCA, OnlineRCA),
    *(Frozen, Frozen, Frozen),
)


class Field(dict[Seat, Any]):
    """Each candidate maps the window for itself. The raw rows, ids and labels are held once."""

    def __init__(self, features: Features, window: Window, options: dict[str, Any]) -> None:
        """`options` are a learner's. They give the rank even where it follows from `init`."""
        self._features, self._window, self._options = features, window, options
        for seat in (*EUCLIDEANS, *LEARNERS):
            self[seat] = self._made(seat, options["init"] if seat in LEARNERS else None)
        self.widen(features)

    @property
    def base(self) -> Arrays:
        """Those of the candidate that sees all evidence."""
        arrays: Arrays = self[Seat.ITML]._arrays
        return arrays

    def active(self) -> list[Seat]:
        """A learner that has had no evidence of its kinds takes no part."""
        return [s for s in sorted(self) if s not in LEARNERS or self[s]._arrays.tally.item(_CLOCK)]

    def widen(self, features: Features) -> None:
        for seat, member in list(self.items()):
            if seat in EUCLIDEANS and member._rank(features.width) < features.width:
                del self[seat]  # It has no form with so few components.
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
        raw, self[Seat.ITML]._gathers_steps = self.base.raw, False
        for member in self.values():
            member._features, member._window = self._features, self._window
            member._arrays = member._arrays._replace(raw=raw)

    def freeze(self, seat: Seat, source: Seat, components: Floats | None = None) -> None:
        """Seat a copy of `source` that learns no more, or else these `components`."""
        member, arrays = self._made(seat, None), self[source]._arrays
        rank, width = arrays.components.shape
        member._arrays = space.enlarged(arrays, rank, width, len(arrays.raw))
        space.replace_map(member._arrays, arrays.components)  # It takes no step that was waiting.
        self[seat] = member
        self.share()
        if components is not None:
            member._restart(components)

    # Evidence

    def learn_labeled(
        self, row: bytes, code: int, weight: float, served: Seat, results: Floats, line: int
    ) -> None:
        """Write each candidate's test in a line of `results`, unless the window is empty."""
        members, seats = [member._arrays[:-1] for member in self.values()], bytes(self)
        members += members[:1] * (_SEATS - len(members))  # Each length would be compiled anew.
        itml, work = self[_ITML], self[served]._arrays.work
        due = together.learn_labeled(
            tuple(members),
            seats,
            seats.index(served),
            work,
            row,
            code,
            weight,
            itml.n_neighbors,
            itml.learning_rate * itml._haste,
            self[_RCA]._sums(code),
            results,
            line,
        )
        if due:
            for seat, member in self.items():
                if due >> seat & 1:
                    member._refresh()

    def learn_pairs(
        self, pairs: Floats, verdicts: Floats, are_distances: bool, weights: Floats
    ) -> None:
        for seat, member in self.items():
            if seat is Seat.ITML or seat not in LEARNERS:
                member._learn_pairs(pairs, verdicts, are_distances, weights)
        if not are_distances and verdicts.any():
            similar = verdicts == 1
            self[Seat.RCA]._learn_members(pairs[similar], weights[similar], None)

    def learn_triplet(self, points: Floats, weight: float) -> None:
        for seat in (Seat.ITML, Seat.LMNN, Seat.NCA):
            self[seat]._learn_triplet(points, weight)
        self.note(points, 1, 1)

    def learn_chunklet(
        self, rows: Floats, weight: float, group: Hashable | None, others: list[Hashable]
    ) -> None:
        self[Seat.ITML]._learn_chunklet(rows, weight, group, others)
        self[Seat.RCA]._learn_chunklet(rows, weight, group, [])

    def note(self, points: Floats, near: int, far: int) -> None:
        """Show evidence to the candidates that do not learn."""
        for seat, member in self.items():
            if seat not in LEARNERS:
                member.note(points, near, far)

    # State

    def add_to(self, state: State) -> None:
        members = state.values["candidates"] = {}
        for seat, member in self.items():
            values, arrays = member._state()
            members[str(seat)] = {k: v for k, v in values.items() if k not in _SHARED}
            state.arrays.update({f"{seat}.{k}": v for k, v in arrays.items() if k not in _SHARED})

    def restore(self, state: State, features: Features, window: Window) -> None:
        self.clear()
        for seat in Seat:
            if (values := state.values["candidates"].get(str(seat))) is not None:
                shared = ("raw", "init") if seat in LEARNERS else ("raw",)
                arrays = {
                    name.removeprefix(f"{seat}."): array
                    for name, array in state.arrays.items()
                    if name.startswith(f"{seat}.") or name in shared
                }
                self[seat] = _KINDS[seat]._from_state(State(state.values | values, arrays))
        if not self.keys() >= set(LEARNERS):
            raise ValueError("a learner is missing")
        shapes = {(m._arrays.components.shape, m._arrays.tally[Tally.ROWS]) for m in self.values()}
        if len(shapes) > 1:
            raise ValueError("the candidates do not match")
        self.share(features, window)

    def _made(self, seat: Seat, init: Metric | None) -> OnlineLearner:
        member: OnlineLearner = _KINDS[seat](**self._options | {"init": init})
        return member
