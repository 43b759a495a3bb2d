"""Workers that die, freeze or lose their broker, and state topics that cannot be trusted."""

import os
import signal
import threading

import numpy as np
import pytest

from streamdml import OnlineRCA, StreamError
from streamdml.kafka.group.transaction import Transactions
from tests.helpers import blobs, mixed_events, taught
from tests.kafka.broker import eventually
from tests.kafka.runs import finished
from tests.kafka.teams import difference, labeled

pytestmark = pytest.mark.slow

X, Y = blobs(6000)
EVENTS = labeled(X, Y)


def assert_exact(team, summary, count):
    numbers, metrics = zip(*team.revisions(), strict=True)
    assert summary["events"] == metrics[-1].events == team.broker.committed(team.group) == count
    assert (np.diff(numbers) > 0).all()
    assert (np.diff([metric.events for metric in metrics]) > 0).all()
    assert difference(metrics[-1], taught(EVENTS[:count], OnlineRCA())) < 1e-10


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")
def test_workers_that_join_die_freeze_and_leave(team):
    short = {"SESSION_TIMEOUT_MS": "3000", "TRANSACTION_TIMEOUT_MS": "5000"}
    env = os.environ | {f"STREAMDML_KAFKA_{name}": value for name, value in short.items()}
    batches = iter(range(0, 6000, 1000))

    def start(*flags):
        return team.start("--checkpoint-every", 0.05, *flags, learner="rca", env=env)

    def feed():
        start = next(batches)
        team.send(EVENTS[start : start + 1000], partitions=range(6))

    team.create(partitions=6)
    feed()
    killed, frozen, leaving = start(), start(), start()
    eventually(lambda: len(team.members()) == 3)
    team.await_saved(1000)
    feed()
    killed.kill()
    feed()
    team.await_saved(3000)
    feed()
    frozen.send_signal(signal.SIGSTOP)
    team.await_saved(4000)
    eventually(lambda: len(team.members()) == 1)
    feed()
    frozen.send_signal(signal.SIGCONT)
    eventually(lambda: len(team.members()) == 2)
    feed()
    last = start("--until-idle", 0)
    for process in (leaving, frozen):
        process.terminate()
        finished(process)
    assert_exact(team, finished(last)[0], 6000)


class Trap:
    """The next transaction to get past `step` stands still until it is released."""

    def __init__(self, monkeypatch, step):
        self.sprung, self.released = threading.Event(), threading.Event()
        original = getattr(Transactions, step)

        def stalling(*arguments):
            result = original(*arguments)
            if not self.sprung.is_set():
                self.sprung.set()
                assert self.released.wait(120)
            return result

        monkeypatch.setattr(Transactions, step, stalling)


@pytest.mark.parametrize("step", ["deliver", "fence"])
def test_a_worker_that_comes_back_in_mid_transaction_is_fenced_off(team, monkeypatch, caplog, step):
    """Before the offsets the group's generation refuses it, and after them the timeout."""
    team.create(EVENTS[:600], partitions=2)
    brief = {"kafka_options": {"transaction_timeout_ms": 3000 if step == "fence" else 60_000}}
    with team.running(model=OnlineRCA(seed=0), **brief):
        team.await_published(600)
        trap = Trap(monkeypatch, step)
        team.send(EVENTS[600:1200], partitions=range(2))
        assert trap.sprung.wait(60)
        before = team.members()
        with team.running(model=OnlineRCA(seed=0)) as second:
            eventually(lambda: len(team.members()) == 2 and team.members() != before)
            if step == "fence":
                team.await_saved(900)
            trap.released.set()
            team.await_published(1200)
    assert "fenced off" in caplog.text
    assert_exact(team, second.result(), 1200)


def test_a_broker_that_restarts_in_mid_transaction(team, own_broker, monkeypatch):
    team.broker = own_broker
    own_broker.start()
    team.create(EVENTS[:600], partitions=2)
    with team.running(model=OnlineRCA(seed=0)) as result:
        team.await_published(600)
        trap = Trap(monkeypatch, "fence")
        team.send(EVENTS[600:1200], partitions=range(2))
        assert trap.sprung.wait(60)
        own_broker.kill()
        trap.released.set()
        own_broker.start()
        team.await_published(1200)
    assert_exact(team, result.result(), 1200)


@pytest.mark.parametrize("policy", ["delete", "compact,delete"])
def test_a_state_topic_must_be_compacted(team, policy):
    team.create(EVENTS[:10])
    team.broker.topic(1, team.state, {"cleanup.policy": policy})
    with pytest.raises(StreamError, match=f"has cleanup.policy={policy}, but"):
        team.run()
    assert not team.broker.read(team.state)


def test_damage_stops_a_worker_rather_than_start_it_from_nothing(team):
    team.create(mixed_events(50))
    summary = team.run()
    good = {record.key.split(b"/")[0]: record for record in team.committed(team.state)}

    def write(record, value, **changes):
        fields = {"key": record.key, "partitions": [record.partition], "headers": record.headers}
        team.broker.send(team.state, [value], **fields | changes)

    def assert_stops(message):
        before = len(team.broker.read(team.state))
        with pytest.raises(StreamError, match=f"topic {team.state} .*{message}"):
            team.run()
        assert len(team.broker.read(team.state)) == before

    for kind in (b"entry", b"checkpoint", b"features"):
        record = good[kind]
        write(record, record.value[:-1] + bytes([record.value[-1] ^ 1]))
        assert_stops("cut off or was altered")
        write(record, record.value)
    write(good[b"entry"], b"hello", key=b"stray", headers=None)
    assert_stops("no part of a state, at partition 0, offset .*stray")
    write(good[b"entry"], None, key=b"stray", headers=None)
    assert team.run() == summary

    write(good[b"checkpoint"], None)
    assert_stops("part of checkpoint/.* is missing")
    team.broker.delete(team.state)
    team.broker.topic(2, team.state, {"cleanup.policy": "compact"})
    assert_stops(f"what group {team.group} committed .* is gone")
