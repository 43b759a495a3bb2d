"""`SparseMetric`, on synthetic texts."""

import copy
import itertools
import json
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from river import checks, linear_model
from scipy import sparse
from sklearn.neighbors import KNeighborsClassifier
from typer.testing import CliRunner

from streamdml import InputError, Metric, MetricTransformer, OnlineNCA, SparseMetric
from streamdml.base import limits
from streamdml.batch import LMNN, NCA
from streamdml.cli import app
from tests.helpers import accuracy, interrupted, predictions, refused, saved, topics

FORMATS = Path(__file__).parents[1] / "formats"
POINTS, LABELS = topics(1200)


def as_matrix(points):
    cells = [(value, row, int(n[1:])) for row, x in enumerate(points) for n, value in x.items()]
    values, *places = zip(*cells, strict=True)
    return sparse.csr_array((values, places), shape=(len(points), 100))


def trained(rows=200, **options):
    model = SparseMetric(seed=0, **options)
    model.learn_many(POINTS[:rows], LABELS[:rows])
    return model


def nearest_accuracy(mapped):
    knn = KNeighborsClassifier(3, metric="cosine").fit(mapped[:900], LABELS[:900])
    return knn.score(mapped[900:], LABELS[900:])


def test_rivers_checks_pass_with_nothing_waived():
    assert not SparseMetric()._unit_test_skips()
    checks.check_estimator(SparseMetric(n_components=16))


def test_labels_teach_it_to_beat_the_exact_cosine():
    exact = accuracy(SparseMetric(5, learning_rate=0), POINTS, LABELS)
    assert accuracy(SparseMetric(5, seed=0), POINTS, LABELS) > exact + 0.08


@pytest.mark.parametrize("kind", ["pairs", "triplets"])
def test_other_evidence_teaches_it(kind):
    model, random, labels = SparseMetric(seed=0), np.random.default_rng(0), np.array(LABELS[:900])
    for row in random.integers(900, size=2000):
        near, far = (
            POINTS[random.choice(np.flatnonzero((labels == labels[row]) == is_same))]
            for is_same in (True, False)
        )
        if kind == "pairs":
            model.learn_pairs([POINTS[row]] * 2, [near, far], [True, False])
        else:
            model.learn_triplet(POINTS[row], near, far)
    assert (
        nearest_accuracy(model.transform_many(POINTS)) > nearest_accuracy(as_matrix(POINTS)) + 0.05
    )


@pytest.mark.parametrize("solver", [LMNN, NCA])
def test_batch_solvers_take_a_sparse_matrix(solver):
    X = as_matrix(POINTS)
    fitted = solver(n_components=8, random_state=0).fit(X[:900], LABELS[:900])
    assert nearest_accuracy(fitted.transform(X)) > nearest_accuracy(X) + 0.05
    np.testing.assert_allclose(fitted.transform(X), fitted.transform(X.toarray()), atol=1e-9)
    with pytest.raises(TypeError, match="n_components"):
        solver().fit(X, LABELS)


def test_a_matrix_equals_its_dense_rows():
    X, models = as_matrix(POINTS[:200]), [SparseMetric(seed=0) for _ in range(3)]
    for model, table in zip(models, (X, sparse.coo_matrix(X), X.toarray()), strict=True):
        model.learn_many(table, LABELS[:200])
    assert models[0].metric == models[1].metric == models[2].metric
    assert models[0].predict_one(X[[7]]) == LABELS[7]
    np.testing.assert_allclose(
        models[0].metric.transform(X), models[0].transform_many(X), atol=1e-6
    )


def test_its_metric_is_what_it_searches_by():
    model, x = trained(), POINTS[300] | {"unknown": 5}
    metric = Metric.from_bytes(model.metric.to_bytes())
    np.testing.assert_allclose(
        metric.transform(x), list(model.transform_one(x).values()), atol=1e-6
    )
    distances, found = metric.distance(x, POINTS[:200]), model.kneighbors(x)
    assert found.ids == np.argsort(distances)[:5].tolist()
    assert found.distances == pytest.approx(np.sort(distances)[:5], abs=0.02)
    assert str(model.predict_one(x)) in model.debug_one(x)
    assert SparseMetric(init=metric).metric.transform(x) == pytest.approx(metric.transform(x))


@pytest.mark.parametrize("x", [{}, {"unknown": 1.0}, {"w1": 0}, {"w1": None}, {"w1": np.nan}])
def test_rows_with_nothing_known_are_ordinary(x):
    model = trained()
    assert sum(model.predict_proba_one(x).values()) == pytest.approx(1)
    assert not any(model.transform_one(x).values())
    model.learn_one(x, 0)
    assert accuracy(model, POINTS[200:300], LABELS[200:300]) > 0.5


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model: model.learn_one({"new": 1, "w1": np.inf}, 0), "w1"),
        (lambda model: model.learn_one({"new": 1, "w1": [1]}, 0), "w1"),
        (lambda model: model.learn_one("raw text", 0), "raw text"),
        (lambda model: model.learn_one({"new": 1}, None), "missing"),
        (lambda model: model.learn_many([{"new": 1}, {"w1": np.inf}], [0, 1]), "row 1"),
        (lambda model: model.learn_pair({"new": 1}, {}, distance=1), "distances"),
    ],
)
def test_bad_input_changes_nothing(call, message):
    with refused(model := trained(30), message):
        call(model)


