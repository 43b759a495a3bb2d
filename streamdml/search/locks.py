"""The locks that let a ranker rank while it takes a step or is saved."""

import threading


class Locks:
    """A ranker's locks.

    A thread holds `learning` for as long as it learns or saves. It also holds `changing()`, briefly
    and never twice, to change what ranking reads. A thread that ranks holds `turn` and `ranking`.
    """

    def __init__(self) -> None:
        self.learning, self.turn, self.ranking = (threading.RLock() for _ in range(3))

    def changing(self) -> "threading.RLock":
        with self.turn:  # Or a thread that learns event after event would always be first.
            return self.ranking
