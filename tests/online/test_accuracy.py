"""Floors on public data sets, at default settings. docs/benchmarks.md has the figures."""

import numpy as np
import pytest

from benchmarks import auto, batch, data, local
from streamdml import AutoMetric, OnlineITML, OnlineRCA
from streamdml.stream.timing import predict_then_learn
from tests.helpers import SINGLE, STEPWISE

pytestmark = pytest.mark.slow

FLOORS = {
    "letter": 0.82,
    "segment": 0.92,
    "optdigits": 0.96,
    "satimage": 0.872,
    "elec2": 0.85,
    "weather": 0.775,
}


@pytest.mark.parametrize(
    ("learner", "name", "floor"),
    [(learner, name, floor) for learner in STEPWISE for name, floor in FLOORS.items()]
    + [(OnlineRCA, "letter", 0.785), (OnlineRCA, "segment", 0.92)],
)
def test_stream_accuracy(data_folder, learner, name, floor):
    assert predict_then_learn(learner(), data.stream(data_folder, name)).accuracy >= floor


@pytest.mark.parametrize("name", ["segment", "satimage", "weather", "outdoor", *auto.SMALL])
def test_auto_keeps_up_with_its_best_candidate(data_folder, name):
    X, y, _ = data.load(data_folder, name)
    ours = auto.hits(AutoMetric(seed=0), X, y).sum()
    euclidean = max(auto.hits(model, X, y).sum() for model in auto.euclideans())
    assert ours >= euclidean - max(0.003 * len(y), 10)
    if len(y) >= 2000:
        best = max(auto.hits(learner(seed=0), X, y).sum() for learner in SINGLE)
        assert ours >= best - 0.005 * len(y)


@pytest.mark.parametrize("name", ["letter", "isolet1"])
def test_pairs_alone(data_folder, name):
    split, model = data.split(*data.load(data_folder, name)[:2]), OnlineITML()
    model.learn_pairs(*split.pairs(5000))
    assert split.accuracy(model.metric) > split.accuracy()


@pytest.mark.parametrize("name", ["letter", "isolet1"])
@pytest.mark.parametrize("learner", STEPWISE)
def test_triplets_alone(data_folder, learner, name):
    split, model = data.split(*data.load(data_folder, name)[:2]), learner()
    for triplet in zip(*split.triplets(5000), strict=True):
        model.learn_triplet(*triplet)
    assert split.accuracy(model.metric) > split.accuracy()


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_batch_solvers_keep_up_with_the_published_table(data_folder):
    _, theirs, ours = (row[2:] for row in batch.published(data_folder))
    gains = np.array(ours, float) - np.array(theirs, float)
    assert gains.min() > -0.01
    assert gains[-1] > 0


def test_self_beats_euclidean_distance_and_lfda_with_ten_labels_a_class(data_folder):
    euclidean, lfda, semisupervised = local.few_label_scores(data_folder, "optdigits").T
    assert (semisupervised > euclidean + 0.02).all()
    assert semisupervised.mean() > lfda.mean() + 0.005
