"""The one interface between a learner or a ranker and everything that runs it."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Protocol, Self, runtime_checkable

from streamdml.base.features import Features
from streamdml.base.metric import Metric
from streamdml.base.model.counts import Counts
from streamdml.base.model.events import Event
from streamdml.base.model.outputs import Output, Scored
from streamdml.base.model.report import Report
from streamdml.base.model.summary import ModelSummary, Round
from streamdml.base.storage import Format, State
from streamdml.base.validation.values import Floats
from streamdml.errors import InputError, brief


class ItemStore(Protocol):
    """The items that events may name by id."""

    def __len__(self) -> int: ...

    def __iter__(self) -> Iterator[Hashable]: ...

    def get(self, id: Hashable) -> Any:
        """Return an item's row of numbers, or None."""

    def track_changes(self) -> set[Hashable]:
        """Return a set that gets the id of each item that is added, replaced or deleted."""

    def borrow(self, other: Self) -> None:
        """Use the items of `other` from now on, and neither change nor save them."""

    def clear(self) -> None: ...

    def replace_with(self, other: Self) -> None:
        """Take the items of `other` in place of its own, also for those who have borrowed them."""


class Traits(NamedTuple):
    """What is true of every model of a class."""

    format: Format  # of its state, wherever that is kept
    takes: Collection[type[Event]]
    takes_sparse_rows: bool = False  # An absent feature is 0, so files give only the others.
    takes_numbers: bool = False  # as its targets, so files give those as numbers and not as text
    is_its_metric: bool = True  # Its metric is of use without the rest of it.


class Model(ABC):
    """All that the engine, the checkpoints and the commands know of a learner or a ranker.

    A subclass writes the abstract members, and the others only where their defaults do not suit.
    It may also give a `Merger`, and be `Servable` or `Plottable`.
    """

    traits: ClassVar[Traits]

    @property
    @abstractmethod
    def known_features(self) -> Features:
        """The features that it knows so far."""

    @property
    @abstractmethod
    def metric(self) -> Metric:
        """A snapshot of the distance that it serves."""

    @property
    def text_columns(self) -> Sequence[str] | None:
        """The columns whose words it reads so far, or None if it never does."""
        return None

    @property
    def item_store(self) -> ItemStore:
        """The items that it holds, if it takes `Item` events."""
        raise InputError("a topic of items is for --learner feedback or hybrid")

    def column_kinds(self) -> str:
        """Say which columns it does not read as numbers, if any."""
        return ""

    def report(self) -> Report:
        """Return what it adds to a run's summary."""
        return Report()

    def merger(self) -> "Merger":
        """Return what merges it with the other models of a group."""
        raise InputError(
            f"a {name_of(self)} does not merge, and so cannot learn in a group: run one consumer "
            "with --state"
        )

    # Events

    @abstractmethod
    def apply(self, event: Event, position: Any) -> Sequence[Output]:
        """Learn from an event and return its outputs, or raise `InputError` and change nothing.

        `position` is for `origin_of`.
        """

    def apply_rows(self, rows: Floats, labels: Sequence[Hashable]) -> Sequence[Scored] | None:
        """Learn checked, labelled rows at once, or return None to be given them as events."""
        return None

    def with_delay(self, rows: int) -> "Model":
        """Return a view of it that learns each labelled event only after so many more."""
        raise InputError(f"--delay holds labels back, and a {name_of(self)} takes none")

    def room(self) -> int | None:
        """Return how many more events can be applied without waiting. None if it never waits."""
        return None

    def end_batch(self) -> None:
        """Learn whatever `apply` has queued for speed. Only then is the model read or saved."""
        return

    def end_stream(self, flush: bool) -> Sequence[Output]:
        """Learn or refuse the events that wait for others. With `flush`, no later one can join."""
        return ()

    def close(self) -> None:
        """End any process that works for it. The model can still be used afterwards."""
        return

    # State

    def settings(self) -> dict[str, Any]:
        """Return its options, as values that compare and, but for `init`, are JSON."""
        return {name: getattr(self, name) for name in inspect.signature(type(self)).parameters}

    @abstractmethod
    def saved_state(self) -> State:
        """Return all that it has learned. Its name and settings are saved beside that."""

    @abstractmethod
    def restore_state(self, state: State) -> None:
        """Restore a state, as a new model with the settings of the one that saved it."""

    def replace_with(self, other: Self) -> None:
        """Take over the settings of `other` and all that it has learned. That is used no more."""
        vars(self).update(vars(other))

    @abstractmethod
    def roll_back_to(self, metric: Metric) -> None:
        """Carry on from one of its earlier metrics, or raise `InputError` and change nothing."""


