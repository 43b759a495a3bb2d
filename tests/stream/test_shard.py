"""A group's learning, with its rounds in step and no broker."""

import json

import numpy as np
import pytest

from benchmarks import data
from streamdml import AutoMetric, Metric, OnlineITML, OnlineRCA
from streamdml.base.model.average import mean_map
from streamdml.base.model.counts import Counts
from streamdml.base.model.protocol import blank_like
from streamdml.kafka.internals import BareRecord
from streamdml.online.guard.report import AutoReport
from streamdml.online.learner import core_of
from streamdml.search import FeedbackRanker
from streamdml.stream import shard
from streamdml.stream.checkpoint import Checkpoint
from tests.helpers import (
    STEPWISE,
    assert_positive_definite,
    blobs,
    dicts,
    mixed_events,
    taught,
    turned_blobs,
)
from tests.kafka.teams import difference, labeled
from tests.search import synthetic

pytestmark = pytest.mark.slow


def together(model, events, partitions, *, exchange=True):
    """Return the merged learner, and the shards."""

    def refuse(record, reason):
        raise AssertionError(reason)

    template = model
    shards = {p: shard.Shard(Checkpoint(blank_like(template)), refuse) for p in set(partitions)}
    for offset, (event, partition) in enumerate(zip(events, partitions, strict=True)):
        shards[partition].backlog.append(
            BareRecord("events", partition, offset, None, event, offset)
        )
    while any([each.learn() for each in shards.values()]):  # noqa: C419
        summaries = {
            partition: each.model.merger()
            .summarize()
            ._replace(weight=each.checkpoint.counts.events)
            for partition, each in shards.items()
        }
        if exchange:
            shard.exchange(shards, summaries, list(summaries.values()))
        for each in shards.values():
            each.start_round()
    shards, summaries = list(shards.values()), list(summaries.values())
    merged = blank_like(template, shards[0].model.known_features)
    merged.merger().merge(summaries)
    published = merged.metric.to_bytes()
    merged.merger().prepare_to_predict(summaries)
    assert merged.metric.to_bytes() == published
    return merged, shards


def test_the_mean_is_of_matrices_in_a_common_unit():
    one, other = np.random.default_rng(0).normal(size=(2, 5, 5))
    one, other = one / np.linalg.norm(one), other / np.linalg.norm(other)
    L = mean_map([100 * one, other / 100], [1, 1], np.ones(5), 5)
    np.testing.assert_allclose(L.T @ L, (one.T @ one + other.T @ other) / 2, atol=1e-12)

    L = mean_map([one[:2], -one[:2]], [3, 1], np.ones(5), 2)
    np.testing.assert_allclose(L, one[:2])


@pytest.mark.parametrize("n_components", [None, 2])
@pytest.mark.parametrize("keyed", [False, True])
def test_rca_merges_exactly_from_every_kind_of_evidence(n_components, keyed):
    X, y = blobs(1500)
    X = np.c_[X * [1, 1e3, 1e-3, 1, 1, 1] + [1e4, 0, 0, 0, 0, 0], np.ones(1500), y == 2]
    points, events = dicts(X), []
    for row, (x, label) in enumerate(zip(points, y.tolist(), strict=True)):
        mate = points[np.flatnonzero(y == label)[row % 50]]
        events.append(
            [
                {"type": "labeled", "x": x, "y": [1, "1", 2.5, "other"][label]},
                {"type": "pair", "a": x, "b": mate, "similar": True},
                {"type": "chunklet", "points": [x, mate], "group": f"{label}-{row % 7}"},
            ][row % 3]
        )
    events = [json.dumps(event).encode() for event in events]
    alone = OnlineRCA(n_components=n_components, seed=0)
    merged, _ = together(alone, events, y if keyed else np.arange(1500) % 5)
    taught(events, alone)
    if n_components:
        core_of(alone).embedding.refresh()  # At low rank the steps in between are not exact.
    sizes = np.sqrt(np.diag(alone.metric.matrix)) + 1e-9
    scaled = [each.metric.matrix / np.outer(sizes, sizes) for each in (merged, alone)]
    np.testing.assert_allclose(*scaled, atol=1e-6)
    assert merged.metric.events == 1500


@pytest.mark.parametrize("kind", [*STEPWISE, AutoMetric])
def test_partitions_of_one_class_each_learn_from_the_sample(kind):
    split = data.split(*turned_blobs(3000))
    events, model = labeled(split.X, split.y), kind(seed=0)
    (merged, shards), (apart, _) = (
        together(model, events, split.y, exchange=exchange) for exchange in (True, False)
    )
    assert split.accuracy(merged.metric) > split.accuracy(taught(events, model)) - 0.02
    assert split.accuracy(merged.metric) > split.accuracy(apart.metric) + 0.03
    assert merged.metric.events == len(events)
    assert sum((each.checkpoint.counts for each in shards), Counts()).labeled == len(events)
    for each in shards:  # Peer rows are never passed on as a shard's own.
        assert len(set(each.model.merger().summarize().values["labels"])) == 1
        saved = Checkpoint.from_bytes(each.checkpoint.to_bytes(), "")
        assert saved.model.metric == each.model.metric


@pytest.mark.parametrize("name", ["letter", "optdigits"])
@pytest.mark.parametrize("kind", [*STEPWISE, AutoMetric])
def test_keyed_by_class_a_group_is_within_a_point_of_one_process(data_folder, name, kind):
    split = data.split(*data.load(data_folder, name)[:2])
    partitions = np.unique(split.y, return_inverse=True)[1] % 6
    merged, _ = together(alone := kind(seed=0), labeled(split.X, split.y), partitions)
    alone.learn_many(split.X, split.y)
    assert split.accuracy(merged.metric) > split.accuracy(alone.metric) - 0.01


