"""A group's history, and a folder's state that moves to a group."""

import json
import time

import numpy as np
import pytest
from typer.testing import CliRunner

from streamdml import AutoMetric, InputError, OnlineITML, OnlineRCA
from streamdml.cli import app
from streamdml.kafka import History
from tests.helpers import blobs
from tests.kafka.broker import eventually, unique
from tests.kafka.runs import finished
from tests.kafka.teams import difference, labeled

pytestmark = pytest.mark.slow

X, Y = blobs(4000)
GOOD, BAD = labeled(X, Y), labeled(X, X[:, 0] > 0)


def history_of(team):
    return History(brokers=team.broker.address, state_topic=team.state)


def share_of_noise(metric):
    weights = np.diag(metric.matrix) * X.var(axis=0)
    return weights[0] / weights.sum()


def spoilt(team, model, partitions):
    """Return the last good revision, after bad events have made the first feature count."""
    team.create(GOOD[:1000], partitions=partitions)
    good = team.run(model())["revision"]
    team.send(BAD, partitions=range(partitions))
    team.run(model())
    assert share_of_noise(team.revisions()[-1][1]) > 3 * share_of_noise(
        dict(team.revisions())[good]
    )
    return good


def test_the_commands_list_pin_and_unpin(team):
    def streamdml(*arguments):
        where = "--brokers", team.broker.address, "--state-topic", team.state
        return CliRunner().invoke(app, [*arguments, *where], catch_exceptions=False).stdout

    with pytest.raises(InputError, match="no group's state"):
        streamdml("history")
    team.create(GOOD[:100])
    with team.running():
        team.await_published(100)
        team.send(GOOD[100:200])
        team.await_published(200)
        streamdml("pin", "1")
        eventually(lambda: history_of(team).entries()[-1].restores == 1)
        team.send(GOOD[200:300])
        team.await_published(300)
    listed, published = json.loads(streamdml("history", "--json")), dict(team.revisions())
    assert [each["revision"] for each in listed["revisions"]] == list(published)
    assert (listed["pinned"], published[max(published)]) == (1, published[1])
    assert history_of(team).metric(2) == published[2]
    assert "has ended" in streamdml("unpin")
    team.run()
    assert team.revisions()[-1][1].events == 300


@pytest.mark.parametrize(
    "kind",
    [OnlineITML, *(pytest.param(k, marks=pytest.mark.slow) for k in (OnlineRCA, AutoMetric))],
)
def test_after_a_rollback_no_partition_averages_the_old_metric_back_in(team, kind):
    good = spoilt(team, lambda: kind(seed=0), 2)
    history_of(team).roll_back(good)
    team.run(kind(seed=0))
    wanted = dict(team.revisions())[good]
    assert (team.revisions()[-1][1], history_of(team).entries()[-1].restores) == (wanted, good)
    team.send(GOOD[:5], partitions=[0])  # The other partition stays quiet.
    team.run(kind(seed=0))
    latest = team.revisions()[-1][1]
    assert latest.events == 5005 and share_of_noise(latest) < 1.5 * share_of_noise(wanted)


def test_a_rollback_survives_kills_and_rebalances(team):
    good = spoilt(team, lambda: OnlineITML(seed=0), 4)
    (team.folder / "kafka.toml").write_text(
        "session_timeout_ms = 2000\ntransaction_timeout_ms = 3000"
    )
    flags = "--kafka-config", team.folder / "kafka.toml", "--checkpoint-every", 0.2
    workers = [team.start(*flags) for _ in range(2)]
    eventually(lambda: len(team.members()) == 2)
    before = team.revisions()[-1][0]
    workers.pop().kill()  # Its partitions cannot follow the rollback until they have moved.
    history_of(team).roll_back(good)
    for number in range(3):
        workers.append(team.start(*flags))
        team.send(GOOD[4 * number : 4 * number + 4], partitions=range(4))
        time.sleep(2 + number)
        workers.pop(0).kill()
    team.end_processes()
    assert finished(team.start(*flags, "--until-idle", 0))[0]["events"] == 5012
    revisions = team.revisions()
    numbers, wanted = [number for number, _ in revisions], dict(revisions)[good]
    assert numbers == sorted(set(numbers))
    later = [metric for number, metric in revisions if number > before]
    assert later[0] == wanted and later[-1].events == 5012
    assert max(map(share_of_noise, later)) < 1.5 * share_of_noise(wanted)


def test_a_folders_state_moves_to_a_state_topic_with_its_positions(team):
    folder, alone = team.folder / "state", OnlineRCA(seed=0)
    team.create(GOOD[:300], partitions=2)
    team.run(OnlineRCA(seed=0), state=folder, state_topic=None)
    team.send(GOOD[300:600], partitions=[0, 1])
    for _ in range(2):  # The flag may stay.
        summary = team.run(OnlineRCA(seed=0), from_state=folder)
    alone.learn_many(X[:600], Y[:600])
    assert summary["events"] == 600 and difference(team.model.metric, alone.metric) < 1e-9
    assert [metric.events for _, metric in team.revisions()][:: len(team.revisions()) - 1] == [
        300,
        600,
    ]
    other = {"group": unique(), "state_topic": unique(), "publish": None}
    team.run(OnlineRCA(seed=0), **other)
    with pytest.raises(InputError, match="did not come from that folder"):
        team.run(OnlineRCA(seed=0), from_state=folder, **other)


def test_a_groups_learning_rate_may_change(team):
    team.create(GOOD[:600])
    team.run()
    before = team.model.metric
    team.send(BAD[:300])
    team.run(OnlineITML(learning_rate=0, seed=0))
    assert share_of_noise(team.model.metric) == pytest.approx(share_of_noise(before), rel=0.3)
