"""`streamdml fit`"""

import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from streamdml.cli import console, flags
from streamdml.errors import InputError

if TYPE_CHECKING:
    from streamdml.batch.base import Solver
    from streamdml.batch.evidence import Evidence


def fit(
    file: flags.InputFile,
    out: Annotated[Path, Option(metavar="FILE", help="Where to save the metric.")],
    label: flags.Label = None,
    drop: flags.Drop = None,
    solver: Annotated[str, Option(metavar="NAME", help=flags.SOLVER_NAMES)] = "lmnn",
    settings: flags.Settings = None,
    init: flags.Init = None,
    seed: flags.Seed = 0,
    score: Annotated[
        bool, Option(help="Also fit without a quarter of the labelled rows, and test on those.")
    ] = True,
    as_json: flags.Json = False,
) -> None:
    """Learn a metric from a whole file at once, with a batch solver."""
    from streamdml.batch.catalog import make_solver
    from streamdml.metric import Metric
    from streamdml.storage import require_writable

    options = {} if init is None else {"init": Metric.load(init)}
    model = make_solver(solver, options | flags.parsed(settings), seed)
    require_writable(out, file)
    gathered = flags.gathered(file, label, drop, type(model).__name__, model._takes)
    evidence, names = gathered.evidence(), gathered.names
    summary = {"learner": type(model).__name__} | gathered.counts.summary()
    with console.announcing_compilation():
        model._fit_named(evidence, names).metric_.save(out)
        if hasattr(model, "converged_"):
            summary |= {"iterations": model.n_iter_, "converged": model.converged_}
        if score and evidence.has_labels:
            summary |= _held_out(model, evidence, names, seed)
    console.print_summary(summary, as_json)


def _held_out(
    model: "Solver", evidence: "Evidence", names: list[str] | None, seed: int
) -> dict[str, Any]:
    from sklearn.exceptions import ConvergenceWarning

    from streamdml.neighbors import scoring

    test = scoring.folds(evidence.labels, 4, seed)[0]
    try:
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            learned = scoring.solver_score(model, evidence, names, test)
    except InputError:
        warnings.warn("there are too few labelled rows to test on some", stacklevel=1)
        return {}
    baseline = scoring.euclidean_score(evidence, test, standardize=True)
    return {"accuracy": learned.accuracy, "baseline_accuracy": baseline.accuracy}
