"""Arguments and flags that several commands take."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Context, Option

from streamdml.errors import InputError, brief

if TYPE_CHECKING:
    from streamdml.stream.options import Asked

Json = Annotated[bool, Option("--json", help="Print the result as one JSON object.")]
MetricFile = Annotated[Path, Argument(metavar="METRIC", help="A metric file.")]
InputFile = Annotated[
    Path, Argument(metavar="FILE", help="A table or JSON-lines events; - for stdin.")
]
Keep = Annotated[
    list[str] | None, Option(metavar="COL", help="A column to copy across. Repeatable.")
]
Shuffle = Annotated[
    bool, Option("--shuffle", help="Take the records in a random order. It holds them in RAM.")
]

SOLVER_NAMES = (
    "lmnn, nca, itml, mmc, mcml, lda, penalized-lda, lfda, rca, dca, kissme, logistic, relative, "
    "sub-dann, self, pca, lpp, or mlkr for regression. With no metric to save: kernel-NAME for any "
    "of those, mds, isomap, lle, laplacian-eigenmaps, dann, flexible-knn, svm-weighted-knn or "
    "multi-metric-lmnn."
)
Learner = Annotated[
    str,
    Option(
        metavar="NAME",
        help="auto, itml, lmnn, nca, rca, regressor, sparse; hybrid or feedback for search.",
    ),
]
PeriodicSolver = Annotated[
    str | None,
    Option("--solver", metavar="NAME", help="A batch solver to run now and then, as for fit."),
]
SolveEvery = Annotated[
    int | None, Option(metavar="N", help="The events between solves. By default 2000.")
]
Kinds = Annotated[
    list[str] | None,
    Option(
        "--kind",
        metavar="COL=KIND",
        help="Read a column as number, category, text, tags or time. Repeatable.",
    ),
]
Settings = Annotated[
    list[str] | None,
    Option("--set", metavar="NAME=VALUE", help="An option of the method. Repeatable."),
]
Init = Annotated[Path | None, Option(metavar="METRIC", help="A metric to start from.")]
Seed = Annotated[int, Option(metavar="N", min=0, help="The random seed.")]
Out = Annotated[Path | None, Option(metavar="FILE", help="Where to save the metric.")]
CheckpointEvery = Annotated[float, Option(metavar="SECONDS", help="The time between checkpoints.")]

MaxWaiting = Annotated[
    int | None,
    Option(metavar="N", min=1, help="The rows that may wait for labels. At first 1,000,000."),
]
LabelWindow = Annotated[
    float | None, Option(metavar="SECONDS", help="How long each may wait. At first 30 days.")
]

Map = Annotated[
    str | None,
    Option(metavar="JMESPATH", help="From one of your records to an event, several, or null."),
]
SchemaRegistry = Annotated[
    str | None, Option(metavar="URL", help="A Schema Registry, for Avro and Protobuf.")
]

SomeBrokers = Annotated[
    str | None, Option("--brokers", metavar="HOST:PORT", help="Kafka brokers, with commas between.")
]
Brokers = Annotated[str, Option(metavar="HOST:PORT", help="Kafka brokers, with commas between.")]
KafkaConfig = Annotated[
    Path | None, Option(metavar="FILE", help="kafka-python's options in TOML: TLS, SASL and more.")
]
SkipLost = Annotated[
    bool, Option("--skip-lost", help="Carry on, with a warning, past deleted records.")
]
Verbose = Annotated[bool, Option("--verbose", help="Show kafka-python's own log too.")]


def parsed_kinds(kinds: list[str] | None) -> dict[str, str] | None:
    for each in (each for each in kinds or () if "=" not in each):
        raise InputError(f"--kind takes COL=KIND, such as zip=category, not {brief(each)}")
    return (
        {column: kind for column, _, kind in (each.rpartition("=") for each in kinds)}
        if kinds
        else None
    )


def asked_model(
    context: Context, name: str, settings: list[str] | None, init: Path | None, **named: Any
) -> "Asked":
    """Return the model that flags describe. `named` are the options that have their own flags."""
    from streamdml.base.metric import Metric
    from streamdml.stream.catalog import default_options, make_model
    from streamdml.stream.options import Asked

    named["init"] = None if init is None else Metric.load(init)
    options = {option: value for option, value in named.items() if value is not None}
    if options.keys() & {"solver", "solve_every"} and "solver" not in default_options(name):
        raise InputError("--solver and --solve-every need --learner auto or regressor")
    if "kinds" in options and "kinds" not in default_options(name):
        raise InputError("--kind needs --learner auto or regressor: for a table, see --category")
    options |= (chosen := parsed(settings))
    if "solve_every" in options and options.get("solver") is None:
        raise InputError("--solve-every needs a --solver")
    given = {option.partition("__")[0] for option in options}
    # A state finds its place in a shuffled file only by the seed that it was made with.
    is_default = getattr(context.get_parameter_source("seed"), "name", "") == "DEFAULT"
    if is_default and "seed" not in chosen and not context.params.get("shuffle"):
        given.remove("seed")
    return Asked(make_model(name, options), given)


def listed(values: list[str]) -> list[str]:
    """Read a flag that may be repeated, or have commas between its values."""
    return [each.strip() for value in values for each in value.split(",")]


def parsed(settings: list[str] | None) -> dict[str, Any]:
    return dict(map(_setting, settings or ()))


def _setting(text: str) -> tuple[str, Any]:
    name, equals, value = text.partition("=")
    if not equals:
        raise InputError(f"--set takes NAME=VALUE, such as window_size=500, not {brief(text)}")
    for parse in (json.loads, float):
        try:
            return name.strip(), parse(value)
        except ValueError:
            continue
    return name.strip(), {"None": None, "none": None, "True": True, "False": False}.get(
        value, value
    )
