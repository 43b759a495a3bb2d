"""What one row alone has had stays out of a metric, and leaves a learner with that row."""

import copy
import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from streamdml import (
    AutoMetric,
    Metric,
    MetricRegressor,
    OnlineITML,
    OnlineNCA,
    OnlinePCA,
    OnlineRCA,
    SparseMetric,
)
from streamdml.base import limits
from streamdml.base.model.protocol import blank_like
from streamdml.base.storage import Format
from streamdml.batch import LDA
from streamdml.kafka.internals import BareRecord
from streamdml.stream.checkpoint import Checkpoint
from streamdml.stream.codec import decode_event
from streamdml.stream.shard import Shard, exchange
from tests.helpers import LEARNERS, saved

FORMATS = Path(__file__).parents[1] / "formats"
DENSE = [*LEARNERS, MetricRegressor]
KINDS = [*DENSE, SparseMetric]
SECRETS = pytest.mark.parametrize(
    "secret",
    [{"colour": "secret"}, {"secret": 1.0}, {"secret": "a"}],
    ids=["category", "name", "column"],
)

pytestmark = pytest.mark.filterwarnings("ignore:.*(looks like ids|look sparse|features is known)")


def point(row):
    return {"age": float(row % 7), "colour": ["red", "blue"][row % 2]}


def taught(kind, extras, rows=60, **options):
    model = kind(seed=0, **options)
    for row in range(rows):
        model.learn_one(point(row) | extras.get(row, {}), row % 2, id=f"row-{row}")
    return model


def summary_bytes(learner):
    return Format("summary", 1, "").pack(learner.merger().summarize().to_state())


def holds(learner, text=b"secret"):
    parts = [saved(learner), pickle.dumps(learner), learner.metric.to_bytes()]
    parts += [] if isinstance(learner, SparseMetric) else [summary_bytes(learner)]
    return any(text in part for part in parts)


def shows(learner, text=b"secret"):
    return text in learner.metric.to_bytes()


def send(learner, **event):
    learner.apply(decode_event(json.dumps(event).encode()), 1)
    learner.end_batch()


# Forgetting


@SECRETS
@pytest.mark.parametrize("rows", [[0], [5], [59], [5, 58], range(20, 32)])
@pytest.mark.parametrize("kind", KINDS)
def test_what_only_forgotten_rows_had_is_gone(kind, rows, secret):
    model = taught(kind, dict.fromkeys(rows, secret), window_size=40, memory_size=0)
    for row in rows:
        assert holds(model)
        model.forget([f"row-{row}"])
    assert not holds(model)
    assert set(model.metric.feature_names) == {"age", "colour=red", "colour=blue"}
    resumed = copy.deepcopy(model)
    for each in (model, resumed):
        each.learn_many([point(row) | secret for row in range(5)], [0, 1, 0, 1, 0])
    assert saved(model) == saved(resumed) and shows(model)


@SECRETS
@pytest.mark.parametrize("kind", KINDS)
def test_what_other_rows_had_too_stays_after_they_have_left(kind, secret):
    model = taught(kind, dict.fromkeys([3, 4, 58], secret), window_size=10, memory_size=0)
    model.forget(["row-58"])
    assert shows(model)
    model.forget(["row-3"])
    assert holds(model)
    model.forget(["row-4"])
    assert not holds(model)


@pytest.mark.parametrize("kind", [OnlineITML, SparseMetric])
def test_what_pairs_had_too_stays(kind):
    model = taught(kind, {5: {"colour": "secret"}})
    model.learn_pair(*[point(row) | {"colour": "secret"} for row in (0, 2)], True)
    model.forget(["row-5"])
    assert shows(model)


def test_a_name_that_waits_goes_with_its_row_and_the_others_still_join():
    many = {f"n{number}": 1.0 for number in range(20)}
    extras = {row: {"email": f"user{row}@"} for row in range(60)}
    extras |= {50: {"email": "secret"} | {f"secret{name}": 1.0 for name in many}, 51: many}
    model = taught(OnlineNCA, extras)
    model.forget(["row-50"])
    assert not holds(model)
    model.learn_one(point(0) | many | {"email": "user55@"}, 0)
    assert model.metric.categories["email"] == ["user55@"] and "n0" in model.metric.feature_names


@pytest.mark.parametrize("kind", [*LEARNERS, SparseMetric])
def test_a_label_goes_after_its_row_has_left_and_another_stays(kind):
    model = kind(seed=0, window_size=10, memory_size=0)
    model.learn_many([point(0), point(1)], ["secret", "rare"], ids=["a", "b"])
    model.learn_many(list(map(point, range(30))), [0, 1] * 15)
    model.forget(["a"])
    assert not holds(model) and "rare" in model.predict_proba_one(point(0))


