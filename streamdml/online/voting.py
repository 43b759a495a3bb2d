"""A learner's long-term memory and its votes, kept in step with its window and its map."""

from collections.abc import Collection, Hashable
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from streamdml.base.storage import State, id_digest, matching, typed
from streamdml.compiled import vote
from streamdml.compiled.layout import Column, Floats, Scalar
from streamdml.compiled.tracking import HEAVIEST
from streamdml.compiled.vote import VoteArrays
from streamdml.online import wide
from streamdml.online.memory import LongTermMemory
from streamdml.online.vote import Layout, Map

if TYPE_CHECKING:
    from streamdml.online.core import Core

SERVED, EUCLIDEAN = range(2)
_NAMES = "vote", "euclidean_vote"
_RAREST_CHECK = 32  # rows
_ROWS, _USUAL_WEIGHT = int(Scalar.ROWS), int(Scalar.USUAL_WEIGHT)


class Voting:
    """The vote under the served map and, for a run that compares them, under Euclidean distance.

    `plain` is the number of rows in a plain vote, or 0 for the learned one.
    """

    def __init__(self, core: "Core", plain: int, memory_size: int) -> None:
        self.plain, self._features = plain, core.features
        self.memory = LongTermMemory(memory_size, core.features.width)
        self.votes = [core.task.vote_class(_current_map(core, SERVED))]
        self._is_hard = bytearray()  # by slot of the window
        self._is_due = True  # whether the maps must be compared with the learner's before use
        self._ready: list[tuple[Map, VoteArrays]] | None = None

    def configure(self, plain: int, memory_size: int) -> None:
        self.plain = plain
        if memory_size != self.memory.size:
            self.memory.size = memory_size
            self.memory.keep(np.ones(len(self.memory.ids), np.bool_))
        self.rows_changed()

    def add_euclidean(self, core: "Core") -> None:
        self.votes[EUCLIDEAN:] = [core.task.vote_class(_current_map(core, EUCLIDEAN))]
        self.map_changed()

    # Predicting

    def predict(self, core: "Core", row: bytes, which: int = SERVED) -> Any:
        arrays = (self._ready or self._prepared(core))[which][1]
        return self.votes[which].predict(arrays, row, self.plain)

    def probabilities(self, core: "Core", rows: bytes, count: int) -> Floats:
        out = np.empty((count, len(core.window.labels)))
        if out.size:
            vote.predict_rows(
                (self._ready or self._prepared(core))[SERVED][1], rows, self.plain, out
            )
        return out

    def _prepared(self, core: "Core") -> list[tuple[Map, VoteArrays]]:
        def layout() -> Layout:
            held = core.window.held(core.arrays), self.memory.held()
            room = core.window_size, len(core.arrays.raw), self.memory.capacity
            return Layout(*held, int(core.arrays.scalars[_ROWS]), *room, len(core.window.labels))

        self._ready = [
            each.built(_current_map(core, which) if self._is_due else None, layout)
            for which, each in enumerate(self.votes)
        ]
        return self._ready

    # Learning

    def learn(self, core: "Core", number: int, row: bytes, label: Hashable, weight: float) -> None:
        """Learn from row `number`, before the window takes it in."""
        window, memory, slot = core.window, self.memory, number % core.window_size
        code = window.next_code(label)
        if slot >= len(self._is_hard):
            self._is_hard += b"\1" * (len(core.arrays.raw) - len(self._is_hard))
        is_leaving = number >= window.size and window.ids[slot] is not None
        if is_leaving and memory.make_room():
            self.rows_changed()
        for each in self.votes:  # One that was added later has grown by other steps.
            if each.lacks_room(code):
                self.rows_changed()
        ready, usual = self._ready or self._prepared(core), core.arrays.scalars.item(_USUAL_WEIGHT)
        kept_at, kept_weight = -1, 0.0
        if is_leaving and memory.size and (self._is_hard[slot] or len(memory.ids) < memory.size):
            old_code, old_weight = core.arrays.votes[:2, slot].tolist()
            kept_weight = min(old_weight, HEAVIEST * usual)
            kept_at = memory.add(window.ids[slot], core.arrays.raw[slot], old_code, kept_weight)
        rate = min(weight / usual, HEAVIEST)
        for which, (own_map, arrays) in enumerate(ready):
            each = self.votes[which]
            is_hard = each.learn(arrays, row, self.plain, code, weight, rate, kept_at, kept_weight)
            each.map = own_map
            if which == SERVED:
                self._is_hard[slot] = is_hard
        self._is_due = False
        events = core.events
        if len(core.arrays.wide):
            if events % min(1 << (events // 8).bit_length(), wide.STEP_EVERY) == 0:
                self.map_changed()
        elif events % min(events // 16 + 1, _RAREST_CHECK) == 0:
            self.map_changed()

    def map_changed(self) -> None:
        self._is_due, self._ready = True, None

    def rows_changed(self) -> None:
        """Have the rows mapped anew. Whatever changes the window, but for `learn`, calls this."""
        self._ready = None
        for each in self.votes:
            each.drop_rows()

    def keep_window_slots(self, core: "Core", slots: NDArray[np.int64]) -> None:
        flags = np.frombuffer(self._is_hard + b"\1" * int(slots.max(initial=0) + 1), np.uint8)
        self._is_hard = bytearray(flags[slots].tobytes())
        for which, each in enumerate(self.votes):  # An early centre may be a forgotten row.
            each.map = _current_map(core, which)
        self.rows_changed()

    def forget(self, digests: Collection[int]) -> None:
        stays = np.array([id_digest(id) not in digests for id in self.memory.ids], np.bool_)
        if not stays.all():
            self.memory.keep(stays)
            self.rows_changed()

    def recode(self, codes: NDArray[np.int64]) -> None:
        self.memory.recode(codes)
        for each in self.votes:
            each.recode(codes)
        self.rows_changed()

    def follow_features(self, core: "Core") -> None:
        aligned = partial(core.features.aligned, source=self._features)
        self.memory.replace_rows(aligned(self.memory.held().rows, blank=np.nan))
        for which, each in enumerate(self.votes):
            each.align(partial(aligned, blank=0.0))
            each.map = _current_map(core, which)
        self._features = core.features
        self.rows_changed()

    # Saving

    def add_to(self, state: State, classes: int) -> None:
        state.values["voting"] = {"is_due": self._is_due}
        state.arrays["is_hard"] = np.frombuffer(bytes(self._is_hard), np.uint8)
        self.memory.add_to(state)
        for name, each in zip(_NAMES, self.votes, strict=False):
            each.add_to(state, name, classes)

    def restore(self, core: "Core", state: State) -> None:
        """Restore a state, as a new object for a core that has been restored."""
        saved, classes = state.arrays, len(core.window.labels)
        if f"{_NAMES[EUCLIDEAN]}.weights" in saved:
            self.add_euclidean(core)
        self._is_due = typed(state.values["voting"]["is_due"], bool)
        self._is_hard = bytearray(matching(saved, "is_hard", np.empty(len(saved["is_hard"]), "u1")))
        self.memory.restore(state)
        if not core.window.are_codes(self.memory.held().codes):
            raise ValueError("the memory's parts do not match")
        for name, each in zip(_NAMES, self.votes, strict=False):
            each.restore(state, name, classes)


def _current_map(core: "Core", which: int) -> Map:
    arrays = core.arrays
    components: NDArray[Any] = np.empty((0, core.features.width))
    if which == SERVED and len(arrays.wide):
        components = wide.single_map(arrays, core.searched_components)
    elif which == SERVED:
        components = core.searched_components * arrays.scalars[Scalar.WINDOW_SCALE]
    return Map(
        components, arrays.columns[Column.CENTER].copy(), arrays.columns[Column.SCALE].copy()
    )
