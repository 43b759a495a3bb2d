"""The online learners."""

import gc
import statistics
from pathlib import Path

import numpy as np

from benchmarks import data
from benchmarks.measures import Table, exact_baselines, in_new_process, resident_megabytes
from benchmarks.yardstick import euclideans
from streamdml import AutoMetric, OnlineITML, OnlineLMNN, OnlineNCA, OnlineRCA
from streamdml.stream.timing import Timing, predict_then_learn, river_knn, scored

LEARNERS = [OnlineITML, OnlineLMNN, OnlineNCA, OnlineRCA]
STREAMS = ["letter", "segment", "optdigits", "satimage", "elec2", "weather"]
STREAMS += ["outdoor", "isolet1", "mnist5k", "banking77"]
SMALL = ["iris", "wine", "ionosphere", "balance_scale"]
_TOO_WIDE_FOR_RIVER = {"mnist5k", "banking77"}


def accuracy(folder: Path) -> Table:
    """Accuracy on streams.

    Each row is predicted and then learned, from dicts, with 5 neighbours and a window of 1,000. So
    `AutoMetric` has the plain vote here, and [not its default one](#predictions). A
    row with no prediction counts as wrong. River's model is `StandardScaler | KNNClassifier` with
    `LazySearch`, and is left out on the two sets where it takes minutes. "Raw" and "standardised"
    are the same vote in NumPy, under the two Euclidean distances. Then come
    `OnlineITML` and the other learners. The last four sets have 150 to 625 rows.

    RCA stretches every direction that varies little within a class, whether or not it tells classes
    apart. With [`n_components`](#low_rank) it keeps only those that do.
    """
    names = [learner.__name__.removeprefix("Online") for learner in LEARNERS]
    yield ["", "River", "raw", "standardised", *names, "AutoMetric", "its switches"]
    for name in [*STREAMS, *SMALL]:
        rows, auto = data.stream(folder, name), AutoMetric(5, seed=0)
        river = "" if name in _TOO_WIDE_FOR_RIVER else _score(river_knn(scaled=True), rows)
        models = [*euclideans(), *(learner(seed=0) for learner in LEARNERS), auto]
        scores = [_score(model, rows) for model in models]
        yield [name, river, *scores, str(auto.counts["switches"])]


def _score(model: object, rows: data.Rows) -> str:
    return f"{predict_then_learn(model, rows).accuracy:.3f}"


def _in_turns(models: list, rows: list) -> list[Timing]:
    """Time each model on a stream, in turns so short that a busy spell falls on all alike."""
    parts = [rows[start : start + 500] for start in range(0, len(rows), 500)]
    turns = np.array([[predict_then_learn(model, part) for model in models] for part in parts])
    shares = np.array([len(part) / len(rows) for part in parts])
    return list(map(Timing, shares @ turns[..., 0], 1 / (shares @ (1 / turns[..., 1]))))


def speed(folder: Path, rounds: int = 5) -> Table:
    """Speed against River.

    The [same loop](#accuracy) on letter, after a warm-up, against River's fastest set-up:
    `KNNClassifier(engine=LazySearch(window_size=1000))` with no scaler. The models take turns for
    500 rows each, and the table has the medians of five passes over the stream.
    """
    rows = data.stream(folder, "letter")
    makers = {"River's k-NN": lambda: river_knn(scaled=False)}
    makers |= {learner.__name__: learner for learner in [*LEARNERS, AutoMetric]}
    makers["`AutoMetric(5)`"] = lambda: AutoMetric(5)
    for make in makers.values():
        predict_then_learn(make(), rows[:1000])
    laps = [_in_turns([make() for make in makers.values()], rows) for _ in range(rounds)]
    yield ["", "accuracy", "µs a row", "times River's rate", "range of that"]
    for place, name in enumerate(makers):
        rate = statistics.median(lap[place].rows_per_second for lap in laps)
        ratios = sorted(lap[place].rows_per_second / lap[0].rows_per_second for lap in laps)
        yield [
            name,
            f"{laps[0][place].accuracy:.3f}",
            f"{1e6 / rate:.1f}",
            f"{statistics.median(ratios):.1f}",
            f"{ratios[0]:.1f} to {ratios[-1]:.1f}",
        ]


