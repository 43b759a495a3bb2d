"""`streamdml demo`"""

import logging

from streamdml.cli import console, flags


def demo(as_json: flags.Json = False) -> None:
    """Compare streamdml with River on classes and on numbers, then learn a search. No download."""
    from streamdml.cli import demo_runs

    logging.getLogger("streamdml").setLevel(logging.WARNING)  # A switch of candidates is no news.
    console.note("Running. Each row is predicted and then learned, at the default settings.")
    totals, leading, timings = demo_runs.classes()
    errors, clicks = demo_runs.numbers(), demo_runs.search()
    if as_json:
        ours, knn, _ = timings.values()
        speeds = {
            "rows_per_second": ours.rows_per_second,
            "river_accuracy": knn.accuracy,
            "river_rows_per_second": knn.rows_per_second,
        }
        others = {"regression_rmse": errors, "clicks_per_search": clicks}
        console.print_json({"learner": "AutoMetric"} | totals.to_json() | speeds | others)
        return
    rows = [
        [name, f"{timing.accuracy:.1%}", f"{timing.rows_per_second:,.0f}"]
        for name, timing in timings.items()
    ]
    rows.insert(
        1, ["Its vote, with no learned distance", f"{totals.euclidean_vote_accuracy:.1%}", ""]
    )
    console.print_table(["Classes: River's ImageSegments", "accuracy", "rows a second"], rows)
    print(f"  The features that count most are {', '.join(leading)}.")
    console.print_table(
        ["Numbers: River's ChickWeights", "RMSE in grams"],
        [[name, f"{error:.1f}"] for name, error in errors.items()],
    )
    console.print_table(
        ["Search: simulated users", "clicks a search"],
        [[name, f"{count:.2f}"] for name, count in clicks.items()],
    )
