"""What a ranker knows of each user: an embedding, a history, and how much they have had to say."""

import math
import zlib
from collections import OrderedDict
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamdml.base.storage import State, typed
from streamdml.base.validation.values import Floats
from streamdml.search.vectors import Vector, VectorTable

_RATE, _PRIOR, _MEMORY = 1.5, 4, 200  # the last two in clicks
_MOST_CLICKED, _MOST_SKIPPED = 64, 128
_LEAST_ALLOWANCE, _ALLOWANCE = 30.0, 4.0  # in impressions, and in those of the usual user
_ACTIVITY_KEPT = 0.99999  # for each impression of anyone's


class _User(NamedTuple):
    embedding: Vector | None = None
    clicks: int = 0
    activity: float = 1.0  # 1 more than their impressions, as of the count in `seen_at`
    seen_at: int = 0
    clicked: NDArray[np.uint32] = np.empty(0, np.uint32)  # digests of the latest such items
    skipped: NDArray[np.uint32] = np.empty(0, np.uint32)


class Users:
    """The users who were seen last, by digest."""

    def __init__(self, most: int) -> None:
        self._most = most
        self._users: OrderedDict[int, _User] = OrderedDict()
        self._impressions, self._anonymous, self._log_activities = 0, 0.0, 0.0

    def __len__(self) -> int:
        return len(self._users)

    @property
    def has_one_name(self) -> bool:
        return len(self._users) == 1 and not self._anonymous

    def forget_embeddings(self) -> None:
        for user, own in self._users.items():
            self._users[user] = own._replace(embedding=None, clicks=0)

    def embedding(self, user: int | None) -> Vector | None:
        return self._users.get(user or 0, _User()).embedding

    def history(self, user: int | None, items: Sequence[Hashable]) -> Floats:
        """Return 1 for each item that the user clicked lately, -1 if they skipped it, or else 0."""
        if (own := self._users.get(user or 0)) is None:
            return np.zeros(len(items))
        signs = dict.fromkeys(own.skipped.tolist(), -1.0) | dict.fromkeys(own.clicked.tolist(), 1.0)
        return np.array([signs.get(digest, 0.0) for digest in _digests(items)])

    def learn_click(self, user: int, offset: Floats) -> None:
        """Take a step along a softmax's gradient: `e += 1.5 (x - Σ p x) / √(4 + clicks)`."""
        own = self._users.get(user, _User())
        rate = _RATE / math.sqrt(_PRIOR + min(own.clicks, _MEMORY))
        kept = 0.0 if own.embedding is None else own.embedding * (1 - 1 / _MEMORY)
        embedding = (kept + rate * offset).astype(np.float32)
        self._put(user, own._replace(embedding=embedding, clicks=own.clicks + 1))

    def count(self, user: int | None) -> bool:
        """Count an impression. Tell whether its user is within their allowance.

        That is a multiple of the other users' usual activity, which is their geometric mean.
        """
        self._impressions += 1
        self._anonymous = self._anonymous * _ACTIVITY_KEPT + (user is None)
        if user is None:
            return True
        own = self._users.get(user, _User())
        others = len(self._users) - (user in self._users) + self._anonymous
        usual = math.exp((self._log_activities - math.log(own.activity)) / max(others, 1))
        activity = (own.activity - 1) * _ACTIVITY_KEPT ** (self._impressions - own.seen_at) + 1
        self._put(user, own._replace(activity=activity + 1, seen_at=self._impressions))
        return activity <= max(_ALLOWANCE * usual, _LEAST_ALLOWANCE)

    def add_history(self, user: int, items: Sequence[Hashable], clicked: list[int]) -> None:
        own, digests = self._users.get(user, _User()), np.array(_digests(items), np.uint32)
        chosen = np.r_[own.clicked[~np.isin(own.clicked, digests[clicked])], digests[clicked]]
        skipped = np.r_[own.skipped, digests][-_MOST_SKIPPED:]
        self._put(user, own._replace(clicked=chosen[-_MOST_CLICKED:], skipped=skipped))

    def forget(self, user: int) -> None:
        self._log_activities -= math.log(self._users.pop(user, _User()).activity)

    def _put(self, user: int, own: _User) -> None:
        change = math.log(own.activity / self._users.get(user, _User()).activity)
        self._users[user], self._log_activities = own, self._log_activities + change
        self._users.move_to_end(user)
        while len(self._users) > self._most:
            self.forget(next(iter(self._users)))

    def add_to(self, state: State, table: VectorTable) -> None:
        users = self._users.values()
        embeddings = table.put(own.embedding for own in users)
        rows = [
            (key, embedding, *own[1:4], len(own.clicked), len(own.skipped))
            for (key, own), embedding in zip(self._users.items(), embeddings, strict=True)
        ]
        histories = [each for own in (_User(), *users) for each in (own.clicked, own.skipped)]
        state.values["users"] = [self._impressions, self._anonymous, self._log_activities]
        state.arrays["users"] = np.array(rows, np.float64).reshape(-1, 7)
        state.arrays["histories"] = np.concatenate(histories)

    def restore(self, state: State, table: VectorTable) -> None:
        totals, rows = typed(state.values["users"], tuple[int, float, float]), state.arrays["users"]
        self._impressions, self._anonymous, self._log_activities = totals
        histories = iter(np.split(state.arrays["histories"], rows[:, 5:].cumsum().astype(np.intp)))
        for key, number, clicks, activity, seen_at, _, _ in rows.tolist():
            (embedding,) = table.get([int(number)])
            embedding = None if embedding is None else embedding.astype(np.float32, copy=False)
            lists = next(histories).copy(), next(histories).copy()
            self._users[int(key)] = _User(embedding, int(clicks), activity, int(seen_at), *lists)


def _digests(items: Sequence[Hashable]) -> list[int]:
    return [zlib.crc32(ascii(item).encode()) for item in items]
