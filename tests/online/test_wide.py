"""Maps of 128 features or more, which step in blocks."""

import pickle
from pathlib import Path

import numpy as np
import pytest

from streamdml import AutoMetric, OnlineITML, OnlineLMNN, OnlineRCA
from streamdml.base import blas
from streamdml.base.model.protocol import blank_like
from streamdml.base.storage import State, compacted, expanded
from streamdml.compiled.layout import MOST_ACCUMULATED, WIDE, Cache
from streamdml.online.embedding.linear import LinearEmbedding
from streamdml.online.learner import core_of
from streamdml.stream.checkpoint import Checkpoint
from tests.helpers import (
    STEPWISE,
    accuracy,
    after_a_round,
    assert_positive_definite,
    blobs,
    dicts,
    predictions,
    saved,
)

X, Y = blobs(1500, noise=WIDE - 2)


def learned(kind, rows, **options):
    model = kind(seed=0, **options)
    model.learn_many(X[:rows], Y[:rows])
    return model


@pytest.mark.parametrize("kind", [*STEPWISE, AutoMetric])
def test_it_learns_which_features_matter(kind):
    model = learned(kind, 1000)
    unlearned = learned(OnlineLMNN, 1000, learning_rate=1e-12)
    assert accuracy(model, X[1000:], Y[1000:]) > accuracy(unlearned, X[1000:], Y[1000:]) + 0.1
    assert_positive_definite(model.metric)


def test_a_block_is_its_formula():
    model = learned(OnlineLMNN, 600)
    embedding = core_of(model).embedding
    arrays = embedding.arrays
    pulls, pushes = (each[each.any(axis=1)].astype(np.float64) for each in arrays.accumulated)
    assert 0 < min(len(pulls), len(pushes)) <= MOST_ACCUMULATED
    stepped, identity = embedding.latest_components(), np.eye(WIDE)
    expected = np.linalg.solve(identity + pulls.T @ pulls, identity + pushes.T @ pushes)
    np.testing.assert_allclose(stepped, expected @ arrays.components, atol=1e-5)
    assert np.abs(stepped - arrays.components).max() > 1e-3


def test_neighbours_are_those_of_the_metric(learner):
    model = learned(learner, 300)
    found = model.kneighbors(X[-1], 3)
    np.testing.assert_allclose(found.distances, model.metric.distance(X[-1], X[found.ids]), 1e-6)
    nearest = model.metric.distance(X[-1], X[:300]).argsort()[:10]
    assert set(found.ids) < set(nearest.tolist())


def test_batching_predicting_and_saving_have_no_say(learner, tmp_path):
    whole, model = learned(learner, 700, window_size=200), learner(seed=0, window_size=200)
    for start, stop in [(0, 1), (1, 90), (90, 333), (333, 700)]:
        predictions(model, X[start:stop], Y[start:stop].tolist())
        model.save(tmp_path / "learner")
        model = learner.load(tmp_path / "learner")
    assert model.metric == whole.metric
    model.predict_one(X[-2])  # Only the first prediction after a label leans on the order.
    assert model.predict_proba_one(X[-1]) == whole.predict_proba_one(X[-1])


@pytest.mark.parametrize("kind", [OnlineITML, AutoMetric])
def test_all_kinds_of_evidence_resume_exactly(kind):
    def teach(model, start):
        for row in range(start, start + 150):
            model.learn_one(X[row], Y[row].item())
            model.learn_triplet(*X[row : row + 3])
            if row > 220:
                model.learn_pair(X[row], X[row + 1], bool(Y[row] == Y[row + 1]))
                model.learn_chunklet(X[row : row + 1], group=Y[row].item())

    model = kind(seed=0)
    for start in (0, 150, 300):
        copy = pickle.loads(pickle.dumps(model))
        teach(model, start)
        teach(copy, start)
        assert saved(copy) == saved(model)


def test_a_map_can_grow_wide_and_narrow_again(learner):
    points = dicts(X[:900, 4:])
    points[100] |= {f"rare{number}": 1.0 for number in range(8)}
    model, widths = learner(seed=0, window_size=200), set()
    for x, y in zip(points, Y.tolist(), strict=False):
        model.learn_one(x, y)
        widths.add(model.known_features.width)
    assert widths == {WIDE - 4, WIDE + 4} and model.known_features.width == WIDE - 4
    assert model.kneighbors(points[-1], 1).ids == [899]
    assert pickle.loads(pickle.dumps(model)).metric == model.metric


@pytest.mark.parametrize("kind", [*STEPWISE, AutoMetric])
def test_a_partition_takes_up_what_another_has_learned(kind):
    def share_of_the_classes(model):
        spreads = np.diag(model.metric.matrix) * model.metric.feature_scales**2
        return spreads[-2:].sum() / spreads.sum()

    model, other = learned(kind, 30), learned(kind, 1500)
    before = share_of_the_classes(model)
    after_a_round(model, other)
    assert share_of_the_classes(model) > 2 * before


@pytest.mark.parametrize("detector", ["adwin", None])
def test_the_snapshot_is_the_way_back_from_nonsense(detector):
    random = np.random.default_rng(0)
    labels = random.integers(20, size=8500)
    rows = random.normal(size=(8500, WIDE))
    rows[:, :6] += 1.5 * random.normal(size=(20, 6))[labels]
    model = AutoMetric(5, window_size=500, drift_detector=detector, seed=0)

    def held_out():
        return np.mean(model.predict_many(rows[7500:]) == labels[7500:])

    model.learn_many(rows[:5000], labels[:5000])
    before = held_out()
    model.learn_many(rows[5000:7000], random.permutation(labels[5000:7000]))
    model.learn_many(rows[7000:7500], labels[7000:7500])
    assert model.leader == "kept" and held_out() > before - 0.05 > 0.5