@pytest.mark.parametrize("kind", KINDS)
def test_a_learner_that_has_forgotten_its_only_rows_carries_on(kind):
    model = kind(seed=0)
    model.learn_many([{"secret": 1.0, "colour": "secret"}] * 3, [0, 1, 0], ids="all")
    model.forget(["all"])
    assert not holds(model)
    model = pickle.loads(pickle.dumps(model))
    model.learn_many(list(map(point, range(40))), [0, 1] * 20)
    assert model.predict_one(point(1)) == pytest.approx(1, abs=0.2)


@pytest.mark.parametrize("kind", DENSE)
def test_a_column_of_numbers_stays_when_every_row_is_forgotten(kind):
    model = taught(kind, {})
    model.forget([f"row-{row}" for row in range(60)])
    assert model.metric.feature_names == ["age"]


@pytest.mark.parametrize("kind", [OnlineNCA, SparseMetric])
def test_a_rollback_does_not_bring_a_name_back_and_init_keeps_its_own(kind):
    model = taught(kind, {5: {"secret": 1.0}, 6: {"secret": 1.0}})
    earlier = model.metric
    model.forget(["row-5", "row-6"])
    model.roll_back_to(earlier)
    assert not holds(model)
    started = taught(kind, {5: {"secret": 1.0}}, init=earlier)
    started.forget(["row-5"])
    assert shows(started)


def test_a_category_that_events_only_declare_is_not_shown_and_does_not_come_back():
    model, declared = OnlineNCA(seed=0), {"$categories": {"colour": ["blue", "red", "secret"]}}
    for row in range(30):
        x = point(row) | declared | ({"colour": "secret"} if row == 10 else {})
        send(model, type="labeled", x=x, y=row % 2, id=row)
        assert not shows(model)
        if row == 20:
            send(model, type="forget", id=10)
    assert not holds(model) and model.metric.categories == {"colour": ["blue", "red"]}


def test_declared_categories_are_limited_too():
    model, names = OnlineNCA(seed=0, n_components=2), [f"c{number}" for number in range(300)]
    for name in names * 2:
        send(model, type="labeled", x={"c": name, "$categories": {"c": names}}, y=0)
    assert len(model.metric.categories["c"]) == limits.MOST_CATEGORIES


# Metrics


@SECRETS
@pytest.mark.parametrize("kind", KINDS)
def test_a_metric_shows_a_name_from_its_second_row_on(kind, secret):
    model = taught(kind, {5: secret})
    metric = Metric.from_bytes(model.metric.to_bytes())
    assert not shows(model)
    points = [point(0), point(3), point(1) | secret, {"age": 2.0}]
    np.testing.assert_allclose(model.transform_many(points), metric.transform(points), atol=1e-6)
    for x in points:
        mapped = list(model.transform_one(x).values())
        np.testing.assert_allclose(mapped, metric.transform(x), atol=1e-6)
    found = model.kneighbors(point(0), 60)
    assert found.distances[found.ids.index("row-3")] == pytest.approx(metric.distance(*points[:2]))
    kind(init=metric).learn_one(point(0), 0)
    model.roll_back_to(metric)
    model.learn_one(point(0) | secret, 0)
    assert shows(model)


def test_the_other_makers_of_metrics_leave_out_a_lone_category():
    points = [point(row) | ({"colour": "secret"} if row == 5 else {}) for row in range(60)]
    pca, lda = OnlinePCA(), LDA().fit(pd.DataFrame(points), np.arange(60) % 2)
    pca.learn_many(points)
    for metric in (pca.metric, lda.metric_):
        assert sorted(metric.categories["colour"]) == ["blue", "red"]
    np.testing.assert_allclose(pca.transform_many(points), pca.metric.transform(points))


# Default ids


@pytest.mark.parametrize("kind", KINDS)
def test_a_given_id_and_a_row_number_are_never_confused(kind):
    model = kind(seed=0, window_size=2, memory_size=10)
    for target, id in enumerate([None, None, 1, None, 3.0]):
        model.learn_one({"a": 1.0, "b": 1.0 + target}, target, id=id)
    model = pickle.loads(pickle.dumps(model))

    def held():
        found = model.kneighbors({"a": 1.0, "b": 1.0}, 9, memory=True)
        return dict(zip(found.labels, found.ids, strict=True))

    assert held() == {0: 0, 1: 1, 2: 1, 3: 3, 4: 3}
    for _ in range(2):
        model.forget([1])
        send(model, type="forget", id=1)
    model.forget([held()[3]])
    assert held() == {0: 0, 1: 1, 4: 3}


def test_a_number_names_a_row_where_none_was_given_as_an_id():
    model = OnlineNCA()
    model.learn_many(list(map(point, range(4))), range(4), ids=[None, None, None, "tom"])
    model.forget(np.array([0]))
    send(model, type="forget", id=2)
    assert set(model.kneighbors(point(0)).ids) == {1, "tom"}


