"""Which new features join a learner, and which leave it again because they did not recur."""

from collections import OrderedDict
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple, Self

from streamdml.features import Features
from streamdml.storage import key_from_json, key_to_json, typed

ESTABLISHED_AFTER = 16  # events that name a feature
MOST_WAITING = 4096
_LEAST_PATIENCE = 200
_FEW = 8  # So many may always join at once, as may a quarter of the width.
_MANY = 64  # Over so many, features that double the width get little patience.

Names = Mapping[Hashable, None]  # in their order


class _Record(NamedTuple):
    """How many events have named a provisional feature, and how many have come since the last."""

    hits: int
    idle: int


class Admission:
    """The provisional features, and the names that wait to be seen a second time.

    A few new names join at once. Many, or any while others wait, join when they recur. A feature is
    provisional until `ESTABLISHED_AFTER` events have named it, and is dropped if none does for a
    window's length. Time is the learner's count of events. An event that is not recorded here has
    named all of its features and no others.
    """

    def __init__(self, window_size: int) -> None:
        self._patience = max(window_size, _LEAST_PATIENCE)
        self._provisional: dict[Hashable, _Record] = {}
        self._recorded_until = 0
        self._waiting: OrderedDict[Hashable, int] = OrderedDict()  # each with its time

    def __copy__(self) -> Self:
        other = type(self)(self._patience)
        vars(other).update(vars(self), _waiting=self._waiting.copy())
        return other

    def provisional(self, now: int) -> dict[Hashable, _Record]:
        if (unrecorded := now - self._recorded_until) <= 0:
            return self._provisional
        return {
            name: _Record(hits + unrecorded, 0)
            for name, (hits, _) in self._provisional.items()
            if hits + unrecorded < ESTABLISHED_AFTER
        }

    def plan(
        self, features: Features, groups: Sequence[Sequence[Hashable]], now: int, events: int
    ) -> Features:
        """Return the features after `events` that each have these groups of names."""
        names = {name for group in groups for name in group}
        absent = {name: at for name, at in self.provisional(now).items() if name not in names}
        leaving = {name for name, at in absent.items() if at.idle + events > self._patience}
        stale = {name for name, at in absent.items() if at.idle + events > 4 * at.hits}
        if len(stale) > max(_MANY, features.width // 2):
            leaving |= stale

        new, oldest = names - features.positions.keys(), now - self._patience
        is_quiet = next(reversed(self._waiting.values()), oldest) <= oldest
        has_room = len(new) + len(absent) <= max(_FEW, features.width // 4)
        if events == 1 and not (is_quiet and has_room):
            new = {name for name in new if self._waiting.get(name, oldest) > oldest}
        if leaving and len(leaving & features.positions.keys()) < features.width:
            features = features.without(leaving)
        if not new:
            return features
        return features.with_names([name for name in group if name in new] for group in groups)

    def record(self, old: Features, new: Features, names: Names, now: int, events: int) -> None:
        """Count `events` with these names, which have taken the learner from `old` to `new`."""
        records = self.provisional(now)
        if new is not old:
            records = {name: at for name, at in records.items() if name in new.positions}
            records |= {name: _Record(0, 0) for name in new.names if name not in old.positions}
        counted = {
            name: _Record(hits + events, 0) if name in names else _Record(hits, idle + events)
            for name, (hits, idle) in records.items()
        }
        self._provisional = {
            name: at for name, at in counted.items() if at.hits < ESTABLISHED_AFTER
        }
        self._recorded_until, waiting = now + events, self._waiting
        for name in new.names if new is not old else ():
            waiting.pop(name, None)
        for name in [name for name in names if name not in new.positions]:
            waiting[name] = now
            waiting.move_to_end(name)
        while waiting and (
            len(waiting) > MOST_WAITING or next(iter(waiting.values())) <= now - self._patience
        ):
            waiting.popitem(last=False)

    def to_json(self, now: int) -> dict[str, Any]:
        waiting = [pair for pair in self._waiting.items() if pair[1] > now - self._patience]
        return {
            "provisional": [[key_to_json(name), *at] for name, at in self.provisional(now).items()],
            "waiting": [[key_to_json(name), time] for name, time in waiting],
        }

    @classmethod
    def from_json(cls, saved: Mapping[str, Any], window_size: int, now: int) -> Self:
        admission = cls(window_size)
        admission._recorded_until = now
        for name, *record in saved.get("provisional", ()):
            admission._provisional[key_from_json(name)] = typed(record, _Record)
        for name, time in saved.get("waiting", ()):
            admission._waiting[key_from_json(name)] = typed(time, int)
        return admission
