"""Cross-validating several solvers on the same folds."""

import logging
import warnings
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamdml.batch import checks
from streamdml.batch.base import Solver
from streamdml.batch.evidence import Evidence, Partition
from streamdml.errors import InputError
from streamdml.neighbors import scoring

_log = logging.getLogger("streamdml")

STANDARDISED = "Euclidean, standardised"


class Result(NamedTuple):
    method: str
    accuracy: float
    standard_error: float
    seconds: float


def cross_validate(
    solvers: Sequence[Solver], evidence: Evidence, names: list[str] | None, folds: int, seed: int
) -> list[Result]:
    """Return the results, best first. A solver that refuses the data is reported and left out."""
    checks.classes(evidence)
    if (rare := int((Partition(evidence.labels).sizes < folds).sum())) > 0:
        _log.warning("%d of the classes have fewer rows than the %d folds", rare, folds)
    tests, results = scoring.folds(evidence.labels, folds, seed), []
    for title, standardize in (("Euclidean", False), (STANDARDISED, True)):
        scores = [scoring.euclidean_score(evidence, t, standardize=standardize) for t in tests]
        results.append(_result(title, scores))
    for solver in solvers:
        title = type(solver).__name__
        _compile(solver)
        try:
            with warnings.catch_warnings(record=True) as caught:
                scores = [scoring.solver_score(solver, evidence, names, test) for test in tests]
        except InputError as error:
            _log.warning("%s is left out: %s", title, error)
            continue
        for message in dict.fromkeys(str(warning.message) for warning in caught):
            _log.warning("%s", message)
        results.append(_result(title, scores))
        if sum(score.seconds for score in scores) > 2:
            _log.info("%s: %.1f%%", title, 100 * results[-1].accuracy)
    if len(results) == 2:
        raise InputError("no solver could be fitted")
    return sorted(results, key=lambda result: -result.accuracy)


def _result(title: str, scores: list[scoring.Score]) -> Result:
    accuracies, seconds = np.array(scores).T
    error = accuracies.std(ddof=1) / np.sqrt(len(scores))
    return Result(title, float(accuracies.mean()), float(error), float(seconds.mean()))


def _compile(solver: Solver) -> None:
    """Loading its loops is no part of a solver's time."""
    type(solver)().fit(np.random.default_rng(0).normal(size=(20, 2)), np.arange(20) % 2)
