"""The methods that learn a `Metric`, by name, for flags and configuration."""

from collections.abc import Mapping
from typing import Any

from streamdml import batch
from streamdml.base.validation.options import chosen, made
from streamdml.batch.base import Solver, takes_targets


def plain_name(name: str) -> str:
    return name.lower().replace("-", "").replace("_", "").removesuffix("metric")


_KINDS = {name: getattr(batch, name) for name in batch.__all__}
_SOLVERS = {name: kind for name, kind in _KINDS.items() if issubclass(kind, Solver)}
LINEAR: dict[str, type[Solver]] = {plain_name(name): kind for name, kind in _SOLVERS.items()}
# Those that learn from classes.
SUPERVISED = [n for n, kind in _SOLVERS.items() if kind._is_supervised and not takes_targets(kind)]


def make_solver(name: str, options: Mapping[str, Any], seed: int) -> Solver:
    kind = chosen(LINEAR, plain_name(name), "solver")
    seeded = {"random_state": seed} if hasattr(kind, "random_state") else {}
    return made(kind, seeded | dict(options))
