"""The index: its searches, the cached distances that learning reuses, and the baseline."""

import os
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from streamdml import OnlineITML, OnlineRCA
from streamdml.base.model.events import Chunklet
from streamdml.compiled.layout import Cache
from streamdml.online.learner import core_of
from tests.helpers import (
    LEARNERS,
    SINGLE,
    after_a_round,
    blobs,
    dicts,
    saved,
    saved_learning,
    takes,
    trained,
    with_new_feature,
    with_peer_rows,
)

ROOT = Path(__file__).parents[2]


def with_baseline(model, x):
    """Predict by the metric and by the baseline, as the engine does."""
    scored, _ = core_of(model).scored(core_of(model).schema.query(x), None)
    return scored.prediction, scored.baselines and scored.baselines.plain_vote


def ragged(rows):
    """Dicts with missing values, repeated rows, and a feature that comes late."""
    X, y = blobs(rows, noise=2)
    X[5::11, 1], X[7::13] = np.nan, X[6:-1:13]
    points = dicts(X)
    for row in range(rows // 2, rows):
        points[row]["late"] = row % 3
    return points, y


@pytest.mark.parametrize("learner", SINGLE)
@pytest.mark.parametrize(
    ("width", "rank", "size"),
    [(2, 1, 1), (3, None, 31), (7, 5, 33), (21, None, 257), (37, 3, 1057), (65, None, 64)],
)
def test_steps_keep_the_window_mapped_at_odd_sizes(learner, width, rank, size):
    X, y = blobs(2500, noise=width - 2)
    model = learner(window_size=size, n_components=rank, seed=0)
    for part in np.split(np.arange(2500), 20):
        model.learn_many(X[part], y[part])
        model.predict_one(X[0])
        index = core_of(model).index
        arrays, L, rows = index.arrays, index.view.components, index.window_rows
        expected = (index.raw[:rows] - index.units[0]) @ L.T / arrays.cache[Cache.UNIT]
        mapped = arrays.mapped.transpose(0, 2, 1).reshape(-1, len(L))
        np.testing.assert_allclose(mapped[:rows], expected, atol=1e-4)
        assert not mapped[rows:].any()


@pytest.mark.parametrize("size", [1, 32, 33, 1025, 2100])
def test_any_number_of_neighbors_is_found_in_a_window_of_any_size(size):
    X, y = blobs(size + 41)
    model = OnlineITML(window_size=size, seed=0)
    model.learn_many(X[:-1], y[:-1])
    order = 40 + np.argsort(model.metric.distance(X[-1], X[40:-1]))
    for wanted in (1, 40, size + 1):
        assert model.kneighbors(X[-1], wanted).ids == order[:wanted].tolist()


@pytest.mark.parametrize("rank", [None, 2])
def test_predicting_first_changes_no_bit_of_what_is_learned(learner, rank):
    points, y = ragged(900)
    alone, asked = (learner(window_size=300, n_components=rank, seed=0) for _ in range(2))
    for row, (x, label) in enumerate(zip(points, y, strict=True)):
        alone.learn_one(x, label)
        if row % 4:
            asked.predict_one(x)
        afterwards = [
            asked.predict_proba_one,
            asked.kneighbors,
            asked.transform_one,
            lambda x: with_baseline(asked, x),
            lambda x: asked.predict_one(dict.fromkeys(x, 50.0)),
            lambda x: None,
        ]
        afterwards[row % len(afterwards)](x)
        asked.learn_one(x, label)
    assert saved_learning(asked) == saved_learning(alone)


def adopted(model, x):
    other = type(model)(seed=1)
    X, y = blobs(100, seed=2)
    other.learn_many(dicts(3 * X[:, ::-1]), y)
    after_a_round(model, other)


CHANGES = {
    "the same row": lambda model, x: model.learn_one(x, 3),
    "a new feature": lambda model, x: with_new_feature(model),
    "a restart": lambda model, x: core_of(model).restart(np.diag([9.0, 1, 1, 1, 1, 0.1])),
    "a round": adopted,
    "peer rows": lambda model, x: with_peer_rows(model, x[None] + 0.1, [9]),
}


@pytest.mark.parametrize("name", CHANGES)
def test_cached_distances_do_not_outlive_a_change(learner, name):
    model, x = trained(learner), np.array([1, 0, 0, 0, 2, 2.0])
    model.predict_one(x)
    CHANGES[name](model, x)
    fresh, point = pickle.loads(pickle.dumps(model)), dicts(x[None])[0]
    assert model.predict_proba_one(point) == fresh.predict_proba_one(point)


def test_threads_may_predict_together(learner):
    model, X = trained(learner, rows=1000), blobs(300, seed=1)[0]

    def answers(x):
        methods = model.predict_one, model.predict_proba_one, model.kneighbors, model.transform_one
        return [method(x) for method in methods]

    expected, interval = list(map(answers, X)), sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(4) as pool:
            assert list(pool.map(answers, X)) == expected
    finally:
        sys.setswitchinterval(interval)


def read_only(X):
    return np.frombuffer(X.tobytes()).reshape(X.shape)


def strided(X):
    return np.repeat(X[::-1, ::-1], 2, axis=1)[::-1, ::-2]


@pytest.mark.parametrize(
    "layout", [np.asfortranarray, read_only, strided, lambda X: X.astype(">f8")]
)
def test_an_arrays_layout_has_no_say(learner, layout):
    """The loops read whatever they are given as plain doubles, row by row."""
    plain, y = blobs(120)
    results = []
    for X in (plain, layout(plain)):
        model = learner(seed=0)
        model.learn_many(X[:60], y[:60])
        model.learn_one(X[60], y[60])
        if learner is not OnlineRCA:
            model.learn_triplet(*X[61:64])
        if takes(model, Chunklet):
            model.learn_pair(X[64], X[65], True)
            model.learn_pairs(X[70:90], X[90:110], True)
            model.learn_chunklet(X[110:])
        answers = model.transform_one(X[0]), model.kneighbors(X[1]), model.predict_proba_one(X[2])
        results.append((saved(model), answers, list(model.predict_many(X))))
    assert results[0] == results[1]


def packed(arrays, gap):
    """The same arrays in one buffer, smallest first, and `gap` bytes apart."""
    parts = list(arrays)
    buffer, at = np.zeros(sum(part.nbytes + gap + 8 for part in parts), np.uint8), 0
    for place, part in sorted(enumerate(parts), key=lambda pair: pair[1].nbytes):
        parts[place] = np.ndarray(part.shape, part.dtype, buffer, at)
        parts[place][...] = part
        at += part.nbytes + -part.nbytes % 8 + gap
    return type(arrays)(*parts)


@pytest.mark.parametrize("learner", SINGLE)
@pytest.mark.parametrize(("width", "rank"), [(5, None), (9, 4), (17, None)])
def test_where_the_arrays_lie_in_memory_has_no_say(learner, width, rank):
    """A vectorised loop falls back on a plain one for arrays that are close together."""
    (X, y), results = blobs(200, width - 2), []
    for gap in (0, 4096):
        model = learner(window_size=40, n_components=rank, seed=0)
        model.learn_many(X[:50], y[:50])
        embedding = core_of(model).embedding
        arrays = embedding.arrays = packed(embedding.arrays, gap)
        embedding.components, embedding.columns, embedding._gradient = arrays[:3]
        embedding.distance_stats, embedding.scalars = arrays[4:6]
        model.learn_many(X[50:], y[50:])
        results.append(saved(model))
    assert results[0] == results[1]


def standardized_vote(seen, labels, x, size, center):
    """The five nearest of the last `size` rows, with a missing value at the centre."""
    deviation = np.nanstd(seen, axis=0)
    points = np.nan_to_num(np.vstack([seen[-size:], x]) - center)
    points = points[:, deviation > 0] / deviation[deviation > 0]
    distances = np.linalg.norm(points[:-1] - points[-1], axis=1)
    nearest = np.argsort(distances)[:5]
    return np.bincount(labels[-size:][nearest], 1 / distances[nearest]).argmax()


@pytest.mark.parametrize("size", [3, 33, 200])
def test_the_baseline_is_knn_on_standardised_features(learner, size):
    X, _ = blobs(400)
    y = np.random.default_rng(1).integers(4, size=400)  # So that a wrong neighbour shows.
    X = np.c_[X * [1, 1e6, 1e-6, 1, 1, 1] + [1e7, 0, 0, 0, 0, 0], np.ones(400)]
    X[3::5, 3], X[250:, 4] = np.nan, 2 * X[250:, 4]  # Far more would restart the feature.
    model = learner(window_size=size, seed=0)
    for row, (x, label) in enumerate(zip(X, y, strict=True)):
        if row > 4 and not 100 < row < 180:  # It catches up after a pause.
            expected = standardized_vote(X[:row], y[:row], x, size, core_of(model).index.units[0])
            assert with_baseline(model, x) == (model.predict_one(x), expected)
        model.learn_one(x, label)


def short_run():
    """Each learner's metric and votes after a few rows, at sizes that fill no lanes."""
    (X, y), results = blobs(45, noise=3), []
    for learner in LEARNERS:
        model = learner(window_size=33, seed=0)
        model.learn_many(X[:-1], y[:-1])
        votes = model.predict_proba_one(X[-1]).values()
        results += [*model.metric.matrix.flat, *votes, *with_baseline(model, X[-1])]
    return results


def test_the_loops_mean_the_same_without_compiling():
    program = "from tests.online.test_index import short_run; print(*short_run())"
    environment = os.environ | {"NUMBA_DISABLE_JIT": "1"}
    printed = subprocess.check_output([sys.executable, "-c", program], env=environment, cwd=ROOT)
    np.testing.assert_allclose(list(map(float, printed.split())), short_run(), atol=1e-5)
