"""The online learners."""

import gc
import statistics
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks import data
from benchmarks.measures import Table, resident_megabytes
from streamdml import AutoMetric, OnlineITML, OnlineLMNN, OnlineNCA, OnlineRCA
from streamdml.stream.engine import Engine
from streamdml.stream.events import Labeled
from streamdml.stream.race import predict_then_learn, river_knn

LEARNERS = [OnlineITML, OnlineLMNN, OnlineNCA, OnlineRCA]
STREAMS = ["letter", "segment", "optdigits", "satimage", "elec2", "weather"]
STREAMS += ["outdoor", "isolet1", "mnist5k"]


def accuracy(folder: Path) -> Table:
    streams = [data.stream(folder, name) for name in STREAMS]
    yield ["", *STREAMS]
    laps = [predict_then_learn(river_knn(scaled=True), rows) for rows in streams]
    yield ["River's scaler and k-NN", *(f"{lap.accuracy:.3f}" for lap in laps)]
    yield ["Euclidean, standardised", *(f"{_baseline(rows):.3f}" for rows in streams)]
    for learner in LEARNERS:
        laps = [predict_then_learn(learner(seed=0), rows) for rows in streams]
        yield [learner.__name__, *(f"{lap.accuracy:.3f}" for lap in laps)]


def speed(folder: Path, rounds: int = 5) -> Table:
    rows = data.stream(folder, "letter")
    makers = {"River's k-NN": lambda: river_knn(scaled=False)}
    makers |= {learner.__name__: learner for learner in [*LEARNERS, AutoMetric]}
    for make in makers.values():
        predict_then_learn(make(), rows[:1000])
    # In turn, so that a busy spell of the machine falls on all alike.
    laps = [[predict_then_learn(make(), rows) for make in makers.values()] for _ in range(rounds)]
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
    yield ["", "drawn", "Euclidean", "ITML, pairs", "ITML, triplets", "LMNN", "NCA"]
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
    ranks = {"letter": 8, "optdigits": 10, "isolet1": 20, "mnist5k": 32}
    streams = {name: data.stream(folder, name) for name in ranks}
    yield ["", *(f"{name}, {len(streams[name][0][0])} to {rank}" for name, rank in ranks.items())]
    yield ["Euclidean, all features", *(f"{_baseline(rows):.3f}" for rows in streams.values())]
    for learner in LEARNERS:
        models = {name: learner(n_components=rank, seed=0) for name, rank in ranks.items()}
        laps = [predict_then_learn(model, streams[name]) for name, model in models.items()]
        yield [learner.__name__, *(f"{lap.accuracy:.3f}" for lap in laps)]


def endurance(folder: Path) -> Table:
    runs = [(learner, "labels") for learner in LEARNERS]
    runs += [(OnlineITML, "pairs"), *((learner, "triplets") for learner in LEARNERS[:3])]
    yield ["", "from", "3-NN early", "3-NN at the end", "eigenvalues of M", "memory growth (MB)"]
    # A process each, so that what one run frees cannot hide what the next one takes.
    with ProcessPoolExecutor(max_tasks_per_child=1) as pool:
        for run in [pool.submit(_endure, folder, learner, kind) for learner, kind in runs]:
            yield run.result()


def _endure(folder: Path, learner: type, kind: str) -> list[str]:
    threadpool_limits(1)
    split, model = data.split(*data.load(folder, "letter")[:2]), learner(seed=0)
    pairs = split.pairs(10_000)
    triplets = list(zip(*split.triplets(100_000), strict=True))
    feed = {
        "labels": lambda: model.learn_many(split.X, split.y),
        "pairs": lambda: model.learn_pairs(*pairs),
        "triplets": lambda: [model.learn_triplet(*triplet) for triplet in triplets],
    }[kind]
    metrics, memory = [], []
    for updates in (200_000, 10_000_000):
        while model.metric.events < updates:
            feed()
        gc.collect()
        metrics.append(model.metric)
        memory.append(resident_megabytes())
    eigenvalues = np.linalg.eigvalsh(model.metric.matrix)
    return [
        learner.__name__,
        kind,
        *(f"{split.accuracy(metric):.3f}" for metric in metrics),
        f"{eigenvalues[0]:.2g} to {eigenvalues[-1]:.2g}",
        f"{memory[1] - memory[0]:.1f}",
    ]


def _baseline(rows: data.Rows) -> float:
    engine = Engine(OnlineNCA(n_components=1, learning_rate=0), print)
    for x, y in rows:
        engine.learn(Labeled(x, y))
    return engine.counts.summary()["baseline_accuracy"]
