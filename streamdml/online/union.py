"""A River union in which our transformers do not overwrite each other's outputs."""

import itertools
from collections.abc import Iterator
from typing import Any, Self

from river import base, compose


class NumberedOutputs(base.MiniBatchTransformer):
    """A transformer whose outputs are keyed 0, 1, ..., after any `prefix`."""

    prefix: str | None = None

    def __add__(self, other: Any) -> compose.TransformerUnion:
        return TransformerUnion(self, other)

    def __radd__(self, other: Any) -> compose.TransformerUnion:
        return TransformerUnion(other, self)


# River passes labels on to a union inside a union only if it has the supervised bases.
class TransformerUnion(
    compose.TransformerUnion, base.MiniBatchSupervisedTransformer, base.SupervisedTransformer
):
    """River's union, in which a step whose keys are taken gets its class's name as a prefix."""

    def _add_step(self, transformer: Any) -> Self:
        # It stores a copy, so the caller's keeps its prefix.
        super()._add_step(transformer)  # type: ignore[no-untyped-call]
        taken: set[str | None] = set()
        for step in _numbered_steps(self):
            name = type(step).__name__
            if step.prefix in taken:
                prefixes = (f"{name}{n or ''}_" for n in itertools.count())
                step.prefix = next(prefix for prefix in prefixes if prefix not in taken)
            taken.add(step.prefix)
        return self


def _numbered_steps(step: Any) -> Iterator[NumberedOutputs]:
    """Yield those of our transformers whose outputs are the step's own."""
    if isinstance(step, compose.Pipeline):  # To River, it is also an instance of its last step.
        yield from _numbered_steps(step[-1])
    elif isinstance(step, compose.TransformerUnion):
        for each in step.transformers.values():
            yield from _numbered_steps(each)
    elif isinstance(step, NumberedOutputs):
        yield step
