"""`streamdml inspect`"""

from pathlib import Path
from typing import Annotated

from typer import Option

from streamdml.cli import console, flags
from streamdml.errors import printable

_MOST_SHOWN = 40


def inspect(
    metric: flags.MetricFile,
    plot: Annotated[
        Path | None, Option(metavar="FILE", help="Draw the metric to a .png, .svg or .pdf.")
    ] = None,
    as_json: flags.Json = False,
) -> None:
    """Show which features a metric relies on."""
    from streamdml.base.inspection.importance import importances
    from streamdml.base.inspection.plots import plot_metric
    from streamdml.base.metric import Metric
    from streamdml.base.storage.disk import require_writable

    loaded = Metric.load(metric)
    ranked = importances(loaded)
    if plot is not None:
        require_writable(plot, metric)
        plot_metric(loaded, plot)
    if as_json:
        console.print_json(
            {
                "learner": loaded.learner,
                "events": loaded.events,
                "n_features": len(ranked),
                "n_components": len(loaded.components),
                "normalize": loaded.normalize,
                **({"sparse": True} if loaded.sparse else {}),
                **({"texts": loaded.texts} if loaded.words else {}),
                "features": [
                    {"name": feature.name, "share": feature.share, "weight": feature.weight}
                    for feature in ranked
                ],
            }
        )
        return
    print(printable(loaded))
    console.print_table(
        ["feature", "share of distance", "distance per unit"],
        [
            [str(feature.name), f"{feature.share:.1%}", f"{feature.weight:.3g}"]
            for feature in ranked[:_MOST_SHOWN]
        ],
    )
    if loaded.words is not None:
        texts = printable(", ".join(loaded.texts) or "sparse rows")
        print(f"It also maps {len(loaded.words.center):,} words of {texts}, beside these shares.")
    if len(ranked) > _MOST_SHOWN:
        print(f"--json lists the other {len(ranked) - _MOST_SHOWN:,} features.")
