"""Pickles hold the saved state, and so stay readable."""

import copy
import datetime
import pickle
import pickletools
from collections import namedtuple
from pathlib import Path

import numpy as np
import pytest
from river import drift

from streamdml import AutoMetric, FormatError, InputError, Metric, OnlineITML, OnlineRCA, batch
from streamdml.search import FeedbackRanker
from streamdml.search.base import Ranker
from streamdml.stream.catalog import LEARNERS
from tests.helpers import blobs, dicts, predictions, saved, trained

FORMATS = Path(__file__).parents[1] / "formats"
Colour = namedtuple("Colour", "name")


def kept(name):
    """Each case is a pickle, some points, and what the object made of them when it was pickled."""
    cases = pickle.loads((FORMATS / name).read_bytes())
    return [pytest.param(*case, id=f"{name}: {title}") for title, case in cases.items()]


def answers(thing, points):
    methods = ("predict_one", "transform_one", "predict", "transform")
    name = next((name for name in methods if hasattr(thing, name)), None)
    if name is None:
        return thing.rerank(points[0], points)
    answer = getattr(thing, name)
    if name == "transform_one":
        return [list(answer(point).values()) for point in points]
    return list(map(answer, points)) if name == "predict_one" else answer(points)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
@pytest.mark.parametrize(
    ("data", "points", "expected"),
    [case for path in sorted(FORMATS.glob("pickles-*.pickle")) for case in kept(path.name)],
)
def test_a_kept_pickle_opens_and_answers_as_it_did(data, points, expected):
    """One file is from the release whose pickles held attributes, and not a saved state."""
    thing = pickle.loads(data)
    for each in (thing, copy.deepcopy(thing)):
        np.testing.assert_allclose(answers(each, points), expected, rtol=1e-6, atol=1e-8)


def test_a_metric_of_the_first_release_is_whole():
    metric = pickle.loads(kept("pickles-attributes.pickle")[0].values[0])
    assert metric == Metric(
        *([[1, 2, 0], [3, 4, 5]], [5, 6, 7], ["a", "c=x", "c=y"]),
        categories={"c": ["x", "y"]},
        feature_scales=[1, 2, 3],
        learner="OnlineNCA",
        events=7,
    )
    assert not metric.components.flags.writeable


@pytest.mark.parametrize("kind", LEARNERS.values())
def test_a_pickle_names_no_class_but_the_learners_own(kind):
    learner = kind() if issubclass(kind, Ranker) else trained(kind)
    texts = [text for _, text, _ in pickletools.genops(pickle.dumps(learner)) if type(text) is str]
    assert [text for text in texts if text.startswith("streamdml")] == [kind.__module__]


def test_what_no_file_can_hold_survives_a_pickle(learner, tmp_path):
    day, red = datetime.date(2026, 1, 1), Colour("red")
    model = learner(init=Metric(np.eye(2), None, [day, "b"]), seed=0)
    model.learn_one({day: 1, "b": 2}, red, id=frozenset({1}))
    model.learn_one({day: 5, "b": 0}, day)
    copied = pickle.loads(pickle.dumps(model))
    assert repr(copied.kneighbors({day: 1})) == repr(model.kneighbors({day: 1}))
    assert (copied.metric, copied.init) == (model.metric, model.init)
    with pytest.raises(InputError, match="cannot save"):
        copied.save(tmp_path / "model")


class Named(OnlineRCA):
    def __init__(self, title):
        super().__init__(window_size=50, seed=0)
        self.title, self._notes = title, ["mine"]


def test_a_subclass_keeps_its_own_attributes():
    (model := Named("a")).learn_many(*blobs(80))
    copied = pickle.loads(pickle.dumps(model))
    assert (copied.title, copied._notes, copied.metric) == ("a", ["mine"], model.metric)
    assert copied.metric.learner == "Named"
    (ranker := FeedbackRanker(seed=0)).title = "b"
    assert pickle.loads(pickle.dumps(ranker)).title == "b"


def test_options_that_are_objects_stay_so():
    solver, detector = batch.LMNN(init=Metric(np.eye(6))), drift.PageHinkley(threshold=7)
    copied = pickle.loads(pickle.dumps(trained(AutoMetric, solver=solver, drift_detector=detector)))
    assert (copied.solver.init, copied.drift_detector.threshold) == (solver.init, 7)


@pytest.mark.parametrize(
    "duplicate", [copy.copy, lambda model: model.clone(include_attributes=True)]
)
def test_a_copy_shares_nothing_and_carries_on_exactly(learner, duplicate):
    model, (X, y) = trained(learner), blobs(100, seed=1)
    copied, before = duplicate(model), saved(model)
    expected = predictions(copied, dicts(X), y)
    assert saved(model) == before
    assert (predictions(model, dicts(X), y), saved(model)) == (expected, saved(copied))


def test_an_option_that_is_set_later_takes_effect_and_is_kept():
    model = trained(OnlineITML)
    cloned = model.clone({"n_neighbors": 1}, include_attributes=True)
    model.n_neighbors = 1
    for each in (model, cloned, pickle.loads(pickle.dumps(model))):
        assert max(each.predict_proba_one([0, 0, 0, 0, 2, 2]).values()) == 1
    assert max(trained(OnlineITML).predict_proba_one([0, 0, 0, 0, 2, 2]).values()) < 1


def test_a_newer_pickle_is_refused_by_name():
    pickled = trained(OnlineITML).__getstate__()
    pickled["values"]["format_version"] = 99
    with pytest.raises(FormatError, match=r"version 99.*upgrade"):
        OnlineITML().__setstate__(pickled)