@pytest.mark.parametrize("cut", [0, 1, 45, 130])
def test_a_loaded_learner_carries_on_exactly(cut, tmp_path):
    model = trained(cut, window_size=40, memory_size=50)
    model.save(tmp_path / "model")
    both, rest = (model, SparseMetric.load(tmp_path / "model")), (POINTS[cut:300], LABELS[cut:300])
    for each in both:
        each.learn_pair(POINTS[0], POINTS[1], True)
    assert predictions(both[0], *rest) == predictions(both[1], *rest)
    assert saved(both[0]) == saved(both[1])


@pytest.mark.slow
def test_an_interrupt_at_any_line_leaves_the_rows_before_it_learned():
    start, whole, seen = trained(4, window_size=6), trained(10, window_size=6), set()
    for line in itertools.count(0, 13):
        model = copy.deepcopy(start)
        if not interrupted(lambda: model.learn_many(POINTS[4:10], LABELS[4:10]), line):  # noqa: B023
            break
        seen.add(done := model.metric.events)
        model.learn_many(POINTS[done:10], LABELS[done:10])
        assert saved(model) == saved(whole)
    assert seen >= set(range(4, 10))


def test_forgetting_reaches_the_window_and_the_memory():
    model = trained(100, window_size=40)
    model.forget([3, 90])
    found = copy.deepcopy(model).kneighbors(POINTS[4], 100, memory=True)
    assert (found.ids[0], set(found.ids)) == (4, set(range(100)) - {3, 90})


def test_at_the_limit_the_rarest_names_make_room(monkeypatch):
    monkeypatch.setattr(limits, "MOST_FEATURES", 400)
    model = SparseMetric(seed=0)
    points = [x | {f"rare{row}": 0.1} for row, x in enumerate(POINTS)]
    assert accuracy(model, points, LABELS) > accuracy(SparseMetric(seed=0), POINTS, LABELS) - 0.03
    names = set(model.known_features.names)
    assert len(names) <= 400 and {"w0", "rare1199"} <= names and "rare0" not in names


def test_it_is_a_step_of_a_pipeline():
    pipeline = MetricTransformer(SparseMetric(seed=0)) | linear_model.SoftmaxRegression()
    assert accuracy(pipeline, POINTS[:400], LABELS[:400]) > 0.3
    with pytest.raises(InputError, match="sparse"):
        OnlineNCA(init=pipeline[0].metric)


def test_a_libsvm_file_is_learned_and_mapped_as_in_python(tmp_path):
    points = [dict(sorted((n[1:].zfill(3), v) for n, v in x.items())) for x in POINTS[:300]]
    points = [{str(int(name) + 1): value for name, value in x.items()} for x in points]
    lines = (" ".join(f"{n}:{v}" for n, v in x.items()) for x in points)
    file, out = tmp_path / "texts.libsvm", tmp_path / "metric"
    file.write_text("".join(map("{} {}\n".format, LABELS, lines)))
    run = CliRunner().invoke(app, f"learn {file} --learner sparse --out {out} --json")
    model = SparseMetric(seed=0)
    assert json.loads(run.stdout)["accuracy"] == accuracy(model, points, LABELS[:300])
    assert Metric.load(out) == model.metric
    mapped = CliRunner().invoke(app, f"transform {out} {file}").stdout.splitlines()[1:]
    np.testing.assert_allclose(np.loadtxt(mapped, delimiter=","), model.metric.transform(points))


def test_its_formats_open():
    """They were made by `trained(60, window_size=40, n_components=8)`."""
    model = SparseMetric.load(FORMATS / "SparseMetric-2.safetensors")
    metric, uses = (
        Metric.load(FORMATS / "metric-2.safetensors"),
        Counter(itertools.chain(*POINTS[:60])),
    )
    assert list(model.known_features.names) == metric.feature_names
    places = [place for place, name in enumerate(metric.feature_names) if uses[name] > 1]
    assert model.metric.feature_names == [metric.feature_names[place] for place in places]
    assert np.array_equal(model.metric.components, metric.components[:, places])
    assert (model.metric.sparse, model.metric.events) == (True, 60)
    assert model.kneighbors(POINTS[5], 1, memory=True)[:2] == ([5], [LABELS[5]])
    assert accuracy(model, POINTS[60:], LABELS[60:]) > 0.6
