"""Solvers by name, for flags and configuration."""

from collections.abc import Mapping
from typing import Any

from streamdml import batch
from streamdml.batch.base import Solver
from streamdml.options import chosen, made

SOLVERS: dict[str, type[Solver]] = {name.lower(): getattr(batch, name) for name in batch.__all__}


def solver_class(name: str) -> type[Solver]:
    name = name.lower().replace("-", "").replace("_", "")
    return chosen(SOLVERS, f"{name}metric" if f"{name}metric" in SOLVERS else name, "solver")


def make_solver(name: str, options: Mapping[str, Any], seed: int) -> Solver:
    kind = solver_class(name)
    seeded = {"random_state": seed} if hasattr(kind, "random_state") else {}
    return made(kind, seeded | dict(options))
