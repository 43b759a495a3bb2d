"""What every online estimator has: options, a journal around its core, and pickling."""

import abc
import inspect
from functools import partial
from typing import Any, ClassVar, Generic

from river import base

from streamdml.base.journal import Core, Journal
from streamdml.base.model import saving
from streamdml.base.storage import Format, State, compacted, expanded
from streamdml.base.storage.saved import state_of
from streamdml.compiled.waiting import in_parallel
from streamdml.online.options import Options, checked

_NOT_PICKLED = {"_journal", "_options", "_queue"}


class JournaledEstimator(base.Estimator, Generic[Core]):
    """A River estimator whose learned state is a core behind a journal.

    A method that refuses its input raises `InputError` and leaves the model as it was. Threads may
    share it: each call holds its lock. An event that an interrupt cuts short is not learned at all.
    """

    _format: ClassVar[Format]
    _journal: Journal[Core]
    _options: tuple[str, ...]  # their names

    @staticmethod
    @abc.abstractmethod
    def _assemble(options: Options) -> Core:
        """Put together the parts of a new core."""

    def __init__(self, **options: Any) -> None:
        self._configure({name: checked(name, value) for name, value in options.items()})

    def _configure(self, options: dict[str, Any], state: State | None = None) -> None:
        blank = partial(self._assemble, Options(**options))
        with in_parallel([f"step:{type(self).__name__}"]):  # That can compile while the vote does.
            journal: Journal[Core] = vars(self).get("_journal") or Journal(blank)
        if state is not None:
            journal.load(state, blank)
        vars(self).update(options, _journal=journal, _options=tuple(options))

    def __setattr__(self, name: str, value: Any) -> None:
        """Set an attribute. An option takes effect at once."""
        if name == "_journal":  # River's `clone` gives it a copy of another learner's.
            self._configure(self._given(), state_of(value.core))
        elif name in vars(self).get("_options", ()):
            with self._journal.lock:
                self._configure(
                    self._given() | {name: checked(name, value)}, state_of(self._core).copy()
                )
        else:
            super().__setattr__(name, value)

    def _given(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self._options}

    @property
    def _core(self) -> Core:
        return self._journal.core

    @property
    def _mutable_attributes(self) -> set[str]:
        return {"n_neighbors", "learning_rate"}.intersection(self._options)

    @property
    def _raw_memory_usage(self) -> int:
        with self._journal.lock:
            self._journal.take_snapshot()  # Or the figure would rise and fall with the log.
            return super()._raw_memory_usage

    def _saved_options(self) -> dict[str, Any]:
        return self._given()

    def __getstate__(self) -> dict[str, Any]:
        others = {name: vars(self)[name] for name in sorted(vars(self).keys() - _NOT_PICKLED)}
        with self._journal.lock:
            state = compacted(state_of(self._core))
            state = saving.with_options(state, type(self).__name__, self._saved_options())
            return self._format.pickled(state.copy(), others)

    def __setstate__(self, pickled: Any) -> None:
        state, attributes = self._format.unpickled(pickled)
        preset = next(kind for kind in type(self).__mro__ if kind.__module__ == "streamdml")
        defaults = {
            name: each.default for name, each in inspect.signature(preset).parameters.items()
        }
        self._configure(defaults | saving.saved_options(state), expanded(state))
        vars(self).update(attributes)
