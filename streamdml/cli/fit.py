"""`streamdml fit`"""

import dataclasses
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from streamdml.cli import console, flags
from streamdml.cli.gathering import gather
from streamdml.cli.reading import with_table_flags
from streamdml.errors import InputError
from streamdml.tables.reading import Reading

if TYPE_CHECKING:
    from streamdml.batch.evidence import Evidence
    from streamdml.neighbors.catalog import Method


@with_table_flags
def fit(
    file: flags.InputFile,
    reading: Reading,
    out: flags.Out = None,
    mapped: Annotated[
        Path | None, Option(metavar="FILE", help="Where to write the mapped points, as CSV.")
    ] = None,
    solver: Annotated[str, Option(metavar="NAME", help=flags.SOLVER_NAMES)] = "lmnn",
    settings: flags.Settings = None,
    init: flags.Init = None,
    seed: flags.Seed = 0,
    score: Annotated[
        bool, Option(help="Also fit without a quarter of the labelled rows, and test on those.")
    ] = True,
    as_json: flags.Json = False,
) -> None:
    """Learn a metric, or another map, from a whole file at once."""
    from streamdml.base.metric import Metric
    from streamdml.base.storage.disk import require_writable
    from streamdml.batch.base import Map, evidence_kinds, fit_evidence, is_supervised, map_points
    from streamdml.neighbors.catalog import make_method, title
    from streamdml.stream.mapping import write_mapped

    options = {} if init is None else {"init": Metric.load(init)}
    model = make_method(solver, options | flags.parsed(settings), seed)
    _require_outputs(model, out, mapped)
    for path in filter(None, [out, mapped]):
        require_writable(path, file)
    solved: Any = getattr(model, "solver", model)  # the one inside a kernel form
    gathered = gather(
        *(file, reading, title(model), evidence_kinds(model)),
        needs_labels=is_supervised(solved),
        unlabeled=getattr(solved, "unlabeled", None),
        init=options.get("init"),
    )
    everything = gathered.evidence()
    evidence, names = gathered.weighted(everything, seed), gathered.names
    totals, convergence = gathered.counts.totals(), {}
    if isinstance(model, Map):
        fit_evidence(model, evidence, names)
    else:
        model.fit(evidence.points, evidence.labels)
    if out is not None:
        model.metric_.save(out)
    if mapped is not None:
        with console.text_output(mapped) as table:
            write_mapped(table, map_points(model, everything.points), gathered.lines)
    solved = getattr(model, "solver_", None) or model
    if hasattr(solved, "converged_"):
        convergence = {"iterations": solved.n_iter_, "converged": solved.converged_}
    if score and (evidence.has_labels or len(evidence.targets)):
        totals = dataclasses.replace(totals, **_held_out(model, evidence, names, seed))
    values = {"learner": title(model)} | totals.to_json() | convergence
    console.print_result(values, f"{title(model)}: {totals}", as_json)


def _require_outputs(model: "Method", out: Path | None, mapped: Path | None) -> None:
    from streamdml.batch.base import Map, Solver
    from streamdml.neighbors.catalog import title

    if not isinstance(model, Map):
        if out or mapped:
            raise InputError(
                f"{title(model)} is a classifier whose distance differs from place to place, not a "
                "Metric or a map, so it has no file: without --out and --mapped, fit scores it"
            )
    elif out and not isinstance(model, Solver):
        raise InputError(
            f"{title(model)} is a non-linear map, not a Metric, so --out cannot save it: "
            "--mapped FILE writes where it puts these points"
        )
    elif out and mapped and out.resolve() == mapped.resolve():
        raise InputError("--out and --mapped name the same file")
    elif not (out or mapped):
        flag = "--out" if isinstance(model, Solver) else "--mapped"
        console.note(f"note: without {flag} FILE, nothing is saved")


def _held_out(
    model: "Method", evidence: "Evidence", names: list[str] | None, seed: int
) -> dict[str, Any]:
    from sklearn.exceptions import ConvergenceWarning

    from streamdml.neighbors import scoring

    test = scoring.folds(evidence, 4, seed)[0]
    try:
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            learned = scoring.method_score(model, evidence, names, test)
    except InputError:
        warnings.warn("there are too few labelled rows to test on some", stacklevel=1)
        return {}
    baseline = scoring.euclidean_score(evidence, test, standardize=True)
    measure = scoring.measure_of(evidence)
    return {measure: learned.value, f"baseline_{measure}": baseline.value}
