"""What holds for every solver: scikit-learn's contract, awkward data, budgets and refusals."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

from streamdml import InputError, Metric, batch
from streamdml.batch import DCA, ITML, KISSME, LDA, LMNN, MMC, RCA, LogisticMetric, RelativeMetric
from streamdml.batch.catalog import SUPERVISED
from streamdml.batch.iterative import IterativeSolver
from streamdml.neighbors import MetricKMeans, MetricKNN
from tests.helpers import blobs


def synthetic(rows, seed):
    """The first two columns echo the last two, so that the classes lie along principal axes."""
    X, y = blobs(rows, noise=10, seed=seed)
    X[:, :2] = 2 * X[:, :2] + X[:, -2:]
    return X, y


X, Y = synthetic(300, seed=0)
X_TEST, Y_TEST = synthetic(500, seed=1)
SOLVERS = [getattr(batch, name) for name in SUPERVISED]
ITERATIVE = [kind for kind in SOLVERS if issubclass(kind, IterativeSolver)]


def score(metric, change=np.asarray):
    return MetricKNN(metric).fit(change(X), Y).score(change(X_TEST), Y_TEST)


EUCLIDEAN = score(Metric(np.diag(1 / X.std(axis=0))))


def assert_useful(solver, change=np.asarray):
    assert np.isfinite(solver.components_).all()
    assert score(solver.metric_, change) > EUCLIDEAN + 0.03


def test_scikit_learns_checks(solver):
    check_estimator(solver, on_skip=None)


@pytest.mark.parametrize(
    "estimator",
    [MetricKNN(), MetricKNN(LDA()), MetricKNN(n_prototypes=2), MetricKMeans(n_clusters=2)],
    ids=repr,
)
def test_scikit_learns_checks_on_the_neighbours(estimator):
    check_estimator(estimator, on_skip=None)


def test_in_a_pipeline_and_a_grid_search_with_a_frame(solver):
    frame = pd.DataFrame(X, columns=[f"f{j}" for j in range(12)])
    pipeline = make_pipeline(solver, KNeighborsClassifier()).set_output(transform="pandas")
    grid = {f"{pipeline.steps[0][0]}__standardize": [True, False]}
    search = GridSearchCV(pipeline, grid, cv=2, error_score="raise").fit(frame, Y.astype(str))
    assert search.best_score_ > 0.85
    fitted = search.best_estimator_[0]
    metric = Metric.from_bytes(fitted.metric_.to_bytes())
    np.testing.assert_allclose(metric.transform(frame.iloc[:, ::-1]), fitted.transform(frame))


@pytest.mark.parametrize(
    "change",
    [
        pytest.param(change, id=name)
        for name, change in {
            "plain": np.asarray,
            "constant columns": lambda X: np.c_[np.full(len(X), 0.1), X, np.zeros(len(X))],
            "collinear columns": lambda X: np.c_[X, X[:, -1] - X[:, -2], X[:, 0]],
            "float32": np.float32,
        }.items()
    ],
)
def test_the_metric_beats_euclidean_distance(solver, change):
    assert_useful(solver.fit(change(X), Y), change)


def test_units_and_offsets_change_nothing(solver):
    units = np.logspace(-9, 10, 12)
    expected = clone(solver).fit(X, Y).metric_.pairwise(X[:20])
    found = solver.fit((X + 1000) * units, Y).metric_.pairwise((X[:20] + 1000) * units)
    np.testing.assert_allclose(found, expected, rtol=0.02)


@pytest.mark.parametrize("unit", [1e-9, 1e10])
def test_a_common_unit_changes_nothing_without_standardising(solver, unit):
    solver.set_params(standardize=False)
    expected = clone(solver).fit(X, Y).metric_.pairwise(X[:20])
    found = solver.fit(X * unit, Y).metric_.pairwise(X[:20] * unit)
    np.testing.assert_allclose(found / found.mean(), expected / expected.mean(), rtol=0.02)


@pytest.mark.parametrize("kind", ITERATIVE)
def test_a_useless_start_does_no_harm(kind):
    assert_useful(kind(init=Metric(np.eye(12)[::-1][2:]), random_state=0).fit(X, Y))


def test_the_same_seed_gives_the_same_bytes_however_labels_are_spelled(solver):
    again = clone(solver).fit(X, [("class", -label) for label in Y])
    assert solver.fit(X, Y).metric_.to_bytes() == again.metric_.to_bytes()


@pytest.mark.parametrize(
    ("rows", "labels"),
    [
        pytest.param(np.repeat(X, 5, axis=0), np.repeat(Y, 5), id="duplicates"),
        pytest.param(np.r_[X, X[:9]], np.r_[Y, (Y[:9] + 1) % 4], id="twins in other classes"),
        pytest.param(X, np.r_[7, Y[1:]], id="a class of one"),
        pytest.param(X, np.r_[7, 7, 7, Y[3:]], id="a class of k"),
    ],
)
def test_awkward_rows(solver, rows, labels):
    assert score(solver.fit(rows, labels).metric_) > EUCLIDEAN


@pytest.mark.parametrize(
    ("rows", "labels"),
    [
        pytest.param(X[:, -1:] + 20 * Y[:, None], Y, id="one column"),
        pytest.param(X + 1000 * np.eye(12)[Y], Y, id="no impostors"),
        pytest.param(np.eye(4)[Y], Y, id="each class a point"),
        pytest.param(np.array([[0, 0], [0.1, 0.2], [9, 5]]), [0, 0, 1], id="three rows"),
    ],
)
def test_classes_that_are_apart_stay_apart(solver, rows, labels):
    distances = solver.fit(rows, labels).metric_.pairwise(rows)
    same = np.equal.outer(labels, labels)
    np.fill_diagonal(distances, np.inf)
    own, other = (np.where(kind, distances, np.inf).min(axis=1) for kind in (same, ~same))
    assert (own < other)[same.sum(axis=1) > 1].all()


def test_more_columns_than_rows(solver):
    random = np.random.default_rng(0)
    y = np.arange(160) % 4
    wide = random.normal(size=(160, 600))
    wide[:, :40] += random.normal(size=(4, 40))[y]
    knn = MetricKNN(solver).fit(wide[:60], y[:60])
    plain = MetricKNN(Metric(np.diag(1 / wide[:60].std(axis=0)))).fit(wide[:60], y[:60])
    assert knn.score(wide[60:], y[60:]) > plain.score(wide[60:], y[60:]) - 0.05


# LogisticMetric keeps principal axes, whatever the labels say.
@pytest.mark.parametrize("kind", [k for k in SOLVERS if k not in (LogisticMetric, RelativeMetric)])
def test_two_components_keep_the_two_directions_that_matter(kind):
    solver = kind(n_components=2).fit(X, Y)
    assert solver.transform(X).shape == (300, 2)
    assert score(solver.metric_) > 0.88


def test_no_solver_holds_all_pairs_of_rows(solver):
    rows, labels = blobs(6000, noise=1)
    clone(solver).fit(X, Y)
    tracemalloc.start()
    try:
        solver.fit(rows, labels // 2)
        assert tracemalloc.get_traced_memory()[1] < 6000**2 * np.float32().nbytes
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("rows", "labels", "message"),
    [
        (X, np.zeros(300), "only one class"),
        (X, np.arange(300), "just one row"),
        (X, Y + 0.5, "continuous"),
        (X, Y[1:], "299 values for 300 rows"),
        (np.where(X[7, 2] == X, np.nan, X), Y, "row 7: feature 2 is NaN"),
        (X * 1e200, Y, "limit"),
        (pd.DataFrame(X).assign(day=1j).rename(columns=str), Y, "feature 'day'"),
        (X * 0, Y, "every row is the same"),
    ],
)
def test_refusals(solver, rows, labels, message):
    with pytest.raises(InputError, match=message):
        solver.fit(rows, labels)


def test_a_missing_label_is_refused_unless_the_solver_expects_unlabelled_rows(solver):
    if getattr(solver, "unlabeled", None) is None:
        with pytest.raises(InputError, match="row 0: the label is missing"):
            solver.fit(X, [None, *Y[1:]])
    else:
        assert solver.fit(X, [None, *Y[1:]]).metric_.events == 299


def test_sparse_input_is_refused_with_what_to_do(solver):
    with pytest.raises(TypeError, match="toarray"):
        solver.fit(sparse.csr_array(X), Y)


@pytest.mark.parametrize(
    "solver",
    [
        *(LMNN(n_neighbors=0), LMNN(push=2), LMNN(max_seconds=-1), LMNN(random_state="x")),
        *(LDA(n_components=4), RCA(n_components=13), RCA(shrinkage="auto"), LMNN(init=np.eye(12))),
        *(ITML(prior="random"), ITML(prior=-np.eye(12)), ITML(squared_bounds=(0, 1))),
        *(batch.LFDA(affinity="rbf"), batch.PenalizedLDA(penalty=9), LMNN(tol=None)),
    ],
    ids=lambda solver: " ".join(repr(solver).split())[:30],
)
def test_a_wrong_option_is_refused_by_name(solver):
    name = repr(solver).split("(")[1].split("=")[0]
    with pytest.raises(InputError, match=name):
        solver.fit(X, Y)


@pytest.mark.parametrize("budget", [{"max_iter": 1}, {"max_seconds": 0}], ids=str)
@pytest.mark.parametrize("kind", ITERATIVE)
def test_a_spent_budget_is_reported_and_keeps_a_good_start(kind, budget):
    solved = kind(random_state=0).fit(X, Y)
    assert solved.converged_
    with pytest.warns(ConvergenceWarning, match=next(iter(budget))):
        resumed = kind(init=solved.metric_, random_state=0, **budget).fit(X, Y)
    assert not resumed.converged_
    assert resumed.n_iter_ <= 1
    assert_useful(resumed)


def test_a_start_is_matched_by_name_and_need_not_have_full_rank():
    frame = pd.DataFrame(X, columns=list("abcdefghijkl"))
    start = Metric(np.eye(12)[:1], feature_names=list("lkjihgfedcba"))
    with pytest.warns(ConvergenceWarning):
        kept = LMNN(init=start, max_seconds=0).fit(frame, Y)
    assert np.abs(kept.components_[0]).argmax() == 11
    assert_useful(LMNN(init=start, random_state=0).fit(frame, Y))
    with pytest.raises(InputError, match="features"):
        LMNN(init=start).fit(frame.iloc[:, 1:], Y)


FIRST, SECOND = np.random.default_rng(0).integers(300, size=(2, 1500))
SAME = Y[FIRST] == Y[SECOND]


@pytest.mark.parametrize("kind", [ITML, MMC, KISSME, LogisticMetric])
def test_pairs_among_which_some_points_are_identical(kind):
    A, B = np.r_[X[FIRST], X[:40]], np.r_[X[SECOND], X[:40]]
    similar = np.r_[SAME, np.arange(40) % 2]
    assert_useful(kind().fit_pairs(A, B, similar))
    assert_useful(kind().fit_pairs(A, B, 2 * similar - 1))
    with pytest.raises(InputError, match="two different points"):
        kind().fit_pairs(X, X, Y == 0)
    with pytest.raises(InputError, match="equally many rows"):
        kind().fit_pairs(X, X[1:], Y == 0)
    with pytest.raises(InputError, match="equally many columns"):
        kind().fit_pairs(X, X[:, 1:], Y == 0)


@pytest.mark.parametrize("kind", [MMC, KISSME, LogisticMetric])
@pytest.mark.parametrize("similar", [True, False])
def test_pairs_of_one_kind_are_too_few(kind, similar):
    with pytest.raises(InputError, match="needs both kinds"):
        kind().fit_pairs(X[FIRST], X[SECOND], similar)


def test_itml_recovers_a_metric_from_distances_in_any_unit():
    truth = Metric(np.random.default_rng(0).normal(size=(12, 12)) * 1e4)
    solver = ITML(gamma=100, tol=1e-7).fit_pairs(
        X[FIRST], X[SECOND], distance=truth.distance(X[FIRST], X[SECOND])
    )
    found, expected = (m.distance(X_TEST[1:], X_TEST[:-1]) for m in (solver.metric_, truth))
    np.testing.assert_allclose(found, expected, rtol=0.03)


@pytest.mark.parametrize("kind", [ITML, LMNN, RelativeMetric])
def test_triplets(kind):
    anchors, near = FIRST[SAME], SECOND[SAME]
    far = np.array([np.flatnonzero(Y[row] != Y)[row % 200] for row in anchors])
    assert_useful(kind().fit_triplets(X[anchors], X[near], X[far]))
    with pytest.raises(InputError):
        kind().fit_triplets(X, X, X)


@pytest.mark.parametrize("kind", [RCA, DCA])
def test_chunklets(kind):
    groups = np.where(np.arange(300) < 240, Y * 100 + np.arange(300) // 16, -1)
    solver = kind().fit_chunklets(X, groups)
    assert_useful(solver)
    named = kind().fit_chunklets(X, [None if group < 0 else f"g{group}" for group in groups])
    assert named.metric_ == solver.metric_ == kind().fit_chunklets(X, groups.astype(str)).metric_
    assert kind(unlabeled=6).fit_chunklets(X, groups + 7).metric_ == solver.metric_
    with pytest.raises(InputError, match=r"one row|two points"):
        kind().fit_chunklets(X, np.arange(300))


def test_rca_takes_similar_pairs_as_chunklets_of_two():
    A, B = X[FIRST[SAME]], X[SECOND[SAME]]
    chunklets = RCA().fit_chunklets(np.r_[A, B], np.tile(np.arange(len(A)), 2))
    np.testing.assert_allclose(RCA().fit_pairs(A, B, True).metric_.matrix, chunklets.metric_.matrix)
    with pytest.raises(InputError, match="dissimilar"):
        RCA().fit_pairs(X[FIRST], X[SECOND], SAME)


def test_logistic_metric_recovers_the_probabilities_that_pairs_were_drawn_with():
    random = np.random.default_rng(0)
    A, B = random.normal(size=(2, 20_000, 3)) * [3, 2, 1]
    chances = 1 / (1 + np.exp((A - B) ** 2 @ [0, 0.2, 1] - 3))
    solver = LogisticMetric(standardize=False).fit_pairs(A, B, random.random(20_000) < chances)
    assert np.abs(solver.predict_pairs(A, B) - chances).mean() < 0.015


def test_unlabeled_rows_are_no_class():
    partly = np.where(np.arange(300) < 150, Y, -1)
    solver = RCA(unlabeled=-1, standardize=False).fit(X, partly)
    alone = RCA(standardize=False).fit(X[:150], Y[:150])
    np.testing.assert_allclose(solver.metric_.matrix, alone.metric_.matrix)
