"""One batch solve, as the solver's process runs it."""

import warnings
from typing import Any

import numpy as np
from sklearn.base import clone

from streamdml.base.metric import Metric
from streamdml.base.validation.values import Floats
from streamdml.batch import checks
from streamdml.batch.base import Solver, evidence_kinds, fit_evidence, is_supervised
from streamdml.batch.evidence import NONE, Evidence, Rows, as_rows, filled
from streamdml.batch.iterative import principal_axes
from streamdml.errors import InputError
from streamdml.online.solves.process import Outcome
from streamdml.online.solves.sample import KINDS, PointField, Points


def solve(solver: Solver, sample: Points, start: Floats) -> Outcome:
    """Return a map of the shape of `start`, which an iterative solver also starts from."""
    evidence = as_evidence(sample)
    try:
        if not evidence.size:
            raise InputError(f"the sample has no {' or '.join(evidence_kinds(solver))}")
        if is_supervised(solver):
            checks.classes(evidence)
    except InputError as error:
        return Outcome(None, str(error), is_skipped=True)
    with warnings.catch_warnings(record=True) as caught:
        L = _fitted(solver, evidence, start).components_
    if len(L) > len(start):
        L = principal_axes(evidence.points - evidence.points.mean(axis=0), L)[: len(start)]
    warned = "; ".join(dict.fromkeys(str(warning.message) for warning in caught))
    return Outcome(np.pad(L, [(0, len(start) - len(L)), (0, 0)]), warned)


def _fitted(solver: Solver, evidence: Evidence, start: Floats) -> Solver:
    unset = {name for name, value in solver.get_params().items() if value is None}
    options: dict[str, Any] = {"init": Metric(start), "random_state": 0}
    copy: Solver = clone(solver).set_params(**{n: options[n] for n in options.keys() & unset})
    if "n_components" in unset and len(start) < start.shape[1]:
        try:
            return fit_evidence(clone(copy).set_params(n_components=len(start)), evidence)  # type: ignore[no-any-return]
        except InputError:
            pass  # LDA has fewer to give.
    return fit_evidence(copy, evidence)


def as_evidence(sample: Points) -> Evidence:
    kinds, places, details, others = sample.notes.T[: PointField.DIFFERS_FROM + 1]

    def of(kind: str) -> Any:
        return kinds == KINDS.index(kind)

    def tuples(kind: str, size: int) -> Rows:
        """Return the pairs or triplets of a kind, less any whose first point was dropped."""
        firsts = np.flatnonzero(of(kind) & (places == 0))
        return as_rows(firsts[:, None] + np.arange(size), size)

    groups = np.unique(details[of("chunklets")])
    in_conflict = of("chunklets") & np.isin(others, groups)
    conflicts = np.searchsorted(
        groups, sample.notes[in_conflict][:, [PointField.DETAIL, PointField.DIFFERS_FROM]]
    )
    measured = tuples("distances", 2)
    return Evidence(
        filled(sample.rows),
        labels=np.where(of("labels"), details, NONE).astype(np.int32),
        similar=tuples("similar pairs", 2),
        dissimilar=tuples("dissimilar pairs", 2),
        measured=measured,
        distances=details[measured[:, 0]],
        triplets=tuples("triplets", 3),
        chunklets=np.where(of("chunklets"), groups.searchsorted(details), NONE).astype(np.int32),
        conflicts=as_rows(np.unique(conflicts, axis=0), 2),
        targets=details[of("targets")],
    )
