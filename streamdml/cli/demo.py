"""`streamdml demo`"""

from streamdml.cli import console, flags


def demo(as_json: flags.Json = False) -> None:
    """Race a learned distance against Euclidean distance and River's k-NN. Needs no download."""
    from river import datasets

    from streamdml.inspection.importance import importances
    from streamdml.online.itml import OnlineITML
    from streamdml.stream.engine import Engine
    from streamdml.stream.events import Labeled
    from streamdml.stream.timing import predict_then_learn, river_knn

    rows = list(datasets.ImageSegments())  # type: ignore[no-untyped-call]
    console.note(
        f"River's ImageSegments: {len(rows):,} image regions, each predicted then learned."
    )
    # This pass scores the baseline, and warms up the one that is timed.
    engine = Engine(OnlineITML(seed=0), console.Refusals())
    with console.announcing_compilation():
        for x, y in rows:
            engine.learn(Labeled(x, y))
    summary = engine.counts.summary()
    ours = predict_then_learn(OnlineITML(seed=0), rows)
    river = predict_then_learn(river_knn(scaled=True), rows)

    if as_json:
        speeds = {
            "rows_per_second": ours.rows_per_second,
            "river_accuracy": river.accuracy,
            "river_rows_per_second": river.rows_per_second,
        }
        console.print_json({"learner": "OnlineITML"} | summary | speeds)
        return
    console.print_table(
        ["5 nearest of the last 1,000 rows", "accuracy", "rows a second"],
        [
            [
                "Learned distance (OnlineITML)",
                f"{ours.accuracy:.1%}",
                f"{ours.rows_per_second:,.0f}",
            ],
            ["Euclidean distance, standardised", f"{summary['baseline_accuracy']:.1%}", ""],
            ["River's scaler and k-NN", f"{river.accuracy:.1%}", f"{river.rows_per_second:,.0f}"],
        ],
    )
    leading = ", ".join(str(feature.name) for feature in importances(engine.learner.metric)[:3])
    print(f"{ours.rows_per_second / river.rows_per_second:.0f} times River's rate.", end=" ")
    print(f"Features that count most: {leading}.")
