"""Labels that come late, and how sure a prediction is."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.metrics import roc_auc_score

from benchmarks import data
from benchmarks.measures import Table
from benchmarks.predictions import LONGEST, UNSCORED
from streamdml import AutoMetric, MetricRegressor
from streamdml.stream.timing import Rows

# Each table's file and target, and any other target that it has.
_TIMED = {
    "flights_late": ("delay_flights", "late", "arr_delay"),
    "flights_minutes": ("delay_flights", "arr_delay", "late"),
    "flights_grzenda": ("delay_flights_grzenda", "label"),
    "taxis": ("delay_taxis", "seconds"),
    "bikes": ("timed_bikes", "bikes"),
}
_BIKES_WAIT = 1800  # seconds
GROWTH = 1.2  # of the labelled rows, between two fits of LightGBM


class Stream(NamedTuple):
    """Rows, the order in which their labels come, and how many are known as each row comes."""

    rows: Rows
    order: NDArray
    known: NDArray

    @property
    def scored(self) -> NDArray:
        return np.flatnonzero(self.known >= UNSCORED)

    @property
    def targets(self) -> NDArray:
        return np.array([y for _, y in self.rows])

    def answers(self, model: Any, ask: Callable[[dict], Any]) -> list[Any]:
        """Return what `ask` says of each scored row as it comes."""
        found, learned = [], 0
        for (x, _), known in zip(self.rows, self.known.tolist(), strict=True):
            for row in self.order[learned:known]:
                model.learn_one(*self.rows[row])
            found.append(ask(x))
            learned = known
        return found[self.scored[0] :]


def stream(folder: Path, name: str) -> Stream:
    """Return a table with real times, or `NAME@N`, whose labels each wait for N more rows."""
    if name not in _TIMED:
        source, _, wait = name.partition("@")
        places = np.arange(len(rows := data.stream(folder, source)[:LONGEST]))
        return Stream(rows, places, np.maximum(places - int(wait or 0), 0))
    file, target, *other = _TIMED[name]
    table = pd.read_csv(folder / f"{file}.csv.gz", nrows=LONGEST).drop(columns=other)
    times, y = table.pop("time").to_numpy(), table.pop(target).tolist()
    due = table.pop("label_time").to_numpy() if "label_time" in table else times + _BIKES_WAIT
    order = np.argsort(due := np.maximum(due, times + 0.5), kind="stable")
    rows = list(zip(table.to_dict("records"), y, strict=True))
    return Stream(rows, order, np.searchsorted(due[order], times, side="right"))


def anchors(folder: Path, measure: str) -> Iterator[tuple[str, pd.DataFrame]]:
    reference = pd.read_csv(folder / "late_reference.csv").dropna(subset=measure)
    return iter(reference.set_index("model").groupby("stream", sort=False))


def class_scores(late: Stream, found: list[dict]) -> tuple[float, float]:
    """Return the accuracy and the log loss."""
    pairs = list(zip(found, late.targets[late.scored].tolist(), strict=True))
    chances = np.maximum([each.get(y, 0) for each, y in pairs], 1e-6)
    return np.mean([max(each, key=each.get) == y for each, y in pairs]), -np.log(chances).mean()


def rmse(late: Stream, found: Any) -> float:
    """Return it over the target's standard deviation."""
    y = late.targets
    return np.sqrt(np.mean((np.array(found) - y[late.scored]) ** 2)) / y.std()


def _boosted(late: Stream, *, of_classes: bool) -> list[Any]:
    """Return LightGBM's answers. It is refitted whenever the labelled rows have grown enough."""
    import lightgbm

    table, y, found, rows = pd.DataFrame([x for x, _ in late.rows]), late.targets, [], late.scored
    table = table.astype(dict.fromkeys(table.select_dtypes(exclude="number"), "category"))
    table.columns = [f"c{number}" for number in range(table.shape[1])]
    kind = lightgbm.LGBMClassifier if of_classes else lightgbm.LGBMRegressor
    while len(rows):
        known = late.order[: late.known[rows[0]]]
        now, rows = np.split(rows, [np.searchsorted(late.known[rows], GROWTH * len(known))])
        model = kind(n_jobs=1, verbose=-1, random_state=0).fit(table.iloc[known], y[known])
        if of_classes:
            classes, chances = model.classes_.tolist(), model.predict_proba(table.iloc[now])
            found += [dict(zip(classes, each, strict=False)) for each in chances]
        else:
            found += model.predict(table.iloc[now]).tolist()
    return found


