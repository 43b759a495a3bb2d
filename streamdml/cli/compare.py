"""`streamdml compare`"""

from typing import Annotated, Any

from typer import Option

from streamdml.cli import console, flags
from streamdml.cli.gathering import gather
from streamdml.cli.reading import with_table_flags
from streamdml.errors import InputError, brief
from streamdml.tables.reading import Reading

_USUAL = ["lda", "lfda", "rca", "mmc", "itml", "lmnn", "nca"]


@with_table_flags
def compare(
    file: flags.InputFile,
    reading: Reading,
    solver: Annotated[
        list[str] | None,
        Option(metavar="NAME", help=f"Repeatable, or all. By default {', '.join(_USUAL)}."),
    ] = None,
    settings: flags.Settings = None,
    folds: Annotated[int, Option(metavar="N", min=2, help="The number of folds.")] = 5,
    seed: flags.Seed = 0,
    as_json: flags.Json = False,
) -> None:
    """Cross-validate batch methods on labelled rows, beside Euclidean distance."""
    from streamdml.batch.base import is_supervised, takes_targets
    from streamdml.neighbors.comparison import STANDARDISED, cross_validate, shown
    from streamdml.neighbors.scoring import measure_of

    names = flags.listed(solver or _USUAL)
    solvers = _solvers(names, flags.parsed(settings), seed)
    # With "all", SELF's marker for unlabeled rows is ignored, so -1 stays a class.
    marks = (getattr(getattr(each, "solver", each), "unlabeled", None) for each in solvers)
    none = next((mark for mark in marks if mark is not None and "all" not in names), None)
    takes = ["labels", "unlabeled points"]
    if any(map(takes_targets, solvers)):
        takes = ["targets"]
        if any(is_supervised(each) and not takes_targets(each) for each in solvers):
            raise InputError(
                "mlkr is for regression, and cannot be compared with methods for classes"
            )
    gathered = gather(file, reading, "compare", takes, unlabeled=none)
    evidence = gathered.weighted(gathered.evidence(), seed)
    results = cross_validate(solvers, evidence, gathered.names, folds, seed)

    measure = measure_of(evidence)
    if as_json:
        scores = {result.method: result.value for result in results}
        summary = {"best": results[0].method, measure: results[0].value}
        summary |= {f"baseline_{measure}": scores[STANDARDISED]}
        keys = "method", measure, "standard_error", "seconds"
        rows = [dict(zip(keys, result, strict=True)) for result in results]
        console.print_json(gathered.counts.totals().to_json() | summary | {"results": rows})
    else:
        console.print_table(
            [
                "method",
                f"3-NN {measure.replace('rmse', 'RMSE')}",
                "standard error",
                "seconds a fit",
            ],
            [
                [method, shown(measure, value), shown(measure, error), f"{seconds:.2f}"]
                for method, value, error, seconds in results
            ],
        )


def _solvers(names: list[str], options: dict[str, Any], seed: int) -> list[Any]:
    """Return the named methods, each with those of the options that it has."""
    from streamdml.batch.base import takes_targets
    from streamdml.neighbors.catalog import NAMES, has_option, make_method, title

    plain = {name: make_method(name, {}, seed) for name in (NAMES if "all" in names else names)}
    if "all" in names:
        plain = {name: method for name, method in plain.items() if not takes_targets(method)}
    for option in options:
        if not any(has_option(method, option) for method in plain.values()):
            raise InputError(f"none of these solvers has the option {brief(option)}")
    options = {"standardize": True} | options  # Not the default of those that take no labels.
    methods = [
        make_method(name, {key: options[key] for key in options if has_option(method, key)}, seed)
        for name, method in plain.items()
    ]
    return list({title(method): method for method in methods}.values())
