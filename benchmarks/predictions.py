"""AutoMetric at its defaults, against River's classifiers."""

import functools
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from river import forest, linear_model, preprocessing
from sklearn.metrics import roc_auc_score

from benchmarks import data
from benchmarks.measures import Table, exact_baselines
from streamdml import AutoMetric
from streamdml.base.model.counts import Counts
from streamdml.base.model.events import Labeled
from streamdml.stream.timing import Rows, river_knn

LONGEST, UNSCORED = 10_000, 100
TABLES = {"adult": False, "bank_marketing": False, "mushroom": True, "nursery": True}  # if shuffled


def table_of(folder: Path, name: str) -> pd.DataFrame:
    table = pd.read_csv(folder / f"{name}.csv.gz", keep_default_na=False)
    if TABLES[name]:
        table = table.iloc[np.random.default_rng(0).permutation(len(table))]
    return table[:LONGEST]


def stream(folder: Path, name: str) -> Rows:
    if name not in TABLES:
        return data.stream(folder, name)[:LONGEST]
    table = table_of(folder, name)
    points = pd.get_dummies(table.drop(columns="label")).astype(float).to_dict("records")
    return list(zip(points, table.label, strict=True))


def answers(model: object, rows: Rows) -> list[dict]:
    """Each row's probabilities, from before it is learned."""
    found = []
    for x, y in rows:
        found.append(model.predict_proba_one(x))
        model.learn_one(x, y)
    return found


def hits(found: list[dict], rows: Rows) -> NDArray:
    pairs = zip(found, rows, strict=True)
    return np.array([bool(each) and max(each, key=each.get) == y for each, (_, y) in pairs])


def log_loss(found: list[dict], rows: Rows) -> float:
    chances = [each.get(y, 0) for each, (_, y) in zip(found, rows, strict=True)]
    return -np.log(np.maximum(chances[UNSCORED:], 1e-6)).mean()


def _reference(folder: Path) -> pd.DataFrame:
    return pd.read_csv(folder / "river_reference.csv").dropna(subset="accuracy")


def predictions(folder: Path) -> Table:
    """Against River's classifiers.

    `AutoMetric` at its defaults predicts and then learns each of a stream's first 10,000 rows, from
    dicts, with categories as one-hot features. Log loss leaves out the first 100 rows, and floors a
    chance at 1e-6. River's figure is the best for that stream and measure, of its k-NN, its forests
    (ARF and AMF) and, for two classes, its logistic regression. Those were measured once with River
    0.27 at its defaults, in the same way, and are read from `river_reference.csv`.

    "Euclidean" is the same vote and memory on standardised features, so the gap to it is what the
    metric earns. "Repeat" is the score of repeating the previous label.
    """
    header = "accuracy", "River's best", "Euclidean", "repeat", "log loss", "River's least"
    yield ["", *header]
    for name, river in _reference(folder).groupby("stream", sort=False):
        rows, learner, counts, found = stream(folder, name), AutoMetric(seed=0), Counts(), []
        with exact_baselines():
            for x, y in rows:
                found.append(learner.predict_proba_one(x))
                counts.add_label(*learner.apply(Labeled(x, y), 0))
        labels, totals = np.array([y for _, y in rows]), counts.totals()
        repeat = (labels[1:] == labels[:-1]).sum() / len(labels)
        figures = totals.accuracy, river.accuracy.max(), totals.euclidean_vote_accuracy, repeat
        figures += log_loss(found, rows), river.log_loss.min()
        yield [name, *(f"{figure:.3f}" for figure in figures)]


def reliability(folder: Path) -> Table:
    """Calibration.

    Over [those streams](#predictions), less their first 100 rows, each class's probability for each
    row is put in a bin. The table has the bin's mean, and how often those classes were right.
    """
    names, columns = _reference(folder).stream.unique(), []
    for vote in ("auto", 5):
        pairs = [
            (chance, label == y)
            for rows in map(functools.partial(stream, folder), names)
            for each, (_, y) in list(
                zip(answers(AutoMetric(vote, seed=0), rows), rows, strict=True)
            )[UNSCORED:]
            for label, chance in each.items()
        ]
        frame = pd.DataFrame(pairs)
        means = frame.groupby(np.minimum(frame[0] * 10, 9).astype(int)).mean()
        columns += [means[0], means[1]]
    yield ["bin", "learned vote: said", "learned vote: right", "plain: said", "plain: right"]
    for tenth, figures in enumerate(zip(*columns, strict=True)):
        yield [f"{tenth / 10:g} to {(tenth + 1) / 10:g}", *(f"{each:.4f}" for each in figures)]


def rare_classes(folder: Path) -> Table:
    """One rare class.

    AUC on 5,000 rows at most, less the first 100. One class stands against all the others, and is
    thinned at random to 3% of the rows. River's models are at their defaults, and its k-NN and
    logistic regression have a scaler.
    """
    makers = {
        "`AutoMetric`": lambda: AutoMetric(seed=0),
        "`AutoMetric(5)`": lambda: AutoMetric(5, seed=0),
        "k-NN": lambda: river_knn(scaled=True),
        "ARF": lambda: forest.ARFClassifier(seed=0),
        "AMF": lambda: forest.AMFClassifier(seed=0),
        "logistic": lambda: preprocessing.StandardScaler() | linear_model.LogisticRegression(),
    }
    yield ["", *makers]
    for name, rare in (
        ("letter", 7),
        ("satimage", 3),
        ("segment", 6),
        ("weather", 1),
        ("elec2", 1),
    ):
        rows, random = stream(folder, name), np.random.default_rng(0)
        label = sorted({y for _, y in rows})[rare]
        share = np.mean([y == label for _, y in rows])
        kept = 0.03 / 0.97 * (1 - share) / share
        rows = [(x, y == label) for x, y in rows if y != label or random.random() < kept][:5000]
        truths = [y for _, y in rows][UNSCORED:]
        chances = (
            [each.get(True, 0) for each in answers(make(), rows)] for make in makers.values()
        )
        yield [name, *(f"{roc_auc_score(truths, each[UNSCORED:]):.3f}" for each in chances)]