@pytest.mark.parametrize("options", [{}, {"n_components": 2}, {"window_size": 1}])
def test_features_that_only_some_partitions_have(learner, options):
    X, y = blobs(900)
    points = [x | {f"own{row % 3}": row % 5} for row, x in enumerate(dicts(X))]
    rows = zip(points, y.tolist(), strict=True)
    events = [json.dumps({"type": "labeled", "x": x, "y": label}).encode() for x, label in rows]
    merged, _ = together(learner(seed=0, **options), events, np.arange(900) % 3)
    assert sorted(merged.metric.feature_names)[-3:] == ["own0", "own1", "own2"]
    if "n_components" not in options:
        assert_positive_definite(merged.metric)
    if "window_size" not in options:
        assert np.mean(np.equal(merged.predict_many(points), y)) > 0.9


def test_the_encoding_of_categories_reaches_the_groups_metric(learner):
    X, y = blobs(300)
    known = {"$categories": {"colour": ["blue", "red"]}}
    points = [x | known | {"colour": ["blue", "red"][n % 2]} for n, x in enumerate(dicts(X))]
    events = [{"type": "labeled", "x": x, "y": int(c)} for x, c in zip(points, y, strict=True)]
    merged, _ = together(learner(seed=0), synthetic.encoded(events), y)
    assert Metric.from_bytes(merged.metric.to_bytes()).categories == known["$categories"]


@pytest.mark.parametrize("options", [{}, {"n_components": 2}])
def test_huge_tiny_and_missing_values_leave_a_usable_metric(learner, options):
    X, y = blobs(900)
    X[:, 0] *= 1e140
    X[:, 1] *= 1e-140
    X[500, 2], X[y == 1, 3] = 9e149, np.nan
    merged, _ = together(learner(seed=0, **options), labeled(X, y), y)
    assert np.isfinite(merged.metric.transform(X)).all()
    assert np.mean(merged.predict_many(X) == y) > 0.85


def test_given_distances_keep_their_unit():
    A, B = np.random.default_rng(0).normal(size=(2, 4000, 3))
    truth = Metric([[300, 0, 0], [0, 100, 50], [0, 0, 20]])
    said = zip(A.tolist(), B.tolist(), truth.distance(A, B).tolist(), strict=True)
    events = [json.dumps({"type": "pair", "a": a, "b": b, "distance": d}) for a, b, d in said]
    merged, _ = together(OnlineITML(seed=0), list(map(str.encode, events)), np.arange(4000) % 4)
    assert difference(merged.metric, truth) < 0.05


@pytest.mark.filterwarnings("error")
def test_differs_from_may_name_a_group_of_another_partition():
    X, y = blobs(1000)
    events = [
        {"type": "chunklet", "points": [x], "group": f"g{label}"}
        | ({"differs_from": [f"g{(label + 1) % 4}"]} if row > 400 else {})
        for row, (x, label) in enumerate(zip(X.tolist(), y, strict=True))
    ]
    together(OnlineITML(seed=0), [json.dumps(event).encode() for event in events], y)


def test_mixed_evidence_from_a_given_metric():
    events = mixed_events(1400)
    model = AutoMetric(init=taught(events[:200]), seed=0)
    merged, _ = together(model, events, np.arange(1400) // 7 % 3)
    assert_positive_definite(merged.metric)
    assert np.argsort(np.diag(merged.metric.matrix))[-2:].min() == 4


@pytest.mark.parametrize("n_components", [None, 4])
def test_rankers_serve_the_mean_of_what_has_passed_their_guards(n_components):
    problem = synthetic.problem()
    items, log = synthetic.item_events(problem), synthetic.log_events(problem, 4000)
    partitions = [int(event.get("impression", event.get("id"))[1:]) % 3 for event in log]
    events = synthetic.encoded([*items, *items, *items, *log])
    model = FeedbackRanker(join_window=60, n_components=n_components, seed=0)
    merged, _ = together(model, events, [*np.repeat(range(3), len(items)), *partitions])
    alone = synthetic.teach(model, items + log)
    gains = [problem.ndcg(each.metric) - problem.ndcg() for each in (merged, alone)]
    assert gains[0] > 0.7 * gains[1] > 0.05


def test_one_fooled_guard_among_many_changes_nothing():
    rankers = [FeedbackRanker(init=Metric(np.eye(2))) for _ in range(7)]
    for ranker in rankers:
        ranker._metric.learned = 100
    rankers[0]._metric.promote(np.diag([1.0, 9.0]))
    rankers[6].merger().merge([ranker.merger().summarize() for ranker in rankers[:6]])
    np.testing.assert_array_equal(rankers[6].metric.matrix, np.eye(2))


def test_reports_are_pooled():
    reports = [
        AutoReport(leader="a", lead=0.1, scores={"a": 0.5}, switches=1, drifts=0),
        AutoReport(leader="b", lead=0.5, scores={"a": 0.25, "b": 0.75}, switches=2, drifts=0),
    ]
    pooled = AutoReport.pooled(reports, [1, 3])
    assert pooled == AutoReport(
        leader="b", lead=0.4, scores={"b": 0.75, "a": 0.3125}, switches=3, drifts=0
    )
    assert list(pooled.scores) == ["b", "a"]
