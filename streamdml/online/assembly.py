"""Putting parts together into the cores of dense learners."""

from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any, cast

import numpy as np

from streamdml.base.metric import require_metric
from streamdml.base.validation.options import require_between
from streamdml.online.core import Core
from streamdml.online.distance.dense import DenseDistance
from streamdml.online.embedding.dense import DenseEmbedding
from streamdml.online.embedding.linear import LinearEmbedding
from streamdml.online.guard.drift import DriftMonitor, made_detector
from streamdml.online.guard.guard import Guard
from streamdml.online.head.base import Head
from streamdml.online.head.classes import ClassHead
from streamdml.online.index.dense import DenseIndex
from streamdml.online.options import Options, memory_size
from streamdml.online.schema.dense import DenseSchema
from streamdml.online.solves.schedule import Solves, Timing
from streamdml.online.words import Words


def dense_core(
    options: Options,
    embedded: Callable[[DenseIndex, Head], DenseEmbedding],
    head_class: type[Head] = ClassHead,
) -> Core:
    """Return a core for dense rows, with the embedding that `embedded` makes."""
    require_metric(options.init, words=hasattr(options, "kinds"))
    index = DenseIndex(options.window_size, memory_size(options))
    embedding = embedded(index, head := head_class(index, options.n_neighbors))
    head.set_features(np.full(index.inputs, -1))
    schema = DenseSchema(embedding, options.window_size, getattr(options, "kinds", None) or {})
    return Core(schema, embedding, index, head, DenseDistance(schema, embedding))


def linear_core(options: Options, rule: ModuleType, head_class: type[Head] = ClassHead) -> Core:
    """Return a core whose map takes the steps of this rule."""
    details = options.n_components, options.init, options.learning_rate, options.seed
    return dense_core(
        options,
        lambda index, head: LinearEmbedding(index, rule, head.as_classes, *details),
        head_class,
    )


def guarded(core: Core, options: Options, detector: Any = None) -> Core:
    """Return a linear core under a guard, with any periodic solves. It may come to have words."""
    assert isinstance(core.embedding, LinearEmbedding)
    monitor = None if detector is None else DriftMonitor(made_detector(detector))
    guard, solves, every = Guard(core.embedding, core.head, monitor), None, options.solve_every
    if options.solve_delay is not None:
        require_between("solve_delay", options.solve_delay, 1, every)
    if options.solver is not None:
        timing = Timing(every, options.solve_delay or (every + 1) // 2, options.solve_timeout)
        of_numbers = not isinstance(core.head, ClassHead)
        solves = Solves(options.solver, timing, options.sample_size, core.index.inputs, of_numbers)
    cast(DenseSchema, core.schema).takes_words = not core.head.is_plain
    # The sparse step needs classes, so for numbers the words keep their exact cosine.
    words = partial(Words, core.index, float(isinstance(core.head, ClassHead)), options.seed)
    parts = core.schema, core.embedding, core.index, core.head, core.distance
    core = Core(*parts, guard, solves, words)
    if options.init is not None:
        core.restart_words(options.init, is_given=True)
    return core
