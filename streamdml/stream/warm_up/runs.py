"""Short runs that between them call every compiled loop. Each is named `what:Learner`."""

import contextlib
import itertools
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from streamdml.base.model.events import Chunklet, Event, Labeled, Pair, Triplet
from streamdml.base.model.protocol import Model
from streamdml.compiled.layout import WIDE, Floats
from streamdml.errors import InputError
from streamdml.online.learner import core_of
from streamdml.online.pca import OnlinePCA
from streamdml.stream.catalog import LEARNERS

_NARROW = 3  # features


def _rows(count: int, width: int = _NARROW) -> Floats:
    return np.random.default_rng(0).normal(size=(count, width))


def _learned(model: Any, rows: Floats) -> Any:
    for number, row in enumerate(rows):
        model.apply(Labeled(row, row[0] if model.traits.takes_numbers else number % 2), number)
    return model


def _step(kind: Any) -> None:
    """Run what a first row reaches last, which is then ready once its vote has been compiled."""
    core = core_of(kind(seed=0))
    rows, plan = core.schema.read_event([{"a": 1.0, "b": 2.0}], 0)
    if plan is not None:
        core.admit(plan, 1, 0)
    core.embedding.learn_labeled(row := core.schema.single(rows[0]), 0, 1.0)
    core.index.add(row, 0, 1.0, None)


def _vote(kind: Any, n_neighbors: int | str) -> None:
    learner, rows = _learned(kind(n_neighbors, seed=0), _rows(40)), _rows(40)
    for name in ("predict_proba_one", "kneighbors"):
        getattr(learner, name, learner.predict_one)(rows[0])
    learner.predict_many(rows)
    for row in rows:  # RCA has another loop for many points under one map.
        learner.transform_one(row)
    kind(init=learner.metric).predict_one(rows[0])


def _other_evidence(kind: Any, width: int = _NARROW, pairs: int = 20) -> Model:
    model, rows = kind(seed=0), _rows(pairs + 1, width)
    events: list[Event] = [Pair(a, b, similar=True) for a, b in itertools.pairwise(rows)]
    events += [Chunklet(list(rows[:3])), Triplet(*rows[:3])]
    for event in events:
        with contextlib.suppress(InputError):  # Most learners refuse some kinds.
            model.apply(event, 0)
    model.end_batch()
    return model  # type: ignore[no-any-return]


def _wide(kind: Any) -> None:
    """Run what only wide rows reach, which is steps in blocks."""
    _other_evidence(kind, WIDE // 2, pairs=200)  # Pairs go in blocks after the first hundred.
    _learned(kind(seed=0), _rows(20, WIDE))


def _words(kind: Any) -> None:
    if (model := kind()).text_columns is not None:
        for number in range(40):
            model.apply(
                Labeled({"text": f"these are the words of row {number % 3}"}, number % 2), 0
            )


def _transformers() -> None:
    OnlinePCA().learn_many(_rows(2))


def _batch_solvers() -> None:
    from streamdml import batch

    with warnings.catch_warnings(action="ignore"):
        for solver in (batch.LMNN, batch.NCA, batch.MMC, batch.ITML, batch.MLKR, batch.SubDANN):
            solver(random_state=0).fit(rows := _rows(40), rows[:, 0] > 0)


def _local_classifiers() -> None:
    from streamdml import neighbors

    for classifier in (neighbors.DANN, neighbors.FlexibleKNN):
        classifier().fit(rows := _rows(40), rows[:, 0] > 0).predict(rows)


def _warm_ups() -> Iterator[tuple[str, Callable[[], object]]]:
    runs: dict[str, Callable[[Any], object]] = {
        "step": _step,
        "labels": partial(_vote, n_neighbors=5),
        "vote": partial(_vote, n_neighbors="auto"),
        "other": _other_evidence,
        "wide": _wide,
        "words": _words,
    }
    yield "local classifiers", _local_classifiers  # It is the longest, so it must not begin last.
    for what, run in runs.items():
        for kind in LEARNERS.values():
            if Labeled in kind.traits.takes:
                yield f"{what}:{kind.__name__}", partial(run, kind)
    yield "transformers", _transformers
    yield "batch solvers", _batch_solvers


WARM_UPS = dict(_warm_ups())