class Merger(Protocol):
    """What merges one model with the others of a group.

    It is asked for anew at each use, so whatever must last is kept in the model.
    """

    @abstractmethod
    def adopt_features(self, features: Features) -> None:
        """Take on the group's features, as a model that has none yet."""

    @abstractmethod
    def summarize(self) -> ModelSummary:
        """Return what the other partitions need to know of it."""

    @abstractmethod
    def merge(self, summaries: Sequence[ModelSummary]) -> None:
        """Serve the metric of all the summaries, as a model that has learned nothing."""

    def prepare_to_predict(self, summaries: Sequence[ModelSummary]) -> None:
        """Take from the merged summaries what it needs besides the metric to answer users."""
        return

    def adopt(self, round: Round, counts: Counts) -> bool:
        """Take up what the rest of the group has learned. `counts` are its own partition's.

        Tell whether its state must now be saved, even if no more events come.
        """
        return False

    def start_batch(self, counts: Counts) -> int | None:
        """Do a group's work that falls between batches, and return the longest next one, if any."""
        return None


class Predictor(Protocol):
    """A model that takes `Labeled` events, and so can answer a point before its label comes."""

    def answer(self, x: Any, *, awaits_label: bool = False) -> dict[str, Any]:
        """Return the fields of a `predict` event's output. It notes one that `awaits_label`."""

    def trivial_answer(self) -> Any:
        """Return the commonest class, or the mean target, of its latest rows."""

    def checked_target(self, y: Any) -> Any: ...

    def learn_one(self, x: Any, y: Any, w: float, id: Hashable) -> None: ...

    def relabel(self, id: Hashable, y: Any, w: float) -> bool | None:
        """Give a row another label. Tell whether that changed it, or None if it is not held."""

    def requests_to_forget(self) -> Collection[int]:
        """Return the digests of the ids that it has lately been asked to forget."""


class Scorer(Protocol):
    """What a service ranks with, as `HybridRanker` does."""

    def score(self, query: Any, candidates: Any, **context: Any) -> Floats: ...

    def interleave(self, query: Any, candidates: Any, **context: Any) -> Any: ...

    def explain(self, query: Any, candidates: Any, **context: Any) -> Mapping[str, Floats]: ...


@runtime_checkable
class Servable(Protocol):
    """A model that `serve` can rank with."""

    def scorer(self) -> Scorer:
        """Return what other threads may rank with. From now on only one may learn or save."""


@runtime_checkable
class Plottable(Protocol):
    """A model whose course `learn --plot` can draw."""

    def start_plot(self, path: Path) -> Callable[[], None]:
        """Record the run from now on, and return a function that draws it in `path`."""


def checked_model(learner: Any) -> Model:
    if not isinstance(learner, Model):
        raise InputError(f"expected one of streamdml's learners or rankers, not {brief(learner)}")
    return learner


def name_of(model: Model) -> str:
    """Return a model's name in saved states and summaries."""
    return type(model).__name__


def blank_like(model: Model, features: Features | None = None, **changes: Any) -> Model:
    """Return a model that has learned nothing, with a group's `features` if they are given.

    It has the same settings, but for the `changes`.
    """
    blank = type(model)(**model.settings() | changes)
    offer_features(blank, features)
    return blank


def copy_of(model: Model, **changes: Any) -> Model:
    """Return a model in the same state. Any `changes` of settings must leave its shape alone."""
    copied = blank_like(model, **changes)
    copied.restore_state(model.saved_state().copy())
    return copied


def offer_features(model: Model, features: Features | None) -> None:
    """Give a model a group's features, unless it has some."""
    if features is not None and not model.known_features.width:
        model.merger().adopt_features(features)
