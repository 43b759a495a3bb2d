"""Features as users have them: categories as text, and sparse rows of words."""

import functools
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from river import feature_extraction, linear_model, naive_bayes, neighbors
from sklearn import metrics
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.neighbors import KNeighborsClassifier

from benchmarks import predictions
from benchmarks.measures import Table, seconds
from streamdml import AutoMetric, OnlineITML, SparseMetric, batch
from streamdml.stream.timing import Rows

TEXTS = ("banking77", "clinc150", "reuters_r8", "sms_spam")
PAIRS = ("amazon_google", "abt_buy", "dblp_acm")


def _hits(model: object, rows: Rows) -> list[bool]:
    found = []
    for x, y in rows:
        found.append(model.predict_one(x) == y)
        model.learn_one(x, y)
    return found


def _learned_from(path: Path) -> float:
    command = [sys.executable, "-m", "streamdml", "learn", path, "--json"]
    return json.loads(subprocess.run(command, capture_output=True, check=True).stdout)["accuracy"]


def categories(folder: Path) -> Table:
    """Categories as text.

    The accuracy of `AutoMetric` on [the same rows](#predictions), given in four ways: as one-hot
    dicts, as dicts with text, as a CSV file to `streamdml learn`, and as JSON events with text,
    which is what a topic holds. A CSV file's first rows show its categories in advance, while the
    learner finds those of dicts and events as they come.
    """
    yield ["", "one-hot", "text", "CSV file", "events"]
    for name in predictions.TABLES:
        table = predictions.table_of(folder, name)
        rows = list(zip(table.drop(columns="label").to_dict("records"), table.label, strict=True))
        figures = [
            np.mean(_hits(AutoMetric(seed=0), each))
            for each in (predictions.stream(folder, name), rows)
        ]
        with tempfile.TemporaryDirectory() as scratch:
            table.to_csv(csv := Path(scratch, "rows.csv"), index=False)
            events = (json.dumps({"type": "labeled", "x": x, "y": y}) for x, y in rows)
            (lines := Path(scratch, "rows.jsonl")).write_text("\n".join(events))
            figures += map(_learned_from, (csv, lines))
        yield [name, *(f"{figure:.4f}" for figure in figures)]


def texts(folder: Path, name: str) -> Rows:
    table = pd.read_csv(folder / f"{name}.csv.gz", keep_default_na=False)
    table = table.iloc[np.random.default_rng(0).permutation(len(table))]
    return list(zip(table.text, table.get("label", table.get("category")), strict=True))


def sparse_accuracy(folder: Path) -> Table:
    """Texts.

    Each model predicts and then learns the first 5,000 shuffled texts, behind River's `TFIDF`, but
    for naive Bayes, which gets `BagOfWords`. All have their defaults. "Exact k-NN" is a vote of the
    5 nearest of the last 1,000 rows by their exact cosine. "Same vote" is the learned vote and the
    memory under the exact cosine, as with `learning_rate=0`, so the gap to it is what the metric
    earns. "Repeat" is the score of repeating the previous label.
    """
    yield [
        *("", "`SparseMetric`", "same vote", "exact k-NN", "naive Bayes", "softmax regression"),
        *("repeat", "first 500 rows: `SparseMetric`", "first 500 rows: exact k-NN"),
    ]
    for name in TEXTS:
        rows, words = texts(folder, name)[:5000], feature_extraction.TFIDF
        found = [
            _hits(model, rows)
            for model in (
                words() | SparseMetric(seed=0),
                words() | SparseMetric(learning_rate=0, seed=0),
                words() | SparseMetric(5, learning_rate=0, seed=0),
                feature_extraction.BagOfWords() | naive_bayes.MultinomialNB(),
                words() | linear_model.SoftmaxRegression(),
            )
        ]
        found.append([rows[row][1] == rows[row - 1][1] for row in range(1, len(rows))])
        found += found[0][:500], found[2][:500]
        yield [name, *(f"{np.mean(each):.3f}" for each in found)]


def _synthetic_texts(vocabulary: int) -> Rows:
    random = np.random.default_rng(0)
    words = random.integers(vocabulary, size=(10_000, 20))
    return [({f"w{word}": 1.0 for word in row}, row[0] % 10) for row in words.tolist()]


def sparse_speed(folder: Path) -> Table:
    """The speed of `SparseMetric`.

    The time to predict and then learn a row, over [those texts](#sparse_accuracy), whose TF-IDF
    rows are made beforehand. River's k-NN is `KNNClassifier` with `LazySearch` over 1,000 rows. The
    two take turns for 500 rows each. The **synthetic** rows are 10,000 of 20 random words each.
    """
    yield ["", "names", "µs a row", "accuracy", "River: µs a row", "accuracy", "times as fast"]
    _hits(SparseMetric(), _synthetic_texts(100)[:100])
    for name in TEXTS:
        words, rows = feature_extraction.TFIDF(), []
        for text, label in texts(folder, name)[:5000]:
            words.learn_one(text)
            rows.append((words.transform_one(text), label))
        river = neighbors.KNNClassifier(engine=neighbors.LazySearch(window_size=1000))
        models, costs, found = (SparseMetric(seed=0), river), np.zeros(2), ([], [])
        for start in range(0, len(rows), 500):
            for place, (model, hits) in enumerate(zip(models, found, strict=True)):
                part = rows[start : start + 500]
                costs[place] += seconds(lambda: hits.extend(_hits(model, part)))  # noqa: B023
        ours, theirs = (
            (f"{1e6 * cost / len(rows):,.0f}", f"{np.mean(hits):.3f}")
            for cost, hits in zip(costs, found, strict=True)
        )
        names = f"{len(models[0].metric.center):,}"
        yield [name, names, *ours, *theirs, f"{costs[1] / costs[0]:.1f}"]
    for vocabulary in (10_000, 100_000):
        model, rows = SparseMetric(seed=0), _synthetic_texts(vocabulary)
        cost = 1e6 * seconds(functools.partial(_hits, model, rows)) / len(rows)
        yield ["synthetic", f"{len(model.metric.center):,}", f"{cost:.0f}", *[""] * 4]


