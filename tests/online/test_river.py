import itertools

import numpy as np
import pandas as pd
import polars as pl
import pytest
from river import checks, datasets, evaluate, linear_model, metrics, preprocessing

from streamdml import AutoMetric, InputError, MetricTransformer, OnlineNCA
from tests.helpers import SINGLE, blobs, dicts, trained

X, Y = blobs(300)
POINTS = dicts(X)
FRAMES = [pd.DataFrame, pl.DataFrame]


@pytest.mark.parametrize(
    ("learner", "is_step", "rank"),
    [*itertools.product(SINGLE, [False, True], [None, 3]), (AutoMetric, False, None)],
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
    assert set(pipeline[-1].kneighbors({}).ids) == {"piped"}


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
