"""OnlinePCA, RandomFourierFeatures and OnlineDANN."""

import copy
import itertools
import pickle

import numpy as np
import pandas as pd
import pytest
from river import checks, linear_model, neighbors, optim, preprocessing
from scipy.linalg import subspace_angles
from sklearn.decomposition import PCA
from sklearn.metrics.pairwise import rbf_kernel

from streamdml import InputError, OnlineDANN, OnlinePCA, RandomFourierFeatures
from streamdml.neighbors import DANN
from tests.helpers import accuracy, blobs, dicts, interrupted, refused, rings


@pytest.mark.parametrize("kind", [OnlinePCA, RandomFourierFeatures, OnlineDANN])
def test_rivers_checks_pass_with_nothing_waived(kind):
    assert not kind()._unit_test_skips()
    checks.check_estimator(kind())


def spread_out(rows, width, seed=0):
    """Variances fall slowly, along random axes, far from the origin."""
    random = np.random.default_rng(seed)
    axes = np.linalg.qr(random.normal(size=(width, width)))[0]
    return random.normal(size=(rows, width)) / np.arange(1, width + 1) ** 0.5 @ axes + 1e6


@pytest.mark.parametrize(("width", "tolerance"), [(20, 1e-7), (300, 0.01)])
def test_online_pca_reaches_the_batch_subspace(width, tolerance):
    X, pca = spread_out(3000, width), OnlinePCA(n_components=5)
    for x in dicts(X):
        pca.learn_one(x)
    assert pca.metric.events > 3000 - 64
    batch = PCA(5, svd_solver="full").fit(X[: pca.metric.events])
    assert subspace_angles(pca.metric.components.T, batch.components_.T).max() < tolerance
    np.testing.assert_allclose(pca.metric.center, batch.mean_, rtol=1e-13)
    assert list(pca.transform_one(x).values()) == pytest.approx(pca.metric.transform(x))


def test_online_pca_keeps_its_signs_and_its_size():
    pca, last, sizes = OnlinePCA(), np.zeros((2, 100)), []
    for block in np.split(spread_out(64 * 60, 100), 60):
        pca.learn_many(block)
        assert (np.sum(pca.metric.components * last, axis=1) >= 0).all()
        last = pca.metric.components
        sizes.append(len(pickle.dumps(pca)))
    assert sizes[-1] < 1.01 * sizes[20]


def test_online_pca_forgets_with_a_half_life():
    old, new = spread_out(3000, 10), spread_out(2000, 10, seed=1)
    wanted = PCA(1).fit(new).components_[0]
    for half_life, low, high in ((200, 0.95, 1), (None, 0, 0.8)):
        pca = OnlinePCA(1, half_life=half_life)
        pca.learn_many(np.r_[2 * old - 1e6, new])
        assert low < abs(pca.metric.components[0] @ wanted) < high


def test_online_pca_with_missing_constant_and_late_features():
    pca = OnlinePCA(n_components=3)
    assert pca.transform_one({"a": 1}) == {0: 0, 1: 0, 2: 0}
    pca.learn_one({})
    for t in range(1000):
        late = {"late": 1e9 + 100 * (t % 2)} if t > 200 else {}
        pca.learn_one({"a": None if t % 9 == 0 else t % 5, "same": 7, "never": None} | late)
    assert pca.metric.feature_names == ["a", "same", "never", "late"]
    expected = [[0, 0, 0, 1], [1, 0, 0, 0], [0, 0, 0, 0]]
    np.testing.assert_allclose(np.abs(pca.metric.components), expected, atol=0.01)


@pytest.mark.parametrize("count", [4000, 4001])
def test_fourier_features_approximate_the_joint_kernel(count):
    X = np.random.default_rng(0).normal(size=(40, 6))
    fourier = RandomFourierFeatures(count, seed=0)
    fourier.learn_many(X)
    Z = fourier.transform_many(X)
    assert Z.shape == (40, count)
    assert np.abs(Z @ Z.T - rbf_kernel(X / X.std(axis=0), gamma=1 / 6)).max() < 0.06


def test_fourier_features_do_not_depend_on_what_came_before():
    fresh, used = (RandomFourierFeatures(gamma=0.5, seed=3) for _ in range(2))
    used.learn_one({"b": 1})
    used.learn_many(pd.DataFrame({"z": [1], "a": [2]}))
    x = {"a": 0.3, "b": -1, ("new", 1): 2}
    assert used.transform_one(x) == pytest.approx(fresh.transform_one(x))


def test_after_fourier_features_a_learner_can_use_how_features_interact():
    X = np.random.default_rng(0).normal(size=(1500, 4))
    points, labels = dicts(X), (X[:, 0] * X[:, 1] > 0).tolist()
    linear = RandomFourierFeatures(seed=0) | linear_model.LogisticRegression(optim.SGD(1))
    assert accuracy(linear, points, labels) > 0.8


