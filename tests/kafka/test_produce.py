"""Writing events, from Python and from files."""

import json
import subprocess
import sys

import numpy as np
import pytest

from streamdml import InputError, Metric, SparseMetric
from streamdml.kafka import produce
from tests.helpers import as_csv, blobs, mixed_events, taught, topics
from tests.kafka.runs import finished

LABELED = {"type": "labeled", "x": [1.0], "y": 1}


def streamdml(*arguments):
    command = [sys.executable, "-m", "streamdml", *arguments, "--json"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    return json.loads(result.stdout), result.stderr


def test_a_table_gives_the_same_result_through_a_topic_as_from_its_file(job):
    table, metrics = job.folder / "data.csv", [job.folder / "direct", job.folder / "through"]
    rows = (as_csv(*blobs(500)) + "1,,3,4,5,6,c1\n1,oops,3,4,5,6,c1\n").splitlines(keepends=True)
    colours = ["colour,", *["red,", "green,", ","] * 200]
    table.write_text("".join(map(str.__add__, colours, rows)))
    sent, notes = streamdml("produce", table, "--brokers", job.broker.address, "--topic", job.topic)
    assert (sent["events"], sent["rejected"]) == (501, 1)
    assert "line 503" in notes
    direct, _ = streamdml("learn", table, "--learner", "nca", "--out", metrics[0])
    through, _ = finished(job.start("--learner", "nca", "--until-idle", 0, "--out", metrics[1]))
    assert through == direct | {"rejected": 0}
    assert metrics[0].read_bytes() == metrics[1].read_bytes()
    assert Metric.load(metrics[1]).categories == {"colour": ["green", "red"]}


def test_sparse_rows_go_through_a_topic_to_a_published_metric(job, team):
    file, (points, labels) = job.folder / "texts.libsvm", topics(200)
    lines = (sorted((int(name[1:]) + 1, value) for name, value in x.items()) for x in points)
    cells = (" ".join(f"{name}:{value}" for name, value in line) for line in lines)
    file.write_text("".join(map("{} {}\n".format, labels, cells)))
    streamdml("produce", file, "--sparse", "--brokers", job.broker.address, "--topic", job.topic)
    records = job.broker.read(job.topic)
    assert job.run(SparseMetric(seed=0), publish=job.published)["events"] == 200
    assert len(json.loads(records[0].value)["x"]) == len(points[0])
    published = Metric.from_bytes(job.broker.read(job.published)[-1].value)
    assert published == taught([record.value for record in records], SparseMetric(seed=0))
    with pytest.raises(InputError, match=r"SparseMetric.*cannot learn in a group"):
        team.run(SparseMetric())


@pytest.mark.parametrize("codec", ["gzip", "lz4", "snappy", "zstd"])
def test_compression(job, codec):
    events = mixed_events(300)
    to = {"brokers": job.broker.address, "topic": job.topic}
    assert produce(map(json.loads, events), compression=codec, **to) == 300
    stored = sum(path.stat().st_size for path in job.broker.folder.glob(f"*/{job.topic}-0/*.log"))
    assert 0 < stored < 0.7 * sum(map(len, events))
    job.run()
    assert job.model.metric == taught(events)


@pytest.mark.parametrize(
    ("event", "message"),
    [
        ({"type": "pair", "a": [1]}, "missing required field `b`"),
        (LABELED | {"x": np.array([np.inf])}, "infinite"),
        (LABELED | {"x": object()}, "JSON"),
        (LABELED | {"x": np.ones(300_000, np.float32)}, "max.message.bytes"),
        ("text", "JSON object"),
    ],
)
def test_a_malformed_event_is_refused_with_those_before_it_delivered(job, event, message):
    with pytest.raises(InputError, match=f"event 2: .*{message}"):
        produce([LABELED, LABELED, event, LABELED], brokers=job.broker.address, topic=job.topic)
    assert len(job.broker.read(job.topic)) == 2


def test_the_parts_of_a_group_share_a_partition(job):
    job.create(partitions=4)
    parts = ({"type": "chunklet", "points": [[n]], "group": n % 10} for n in range(100))
    produce(parts, brokers=job.broker.address, topic=job.topic)
    places = {(json.loads(r.value)["group"], r.partition) for r in job.broker.read(job.topic)}
    assert len(places) == 10
    assert len({partition for _, partition in places}) > 1
