import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from river import checks, cluster, compose, datasets, evaluate, linear_model, metrics, preprocessing
from sklearn.metrics import adjusted_rand_score

from streamdml import (
    InputError,
    MetricTransformer,
    OnlineITML,
    OnlineNCA,
    OnlinePCA,
    OnlineRCA,
    RandomFourierFeatures,
)
from tests.helpers import LEARNERS, STEPWISE, blobs, dicts, refused, saved, trained

X, Y = blobs(300)
POINTS = dicts(X)
FRAMES = [pd.DataFrame, pl.DataFrame]


@pytest.mark.filterwarnings("ignore:many labels are different fractions")  # River tries a step so.
@pytest.mark.parametrize(
    ("learner", "is_step", "rank"),
    # The stepwise learners share all but their step, so one of them stands for the other forms.
    [(kind, False, None) for kind in LEARNERS]
    + [(kind, *form) for kind in (OnlineITML, OnlineRCA) for form in ((False, 3), (True, None))],
)
def test_rivers_checks_pass_with_nothing_waived(learner, is_step, rank):
    model = learner(n_components=rank)
    model = MetricTransformer(model) if is_step else model
    assert not model._unit_test_skips()
    checks.check_estimator(model)


def test_a_frozen_step_passes_rivers_checks():
    teacher = OnlineNCA()
    for x, y in datasets.TrumpApproval().take(50):
        teacher.learn_one(x, y > 42)
    checks.check_estimator(MetricTransformer(teacher.metric))


def test_progressive_validation_with_weights_and_ids(learner):
    rows = (
        (x, y, {"w": 0.9, "id": f"row-{n}"}) for n, (x, y) in enumerate(datasets.ImageSegments())
    )
    model = learner(seed=0)
    assert evaluate.progressive_val_score(rows, model, metrics.Accuracy()).get() > 0.92
    assert model.kneighbors(list(datasets.ImageSegments())[-1][0], 1).ids[0].startswith("row-")


def test_a_learner_ends_a_pipeline(learner):
    pipeline = preprocessing.StandardScaler() | learner(seed=0)
    for x, y in zip(POINTS, Y, strict=True):
        pipeline.learn_one(x, y, id="piped")
    assert pipeline.predict_one(POINTS[-1]) == Y[-1]
    assert set(pipeline[-1].kneighbors(POINTS[0]).ids) == {"piped"}


def test_the_next_step_learns_from_mapped_features(learner):
    pipeline = MetricTransformer(learner(n_components=2, seed=0)) | linear_model.SoftmaxRegression()
    rows = zip(dicts(blobs(2000)[0]), blobs(2000)[1], strict=True)
    assert evaluate.progressive_val_score(rows, pipeline, metrics.Accuracy()).get() > 0.8
    assert set(pipeline[-1].weights[0]) == {0, 1}


@pytest.mark.parametrize("make", FRAMES)
def test_mini_batch_pipeline(make):
    frame = make(POINTS)
    target = make({"y": Y % 2 == 1})["y"]
    pipeline = MetricTransformer(OnlineNCA(seed=0)) | linear_model.LogisticRegression()
    for _ in range(30):
        pipeline.learn_many(frame, target)
    assert np.mean(np.asarray(pipeline.predict_many(frame)) == np.asarray(target)) > 0.9


@pytest.mark.parametrize("make", FRAMES)
def test_many_answers_in_the_callers_library(learner, make):
    frame, model = make(POINTS), learner(seed=0)
    model.learn_many(frame, make({"y": Y})["y"])
    assert model.metric == trained(learner, rows=300).metric
    assert model.predict_many(frame).to_list() == Y.tolist()
    assert type(model.predict_proba_many(frame)) is type(model.transform_many(frame)) is make
    np.testing.assert_allclose(model.transform_many(frame), model.metric.transform(frame))


def test_many_keeps_a_pandas_index(learner):
    frame, model = pd.DataFrame(POINTS[:3], index=[7, 8, 9]), trained(learner)
    for method in (model.predict_many, model.predict_proba_many, model.transform_many):
        assert method(frame).index.tolist() == [7, 8, 9]


@pytest.mark.parametrize("make", FRAMES)
def test_many_before_any_learning(learner, make):
    frame, model = make(POINTS[:3]), learner()
    assert model.predict_many(frame).to_list() == [None] * 3
    assert model.predict_proba_many(frame).shape[1] == 0
    assert model.transform_many(frame).shape == (3, 6)


def test_a_metric_is_a_frozen_step():
    metric = trained(OnlineNCA).metric
    step = MetricTransformer(metric)
    step.learn_one(POINTS[0], 1)
    assert step.metric is metric
    assert list(step.transform_one(POINTS[0]).values()) == pytest.approx(metric.transform(X[0]))
    with pytest.raises(InputError, match="an online learner or a Metric"):
        MetricTransformer(OnlineNCA)


STEPS = {
    "learner": lambda **options: MetricTransformer(OnlineNCA(n_components=2, seed=0), **options),
    "frozen": lambda **options: MetricTransformer(
        trained(OnlineNCA, n_components=2).metric, **options
    ),
    "pca": lambda **options: OnlinePCA(2, **options),
    "fourier": lambda **options: RandomFourierFeatures(2, seed=0, **options),
}


def united(**steps):
    union = compose.TransformerUnion(*steps.items())
    union.learn_many(pd.DataFrame(POINTS), pd.Series(Y))
    return union


@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame, pa.Table.from_pylist])
def test_prefixes_keep_the_outputs_of_a_union_apart(make):
    union = united(**{name: step(prefix=name) for name, step in STEPS.items()})
    expected = {
        f"{name}{n}": value
        for name, step in STEPS.items()
        for n, value in united(only=step()).transform_one(POINTS[0]).items()
    }
    assert len(expected) == 8
    assert union.transform_one(POINTS[0]) == expected
    mapped = union.transform_many(make(POINTS))
    assert type(mapped) is type(make(POINTS))
    assert pl.DataFrame(mapped).row(0, named=True) == pytest.approx(expected)