def constraints(folder: Path, count: int = 20_000) -> Table:
    """Pairs and triplets alone.

    No labels reach the learner. It gets 20,000 pairs (half of them similar) or 20,000 triplets,
    drawn from the training part of a standardised 70/30 split. An anchor's partners come at random
    from all rows of its class and of the rest, or from the five nearest of each. The score is 3-NN
    accuracy on the test part. LMNN and NCA learn from triplets.
    """
    yield ["", "", "Euclidean", "ITML, pairs", "ITML, triplets", "LMNN", "NCA"]
    for name in ["letter", "isolet1", "segment", "optdigits", "satimage"]:
        split = data.split(*data.load(folder, name)[:2])
        for nearby in (False, True):
            models = [OnlineITML(), OnlineITML(), OnlineLMNN(), OnlineNCA()]
            models[0].learn_pairs(*split.pairs(count, nearby=nearby))
            triplets = list(zip(*split.triplets(count, nearby=nearby), strict=True))
            for model in models[1:]:
                for triplet in triplets:
                    model.learn_triplet(*triplet)
            scores = [split.accuracy(), *(split.accuracy(model.metric) for model in models)]
            yield [name, "nearby" if nearby else "at random", *(f"{s:.3f}" for s in scores)]


def low_rank(folder: Path) -> Table:
    """Fewer dimensions.

    [Stream accuracy](#accuracy) with `n_components`. Euclidean distance has all the features,
    standardised: it is the baseline that `streamdml learn` reports.
    """
    ranks = {"letter": 8, "optdigits": 10, "isolet1": 20, "mnist5k": 32}
    streams = {name: data.stream(folder, name) for name in ranks}
    yield ["", *(f"{name}, {len(streams[name][0][0])} to {rank}" for name, rank in ranks.items())]
    yield ["Euclidean", *(f"{_baseline(rows):.3f}" for rows in streams.values())]
    for learner in LEARNERS:
        models = {name: learner(n_components=rank, seed=0) for name, rank in ranks.items()}
        yield [learner.__name__, *(_score(model, streams[name]) for name, model in models.items())]


def endurance(folder: Path, updates: int = 10_000_000) -> Table:
    """Ten million updates.

    Each learner cycles through letter's training part, or through a fixed set of its random pairs
    or triplets. Triplets get a tenth as many updates. "Early" is after 200,000. Growth is that of
    the process's resident set from then to the end. It is negative where the system took pages
    back.
    """
    runs = [(learner, "labels", updates) for learner in LEARNERS]
    runs += [(OnlineITML, "pairs", updates)]
    runs += [(learner, "triplets", updates // 10) for learner in LEARNERS[:3]]
    yield ["", "from", "updates", "3-NN early", "at the end", "eigenvalues of M", "growth (MB)"]
    for run in runs:  # A process each, or what one run frees could hide what the next one takes.
        yield in_new_process(_endure, folder, *run)


def _endure(
    folder: Path, learner: type, kind: str, updates: int, early: int = 200_000
) -> list[str]:
    split, model = data.split(*data.load(folder, "letter")[:2]), learner(seed=0)
    pairs = split.pairs(10_000)
    triplets = list(zip(*split.triplets(100_000), strict=True))
    feed = {
        "labels": lambda: model.learn_many(split.X, split.y),
        "pairs": lambda: model.learn_pairs(*pairs),
        "triplets": lambda: [model.learn_triplet(*triplet) for triplet in triplets],
    }[kind]
    metrics, memory = [], []
    for mark in (early, updates):
        while model.metric.events < mark:
            feed()
        gc.collect()
        metrics.append(model.metric)
        memory.append(resident_megabytes())
    eigenvalues = np.linalg.eigvalsh(model.metric.matrix)
    return [
        learner.__name__,
        kind,
        f"{updates:,}",
        *(f"{split.accuracy(metric):.3f}" for metric in metrics),
        f"{eigenvalues[0]:.2g} to {eigenvalues[-1]:.2g}",
        f"{memory[1] - memory[0]:.1f}",
    ]


def _baseline(rows: data.Rows) -> float:
    with exact_baselines():
        return scored(OnlineNCA(n_components=1, learning_rate=0), rows).totals().baseline_accuracy
