"""Cross-validation of several methods on the same folds."""

import logging
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from streamdml.batch import checks
from streamdml.batch.base import evidence_kinds
from streamdml.batch.evidence import NONE, Evidence, Partition
from streamdml.errors import InputError
from streamdml.neighbors import scoring
from streamdml.neighbors.catalog import Method, title

_log = logging.getLogger("streamdml")

STANDARDISED = "Euclidean, standardised"


class Result(NamedTuple):
    """A method's mean score over the folds, its standard error, and its mean time a fold."""

    method: str
    value: float
    standard_error: float
    seconds: float


def cross_validate(
    solvers: Sequence[Method], evidence: Evidence, names: list[str] | None, folds: int, seed: int
) -> list[Result]:
    """Return the results, best first. A solver that refuses the data is reported and left out."""
    if not (evidence.has_labels or len(evidence.targets) > 1):
        raise InputError("there is no labelled row to compare methods on")
    checks.classes(evidence)
    if (rare := int((Partition(evidence.labels).sizes < folds).sum())) > 0:
        _log.warning("%d of the classes have fewer rows than the %d folds", rare, folds)
    tests, results = scoring.folds(evidence, folds, seed), []
    measure = scoring.measure_of(evidence)
    for name, standardize in (("Euclidean", False), (STANDARDISED, True)):
        scores = [scoring.euclidean_score(evidence, t, standardize=standardize) for t in tests]
        results.append(_result(name, scores))
    for solver in solvers:
        name = title(solver)
        _compile(solver)
        takes_all = not {"unlabeled points", "targets"}.isdisjoint(evidence_kinds(solver))
        unused = (evidence.labels == NONE) & (not takes_all)
        used = evidence.without(unused)
        try:
            with warnings.catch_warnings(record=True) as caught:
                scores = [scoring.method_score(solver, used, names, t[~unused]) for t in tests]
        except InputError as error:
            _log.warning("%s is left out: %s", name, error)
            continue
        for message in dict.fromkeys(str(warning.message) for warning in caught):
            _log.warning("%s", message if message.startswith(name) else f"{name}: {message}")
        results.append(_result(name, scores))
        if sum(score.seconds for score in scores) > 2:
            _log.info("%s: %s", name, shown(measure, results[-1].value))
    if len(results) == 2:
        raise InputError("no solver could be fitted")
    return sorted(results, key=lambda result: result.value, reverse=measure == "accuracy")


def shown(measure: str, value: float) -> str:
    return f"{value:.1%}" if measure == "accuracy" else f"{value:.4g}"


def _result(name: str, scores: list[scoring.Score]) -> Result:
    values, seconds = np.array(scores).T
    error = values.std(ddof=1) / np.sqrt(len(scores))
    return Result(name, float(values.mean()), float(error), float(seconds.mean()))


def _compile(solver: Method) -> None:
    """Run the method once on toy data, so that loading its compiled loops is not timed."""
    X, y = np.random.default_rng(0).normal(size=(20, 2)), np.arange(20) % 2
    kind: Any = type(getattr(solver, "solver", solver))
    fitted = kind().fit(X, y)
    if hasattr(fitted, "predict"):
        fitted.predict(X)
