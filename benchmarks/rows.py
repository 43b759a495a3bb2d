"""Rows as they come, with texts, times and many categories."""

import warnings
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from river import feature_extraction
from sklearn import compose, impute, metrics, pipeline, preprocessing, svm
from sklearn.feature_extraction.text import TfidfVectorizer

from benchmarks import late
from benchmarks.features import PAIRS
from benchmarks.measures import Table
from streamdml import AutoMetric, MetricRegressor, SparseMetric

_FIRST_FIT = 100


def _tables(folder: Path) -> Iterator[tuple[str, pd.Series, pd.DataFrame, np.ndarray]]:
    """Yield each table's name, its texts, its other columns and its labels."""
    random = np.random.default_rng(0)
    table = pd.read_csv(folder / "banking77.csv.gz", keep_default_na=False)
    table = table.iloc[random.permutation(len(table))[:5000]].reset_index(drop=True)
    noise = {
        "amount": random.lognormal(4, 1, len(table)),
        "age": random.integers(18, 90, len(table)),
        "plan": random.choice(["free", "gold", "team"], len(table)),
    }
    yield "Banking77", table.text, pd.DataFrame(noise), table.category.to_numpy()
    table = pd.read_csv(folder / "pairs_dblp_acm.csv.gz").filter(like="left_").drop_duplicates()
    table = table.dropna().sample(frac=1, random_state=0).reset_index(drop=True)
    rest = {"year": table.left_year, "authors": table.left_authors.str.count(",") + 1}
    yield "DBLP", table.left_title, pd.DataFrame(rest), table.left_venue.to_numpy()
    table = pd.read_csv(folder / "delay_taxis.csv.gz").dropna().reset_index(drop=True)
    route = "a trip from " + table.pickup_zone + " to " + table.dropoff_zone
    quarters = pd.qcut(table.seconds, 4, labels=False).to_numpy()
    yield "taxis", route, table[["distance", "minute", "weekday"]], quarters


def _online(model: Any, rows: Any, y: np.ndarray) -> float:
    hits = 0
    for x, label in zip(rows, y.tolist(), strict=True):
        hits += model.predict_one(x) == label
        model.learn_one(x, label)
    return hits / len(y)


def _refitted(classifier: Any, table: pd.DataFrame, y: np.ndarray) -> float:
    numbers = table.select_dtypes("number").columns
    others = table.columns.difference([*numbers, "text"])
    encoder = compose.make_column_transformer(
        (TfidfVectorizer(), "text"),
        (pipeline.make_pipeline(impute.SimpleImputer(), preprocessing.MinMaxScaler()), numbers),
        (preprocessing.OneHotEncoder(handle_unknown="ignore"), others),
    )
    model, hits, known = pipeline.make_pipeline(encoder, classifier), 0, _FIRST_FIT
    while known < len(y):
        end = int(late.GROWTH * known)
        with warnings.catch_warnings(action="ignore"):  # At first, most classes have one row.
            found = model.fit(table[:known], y[:known]).predict(table[known:end])
        hits, known = hits + np.sum(found == y[known:end]), end
    return hits / len(y)


def raw_rows(folder: Path) -> Table:
    """Texts beside numbers.

    Each row is predicted and then learned, as a dict. Banking77 has 5,000 shuffled texts, beside
    three **synthetic** columns of noise. In DBLP's papers, the class is the venue, the text is the
    title, and the rest are the year and the number of authors. For taxis, the class is the quarter
    of all durations that a trip's is in, the text names its two zones, and the rest are its
    distance and time. The figures are accuracies. LightGBM and a linear SVM get TF-IDF and the
    rest, and are fitted after 100 rows, and again whenever the rows have grown by a fifth. Their
    first 100 rows count as wrong.
    """
    import lightgbm

    names = "`AutoMetric`", "on the text alone", "on the rest alone", "`TFIDF` and `SparseMetric`"
    yield ["", *names, "LightGBM", "linear SVM"]
    for name, texts, rest, y in _tables(folder):
        whole = rest.assign(text=texts)
        parts = (each.to_dict("records") for each in (whole, whole[["text"]], rest))
        figures = [_online(AutoMetric(seed=0), rows, y) for rows in parts]
        figures.append(_online(feature_extraction.TFIDF() | SparseMetric(seed=0), texts, y))
        boosted = lightgbm.LGBMClassifier(n_jobs=1, verbose=-1, random_state=0)
        figures += [_refitted(each, whole, y) for each in (boosted, svm.LinearSVC(random_state=0))]
        yield [name, *(f"{figure:.3f}" for figure in figures)]


def real_times(folder: Path) -> Table:
    """Real times.

    These are the tables of [late labels](#late_numbers), with all of their categories. Those have
    the weekday and the minute of the day as numbers, written out by hand. Here one datetime takes
    their place. The figures are RMSE over the target's standard deviation, or else log loss.
    """
    yield ["", "with a datetime", "with features by hand"]
    for name, file, minute in (
        ("flights_minutes", "delay_flights", "sched_dep_minute"),
        ("flights_late", "delay_flights", "sched_dep_minute"),
        ("taxis", "delay_taxis", "minute"),
    ):
        by_hand, times = late.stream(folder, name), pd.read_csv(folder / f"{file}.csv.gz").time
        rows = [
            ({n: v for n, v in x.items() if n not in ("weekday", minute)}, y)
            for x, y in by_hand.rows
        ]
        for (x, _), time in zip(rows, times.tolist(), strict=False):
            x["time"] = datetime.fromtimestamp(time, UTC)
        yield [name, *(f"{_loss(each):.3f}" for each in (by_hand._replace(rows=rows), by_hand))]


def _loss(stream: late.Stream) -> float:
    if len(set(stream.targets.tolist())) > 2:
        regressor = MetricRegressor(seed=0)
        return late.rmse(stream, stream.answers(regressor, regressor.predict_one))
    model = AutoMetric(seed=0)
    return late.class_scores(stream, stream.answers(model, model.predict_proba_one))[1]


def record_matching(folder: Path) -> Table:
    """Matching records as dicts.

    `AutoMetric` learns the training pairs once, from each record's fields as they are, and scores
    the test pairs. F1 is that of a probability over a half.
    [`SparseMetric`](#matching) is measured on the same pairs.
    """
    yield ["", "average precision", "F1"]
    for name in PAIRS:
        table = pd.read_csv(folder / f"pairs_{name}.csv.gz")
        sides = [
            table.filter(like=side).rename(columns=lambda column: column.partition("_")[2])
            for side in ("left_", "right_")
        ]
        (*train, pair_labels), (*test, y) = (
            [*(side[is_in].to_dict("records") for side in sides), table.match[is_in] == 1]
            for is_in in (table.split == "train", table.split == "test")
        )
        model = AutoMetric(seed=0)
        model.learn_pairs(*train, pair_labels)
        chances = model.predict_pairs(*test)
        figures = metrics.average_precision_score(y, chances), metrics.f1_score(y, chances > 0.5)
        yield [name, *(f"{figure:.3f}" for figure in figures)]