@pytest.mark.parametrize("first", STEPS)
@pytest.mark.parametrize("second", STEPS)
def test_a_sum_keeps_the_outputs_of_both_steps(first, second):
    steps = STEPS[first](), STEPS[second]()
    union = steps[0] + steps[1]
    union.learn_many(pd.DataFrame(POINTS), pd.Series(Y))
    expected, later = (united(only=step).transform_one(POINTS[0]) for step in steps)
    expected |= {f"{type(steps[1]).__name__}_{n}": value for n, value in later.items()}
    assert len(expected) == 4
    assert steps[1].prefix is None
    for each in (union, pickle.loads(pickle.dumps(union))):
        assert each.transform_one(POINTS[0]) == expected
    assert union.transform_many(pd.DataFrame(POINTS)).iloc[0].to_dict() == pytest.approx(expected)


def test_long_and_nested_sums_keep_every_output():
    pca = OnlinePCA(2)
    union = pca + pca + pca + (compose.Select("f0") | pca) + (pca + pca)
    keys = union.transform_one(POINTS[0]).keys()
    assert len(keys) == 12
    assert union.clone().transform_one(POINTS[0]).keys() == keys


def test_a_sum_renames_nothing_that_does_not_clash():
    union = OnlinePCA(1, prefix="p") + compose.Select("f0") + OnlinePCA(2)
    assert union.transform_one(POINTS[0]).keys() == {"p0", "f0", 0, 1}


def test_a_sum_inside_rivers_union_still_learns_from_labels():
    union = compose.Select("f0") + (OnlinePCA(2) + STEPS["learner"]())
    for x, y in zip(POINTS[:20], Y, strict=False):
        union.learn_one(x, y)
    union.learn_many(pd.DataFrame(POINTS[20:]), pd.Series(Y[20:]))
    assert union[1][1].metric.events == 300


@pytest.mark.parametrize("step", STEPS.values(), ids=STEPS)
def test_a_prefix_is_an_option_like_any_other(step):
    frame = pd.DataFrame(POINTS[:2], index=[7, 8])
    for each in (step(prefix="p").clone(), pickle.loads(pickle.dumps(step(prefix="p")))):
        mapped = each.transform_many(frame)
        assert (list(mapped.columns), list(mapped.index)) == (["p0", "p1"], [7, 8])
    assert step(prefix="p").transform_many(X).shape == (300, 2)
    assert list(step(prefix="").transform_one(POINTS[0])) == ["0", "1"]
    with pytest.raises(InputError, match="prefix must be text"):
        step(prefix=1)


@pytest.mark.parametrize("none", [None, np.nan, pd.NA, np.array(np.nan)], ids=repr)
def test_a_step_learns_only_from_rows_that_have_labels(learner, none):
    known, weights = np.arange(300) % 3 > 0, np.linspace(0.5, 1, 300)
    labels = [label if is_known else none for label, is_known in zip(Y, known, strict=True)]
    frame, expected = pd.DataFrame(POINTS), learner(seed=0)
    expected.learn_many(frame[known], Y[known], weights[known])
    one, many, listed = (MetricTransformer(learner(seed=0)) for _ in range(3))
    for arguments in zip(POINTS, labels, weights, strict=True):
        one.learn_one(*arguments)
    many.learn_many(frame)
    many.learn_many(frame, [none] * 300)
    many.learn_many(frame, pd.Series(labels, dtype=object), weights)
    listed.learn_many(POINTS, iter(labels), weights)
    assert saved(one.learner) == saved(many.learner) == saved(listed.learner) == saved(expected)


def test_a_partly_labelled_batch_is_refused_by_the_callers_row_numbers():
    step = MetricTransformer(OnlineNCA(seed=0))
    with refused(step, "row 2"):
        step.learn_many([{"a": 1}, {"a": 2}, {"a": "text"}], [None, 0, 1])
    with refused(step, "2 values for 3 rows"):
        step.learn_many(POINTS[:3], [None, 0])
    with refused(step, "must be a series"):
        step.learn_many(POINTS[:3], "abc")


def test_a_partly_labelled_stream_reaches_a_clusterer():
    rows, labels = blobs(3000)
    points, wanted = dicts(rows * [9, 9, 9, 9, 9, 1]), labels % 2
    alone = cluster.KMeans(2, halflife=0.05, seed=0)
    pipeline = MetricTransformer(OnlineRCA(n_components=1, seed=0)) | alone.clone()
    for row, (x, y) in enumerate(zip(points, wanted, strict=True)):
        alone.learn_one(x)
        pipeline.learn_one(x, y if row % 10 == 5 else None)
    assert pipeline[0].metric.events == 300
    assert adjusted_rand_score(wanted, list(map(alone.predict_one, points))) < 0.1
    assert adjusted_rand_score(wanted, list(map(pipeline.predict_one, points))) > 0.8


@pytest.mark.parametrize("learner", LEARNERS)
def test_mutate_equals_having_had_the_option_from_the_start(learner):
    options = {"n_neighbors": 2} | ({"learning_rate": 0.5} if learner in STEPWISE else {})
    model, (X, y) = learner(seed=0), blobs(200)
    model.mutate(options)
    model.learn_many(dicts(X), y)
    assert saved(model) == saved(trained(learner, **options))
    assert model.clone().n_neighbors == 2
    with refused(model, "n_neighbors"):
        model.mutate({"n_neighbors": 0})
    with pytest.raises(ValueError, match="not a mutable"):
        model.mutate({"window_size": 5})
