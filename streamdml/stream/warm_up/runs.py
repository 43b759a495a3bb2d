"""Short runs that between them call every compiled loop. Each is named `what:Learner`."""

import contextlib
import itertools
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from streamdml.base.model.events import Chunklet, Event, Labeled, Pair, Triplet
from streamdml.base.model.protocol import Model, learner_of, model_of
from streamdml.compiled.layout import WIDE, Floats
from streamdml.errors import InputError
from streamdml.stream.catalog import LEARNERS

_NARROW = 3  # features


def _rows(count: int, width: int = _NARROW) -> Floats:
    return np.random.default_rng(0).normal(size=(count, width))


def _learned(learner: Any, rows: Floats) -> Any:
    model = model_of(learner)
    for number, row in enumerate(rows):
        model.apply(Labeled(row, row[0] if model.traits.takes_numbers else number % 2), number)
    return learner


def _labels(kind: Any) -> None:
    learner = _learned(kind(n_neighbors=5, seed=0), _rows(40))
    _ask(learner)
    for row in _rows(40):  # RCA has another loop for many points under one map.
        learner.transform_one(row)
    kind(init=learner.metric).predict_one(_rows(1)[0])


def _vote(kind: Any) -> None:
    learner = kind(n_neighbors="auto", seed=0)
    _ask(_learned(learner, _rows(40)))


def _ask(learner: Any) -> None:
    rows = _rows(2, model_of(learner).known_features.width)
    for name in ("predict_one", "predict_proba_one", "kneighbors", "transform_one"):
        if hasattr(learner, name):
            getattr(learner, name)(rows[0])
    learner.predict_many(rows)


def _other_evidence(kind: Any, width: int = _NARROW, pairs: int = 20) -> Model:
    model, rows = model_of(kind(seed=0)), _rows(pairs + 1, width)
    events: list[Event] = [Pair(a, b, similar=True) for a, b in itertools.pairwise(rows)]
    events += [Chunklet(list(rows[:3])), Triplet(*rows[:3])]
    for event in events:
        with contextlib.suppress(InputError):  # Most learners refuse some kinds.
            model.apply(event, 0)
    model.end_batch()
    return model


def _wide(kind: Any) -> None:
    """Run what only wide rows reach: steps in blocks, and a map in single precision."""
    _other_evidence(kind, WIDE // 2, pairs=200)  # Pairs go in blocks after the first hundred.
    _ask(_learned(learner_of(_other_evidence(kind, WIDE)), _rows(20, WIDE)))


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
        "labels": _labels,
        "vote": _vote,
        "other": _other_evidence,
        "wide": _wide,
    }
    for what, run in runs.items():
        for kind in LEARNERS.values():
            model = model_of(kind())
            if Labeled in model.traits.takes and not (
                model.traits.takes_sparse_rows and run in (_vote, _wide)
            ):
                yield f"{what}:{kind.__name__}", partial(run, kind)
    yield "batch solvers", _batch_solvers
    yield "local classifiers", _local_classifiers


WARM_UPS = dict(_warm_ups())
