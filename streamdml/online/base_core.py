"""What every learner's core has, however it keeps its rows: options, classes and counts."""

import abc
import functools
import inspect
import secrets
from collections.abc import Collection, Hashable, Sequence
from itertools import compress
from typing import Any, ClassVar, NoReturn, TypeVar

import numpy as np
from numpy.typing import NDArray

from streamdml.base import limits
from streamdml.base.metric import Metric
from streamdml.base.storage import State, typed
from streamdml.base.validation import options
from streamdml.base.validation.labels import FractionalLabels
from streamdml.base.validation.nesting import require_small_keys
from streamdml.errors import InputError, brief
from streamdml.online.forgetting import ForgetRequests
from streamdml.online.task import CLASSES, Task

PLAIN_NEIGHBORS = 5  # wherever a learner with the learned vote needs a number of them
_MEMORY_WINDOWS = 4


class BaseCore(abc.ABC):
    """All that a learner has learned. Its options are its constructor's arguments."""

    name: str  # of the learner, in its metric and in messages
    learns_from: ClassVar[str]
    task: ClassVar[Task] = CLASSES

    def __init__(
        self,
        n_neighbors: int | str,
        window_size: int,
        n_components: int | None,
        init: Metric | None,
        seed: int | None,
        memory_size: int | None = None,
    ) -> None:
        options.require_whole("window_size", window_size, 1)
        if n_components is not None:
            options.require_whole("n_components", n_components, 1)
        if seed is not None:
            options.require_whole("seed", seed, 0)
        self.n_neighbors = checked_option("n_neighbors", n_neighbors)
        self.memory_size = checked_option("memory_size", memory_size)
        self.window_size = int(window_size)
        self.n_components = None if n_components is None else int(n_components)
        self.init = init
        self.seed = None if seed is None else int(seed)

        self.events = 0
        self.window = self.task.window_class(self.window_size)
        self._fractional_labels = FractionalLabels()
        self.forget_requests = ForgetRequests()
        self._judged = self._judged_similar = 0  # pairs

    @property
    @abc.abstractmethod
    def metric(self) -> Metric:
        """The distance learned so far, as a snapshot that later learning never changes."""

    @abc.abstractmethod
    def learn_row(self, row: Any, label: Hashable, weight: float, id: Hashable | None) -> None:
        """Count a labelled row, put it in the window, and learn from it."""

    @abc.abstractmethod
    def forget(self, digests: Collection[int]) -> None:
        """Remove the rows whose ids have these digests, and the names that only they had."""

    @abc.abstractmethod
    def reset(self, metric: Metric) -> None:
        """Carry on from one of this learner's earlier metrics."""

    def refuse(self, kind: str) -> NoReturn:
        raise InputError(
            f"{self.name} cannot learn from {kind}, only from {self.learns_from}; "
            "OnlineITML takes every kind"
        )

    # Options

    def options(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in _option_names(type(self))}

    def settings(self) -> dict[str, Any]:
        """Return the options, as values that compare and, but for `init`, are JSON."""
        return self.options()

    def set_option(self, name: str, value: Any) -> None:
        setattr(self, name, value)
        if name in ("n_neighbors", "memory_size"):
            self._configure_voting()

    def drawn_seed(self) -> int:
        return secrets.randbits(48) if self.seed is None else self.seed % 2**48

    def vote_options(self) -> tuple[int, int]:
        """Return the rows in a plain vote, or 0 for the learned one, and the memory's size."""
        plain = 0 if self.n_neighbors == "auto" else self.n_neighbors
        default = 0 if plain else _MEMORY_WINDOWS * self.window_size
        return plain, default if self.memory_size is None else self.memory_size

    @abc.abstractmethod
    def _configure_voting(self) -> None:
        """Follow `vote_options`."""

    # Judged pairs

    def count_judged(self, pairs: int, similar: int) -> None:
        self._judged += pairs
        self._judged_similar += similar

    @property
    def similar_share(self) -> float:
        """The share of judged pairs that were similar. It is never 0 or 1, and starts at a half."""
        least = 1 / (self._judged + 2)
        return min(max(self._judged_similar / max(self._judged, 1), least), 1 - least)

    # Classes

    def require_room(self, labels: Sequence[Hashable]) -> None:
        """Refuse labels only if the window itself would have too many classes."""
        window = self.window
        new = window.new_classes(labels)
        require_small_keys(new, "label")
        self._fractional_labels.add(new)
        if new and window.size >= limits.MOST_CLASSES:
            classes = set(labels)
            if len(classes) + len(window.labels) > limits.MOST_CLASSES:
                classes.update(compress(window.labels, self._rows_by_class()))
                limits.require_within(len(classes), limits.MOST_CLASSES, "classes")

    def review_classes(self, number: int, label: Hashable) -> None:
        """Before row `number`, drop the classes that have not recurred, if that is due."""
        window = self.window
        if number + window.number_offset >= window.review_at:
            self._keep_classes(window.review(number, self._rows_by_class()))
        if label not in window.codes and len(window.labels) >= limits.MOST_CLASSES:
            self._keep_classes(self._rows_by_class() > 0)

    def drop_emptied_classes(
        self, digests: Collection[int], before: NDArray[np.int64], after: NDArray[np.int64]
    ) -> None:
        """Drop the classes whose last rows were forgotten, given each one's counts of held rows."""
        is_witnessed = self.window.witnessed_classes(digests)
        self._keep_classes((after > 0) | (is_witnessed & (before == 0) & after.any()))

    @abc.abstractmethod
    def _rows_by_class(self) -> NDArray[np.int64]:
        """Count the window's rows of each class."""

    @abc.abstractmethod
    def _keep_classes(self, is_kept: NDArray[np.bool_]) -> None: ...

    # State

    def state(self) -> State:
        """Return all that it has learned. The arrays may be the live ones."""
        judged = [self._judged, self._judged_similar]
        state = State(
            {"events": self.events, "judged": judged, "window": self.window.to_json()}, {}
        )
        self.forget_requests.add_to(state.arrays)
        return state

    def restore(self, state: State) -> None:
        """Restore a state, as a new core with the options of the one that saved it."""
        values, saved = state
        self.events = typed(values["events"], int)
        self._judged, self._judged_similar = typed(values.get("judged", (0, 0)), tuple[int, int])
        self.forget_requests = ForgetRequests.from_arrays(saved)
        self.window = self.task.window_class.from_json(values["window"], self.window_size)


AnyCore = TypeVar("AnyCore", bound=BaseCore)


def checked_option(name: str, value: Any) -> Any:
    """Return the plain value of an option that may also be set while a learner runs."""
    if name == "n_neighbors" and isinstance(value, str):
        if value != "auto":
            raise InputError(f"n_neighbors must be 'auto' or a whole number, not {brief(value)}")
        return value
    if name == "n_neighbors" or (name == "memory_size" and value is not None):
        options.require_whole(name, value, int(name == "n_neighbors"))
        return int(value)
    if name == "learning_rate":
        options.require_between(name, value, 0, 10)
        return float(value)
    return value


@functools.cache
def _option_names(kind: type) -> tuple[str, ...]:
    return tuple(inspect.signature(kind).parameters)
