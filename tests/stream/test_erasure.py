"""What was forgotten leaves every file of a state folder, and all else stays."""

import json
import os

import pytest
from typer.testing import CliRunner

from streamdml import OnlineNCA, SparseMetric
from streamdml.cli import app
from streamdml.kafka import History
from streamdml.kafka.internals import BareRecord
from streamdml.search import HybridRanker
from streamdml.stream import dead_letters
from streamdml.stream.checkpoint import Checkpoint
from streamdml.stream.codec import encode_event
from streamdml.stream.folder import StateFolder, resume
from streamdml.stream.history import keep_revision
from streamdml.stream.polled import Polled
from streamdml.stream.store import FolderStore
from tests.helpers import holders

ROWS = [{"type": "labeled", "x": [n, n % 7], "y": n % 2, "id": f"row-{n}."} for n in range(50)]
FORGET = {"type": "forget", "id": "row-33."}


def record(event, partition=0, timestamp=0):
    value = event if isinstance(event, bytes) else encode_event(event)
    return BareRecord("t", partition, 0, None, value, timestamp)


def apply(checkpoint, *events):
    records = [each if isinstance(each, BareRecord) else record(each) for each in events]
    checkpoint.engine(pytest.fail).run(Polled(records))


def test_learn_leaves_it_in_no_checkpoint_and_keeps_two(tmp_path):
    for name, events in (("a", ROWS), ("b", [FORGET])):
        (tmp_path / name).write_bytes(b"\n".join(map(encode_event, events)))
        command = f"learn {tmp_path / name} --learner nca --state {tmp_path / 'state'}"
        CliRunner().invoke(app, command, catch_exceptions=False)
        if name == "a":
            (tmp_path / "state" / "checkpoint-000000000.damaged").write_text("row-33.")
    assert holders(tmp_path / "state", "row-33.") == []
    assert len(holders(tmp_path / "state", "row-34.")) == 2


@pytest.mark.parametrize("fails", ["unlink", "replace"])
def test_a_crash_puts_the_erasure_off_only_until_the_next_start(tmp_path, monkeypatch, fails):
    def crash(*arguments, **options):
        calls.append(arguments)
        if len(calls) > (fails == "replace"):
            raise KeyboardInterrupt
        return real(*arguments, **options)

    with StateFolder(tmp_path) as folder:
        apply(run := resume(folder, OnlineNCA(seed=0)), *ROWS)
        folder.save(run)
        dead_letters.append(
            tmp_path / dead_letters.DEFAULT_FILE, dead_letters.new_dead_letter(record(ROWS[33]), "")
        )
        apply(run, FORGET)
        calls, real = [], getattr(os, fails)
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(os, fails, crash)
            folder.save(run)
    assert holders(tmp_path, "row-33.")
    with StateFolder(tmp_path) as folder:
        assert resume(folder, OnlineNCA(seed=0)).counts.forgotten == 1
    assert holders(tmp_path, "row-33.") == []


@pytest.mark.parametrize("name", ["ann@example.org", 'Ann "Z" Müller', 4711, ("shop", 4711)])
def test_dead_letters_lose_that_users_records_and_no_others(tmp_path, monkeypatch, name):
    monkeypatch.setattr(dead_letters, "LARGEST_FILE", 400)
    own = json.dumps({"type": "impression", "user": name})
    values = [own, own[:-1], json.dumps(json.loads(own), ensure_ascii=False), b"\0\0\0\0\1\x1e\xff"]
    others = ['{"user": "joann@example.org", "x": [47110, 0.4711]}', "not JSON"]
    for value in values + others:
        data = value.encode() if isinstance(value, str) else value
        letter = dead_letters.new_dead_letter(
            record(data), f"user {name!r} is odd" * (value in values)
        )
        dead_letters.append(tmp_path / dead_letters.DEFAULT_FILE, letter + b"\n")
    with StateFolder(tmp_path) as folder:
        apply(run := Checkpoint(HybridRanker()), {"type": "forget", "user": name})
        folder.save(run)
    files = list(tmp_path.glob("dead-letters*"))
    kept = [json.loads(line) for file in files for line in file.read_bytes().splitlines()]
    assert len(files) > 2 and len(kept) == 6  # No full file took the place of another.
    assert sorted(each["value"] for each in kept if not each.get("erased")) == sorted(others)
    said = json.dumps([each for each in kept if each.get("erased")])
    assert not any(part in said for part in ("ann@", "Ann", "4711")) and "is odd" in said


def test_kept_revisions_and_a_pin_lose_the_rows_own_words(tmp_path):
    def row(id, word):
        return {"type": "labeled", "x": {"card": 1, word: 1}, "y": word[0], "id": id}

    with StateFolder(tmp_path) as folder:
        run = Checkpoint(SparseMetric(seed=0))
        apply(run, *(row(n, word) for n, word in enumerate(["late", "lost", "4111-1111"] * 3)))
        before = run.model.metric
        keep_revision(FolderStore(tmp_path), 1, before.to_bytes(), {}, None)
        History(tmp_path).pin(1)
        assert len(holders(tmp_path, "4111-1111")) == 2
        apply(run, *({"type": "forget", "id": n} for n in (2, 5, 8)))
        folder.save(run)
    assert holders(tmp_path, "4111-1111") == [] and History(tmp_path).pinned == 1
    after, points = History(tmp_path).metric(1), ({"card": 1, "late": 1}, {"lost": 2})
    assert after.distance(*points) == before.distance(*points)


def test_a_request_covers_the_earlier_records_of_other_partitions_through_a_restart():
    def page(user, partition, timestamp):
        event = {"type": "impression", "results": [1, 2], "clicked": [0], "user": user}
        return record(event, partition, timestamp)

    run = Checkpoint(HybridRanker())
    apply(run, *(record({"type": "forget", "user": user}, 0, 1000) for user in "abc"))
    run = Checkpoint.from_bytes(run.to_bytes(), "")
    apply(run, page("a", 1, 999), page("a", 2, 1000))
    assert (run.model.counts["users"], run.counts.events) == (0, 5)
    apply(run, page("b", 1, 1001), page("c", 0, 1000))  # They came back.
    assert run.model.counts["users"] == 2
    run.erasures.pending.clear()
    late = dead_letters.new_dead_letter(page("a", 1, 999), "")
    assert b"erased" in dead_letters.redacted(late, run.erasures, 999)
    assert dead_letters.redacted(late, run.erasures, 1001) == late
    run.erasures.settle(3600)
    assert len(run.erasures.requests) == 3
    run.erasures.settle(3602)
    assert not run.erasures.requests


def test_it_covers_a_labelled_row_too():
    run = Checkpoint(OnlineNCA(seed=0))
    apply(run, record(FORGET, 0, 1000), *(record(each, 1, 999) for each in ROWS))
    assert b"row-33." not in run.to_bytes() and b"row-34." in run.to_bytes()
