"""The one interface between a learner or a ranker and everything that runs it."""

import inspect
from abc import abstractmethod
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol, Self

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

# These leave a state's shape alone, so they may change when it resumes.
_CHANGEABLE = {"learning_rate", "n_neighbors", "forgetting", "ridge", "batch_size", "join_window"}
_CHANGEABLE |= {"max_waiting", "solve_every", "solve_delay", "solve_timeout"}


class Learner(Protocol):
    """A learner or a ranker as users hold it. Its `Model` is separate, to keep that private."""

    def __streamdml_model__(self) -> "Model": ...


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


class Scorer(Protocol):
    """What a service ranks with, as `HybridRanker` does."""

    def score(self, query: Any, candidates: Any, **context: Any) -> Floats: ...

    def explain(self, query: Any, candidates: Any, **context: Any) -> Mapping[str, Floats]: ...


class Model(Learner, Protocol):
    """All that the engine, the checkpoints, the groups and the commands know of a learner.

    A subclass writes the abstract members, and the others only where their defaults do not suit.
    By default a model is its own learner, whose options are its constructor's arguments.
    """

    format: Format  # of `state`, wherever that is kept
    takes: Collection[type[Event]]
    takes_sparse_rows: bool = False  # An absent feature is 0, so files give only the others.
    takes_numbers: bool = False  # as its targets, so files give those as numbers and not as text
    is_its_metric: bool = True  # Its metric is of use without the rest of it.

    def __streamdml_model__(self) -> "Model":
        return self

    @property
    def learner(self) -> Learner:
        return self

    @property
    def name(self) -> str:
        """The learner's name in saved states and summaries."""
        return type(self.learner).__name__

    @property
    @abstractmethod
    def features(self) -> Features:
        """The features that it knows so far."""

    @property
    @abstractmethod
    def metric(self) -> Metric:
        """A snapshot of the distance that it serves."""

    @property
    def items(self) -> ItemStore | None:
        """The items that it holds, or None if it takes none."""
        return None

    # Events

    @abstractmethod
    def apply(self, event: Event, position: Any) -> Sequence[Output]:
        """Learn from an event and return its outputs, or raise `InputError` and change nothing.

        `position` is for `origin_of`.
        """

    def apply_rows(self, rows: Floats, labels: Sequence[Hashable]) -> Sequence[Scored] | None:
        """Learn checked, labelled rows at once, or return None to be given them as events."""
        return None

    def check_columns(self, names: Sequence[str]) -> None:
        """Refuse a table's columns once, where `apply` would refuse each of its rows."""
        return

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

    def scorer(self) -> Scorer:
        """Return what other threads may rank with. From now on only one may learn or save."""
        raise InputError(f"a {self.name} ranks no candidates: a service needs --learner hybrid")

    # Reports

    def report(self) -> Report:
        return Report()

    def start_plot(self, path: Path) -> Callable[[], None]:
        """Record the run from now on, and return a function that draws it in `path`."""
        raise InputError("--plot shows the candidates of --learner auto")

    # State

    def settings(self) -> dict[str, Any]:
        """Return the learner's options, as values that compare and, but for `init`, are JSON."""
        options = inspect.signature(type(self.learner)).parameters
        return {name: getattr(self.learner, name) for name in options}

    def keep_earlier_defaults(self, saved: Mapping[str, Any]) -> None:
        """Take on each saved setting that was the default once, where it has today's default."""
        return

    @abstractmethod
    def state(self) -> State:
        """Return all that it has learned. Its name and settings are saved beside that."""

    @abstractmethod
    def restore(self, state: State) -> None:
        """Restore a state, as a new model with the settings of the one that saved it."""

    def replace_with(self, other: Self) -> None:
        """Take over all that `other` has learned. It has the same settings, and is used no more."""
        vars(self).update(vars(other))

    @abstractmethod
    def reset(self, metric: Metric) -> None:
        """Carry on from one of its earlier metrics, or raise `InputError` and change nothing."""

    # Groups

    def check_group(self) -> None:
        """Refuse to run in a group, if what it learns cannot be merged."""
        return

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


def model_of(learner: Learner) -> Model:
    if isinstance(learner, type) or not hasattr(learner, "__streamdml_model__"):
        raise InputError(f"expected one of streamdml's learners or rankers, not {brief(learner)}")
    return learner.__streamdml_model__()


def may_change(option: str, *values: Any) -> bool:
    """Tell whether a state can go from one of these values to another."""
    return option in _CHANGEABLE and "auto" not in values


def blank_like(model: Model, features: Features | None = None) -> Model:
    """Return a model with the same settings that has learned nothing, but has these features."""
    blank = model_of(type(model.learner)(**model.settings()))
    offer_features(blank, features)
    return blank


def offer_features(model: Model, features: Features | None) -> None:
    """Give a model these features, unless it has some."""
    if features is not None and not model.features.width:
        model.adopt_features(features)
