"""A vote of the window and the long-term memory under one map, and what it has learned."""

import abc
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamdml.base.storage import State, grown, matching
from streamdml.compiled import estimate, vote
from streamdml.compiled.layout import TILE, Floats, aligned_zeros, whole_tiles
from streamdml.compiled.vote import CLASS_HEADER, VOTERS, VoteArrays, Voter
from streamdml.online import wide
from streamdml.online.memory import Held

SURE = 0.9  # A row is hard if its class had less of its nearest rows' votes.
_WIDE_LAG = 0.12  # Most of a wide map's movement is noise, spread over many directions.
_FIRST_SUM = 10.0  # AdaGrad's, which keeps the first steps short
# It starts close to the plain vote of five rows.
_FIRST_WEIGHTS = {Voter.WINDOW + 1: 0.3, Voter.ALL_ROWS: 0.2, Voter.ALL_ROWS + 1: 0.3}
_FIRST_WEIGHTS |= {Voter.ALL_ROWS + 2: 0.2, Voter.LINEAR: 0.1, Voter.COPIES: 1.0}


class Map(NamedTuple):
    """A copy of a learner's map. With no components, it divides each feature by its scale.

    A wide one is in single precision, and on the scaled features.
    """

    components: NDArray[Any]
    center: Floats
    scale: Floats

    @property
    def is_single(self) -> bool:
        return self.components.dtype == np.float32

    def is_near(self, other: "Map", lag: float) -> bool:
        if self.components.shape != other.components.shape:
            return False
        with np.errstate(over="ignore", invalid="ignore"):
            if self.is_single:
                return self._is_near_on_the_whole(other)
            moved = (self.components - other.components) * other.scale
            size = other.components * other.scale
            # A scale counts for less where it only serves the linear voter.
            reach = 0.25 if self.components.size else 2 * lag
            return bool(
                np.vdot(moved, moved) <= lag**2 * np.vdot(size, size) < np.inf
                and (np.abs(self.scale - other.scale) <= reach * other.scale).all()
                and (np.abs(self.center - other.center) <= other.scale).all()
            )

    def _is_near_on_the_whole(self, other: "Map") -> bool:
        """Compare two wide maps. Among so many features, the scale of some one has always moved."""
        moved, size = self.components - other.components, other.components
        # This much more weight has each feature than it should, under its old scale.
        excess = np.square(other.scale / self.scale - 1)
        drift = np.minimum(np.square((self.center - other.center) / other.scale), 1)
        share = np.vdot(moved, moved) / max(np.vdot(size, size), 1e-30)
        return bool(share + excess.mean() + drift.mean() <= _WIDE_LAG**2)


class Layout(NamedTuple):
    """The rows that vote, and the room that they need."""

    window: Held
    memory: Held
    rows: int  # ever stored in the window
    window_size: int
    window_capacity: int
    memory_capacity: int
    classes: int


def first_weights() -> Floats:
    weights = np.array([np.zeros(VOTERS), np.full(VOTERS, _FIRST_SUM)])
    weights[0, list(_FIRST_WEIGHTS)] = list(_FIRST_WEIGHTS.values())
    return weights


def blank_arrays(
    components: Floats,
    rank: int,
    tiles: int,
    weights: Floats,
    classes: Floats,
    terms: Floats | None = None,
) -> VoteArrays:
    """Return the arrays of a vote that has room for so many tiles of rows, and holds none."""
    width, is_single = components.shape[1], components.dtype == np.float32
    return VoteArrays(
        np.zeros((0 if is_single else len(components), width)),
        aligned_zeros((rank + 1, width) if is_single else (0, 0), np.float32),
        np.zeros((vote.SCALED + 1, width + 1)),
        aligned_zeros((tiles, rank, TILE), np.float32),
        np.zeros((2, TILE * tiles)),
        weights,
        classes,
        np.zeros(len(vote.Count), np.int64),
        np.zeros((vote.MAPPED_TOGETHER, rank)),
        aligned_zeros((TILE * tiles + rank,), np.float32),
        aligned_zeros((TILE * (tiles + 2 + whole_tiles(tiles + 2)),), np.int32),
        np.zeros(TILE * tiles, np.int64),
        np.zeros((VOTERS + 3, len(classes))) if terms is None else terms,
    )


