"""The options that a state resumes with: its own, but for those that the user has given."""

import inspect
import logging
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Self

from streamdml.base.model.protocol import Model, blank_like, checked_model
from streamdml.errors import brief

_log = logging.getLogger("streamdml")

# These leave a state's shape alone, so they may change when it resumes.
_CHANGEABLE = {"learning_rate", "n_neighbors", "forgetting", "ridge", "batch_size", "join_window"}
_CHANGEABLE |= {"max_waiting", "solve_every", "solve_delay", "solve_timeout"}


@dataclass(frozen=True)
class Asked:
    """The model that a user has asked for, and the options that were `given` by flags.

    A learner from Python does not say which were. Its options count as given, but for a default
    that the state cannot change to.
    """

    model: Model
    given: Collection[str] | None = None

    @classmethod
    def of(cls, learner: Any) -> Self:
        return learner if isinstance(learner, cls) else cls(checked_model(learner))

    def settings(self, stored: Mapping[str, Any]) -> dict[str, Any]:
        """Return the model's settings, with the `stored` value of each that was not given."""
        own = self.model.settings()
        defaults = inspect.signature(type(self.model)).parameters

        def is_given(name: str) -> bool:
            if self.given is not None:
                return name in self.given
            is_default = getattr(self.model, name) == defaults[name].default
            return not is_default or _may_change(name, stored[name], own[name])

        return own | {name: stored[name] for name in own if name in stored and not is_given(name)}

    def start_with(self, settings: dict[str, Any]) -> None:
        """Make the model a new one with these settings, unless it has them."""
        if settings != self.model.settings():
            self.model.replace_with(blank_like(self.model, **settings))


def note_changes(made: Mapping[str, Any], asked: Mapping[str, Any]) -> None:
    for name, was in made.items():
        if _may_change(name, was, now := asked.get(name)) and was != now:
            _log.warning("%s changes from %s to %s", name, was, now)


def unequal(made: Mapping[str, Any], asked: Mapping[str, Any]) -> Iterator[str]:
    """Name each option that was `made` with another value than is `asked` for, and must stay."""
    for name, was in made.items():
        now: Any = asked.get(name)
        if _name_of(was) is not was and _name_of(was) == _name_of(now):
            yield from (f"{name}__{each}" for each in unequal(was["options"], now["options"]))
        elif was != now and not _may_change(name, was, now):
            old, new = (brief(_name_of(value)) for value in (was, now))
            yield f"{name}={old}, not {new}" if old != new else f"another {name}"


def _name_of(value: Any) -> Any:
    """Return the name of an option that is an object, such as a solver, or else its value."""
    is_object = isinstance(value, dict) and isinstance(value.get("options"), dict)
    return value["name"] if is_object else value


def _may_change(option: str, *values: Any) -> bool:
    return option in _CHANGEABLE and "auto" not in values