def matching(folder: Path) -> Table:
    """Matching products and papers.

    Each record's fields are joined into one text, and River's `TFIDF` is fitted on all records.
    `SparseMetric` learns the training pairs once, and `predict_pairs` scores the test pairs. The
    first three columns are average precision. F1 is that of a probability over a half, beside that
    of the best threshold for the test pairs. "Said" is the mean probability (observed prior).
    """
    yield [
        *("", "`predict_pairs`", "`metric` alone", "untrained cosine", "F1: observed prior"),
        *("F1: prior 0.5", "F1: best", "said", "matches"),
    ]
    for name in PAIRS:
        table = pd.read_csv(folder / f"pairs_{name}.csv.gz", keep_default_na=False, dtype=str)
        sides = [table.filter(like=side).agg(" ".join, axis=1) for side in ("left_", "right_")]
        words, records = feature_extraction.TFIDF(), sorted({*sides[0], *sides[1]})
        for record in records:
            words.learn_one(record)
        rows = {record: words.transform_one(record) for record in records}
        (*train, pair_labels), (*test, y) = (
            [*(side[is_in].map(rows).tolist() for side in sides), table.match[is_in] == "1"]
            for is_in in (table.split == "train", table.split == "test")
        )
        model = SparseMetric(seed=0)
        model.learn_pairs(*train, pair_labels)
        chances = model.predict_pairs(*test, prior="observed")
        cosines = [sum(a[n] * b.get(n, 0) for n in a) for a, b in zip(*test, strict=True)]
        scores = chances, -model.metric.distance(*test), cosines
        precision, recall, _ = metrics.precision_recall_curve(y, chances)
        figures = [metrics.average_precision_score(y, each) for each in scores]
        figures += [
            metrics.f1_score(y, p > 0.5) for p in (chances, model.predict_pairs(*test, 0.5))
        ]
        figures += np.max(2 * precision * recall / (precision + recall + 1e-12)), chances.mean()
        yield [name, *(f"{figure:.3f}" for figure in (*figures, y.mean()))]


def judged_triplets(folder: Path) -> Table:
    """People's triplets.

    People said which of two materials looks more like a third. A learner takes each training
    triplet once, shuffled, on 512 image features. The figure is the share of test triplets on which
    its metric agrees with the majority, less the ties. The two splits share their 100 materials.
    """
    with np.load(folder / "materials.npz") as file:
        X = file["X"].astype(np.float64)
        train, test = (
            file[f"triplets_{split}"][np.not_equal(*file[f"votes_{split}"].T)]
            for split in ("train", "test")
        )

    def agreement(mapped: np.ndarray) -> str:
        near, far = (
            np.linalg.norm(mapped[test[:, 0]] - mapped[test[:, n]], axis=1) for n in (1, 2)
        )
        return f"{np.mean(near < far):.3f}"

    yield ["", "agreement"]
    yield ["Euclidean", agreement(X)]
    for model in (OnlineITML(seed=0), AutoMetric(seed=0)):
        for triplet in np.random.default_rng(0).permutation(train):
            model.learn_triplet(*X[triplet])
        yield [f"`{type(model).__name__}`", agreement(model.metric.transform(X))]


def sparse_solvers(folder: Path) -> Table:
    """Batch solvers on sparse matrices.

    scikit-learn's `TfidfVectorizer` maps the first 7,000 shuffled texts, or all if they are fewer.
    Each solver fits 70% of them with `n_components=64`. The figure is held-out 3-NN accuracy.
    """
    yield ["", "features", "exact cosine", "LMNN", "NCA"]
    for name in TEXTS:
        documents, labels = zip(*texts(folder, name)[:7000], strict=True)
        X, y, cut = (
            TfidfVectorizer().fit_transform(documents),
            np.array(labels),
            len(labels) * 7 // 10,
        )
        solvers = (kind(n_components=64, random_state=0) for kind in (batch.LMNN, batch.NCA))
        figures = [
            KNeighborsClassifier(3, metric="cosine" if Z is X else "euclidean")
            .fit(Z[:cut], y[:cut])
            .score(Z[cut:], y[cut:])
            for Z in (X, *(solver.fit(X[:cut], y[:cut]).transform(X) for solver in solvers))
        ]
        yield [name, f"{X.shape[1]:,}", *(f"{figure:.3f}" for figure in figures)]
