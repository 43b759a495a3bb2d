"""State folders, and resuming a file."""

import json
import os
import shutil
from pathlib import Path

import pytest
from typer.testing import CliRunner

from streamdml import AutoMetric, FormatError, InputError, OnlineITML, StreamError
from streamdml.base.model.counts import Counts
from streamdml.base.storage import Format, State
from streamdml.cli import app
from streamdml.stream.checkpoint import Checkpoint
from streamdml.stream.folder import StateFolder
from tests.helpers import as_csv, blobs, mixed_events, taught

EVENTS = mixed_events(210)
TABLE = as_csv(*blobs(150)).splitlines(keepends=True)


@pytest.fixture
def learn(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(name, lines, *flags, state="state"):
        content = b"\n".join(lines) if isinstance(lines[0], bytes) else "".join(lines).encode()
        Path(name).write_bytes(content)
        command = ["learn", name, "--state", state, "--out", "metric", "--json", *flags]
        result = CliRunner().invoke(app, command, catch_exceptions=False)
        return json.loads(result.stdout), Path("metric").read_bytes()

    return run


def save(folder, *counts):
    with StateFolder(folder) as store:
        for events in counts:
            store.save(Checkpoint(OnlineITML(), Counts(events)))
    return sorted(folder.glob("checkpoint-*"))


def test_a_table_that_grows_or_moves_is_learned_once(learn):
    whole = learn("whole.csv", TABLE, "--label", "kind", state="unbroken")
    learn("data.csv", TABLE[:40], "--label", "kind")
    learn("data.csv", TABLE[:90], "--label", "kind", "--checkpoint-every", "0")
    assert learn("moved.csv", TABLE, "--label", "kind") == whole
    assert learn("moved.csv", TABLE, "--label", "kind") == whole


def test_a_crash_resumes_from_the_last_checkpoint(learn, monkeypatch):
    def failing(self, checkpoint):
        if checkpoint.counts.events == 77:
            raise MemoryError
        real(self, checkpoint)

    real = StateFolder.save
    with monkeypatch.context() as patch, pytest.raises(MemoryError):
        patch.setattr(StateFolder, "save", failing)
        learn("events", EVENTS, "--checkpoint-every", "0")
    assert StateFolder("state").load().counts.events == 76
    summary, metric = learn("events", EVENTS)
    assert (summary["events"], metric) == (210, taught(EVENTS, AutoMetric(seed=0)).to_bytes())


def test_files_follow_one_another_and_none_is_learned_twice(learn):
    learn("monday", EVENTS[:100])
    learn("tuesday", EVENTS[100:])
    summary, metric = learn("monday", EVENTS[:100])
    assert (summary["events"], metric) == (210, taught(EVENTS, AutoMetric(seed=0)).to_bytes())


@pytest.mark.parametrize(
    ("lines", "flags", "message"),
    [
        (TABLE[:20], [], "no longer starts with the 39 records"),
        ([TABLE[0], *TABLE[2:]], [], "no longer starts with"),
        ([*TABLE[:9], *TABLE[10:]], [], "no longer starts with"),
        (TABLE, ["--drop", "f0"], "same --label and --drop"),
        (TABLE, ["--learner", "rca"], "AutoMetric, not OnlineRCA"),
        (TABLE, ["--seed", "4"], "seed=0, not 4"),
    ],
)
def test_what_does_not_fit_the_state_is_refused(learn, lines, flags, message):
    before = learn("data.csv", TABLE[:40], "--label", "kind")
    with pytest.raises(InputError, match=message):
        learn("data.csv", lines, "--label", "kind", *flags)
    assert learn("data.csv", TABLE[:40], "--label", "kind") == before


@pytest.mark.parametrize(
    "damage", [lambda data: b"", lambda data: data[:-1] + bytes([data[-1] ^ 1])]
)
def test_the_last_good_checkpoint_survives_a_damaged_one(tmp_path, damage):
    for events in (3, 4):
        newest = save(tmp_path, *([1, 2] if events == 3 else []), events)[-1]
        newest.write_bytes(damage(newest.read_bytes()))
        with StateFolder(tmp_path) as folder:
            assert folder.load().counts.events == 2


def test_a_state_that_is_all_damaged_is_never_taken_for_a_new_one(tmp_path):
    for path in save(tmp_path, 1, 2):
        path.write_bytes(b"")
    for _ in range(2):
        with pytest.raises(FormatError, match="every checkpoint"):
            StateFolder(tmp_path).load()


def test_a_newer_format_is_not_taken_for_damage(tmp_path):
    save(tmp_path, 1, 2)[-1].write_bytes(Format("checkpoint", 99, "").pack(State({}, {})))
    with pytest.raises(FormatError, match="upgrade"):
        StateFolder(tmp_path).load()


def test_a_failed_write_keeps_both_checkpoints(tmp_path, monkeypatch):
    def disk_is_full(descriptor):
        raise OSError(28, "No space left on device")

    before = save(tmp_path, 1, 2, 3)
    monkeypatch.setattr(os, "fsync", disk_is_full)
    with pytest.raises(OSError, match="No space"):
        save(tmp_path, 4)
    assert sorted(tmp_path.glob("*checkpoint*")) == before
    assert len(before) == 2


def test_a_folder_has_one_user_at_a_time(tmp_path):
    with StateFolder(tmp_path), pytest.raises(StreamError, match="locked"):
        save(tmp_path, 1)
    assert len(save(tmp_path, 1)) == 1


def test_checkpoint_format_1_opens(tmp_path):
    """It holds `trained(OnlineITML, rows=60, window_size=40)`, with made-up counts and places."""
    kept = Path(__file__).parents[1] / "formats" / "checkpoint-1.safetensors"
    shutil.copy(kept, tmp_path)
    saved = StateFolder(tmp_path).load()
    assert saved.counts == Counts(60, 2, 3, 60, 41, 39)
    assert (saved.revision, saved.owner) == (7, "0123456789abcdef")
    assert (saved.topics["pairs"].id, saved.topics["pairs"].offsets) == ("an-id", [40, 25])
    assert (saved.files[0].path, saved.files[0].records) == ("data.csv", 9)
    assert saved.model.metric == OnlineITML.load(kept.with_stem("OnlineITML-1")).metric
