"""`streamdml demo`"""

from streamdml.cli import console, flags


def demo(as_json: flags.Json = False) -> None:
    """Race a learned distance against Euclidean distance and River's k-NN. Needs no download."""
    from river import datasets

    from streamdml.inspection.importance import importances
    from streamdml.model.counts import Counts
    from streamdml.model.events import Labeled
    from streamdml.model.protocol import model_of
    from streamdml.online.itml import OnlineITML
    from streamdml.stream.timing import predict_then_learn, river_knn

    rows = list(datasets.ImageSegments())  # type: ignore[no-untyped-call]
    console.note(
        f"River's ImageSegments: {len(rows):,} image regions, each predicted then learned."
    )
    # This pass scores the baseline, and warms up the one that is timed.
    model, counts = model_of(OnlineITML(seed=0)), Counts()
    with console.announcing_compilation():
        for number, (x, y) in enumerate(rows):
            counts.events += model.apply(Labeled(x, y), number, counts)
    totals = counts.totals()
    ours = predict_then_learn(OnlineITML(seed=0), rows)
    river = predict_then_learn(river_knn(scaled=True), rows)

    if as_json:
        speeds = {
            "rows_per_second": ours.rows_per_second,
            "river_accuracy": river.accuracy,
            "river_rows_per_second": river.rows_per_second,
        }
        console.print_json({"learner": "OnlineITML"} | totals.to_json() | speeds)
        return
    console.print_table(
        ["5 nearest of the last 1,000 rows", "accuracy", "rows a second"],
        [
            [
                "Learned distance (OnlineITML)",
                f"{ours.accuracy:.1%}",
                f"{ours.rows_per_second:,.0f}",
            ],
            ["Euclidean distance, standardised", f"{totals.baseline_accuracy:.1%}", ""],
            ["River's scaler and k-NN", f"{river.accuracy:.1%}", f"{river.rows_per_second:,.0f}"],
        ],
    )
    leading = ", ".join(str(feature.name) for feature in importances(model.metric)[:3])
    print(f"{ours.rows_per_second / river.rows_per_second:.0f} times River's rate.", end=" ")
    print(f"Features that count most: {leading}.")