# Groups


class Group:
    def __init__(self, kind):
        self.template, self.time = kind(seed=0), 0
        models = [blank_like(self.template) for _ in range(3)]
        self.shards = {n: Shard(Checkpoint(model), pytest.fail) for n, model in enumerate(models)}

    def send(self, part, *events):
        self.time += 1
        records = (json.dumps(event).encode() for event in events)
        self.shards[part].backlog += [BareRecord("t", part, 0, None, r, self.time) for r in records]
        self.shards[part].start_round()
        self.shards[part].learn()

    def round(self):
        """Exchange summaries, and return the group's metric."""
        summaries = {part: shard.model.merger().summarize() for part, shard in self.shards.items()}
        exchange(self.shards, summaries, list(summaries.values()))
        merged = blank_like(self.template)
        merged.merger().merge(list(summaries.values()))
        return merged.metric


def labeled(row, extra=(), id=None):
    return {"type": "labeled", "x": point(row) | dict(extra), "y": row % 2, "id": id}


@pytest.mark.parametrize("rows", [6, 40])
@pytest.mark.parametrize("kind", [OnlineITML, OnlineRCA, AutoMetric])
def test_a_group_shows_what_has_recurred_until_its_rows_are_forgotten(kind, rows):
    group = Group(kind)
    group.send(0, labeled(0, {"colour": "secret"}, "a"), *map(labeled, range(rows)))
    group.send(1, *map(labeled, range(rows)))
    assert sorted(group.round().categories["colour"]) == ["blue", "red"]
    group.send(0, labeled(0, {"colour": "secret"}, "b"))
    assert "secret" in group.round().categories["colour"]
    assert holds(group.shards[1].model)
    group.send(2, {"type": "forget", "id": "a"}, {"type": "forget", "id": "b"})
    for _ in range(2):
        assert sorted(group.round().categories["colour"]) == ["blue", "red"]
        assert not any(holds(shard.model) for shard in group.shards.values())


def test_in_a_group_a_request_never_names_a_row_number():
    group = Group(OnlineITML)
    for part in (0, 1):
        group.send(part, *map(labeled, range(5)))
    group.send(2, labeled(0, id=3))
    group.send(0, {"type": "forget", "id": 3})
    group.round()
    found = [each.model.kneighbors(point(0), 99).ids for each in group.shards.values()]
    assert [3 in ids for ids in found] == [True, True, False]


@pytest.mark.slow
@pytest.mark.parametrize("column", ["age", "colour"])
def test_a_state_topic_claims_no_category_and_loses_a_forgotten_one(team, column):
    events = [labeled(row, id=row) for row in range(80)]
    for row, event in enumerate(events):
        event["x"] = {column: event["x"][column], "cut": "secret" if row < 3 else "ab"[row % 4 > 1]}
    team.create(partitions=3)
    team.send([json.dumps(each).encode() for each in events], partitions=[0, 1] * 40)

    def holders():
        team.run()
        with team.watching() as state:
            assert not state.features.encoding.columns
            parts = [state.load(part).to_bytes() for part in state.entries]
            parts += [entry.to_bytes() for entry in state.entries.values()]
        return [b"secret" in data for data in (b"".join(parts), team.revisions()[-1][1].to_bytes())]

    assert holders() == [True, True]
    requests = [json.dumps({"type": "forget", "id": row}).encode() for row in range(3)]
    team.send(requests, partitions=[2] * 3)
    assert holders() == [False, False]
    assert sorted(team.revisions()[-1][1].categories["cut"]) == ["a", "b"]


# Formats


@pytest.mark.parametrize("version", [2, 3])
def test_a_saved_learner_with_categories_opens_and_can_forget(version):
    """Each has 40 rows, of which it holds 20. The odd ones have ids, and each has its own email.

    The colour is pink in rows 2 and 3, teal in rows 36 and 37, and else red or blue.
    """
    model = OnlineNCA.load(FORMATS / f"categories-{version}.safetensors")
    assert model.metric.categories == {"colour": ["red", "blue", "pink", "teal"]}
    assert len(model.kneighbors(point(0), 99, memory=True).ids) == 20
    gone = [b"user1@", b"user31@", b"user36@", b"teal"]
    assert all(holds(model, text) for text in gone)
    model.forget(["row-1", "row-31", 36, "row-37"])
    assert not any(holds(model, text) for text in gone)
    # Version 2 cannot tell whether pink was that of "row-1", which it no longer holds.
    assert model.metric.categories == {"colour": ["red", "blue", "pink"][:version]}
    assert len(model.kneighbors(point(0), 99, memory=False).ids) == 7
