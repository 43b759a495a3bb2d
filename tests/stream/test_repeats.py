"""Events that come twice, and tombstones."""

import json
from pathlib import Path

import pytest
from typer.testing import CliRunner

from streamdml import OnlineNCA
from streamdml.cli import app
from streamdml.kafka.internals import BareRecord
from streamdml.search import HybridRanker
from streamdml.stream.checkpoint import Checkpoint
from streamdml.stream.codec import encode_event
from streamdml.stream.polled import Polled
from streamdml.stream.recent import failure
from tests.helpers import blobs

X, Y = blobs(200)
ROWS = [{"type": "labeled", "x": X[n], "y": Y[n].item(), "id": n} for n in range(200)]


def run(checkpoint, values, key=None, dedupe=False):
    values = (value and encode_event(value) for value in values)
    engine = checkpoint.engine(lambda *_: None, dedupe)
    engine.run(Polled([BareRecord("t", 0, 0, key, value, 0) for value in values]))
    return engine


def test_the_very_same_event_counts_once(tmp_path):
    def learn(events):
        (tmp_path / "log").write_bytes(b"\n".join(map(encode_event, events)))
        command = f"learn {tmp_path / 'log'} --learner nca --json"
        return json.loads(CliRunner().invoke(app, command, catch_exceptions=False).stdout)

    assert learn([row for row in ROWS for _ in range(2)]) == learn(ROWS) | {"repeated": 200}


def test_another_event_under_the_same_id_counts_also_after_a_restart():
    run(saved := Checkpoint(OnlineNCA()), ROWS)
    saved = Checkpoint.from_bytes(saved.to_bytes(), "")
    run(saved, [ROWS[0], ROWS[0] | {"y": "other"}, ROWS[0], ROWS[0]])
    assert (saved.counts.events, saved.counts.repeated) == (202, 2)


@pytest.mark.parametrize("version", [1, 2])
def test_a_checkpoint_keeps_its_ids(version):
    """Each has learned rows with the ids 0 to 4."""
    kept = Path(__file__).parents[1] / "formats" / f"checkpoint-ids-{version}.safetensors"
    saved = Checkpoint.from_bytes(kept.read_bytes(), "")
    run(saved, [{"type": "labeled", "x": [9, 9], "y": 0, "id": id} for id in (4, 5)], dedupe=True)
    assert (saved.counts.events, saved.counts.repeated) == (6, 1)


def test_a_run_of_tombstones_does_not_fail_a_learner():
    run(saved := Checkpoint(OnlineNCA()), ROWS)
    assert failure([run(saved, [None] * 300, b'{"id": 1}').rejections]) is None
    assert (saved.counts.events, saved.counts.rejected, saved.counts.skipped) == (200, 0, 300)


@pytest.mark.parametrize("id", [1, "1", "sku"])
@pytest.mark.parametrize(
    "key",
    [
        str,
        json.dumps,
        lambda id: json.dumps({"id": id}),
        lambda id: json.dumps({"product_id": int(id) if id == "1" else id}),
        lambda id: json.dumps({"schema": {"type": "struct"}, "payload": {"id": id}}),
    ],
)
def test_a_tombstone_deletes_the_item_that_its_key_names(id, key):
    saved = Checkpoint(HybridRanker())
    run(saved, [{"type": "item", "id": each, "x": [1, 2]} for each in (id, "other")])
    run(saved, [None], key(id).encode())
    assert list(saved.model.item_store) == ["other"]
    run(saved, [None], b'{"shop": 1, "sku": "other"}')
    assert (list(saved.model.item_store), saved.counts.rejected) == (["other"], 1)