def test_euclidean_distance_is_left_when_a_huge_feature_wakes():
    rows = X[:800].copy()
    rows[:, :-2] *= 0.01
    rows[300:, 0] *= 1e12
    model, single = AutoMetric(5, seed=0), OnlineLMNN(seed=0)
    model.learn_many(rows[:300], Y[:300])
    assert model.leader == "euclidean"
    model.learn_many(rows[300:600], Y[300:600])
    single.learn_many(rows[:600], Y[:600])
    ours, theirs = (accuracy(each, rows[600:], Y[600:800]) for each in (model, single))
    assert ours > theirs - 0.05


def test_it_saves_merges_and_learns_while_euclidean_distance_is_served(tmp_path):
    model = AutoMetric(seed=0)
    model.learn_many(X[:300] * np.r_[np.full(WIDE - 2, 0.01), 1, 1], Y[:300])
    assert model.leader == "euclidean"
    model.save(tmp_path / "learner")
    copy = AutoMetric.load(tmp_path / "learner")
    merged = blank_like(model, model.known_features)
    merged.merger().merge([model.merger().summarize()])
    assert_positive_definite(merged.metric)
    for each in (model, copy):
        each.learn_triplet(*X[:3])
        each.learn_many(X[101:140], Y[101:140])
        each.learn_pair(X[0], X[1], similar=True)
    assert saved(copy) == saved(model)


def test_a_checkpoint_of_768_features_is_small(tmp_path):
    rows, labels = blobs(1100, noise=766)
    model = AutoMetric(memory_size=0, seed=0)
    model.learn_many(rows.astype(np.float32), labels)
    assert len(Checkpoint(model).to_bytes()) < 71e6 / 4
    model.save(tmp_path / "learner")
    for copy in (AutoMetric.load(tmp_path / "learner"), pickle.loads(pickle.dumps(model))):
        assert saved(copy) == saved(model)


def test_compacting_loses_nothing():
    doubles = np.random.default_rng(0).normal(size=(400, 400))
    singles = doubles.astype(np.float32).astype(np.float64)
    singles[0, 0] = np.nan
    arrays = {
        "doubles": doubles,
        "same": doubles.copy(),
        "singles": singles,
        "huge": 1e300 * doubles,
    }
    small = compacted(State({}, arrays))
    assert sum(array.nbytes for array in small.arrays.values()) == 2.5 * doubles.nbytes
    whole = expanded(small)
    assert not whole.values
    assert {k: v.tobytes() for k, v in whole.arrays.items()} == {
        k: v.tobytes() for k, v in arrays.items()
    }


@pytest.mark.parametrize("width", [6, 70])
def test_rca_maps_a_point_as_its_metric_does(width):
    model = OnlineRCA(seed=0)
    for row in range(900):
        model.learn_one(X[row, -width:], Y[row].item())
        for point in X[: 80 if row % 300 == 299 else int(row % 37 == 36), -width:]:
            mapped = list(model.transform_one(point).values())
            np.testing.assert_allclose(mapped, model.metric.transform(point), atol=1e-9)


@pytest.mark.parametrize("name", ["OnlineLMNN-wide-1", "AutoMetric-wide-2"])
def test_a_saved_wide_learner_opens(name):
    """Each was made by `learned(kind, 150, window_size=40)`, the first by the first release."""
    kind = AutoMetric if name.startswith("Auto") else OnlineLMNN
    model = kind.load(Path(__file__).parents[1] / "formats" / f"{name}.safetensors")
    assert (model.metric.events, model.kneighbors(X[140], 1).ids) == (150, [140])
    assert accuracy(model, X[150:], Y[150:]) > 0.5


def test_the_memory_is_measured_to_eight_bits_and_its_copies_exactly():
    core = core_of(learned(AutoMetric, 400, window_size=64))
    index, arrays = core.index, core.index.arrays
    assert len(arrays.short) and index.isolation(index.raw[100].tobytes()) == 0
    index.isolation(X[-1].tobytes())
    slots, unit = index.slots(), arrays.cache[Cache.UNIT]
    exact = np.linalg.norm((index.raw[slots] - X[-1]) @ index.view.components.T, axis=1)
    longest = np.linalg.norm((X - X.mean(axis=0)) @ index.view.components.T, axis=1).max()
    assert np.abs(unit * np.sqrt(arrays.distances[slots]) - exact).max() < longest / 2**8


def test_a_feature_that_grows_a_thousandfold_does_not_drown_the_others_for_long():
    model, later = learned(AutoMetric, 1200), X[1200:].copy()
    later[:, 0] *= 1000
    before = accuracy(learned(AutoMetric, 1200), X[1200:], Y[1200:])
    predictions(model, later[:200], Y[1200:1400])
    assert accuracy(model, later[200:], Y[1400:]) > before - 0.1


def test_a_refresh_has_one_thread_of_blas_and_leaves_the_users_count(monkeypatch):
    def counts():
        return {each.num_threads for each in blas.libraries().lib_controllers}

    seen, refresh = set(), LinearEmbedding.refresh
    monkeypatch.setattr(
        LinearEmbedding, "refresh", lambda own: seen.update(counts()) or refresh(own)
    )
    with blas.libraries().limit(limits=2):
        before = counts()
        learned(AutoMetric, 20)
        assert (seen, counts()) == ({1}, before) and 2 in before
