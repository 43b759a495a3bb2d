"""What every online learner has, whatever its rows and targets: options, a lock, and saving."""

import abc
from collections.abc import Callable, Hashable, Iterable
from contextlib import AbstractContextManager
from typing import Any, ClassVar, Generic, Literal, Self

import numpy as np
from river import base

from streamdml.base.features import Point
from streamdml.base.metric import Metric
from streamdml.base.model import saving
from streamdml.base.model.protocol import Model
from streamdml.base.storage import expanded
from streamdml.base.storage.disk import FilePath
from streamdml.base.validation import evidence
from streamdml.compiled.layout import Floats
from streamdml.errors import InputError, brief
from streamdml.online import calibration
from streamdml.online.base_core import AnyCore, BaseCore, checked_option
from streamdml.online.base_model import FORMAT, LearnerModel
from streamdml.online.journal import Journal

Prior = float | Literal["observed"]


class JournaledLearner(base.Estimator, Generic[AnyCore]):
    """A River estimator whose learned state is a core behind a journal."""

    n_neighbors: int | str
    window_size: int
    memory_size: int | None
    n_components: int | None
    init: Metric | None
    seed: int | None

    # This class checks its input, and leaves all else to a core and a model of these classes.
    _core_class: ClassVar[type[Any]]
    _model_class: ClassVar[type[LearnerModel[Any]]]
    _constructor: ClassVar[Callable[..., None]]  # A user's subclass may take other arguments.

    def __init_subclass__(
        cls,
        core: type[BaseCore] | None = None,
        model: type[LearnerModel[Any]] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init_subclass__(**kwargs)
        if core is not None:
            cls._core_class, cls._constructor = core, cls.__init__
        if model is not None:
            cls._model_class = model

    def __init__(self, **options: Any) -> None:
        core = self._core_class(**options)
        core.name = type(self).__name__
        vars(self).update(core.options())
        self._journal: Journal[AnyCore] = Journal(core)

    def __setattr__(self, name: str, value: Any) -> None:
        """Set an attribute, and keep the core's options the same as the learner's."""
        if "_journal" in vars(self) and name in self._core.options():
            value = checked_option(name, value)
            with self._journal.unlogged() as core:
                core.set_option(name, value)
        elif name == "_journal":  # River's `clone` gives it a copy of another learner's.
            for option in value.core.options():
                value.core.set_option(option, getattr(self, option))
        super().__setattr__(name, value)

    @property
    def _core(self) -> AnyCore:
        return self._journal.core

    @property
    def _mutable_attributes(self) -> set[str]:
        return {"n_neighbors", "learning_rate"} & self._core.options().keys()

    @property
    def _raw_memory_usage(self) -> int:
        with self._journal.lock:
            self._journal.take_snapshot()  # Or the figure would rise and fall with the log.
            return super()._raw_memory_usage

    def __streamdml_model__(self) -> Model:
        return self._model_class(self)

    @property
    def metric(self) -> Metric:
        """The distance learned so far, as a snapshot that later learning never changes."""
        with self._journal.lock:
            return self._core.metric

    def forget(self, ids: Iterable[Hashable]) -> None:
        """Remove the labelled rows with these ids from all that the learner holds and saves.

        So go the names, categories and classes that only they had. Their effect on the rest of the
        metric stays. An id that no row has is passed over. Once a learner has been given a number
        as an id, a row that has none is forgotten only by the id that `kneighbors` returns for it.
        """
        if isinstance(ids, str | bytes) or not np.iterable(ids):
            raise InputError(f"ids must be a list, not {brief(ids)}")
        checked = [evidence.checked_key(id, "id") for id in ids]
        with self._journal.lock:
            digests = self._core.window.digests_meant(checked)
            self._journal.apply(type(self._core).forget, digests)
            self._journal.drop_snapshot()

    # Saving

    def save(self, path: FilePath) -> None:
        """Write the whole state, to carry on learning later. See also `metric.save`."""
        with self._journal.lock:
            saving.save(self, path)

    @classmethod
    def load(cls, path: FilePath) -> Self:
        """Read what `save` wrote. The learner carries on exactly as the saved one would."""
        return saving.load(cls, FORMAT, path)

    def __getstate__(self) -> dict[str, Any]:
        attributes = {name: value for name, value in vars(self).items() if name != "_journal"}
        with self._journal.lock:
            return FORMAT.pickled(saving.whole_state(self._model_class(self)).copy(), attributes)

    def __setstate__(self, pickled: Any) -> None:
        state, attributes = FORMAT.unpickled(pickled)
        self._constructor(**saving.saved_options(state))
        self._core.restore(expanded(state))
        vars(self).update(attributes)


class PairPredictor(JournaledLearner[AnyCore]):
    """A learner that also says how likely two points are to be similar."""

    def predict_pair(self, a: Point, b: Point, prior: Prior = 0.5) -> float:
        """Return the probability that two points are similar, were a share `prior` of pairs so.

        With "observed", the share is that among the similar and dissimilar pairs it has learned.
        """
        return float(self.predict_pairs([a], [b], prior)[0])

    def predict_pairs(self, A: Any, B: Any, prior: Prior = 0.5) -> Floats:
        """Return what `predict_pair` does for each row of `A` with that row of `B`, as an array."""
        with self._journal.lock:
            share = evidence.checked_prior(prior, self._core.similar_share)
            return calibration.probabilities(self._pair_log_odds(A, B), share)

    @abc.abstractmethod
    def _pair_log_odds(self, A: Any, B: Any) -> Floats:
        """Return each pair's log-odds of being similar, were half of all pairs so."""


def core_of(learner: JournaledLearner[AnyCore]) -> AnyCore:
    return learner._core


def lock_of(learner: JournaledLearner[Any]) -> AbstractContextManager[Any]:
    return learner._journal.lock
