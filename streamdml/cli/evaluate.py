"""`streamdml evaluate`"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from streamdml.cli import console, flags
from streamdml.errors import InputError

if TYPE_CHECKING:
    from streamdml.evaluation import Evaluation


def evaluate(
    log: Annotated[
        Path | None, Argument(metavar="LOG", help="Search events as JSON lines; - for stdin.")
    ] = None,
    brokers: flags.SomeBrokers = None,
    topic: Annotated[
        list[str] | None, Option(metavar="T", help="Or a topic, read to its end. Repeatable.")
    ] = None,
    schema_registry: flags.SchemaRegistry = None,
    kafka_config: flags.KafkaConfig = None,
    map: flags.Map = None,
    settings: flags.Settings = None,
    seed: flags.Seed = 0,
    plot: Annotated[
        Path | None, Option(metavar="FILE", help="Draw the estimates and their intervals.")
    ] = None,
    as_json: flags.Json = False,
) -> None:
    """Estimate from a log of searches how many more clicks a hybrid ranker would get."""
    from streamdml.base.inspection.plots import new_figure
    from streamdml.base.storage.disk import require_writable
    from streamdml.evaluation.log import evaluate_file, evaluate_source
    from streamdml.stream.decoder import Decoder
    from streamdml.tables.source import open_input

    options, decoder = {"seed": seed} | flags.parsed(settings), Decoder(map)
    if (log is None) == (topic is None) or (topic is None) != (brokers is None):
        raise InputError("give a file, or else --brokers and --topic")
    if plot is not None:
        require_writable(plot, *filter(None, [log]))
        new_figure(plot)
    if log is not None:
        with open_input(log) as file, console.progress(file, lambda: ""):
            result = evaluate_file(file, options, console.Refusals(), decoder)
    else:
        from streamdml.kafka.backlog import Backlog
        from streamdml.kafka.settings import read_options

        topics, settings_of_kafka = flags.listed(topic or []), read_options(kafka_config)
        source = Backlog(str(brokers), topics, settings_of_kafka, map, schema_registry)
        result = evaluate_source(source, f"topic {', '.join(topics)}", options, console.Refusals())
    if as_json:
        console.print_json(result.to_json())
    else:
        _print(result)
    if plot is not None:
        result.plot(plot)


def _print(result: "Evaluation") -> None:
    from streamdml.evaluation.estimate import FEWEST_CLICKS
    from streamdml.evaluation.result import ASSUMPTIONS, CONFOUNDED, QUERIES

    overall = result.ranker["all"]
    print(
        f"Learned from the first {result.learned:,} searches, and tested on the last "
        f"{overall.searches:,}. Events refused: {result.rejected:,}."
    )
    rows = [
        [title, f"{own.searches:,}", f"{own.clicks:,}", str(own), str(result.counting[name])]
        for name, title in QUERIES.items()
        for own in [result.ranker[name]]
    ]
    header = "change in clicks (95% interval)", "searches", "clicks in the logged order"
    console.print_table([*header, "HybridRanker", "counting clicks"], rows)
    print(f"Verdict: {overall.verdict}.", end=" ")
    if overall.is_confounded:
        print(CONFOUNDED)
    elif overall.lift is None:
        print(
            f"An estimate needs {FEWEST_CLICKS} clicks in the tested part, from 20 users or more."
        )
    elif result.parts:
        print(f"The ranker uses {', '.join(result.parts).replace('_', ' ')}.")
    else:
        print("No learned part has passed its guard, so the ranker keeps your own order.")
    print(ASSUMPTIONS)
    if result.preference is not None:
        print(
            f"Interleaving: the learned order won {result.preference:.1%} of the decided searches "
            f"({result.preference_low:.1%} to {result.preference_high:.1%}; a tie is 50%), in "
            f"{result.impressions:,} impressions with {result.clicks:,} clicks."
        )