class Vote(abc.ABC):
    """The voters' weights, and the rows under a recent map.

    The mapped rows follow from the rest, and are never saved. Only learning replaces the map, so a
    prediction has no say in later results. `plain` is the number of rows in a plain vote, or 0.
    """

    weights: Floats
    lag = 0.04  # the share by which the map may have moved since the rows were mapped

    def __init__(self, current: Map) -> None:
        self.map = current
        self._built: tuple[Map, VoteArrays] | None = None

    @abc.abstractmethod
    def predict(self, arrays: VoteArrays, row: bytes, plain: int) -> Any:
        """Return the code of the target that it votes for."""

    @abc.abstractmethod
    def learn(self, arrays: VoteArrays, row: bytes, plain: int, code: Any, *amounts: Any) -> bool:
        """Learn from a row and store it, as `vote.learn` does. Tell whether it was hard."""

    @abc.abstractmethod
    def _blank_arrays(self, components: Floats, rank: int, tiles: int, classes: int) -> VoteArrays:
        """Return its arrays, with no rows."""

    def built(self, current: Map | None, layout: Callable[[], Layout]) -> tuple[Map, VoteArrays]:
        """Return its arrays, and their map: its own, unless the `current` one is far from that."""
        wanted = self.map if current is None or self.map.is_near(current, self.lag) else current
        if self._built is None or self._built[0] is not wanted:
            old, self._built = self._built, None
            self._built = wanted, self._arrays(wanted, layout(), old[1] if old else None)
        return self._built

    def drop_rows(self) -> None:
        self._built = None

    def lacks_room(self, code: float) -> bool:
        """Tell whether its arrays must be built again before it learns this code."""
        return False

    def recode(self, codes: NDArray[np.int64]) -> None:
        """Give each class the new code at its old one's place. With -1 it is dropped."""
        return

    def align(self, aligned: Callable[[Floats], Floats]) -> None:
        """Follow a change of features, given a function that does so for an array's last axis."""
        return

    def _arrays(self, own: Map, layout: Layout, arrays: VoteArrays | None) -> VoteArrays:
        """Map the rows, into the earlier `arrays` if there are any and they have room."""
        width, start = len(own.center), TILE * whole_tiles(layout.window_capacity)
        tiles, rank = whole_tiles(start + layout.memory_capacity), len(own.components) or width
        if arrays is None or len(arrays.mapped) != tiles or self.lacks_room(layout.classes - 1):
            arrays = self._blank_arrays(own.components, rank, tiles, layout.classes)
        (arrays.wide[:-1] if own.is_single else arrays.components)[:] = own.components
        arrays.features[: vote.POINT, :-1] = own.center, own.scale, 1 / own.scale
        in_memory = len(layout.memory.ids)
        counts = layout.rows, layout.window_size, start, in_memory, layout.classes
        arrays.counts[: len(counts)], arrays.counts[len(counts) :] = counts, 0
        for first, held in ((0, layout.window), (start, layout.memory)):
            arrays.rows[:, first : first + len(held.ids)] = held.codes, held.weights
            if own.is_single:
                mapped = arrays.mapped[first // TILE :]
                wide.map_rows(arrays.wide[:-1], held.rows, own.center, own.scale, mapped)
            else:
                offsets = np.zeros((vote.MAPPED_TOGETHER, width))
                vote.remap(arrays, np.ascontiguousarray(held.rows), first, offsets)
        return arrays

    def add_to(self, state: State, name: str, classes: int) -> None:
        own = self.map._asdict() | {"weights": self.weights}
        state.arrays.update({f"{name}.{key}": array for key, array in own.items()})

    def restore(self, state: State, name: str, classes: int) -> None:
        saved, likes = state.arrays, self.map._asdict().items()
        self.map = Map(*(matching(saved, f"{name}.{key}", like) for key, like in likes))
        self.weights = grown(saved, f"{name}.weights", self.weights, 1)


class ClassVote(Vote):
    """A vote on classes, with what its voters know of each."""

    def __init__(self, current: Map) -> None:
        super().__init__(current)
        self.weights = first_weights()
        self.classes = np.zeros((0, CLASS_HEADER + 2 * (len(current.center) + 1)))

    def predict(self, arrays: VoteArrays, row: bytes, plain: int) -> int:
        return vote.predict(arrays, row, plain)

    def learn(self, arrays: VoteArrays, row: bytes, plain: int, code: Any, *amounts: Any) -> bool:
        return vote.learn(arrays, row, plain, code, *amounts) < SURE

    def lacks_room(self, code: float) -> bool:
        return code >= len(self.classes)

    def recode(self, codes: NDArray[np.int64]) -> None:
        self._make_room(len(codes))
        self.classes = self.classes[: len(codes)][codes >= 0]

    def align(self, aligned: Callable[[Floats], Floats]) -> None:
        header, rest = np.split(self.classes, [CLASS_HEADER], axis=1)
        halves = [np.c_[aligned(half[:, :-1]), half[:, -1]] for half in np.hsplit(rest, 2)]
        self.classes = np.hstack([header, *halves])

    def _make_room(self, classes: int) -> None:
        if len(self.classes) <= classes:
            self.classes = np.pad(
                self.classes, [(0, classes // 4 + 4 + classes - len(self.classes)), (0, 0)]
            )

    def _blank_arrays(self, components: Floats, rank: int, tiles: int, classes: int) -> VoteArrays:
        self._make_room(classes)
        return blank_arrays(components, rank, tiles, self.weights, self.classes)

    def add_to(self, state: State, name: str, classes: int) -> None:
        super().add_to(state, name, classes)
        table = state.arrays[f"{name}.classes"] = np.zeros((classes, self.classes.shape[1]))
        table[: len(self.classes)] = self.classes[:classes]

    def restore(self, state: State, name: str, classes: int) -> None:
        super().restore(state, name, classes)
        like = np.empty((classes, self.classes.shape[1]))
        self.classes = matching(state.arrays, f"{name}.classes", like)


class NumberVote(Vote):
    """A vote on a number."""

    lag = 0.12  # MLKR's steps are noisier, and following them more closely gains nothing.

    def __init__(self, current: Map) -> None:
        super().__init__(current)
        self.weights = np.zeros((estimate.WEIGHT_ROWS, estimate.VOTERS))

    def predict(self, arrays: VoteArrays, row: bytes, plain: int) -> float:
        return estimate.predict(arrays, row, plain)

    def learn(self, arrays: VoteArrays, row: bytes, plain: int, code: Any, *amounts: Any) -> bool:
        if not estimate.learn(arrays, row, code, *amounts):
            estimate.predict(arrays, row, plain)
            estimate.learn(arrays, row, code, *amounts)
        return True  # Keeping the rows that it erred on would keep the noisiest.

    def _blank_arrays(self, components: Floats, rank: int, tiles: int, classes: int) -> VoteArrays:
        terms = aligned_zeros((estimate.TERM_ROWS + rank, TILE), np.float64)
        return blank_arrays(components, rank, tiles, self.weights, np.zeros((0, 0)), terms)