def late_classes(folder: Path) -> Table:
    """Classes with late labels.

    `AutoMetric` predicts each of a stream's first 10,000 rows as it comes, and learns it when its
    label is due. Rows are scored once 100 labels are known. A flight's label comes when it lands.
    In `NAME@N` each label waits for N more rows, which is **simulated**.

    The anchor is the best, for that stream and measure, of River's two forests, its scaled softmax
    regression, and the trivial answer, which is the classes' shares so far. Those were measured
    once with River 0.27, and are read from `late_reference.csv`. LightGBM has its defaults, and is
    fitted again on all labelled rows whenever they have grown by a fifth. A row whose class has
    had no label yet costs every model 13.8 in log loss, and the last column gives the part of the
    mean that is due to such rows.
    """
    rivals = "anchor", "trivial", "LightGBM"
    yield ["", "accuracy", *rivals, "log loss", *(f"{name}'s" for name in rivals), "new classes"]
    for name, river in anchors(folder, "accuracy"):
        late, model = stream(folder, name), AutoMetric(seed=0)
        ours = class_scores(late, found := late.answers(model, model.predict_proba_one))
        unknown = np.mean(
            [y not in p for p, y in zip(found, late.targets[late.scored].tolist(), strict=True)]
        )
        boosted = class_scores(late, _boosted(late, of_classes=True))
        figures = ours[0], river.accuracy.max(), river.accuracy["trivial"], boosted[0]
        figures += (
            ours[1],
            river.log_loss.min(),
            river.log_loss["trivial"],
            boosted[1],
            -np.log(1e-6) * unknown,
        )
        yield [name, *(f"{figure:.3f}" for figure in figures)]


def late_numbers(folder: Path) -> Table:
    """Numbers with late targets.

    The same for `MetricRegressor`, as RMSE over the target's standard deviation. The anchor is the
    best of River's two forests and the running mean. A taxi's time is known when it arrives, and a
    station's bikes after 30 minutes.
    """
    yield ["", "`MetricRegressor`", "anchor", "running mean", "LightGBM"]
    for name, river in anchors(folder, "rmse"):
        late, model = stream(folder, name), MetricRegressor(seed=0)
        ours = rmse(late, late.answers(model, model.predict_one))
        boosted = rmse(late, _boosted(late, of_classes=False))
        figures = ours, river.rmse.min(), river.rmse["trivial"], boosted
        yield [name.removeprefix("reg_"), *(f"{figure:.3f}" for figure in figures)]


def _winkler(low: NDArray, high: NDArray, y: NDArray) -> float:
    return np.mean(high - low + 2 / 0.2 * (np.maximum(low - y, 0) + np.maximum(y - high, 0)))


def intervals(folder: Path) -> Table:
    """Intervals.

    `predict_interval_one` is asked for 80%, on the late streams and on those with targets at once.
    The Winkler score is an interval's width, plus ten times any miss. It is given as a ratio to
    that of the same estimates with one interval for all rows: their errors' 10th to 90th percentile
    over the whole stream, which is known only in hindsight. Lower is better.
    """
    yield ["", "covered", "Winkler score, over one width's"]
    instant = sorted(path.stem for path in folder.glob("reg_*.npz"))
    for name in [*(name for name, _ in anchors(folder, "rmse")), *instant]:
        late, model = stream(folder, name), MetricRegressor(seed=0)

        def ask(x: dict, model: MetricRegressor = model) -> tuple[float, ...]:
            return model.predict_one(x), *model.predict_interval_one(x)

        (center, low, high), y = np.transpose(late.answers(model, ask)), late.targets[late.scored]
        fixed = center + np.quantile(y - center, [[0.1], [0.9]])
        covered, ratio = (
            np.mean((low <= y) & (y <= high)),
            _winkler(low, high, y) / _winkler(*fixed, y),
        )
        yield [name.removeprefix("reg_"), f"{covered:.1%}", f"{ratio:.2f}"]


def novelty(folder: Path) -> Table:
    """Novelty.

    `AutoMetric` learns the first three quarters of a stream's first 10,000 rows, without one class.
    `score_one` then ranks the last quarter. This is done for each class in turn, and the
    figures are the means.
    """
    yield ["", "AUC for the unseen class", "other rows over 0.95"]
    for name in ("letter", "optdigits", "segment", "satimage"):
        rows, found = data.stream(folder, name)[:LONGEST], []
        learned, asked = rows[: (end := 3 * len(rows) // 4)], rows[end:]
        for unseen in sorted({y for _, y in rows}):
            model = AutoMetric(seed=0)
            model.learn_many(*map(list, zip(*(r for r in learned if r[1] != unseen), strict=True)))
            scores = np.array([model.score_one(x) for x, _ in asked])
            is_new = np.array([y == unseen for _, y in asked])
            found.append((roc_auc_score(is_new, scores), np.mean(scores[~is_new] > 0.95)))
        yield [name, "{:.3f}".format(*(means := np.mean(found, axis=0))), f"{means[1]:.1%}"]
