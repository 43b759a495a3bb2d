"""`streamdml learn`"""

import json
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from streamdml.cli import console
from streamdml.errors import InputError, brief


def learn(
    file: console.InputFile,
    label: Annotated[
        str | None,
        Option(
            metavar="COL", help="The label column. By default label, class, target or the last."
        ),
    ] = None,
    drop: Annotated[
        list[str] | None, Option(metavar="COL", help="A column to leave out. Repeatable.")
    ] = None,
    learner: Annotated[str, Option(metavar="NAME", help="itml, lmnn, nca or rca.")] = "itml",
    settings: Annotated[
        list[str] | None,
        Option("--set", metavar="NAME=VALUE", help="An option of the learner. Repeatable."),
    ] = None,
    init: Annotated[Path | None, Option(metavar="METRIC", help="A metric to start from.")] = None,
    seed: Annotated[int, Option(metavar="N", help="The learner's random seed.")] = 0,
    out: Annotated[Path | None, Option(metavar="FILE", help="Where to save the metric.")] = None,
    as_json: console.JsonFlag = False,
) -> None:
    """Learn a metric from a file, one record at a time."""
    from streamdml.metric import Metric
    from streamdml.online.catalog import make_learner
    from streamdml.stream.engine import Engine
    from streamdml.stream.files import LabeledRows, event_source
    from streamdml.stream.text import open_text

    if out is not None:
        console.require_writable(out, file)
    options = {"seed": seed, "init": None if init is None else Metric.load(init)}
    model = make_learner(learner, options | dict(map(_setting, settings or ())))
    engine = Engine(model, console.Refusals())
    counts = engine.counts
    with open_text(file) as text, console.announcing_compilation():
        source = event_source(text, label, drop or ())
        if isinstance(source, LabeledRows):
            # What is wrong with the columns themselves is said once, not for every row.
            model.predict_one(dict.fromkeys(source.feature_names))
        with console.progress(text, lambda: _in_brief(counts.summary())):
            engine.run(source)

    if out is not None and counts.events:
        model.metric.save(out)
    if as_json:
        console.print_json({"learner": type(model).__name__} | counts.summary())
    else:
        print(f"{type(model).__name__}: {_in_brief(counts.summary())}", flush=True)
    console.require_mostly_used(text, counts.events, counts.rejected)


def _setting(text: str) -> tuple[str, Any]:
    name, equals, value = text.partition("=")
    if not equals:
        raise InputError(f"--set takes NAME=VALUE, such as window_size=500, not {brief(text)}")
    for parse in (json.loads, float):
        try:
            return name.strip(), parse(value)
        except ValueError:
            continue
    return name.strip(), None if value == "None" else value


def _in_brief(summary: dict[str, Any]) -> str:
    text = f"{summary['events']:,} events, {summary['rejected']:,} rejected"
    if "accuracy" in summary:
        text += f", accuracy {summary['accuracy']:.1%}"
        text += f" (Euclidean {summary['baseline_accuracy']:.1%})"
    return text
