"""A learner that streamdml has never heard of runs everywhere, by the `Model` protocol alone."""

import json
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

from streamdml import InputError, Metric
from streamdml.base.features import Features
from streamdml.base.model.events import Labeled
from streamdml.base.model.protocol import Merger, Model, Traits
from streamdml.base.model.summary import ModelSummary
from streamdml.base.storage import Format, State
from streamdml.cli import app
from streamdml.kafka import History, consume
from streamdml.stream.catalog import LEARNERS
from tests.helpers import as_csv, blobs
from tests.kafka.teams import labeled

X, Y = blobs(300)


class MaxScaler(Model, Merger):
    """A toy learner, which divides each feature by the largest size that it has had."""

    traits = Traits(Format("toy", 1, "saved toy"), {Labeled})
    known_features, largest = Features(), np.zeros(0)

    def __init__(self, init=None, seed=None):
        self.init, self.seed = init, seed

    @property
    def metric(self):
        return Metric(np.diag(1 / self.largest))

    def apply(self, event, position):
        if type(event) is not Labeled:
            raise InputError("the toy takes only labels")
        features = (
            self.known_features if self.known_features.width else Features().including([event.x])
        )
        row = features.row(event.x)
        self.adopt_features(features)
        self.largest = np.fmax(self.largest, np.abs(row))
        return ()

    def saved_state(self):
        return State({"features": self.known_features.to_json()}, {"largest": self.largest})

    def restore_state(self, state):
        self.known_features = Features.from_json(state.values["features"])
        self.largest = state.arrays["largest"]

    def roll_back_to(self, metric):
        self.largest = 1 / np.diag(metric.components)

    def merger(self):
        return self

    def adopt_features(self, features):
        if not self.known_features.width:
            self.known_features, self.largest = features, np.full(features.width, 1e-9)

    def summarize(self):
        return ModelSummary(self.known_features, {}, {"largest": self.largest})

    def merge(self, summaries):
        self.largest = np.max([summary.arrays["largest"] for summary in summaries], axis=0)


@pytest.fixture(autouse=True)
def listed(monkeypatch):
    monkeypatch.setitem(LEARNERS, "toy", MaxScaler)


def expected(rows):
    return Metric(np.diag(1 / np.abs(rows).max(axis=0)))


def test_it_learns_a_file_with_a_state(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    command = "learn data.csv --learner toy --state state --out metric --json"
    for rows in (100, 300):
        Path("data.csv").write_text(as_csv(X[:rows], Y[:rows]))
        result = CliRunner().invoke(app, command, catch_exceptions=False)
        assert json.loads(result.stdout) == {"learner": "MaxScaler", "events": rows, "rejected": 0}
        assert Metric.load("metric") == expected(X[:rows])
    with pytest.raises(InputError, match="made with seed=0, not 1"):
        CliRunner().invoke(app, f"{command} --seed 1", catch_exceptions=False)


def test_a_consumer_resumes_publishes_and_rolls_it_back(job):
    job.create([*labeled(X[:20], Y[:20]), b'{"type": "unlabeled", "x": [1]}'])
    job.run(MaxScaler(), publish=job.published)
    job.send(labeled(X[20:], Y[20:]))
    summary = job.run(toy := MaxScaler(), publish=job.published)
    assert summary == {"learner": "MaxScaler", "events": 300, "rejected": 1, "revision": 2}
    assert job.letters()[0]["reason"] == "the toy takes only labels"
    assert Metric.from_bytes(job.broker.read(job.published)[-1].value) == toy.metric == expected(X)

    History(job.state).roll_back(1)
    job.run(toy := MaxScaler(), publish=job.published)
    np.testing.assert_allclose(toy.metric.components, expected(X[:20]).components)


@pytest.mark.slow
def test_a_group_merges_and_resumes_it(team):
    team.create(partitions=4)
    team.send_rows(X[:200], Y[:200], Y[:200])
    team.run_together(toys := [MaxScaler(), MaxScaler()])
    assert toys[0].metric == toys[1].metric == expected(X[:200])
    team.send_rows(X[200:], Y[200:], Y[200:])
    assert team.run(MaxScaler())["events"] == 300
    assert team.revisions()[-1][1] == expected(X)


@pytest.mark.parametrize("learner", [None, "itml", MaxScaler, Metric([[1]])])
def test_what_is_no_learner_is_refused_before_connecting(learner, tmp_path):
    with pytest.raises(InputError, match="learners or rankers"):
        consume(learner, brokers="127.0.0.1:1", topics="t", group="g", state=tmp_path)