def test_online_dann_beats_rivers_knn_on_rings_among_noise():
    X, y = rings(1500)
    knn = neighbors.KNNClassifier(engine=neighbors.LazySearch(window_size=1000))
    plain = accuracy(preprocessing.StandardScaler() | knn, dicts(X), y)
    assert accuracy(OnlineDANN(), dicts(X * np.logspace(-6, 6, 10)), y) > plain + 0.02


def test_online_dann_is_dann_on_its_window():
    (X, y), model = rings(1300), OnlineDANN(n_neighbors=1, window_size=300)
    for x, label in zip(X[:1000], [*(1 - y[:600]), *y[600:1000]], strict=True):
        model.learn_one(x, label)
    expected = DANN(n_neighbors=1).fit(X[700:1000], y[700:1000]).predict(X[1000:])
    assert np.mean([model.predict_one(x) for x in X[1000:]] == expected) > 0.96


def test_online_dann_from_its_first_row_with_gaps_and_outliers():
    model = OnlineDANN()
    assert (model.predict_one({"a": 1}), model.predict_proba_one({})) == (None, {})
    model.learn_one({}, "x")
    assert model.predict_proba_one({"a": 1}) == {"x": 1}
    X, y = blobs(600)
    X[::7, 0], X[5, 1], X[:, 2] = np.nan, 1e150, 0.1
    assert accuracy(model, dicts(X), y) > 0.85


def test_an_outlier_does_not_turn_the_principal_axes():
    X, _ = blobs(1000)
    clean, spoiled = OnlinePCA(2), OnlinePCA(2)
    clean.learn_many(X)
    X[300, 0] = 999_999
    spoiled.learn_many(X)
    assert subspace_angles(clean.metric.components.T, spoiled.metric.components.T).max() < 0.01


@pytest.mark.slow
@pytest.mark.parametrize("model", [OnlinePCA(), RandomFourierFeatures(4, seed=0), OnlineDANN()])
def test_an_interrupted_row_is_learned_whole_or_not_at_all(model):
    def learn(model, x, y):
        model.learn_one(x, y) if isinstance(model, OnlineDANN) else model.learn_one(x)

    X, y = blobs(65)
    for x, label in zip(dicts(X[:63]), y, strict=False):
        learn(model, x, label)
    last, before, outcomes = dicts(X)[63] | {"new": 1}, pickle.dumps(model), set()
    learn(model, last, 0)
    for line in itertools.count(0, 5):
        copied = pickle.loads(before)
        if not interrupted(lambda: learn(copied, last, 0), line):  # noqa: B023
            break
        outcomes.add(answers(copied, last))
    unchanged = answers(pickle.loads(before), last)
    assert unchanged in outcomes <= {unchanged, answers(model, last)}


def answers(model, x):
    """The answer to a point now, and after more rows that bring any hidden damage out."""
    model, (X, y) = copy.deepcopy(model), blobs(70, seed=1)
    is_dann = isinstance(model, OnlineDANN)
    ask = model.predict_proba_one if is_dann else model.transform_one
    first = ask(x)
    for point, label in zip(dicts(X), y, strict=True):
        model.learn_one(point, label) if is_dann else model.learn_one(point)
    return repr([first, ask(x)])


@pytest.mark.parametrize("kind", [OnlinePCA, RandomFourierFeatures, OnlineDANN])
@pytest.mark.parametrize(
    ("x", "message"),
    [({"new": 1, "f0": "text"}, "not a number"), ({"f0": np.inf}, "infinite"), ([1], "length 1")],
)
def test_a_refused_point_changes_nothing(kind, x, message):
    model, label = kind(), ["y"] if kind is OnlineDANN else []
    for point in dicts(blobs(30)[0]):
        model.learn_one(point, *label)
    with refused(model, message):
        model.learn_one(x, *label)


@pytest.mark.parametrize(
    ("kind", "option"),
    [(OnlinePCA, "half_life"), (RandomFourierFeatures, "gamma"), (OnlineDANN, "epsilon")],
)
def test_a_wrong_option_is_refused_by_name(kind, option):
    with pytest.raises(InputError, match=option):
        kind(**{option: 0})


def test_online_dann_states_its_limit():
    with refused(model := OnlineDANN(), "limit of 512"):
        model.learn_one(np.zeros(513), 1)


def test_online_dann_finds_no_spread_in_a_large_constant():
    X, y = blobs(300)
    plain, stamped = OnlineDANN(), OnlineDANN()
    for x, label in zip(dicts(X), y, strict=True):
        plain.learn_one(x | {"time": 0.0}, label)
        stamped.learn_one(x | {"time": 1.7e9 + 0.1}, label)
    for x in dicts(X[:20]):
        assert stamped.predict_proba_one(x | {"time": 1.8e9}) == plain.predict_proba_one(x)
