"""Which new features join a learner, and which leave it again because they did not recur."""

from collections import OrderedDict
from collections.abc import Collection, Hashable, Sequence
from typing import Any, NamedTuple, Self

from streamdml.base.features import Features
from streamdml.base.storage import key_from_json, key_to_json, typed
from streamdml.base.storage.saved import Codec, Saved
from streamdml.online.schema.base import Names
from streamdml.online.schema.witnesses import ESTABLISHED_AFTER

MOST_WAITING = 4096
_LEAST_PATIENCE = 200
_FEW = 8  # So many may always join at once, as may a quarter of the width.
_MANY = 64  # Over so many, features that double the width get little patience.


class _Record(NamedTuple):
    """How many events have named a provisional feature, and how many have come since the last."""

    hits: int
    idle: int


class _Sighting(NamedTuple):
    """When a name that waits came, and the digest of its row's id, or 0 if that is unknown."""

    time: int
    witness: int


def _by_name(record: type[Any]) -> Codec:
    return Codec(
        lambda records: [[key_to_json(name), *each] for name, each in records.items()],
        lambda saved: OrderedDict((key_from_json(n), typed(each, record)) for n, *each in saved),
    )


class Admission(Saved):
    """The provisional features, and the names that wait to be seen a second time.

    A few new names join at once. Many, or any while others wait, join when they recur. A feature is
    provisional until `ESTABLISHED_AFTER` events have named it, and is dropped if none does for a
    window's length. An established one goes then too, but only as a new name comes. Time is the
    learner's count of events. An event that is not recorded here has named all of its features and
    no others.
    """

    saved = {
        "_provisional": _by_name(_Record),
        "_recorded_until": int,
        "_waiting": _by_name(_Sighting),
    }

    def __init__(self, window_size: int) -> None:
        self._patience = max(window_size, _LEAST_PATIENCE)
        self._provisional: dict[Hashable, _Record] = {}
        self._recorded_until = 0
        self._waiting: OrderedDict[Hashable, _Sighting] = OrderedDict()

    def __copy__(self) -> Self:
        other = type(self)(self._patience)
        vars(other).update(vars(self), _waiting=self._waiting.copy())
        return other

    def provisional(self, now: int) -> dict[Hashable, _Record]:
        return {n: at for n, at in self._records(now).items() if at.hits < ESTABLISHED_AFTER}

    def _records(self, now: int) -> dict[Hashable, _Record]:
        """Return those of the provisional features, and of any that the last event lacked."""
        if (unrecorded := now - self._recorded_until) <= 0:
            return self._provisional
        return {
            name: _Record(hits + unrecorded, 0)
            for name, (hits, _) in self._provisional.items()
            if hits + unrecorded < ESTABLISHED_AFTER
        }

    def settle(self, now: int) -> None:
        """Record the events up to `now`. It does so in one step, as no journal would mend that."""
        waiting = (pair for pair in self._waiting.items() if pair[1].time > now - self._patience)
        provisional = self._records(now)
        vars(self).update(
            _provisional=provisional,
            # An event is recorded before it is learned, which matters only to these features.
            _recorded_until=max(now, self._recorded_until) if provisional else now,
            _waiting=OrderedDict(waiting),
        )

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
        if new:
            idle = self._records(now).items()
            leaving |= {name for name, at in idle if at.idle >= self._patience} - names
        is_quiet = next(reversed(self._waiting.values()), (oldest,))[0] <= oldest
        has_room = len(new) + len(absent) <= max(_FEW, features.width // 4)
        if events == 1 and not (is_quiet and has_room):
            new = {name for name in new if self._waiting.get(name, (oldest,))[0] > oldest}
        if leaving and len(leaving & features.positions.keys()) < features.width:
            features = features.without(leaving)
        if not new:
            return features
        return features.with_names([name for name in group if name in new] for group in groups)

    def record(
        self, old: Features, new: Features, names: Names, now: int, events: int, witness: int = 0
    ) -> dict[Hashable, int]:
        """Count `events` with these names, which have taken the learner from `old` to `new`.

        Return the names that have waited and now join, each with its first witness.
        """
        records, counted = self._records(now), {}
        for name in new.names:
            hits, idle = records.get(name, (ESTABLISHED_AFTER * (name in old.positions), 0))
            if name not in names:
                counted[name] = _Record(hits, idle + events)
            elif hits + events < ESTABLISHED_AFTER:
                counted[name] = _Record(hits + events, 0)
        self._provisional = counted
        self._recorded_until, waiting = now + events, self._waiting
        joined = [name for name in new.names if name in waiting] if new is not old else []
        first = {name: waiting.pop(name) for name in joined}
        for name in [name for name in names if name not in new.positions]:
            waiting[name] = _Sighting(now, witness)
            waiting.move_to_end(name)
        while waiting and (
            len(waiting) > MOST_WAITING or next(iter(waiting.values())).time <= now - self._patience
        ):
            waiting.popitem(last=False)
        return {name: at.witness for name, at in first.items() if at.time > now - self._patience}

    def forget(self, digests: Collection[int], gone: Collection[Hashable]) -> None:
        """Drop the features that are `gone`, and the names that these rows may have brought."""
        self._provisional = {name: at for name, at in self._provisional.items() if name not in gone}
        for name in [
            n for n, at in self._waiting.items() if not at.witness or at.witness in digests
        ]:
            del self._waiting[name]
