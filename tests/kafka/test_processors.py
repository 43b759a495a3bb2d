"""The Kafka Streams and Quix Streams examples, each as one process against the broker."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from streamdml import Metric
from streamdml.stream.codec import decode_event
from tests.helpers import mixed_events
from tests.kafka.broker import eventually, unique
from tests.kafka.fixtures import lacking
from tests.storage.test_vectors import VECTORS, vectors

pytestmark = pytest.mark.slow

EXAMPLES = Path(__file__).parents[2] / "examples" / "processors"
NAME = "homes"


@pytest.fixture
def kafka_streams(tmp_path):
    """The build also runs the example's own tests, on the test vectors."""
    project = EXAMPLES / "kafka-streams"
    if not os.environ.get("STREAMDML_JAVA_IS_BUILT"):
        maven = shutil.which("javac") and shutil.which("mvn")
        command = [maven or lacking("the example needs a JDK and Maven"), "-q", "-B", "package"]
        built = subprocess.run(command, cwd=project, capture_output=True, text=True)
        assert built.returncode == 0, built.stdout + built.stderr
    flags = ["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", f"-Djava.io.tmpdir={tmp_path}"]
    return ["java", *flags, "-jar", project / "target" / "map-vectors.jar"]


@pytest.fixture
def quix():
    return [sys.executable, EXAMPLES / "quix_app.py"]


class Processor:
    def __init__(self, command, job):
        self.broker, self.metrics = job.broker, job.published
        self.input, self.output = self.broker.topic(2), self.broker.topic()
        self.rejected = self.broker.topic(name=f"{self.output}-rejected")
        self._log = job.folder / "log"
        command = [*command, self.broker.address, self.metrics, self.input, self.output, NAME]
        with self._log.open("w") as log:
            self.process = subprocess.Popen(command, cwd=job.folder, stdout=log, stderr=log)

    def log(self):
        return self._log.read_text()

    def await_log(self, words):
        eventually(lambda: self._is_running() and words in self.log())

    def publish(self, value, revision, name=NAME, aborted=False):
        with self.broker.producer(transactional_id=unique()) as producer:
            producer.init_transactions()
            producer.begin_transaction()
            producer.send(self.metrics, value, name.encode(), [("revision", revision)]).get()
            producer.abort_transaction() if aborted else producer.commit_transaction()

    def send(self, points):
        """Return the points by the keys that they were given."""
        sent = {unique().encode(): point for point in points}
        headers = [("trace", b"kept"), ("revision", b"replaced")]
        with self.broker.producer() as producer:
            for future in [producer.send(self.input, sent[key], key, headers) for key in sent]:
                future.get()
        return sent

    def results(self, topic, sent, revision):
        """Return the record that each point led to."""

        def complete():
            found = {record.key: record for record in self.broker.read(topic)}
            return self._is_running() and found.keys() >= sent.keys() and found

        found = eventually(complete)
        records = [found[key] for key in sent]
        for record in records:
            headers = [header for header in record.headers if header[0] != "reason"]
            assert headers == [("trace", b"kept"), ("revision", b"%d" % revision)]
        return records

    def assert_mapped(self, sent, metric, revision):
        mapped = [json.loads(record.value) for record in self.results(self.output, sent, revision)]
        events = [b'{"type": "unlabeled", "x": %s}' % point for point in sent.values()]
        expected = metric.transform([decode_event(event).x for event in events])
        np.testing.assert_allclose(mapped, expected, rtol=0, atol=1e-12)

    def _is_running(self):
        assert self.process.poll() is None, self.log()
        return True


@pytest.fixture(params=["kafka_streams", "quix"])
def app(request, job):
    app = Processor(request.getfixturevalue(request.param), job)
    with app.process:
        yield app
        app.process.kill()
    print(app.log())


def points_of(file, *, good):
    cases = [case for case in vectors("points.jsonl") if case["file"] == file]
    return [case["point"].encode() for case in cases if (case["mapped"] is not None) == good]


def test_points_are_mapped_as_python_does_by_the_newest_good_revision(app, job):
    # Points that come before the metric, and before its topic, wait for it.
    rows = np.random.default_rng(0).normal(size=(50, 6)).tolist()
    named = [{f"f{j}": value for j, value in enumerate(row) if value > -1} for row in rows]
    early = app.send([json.dumps(point).encode() for point in rows + named])
    app.await_log("waiting for a metric")
    job.create(mixed_events(300))
    revision = job.run(publish=app.metrics, name=NAME)["revision"]
    app.assert_mapped(early, job.model.metric, revision)

    # A new revision is taken while it runs, and none of what follows displaces it.
    plain, other = (Metric.load(VECTORS / f"{n}.safetensors") for n in ("plain", "normalize"))
    app.publish(plain.to_bytes(), b"10")
    app.await_log("using revision 10")
    app.publish(other.to_bytes(), b"9")
    app.publish(other.to_bytes(), b"90", name="another")
    app.publish(other.to_bytes(), b"91", aborted=True)
    app.publish(other.to_bytes(), b"+92")
    app.publish(None, b"93")
    app.publish((VECTORS / "refused-flipped-bit.safetensors").read_bytes(), b"94")
    app.publish((VECTORS / "refused-newer-version.safetensors").read_bytes(), b"95")
    app.await_log("checksum does not match")
    app.await_log("format version 1000")

    # Bad points are set aside whole, and hold up nothing.
    bad = app.send([*points_of("plain.safetensors", good=False), b"\xff\xfe\xfd", b"[" * 5000])
    deleted = app.send([None])
    app.assert_mapped(app.send(points_of("plain.safetensors", good=True)), plain, 10)
    assert app.results(app.output, deleted, 10)[0].value is None
    rejected = app.results(app.rejected, bad, 10)
    assert [record.value for record in rejected] == list(bad.values())
    assert all(dict(record.headers)["reason"] for record in rejected)

    # The damaged revisions had higher numbers than this one.
    app.publish(other.to_bytes(), b"11")
    app.await_log("using revision 11")
    app.assert_mapped(app.send(points_of("normalize.safetensors", good=True)), other, 11)

    # Each point came out once, and a clean stop commits them all.
    app.process.terminate()
    app.process.wait(60)
    taken, *given = (len(app.broker.read(t)) for t in (app.input, app.output, app.rejected))
    assert taken == sum(given) == app.broker.committed(f"map-{app.output}")
