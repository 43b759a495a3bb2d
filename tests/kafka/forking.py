"""Programs that fork with a subscriber. Each has its own process, so that a child can exit in full.

Run as: python -m tests.kafka.forking PROGRAM BROKERS TOPIC. The topic holds revision 1.
"""

import gc
import os
import signal
import subprocess
import sys
import threading

import pytest
from kafka import KafkaProducer

from streamdml import Metric, StreamError
from streamdml.kafka import MetricSubscriber
from tests.kafka.broker import eventually


def following(**options):
    return MetricSubscriber(brokers=sys.argv[2], topic=sys.argv[3], **options)


def publish(revision):
    producer = KafkaProducer(bootstrap_servers=sys.argv[2])
    headers = [("revision", str(revision).encode())]
    producer.send(sys.argv[3], Metric([[revision]]).to_bytes(), b"default", headers).get(60)
    producer.close()


def fork():
    pid = os.fork()
    if not pid:
        signal.alarm(60)  # A child that hangs must not outlive the test.
    return pid


def succeeded(pid):
    return os.waitpid(pid, 0)[1] == 0


def both_follow():
    heard = []
    subscriber = following(on_metric=lambda metric, revision: heard.append(revision))
    eventually(lambda: heard == [1] and subscriber._shown)
    consumer = subscriber._reader._consumer
    with subscriber._changed:  # The child's copy of the lock is taken.
        pid = fork()
        if not pid:
            assert subscriber.latest == (Metric([[1]]), 1)
            gc.collect()
            publish(2)
            eventually(lambda: heard == [1, 2])
            assert subscriber.metric == Metric([[2]])
            if not (grandchild := fork()):
                publish(3)
            assert subscriber.wait(60, revision=3) == Metric([[3]])
            assert not grandchild or succeeded(grandchild)
            subscriber.close()
            with pytest.raises(StreamError, match="closed"):
                subscriber.wait(revision=4)
            gc.collect()
            sys.exit()
    assert succeeded(pid)
    eventually(lambda: heard[-1] == 3)
    publish(4)
    assert subscriber.wait(60, revision=4) == Metric([[4]])
    assert subscriber._reader._consumer is consumer
    subscriber.close()


def while_connecting():
    subscriber, children = following(), []
    imported = set(sys.modules)
    for _ in range(6):
        if not (pid := fork()):
            assert subscriber.wait(50, revision=2) == Metric([[2]])
            os._exit(0)
        children.append(pid)
        threading.Event().wait(0.003)
    subscriber.wait(60)
    subscriber.close()
    assert not set(sys.modules) - imported  # A fork in the midst of an import breaks the module.
    publish(2)
    assert all(map(succeeded, children))


def during_on_metric():
    def on_metric(metric, revision):
        if os.getpid() == parent:
            forked.wait(60)
        heard.append(revision)

    parent, forked, heard = os.getpid(), threading.Event(), []
    subscriber = following(on_metric=on_metric)
    subscriber.wait(60)
    pid = fork()
    forked.set()
    eventually(lambda: heard == [1])
    subscriber.close()
    assert not pid or succeeded(pid)


def from_on_metric():
    def on_metric(metric, revision):
        if os.getpid() != parent:
            os._exit(1)
        if revision == 1:
            made.wait(60)
            children.append(fork())
            if not children[0]:
                threading.Thread(target=in_child).start()

    def in_child():
        os._exit(subscriber.wait(50, revision=2) != Metric([[2]]))

    parent, made, children = os.getpid(), threading.Event(), []
    subscriber = following(on_metric=on_metric)
    made.set()
    eventually(lambda: children)
    consumer = subscriber._reader._consumer
    publish(2)
    assert succeeded(children[0])
    assert subscriber.wait(60, revision=2) == Metric([[2]])
    assert subscriber._reader._consumer is consumer
    subscriber.close()


def nothing_starts():
    def require_one_thread():
        assert threading.active_count() == 1

    with following() as subscriber:
        subscriber.wait(60)
        subprocess.run([sys.executable, "-c", ""], preexec_fn=require_one_thread, check=True)
    if not (pid := fork()):
        require_one_thread()
        assert subscriber.metric == Metric([[1]])
        with pytest.raises(StreamError, match="closed"):
            subscriber.wait(revision=2)
        subscriber.close()
    assert not pid or succeeded(pid)


if __name__ == "__main__":
    globals()[sys.argv[1]]()
