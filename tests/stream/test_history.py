"""Kept revisions and requests, without a broker. tests/kafka/test_history.py has one."""

import json
import shutil
from pathlib import Path

import pytest
from typer.testing import CliRunner

from streamdml import InputError, Metric, OnlineITML, StreamError
from streamdml.cli import app
from streamdml.kafka import History
from streamdml.stream.checkpoint import Checkpoint
from streamdml.stream.history import keep_revision, read_requests
from streamdml.stream.revisions import RevisionSelector
from streamdml.stream.store import FolderStore
from tests.helpers import accuracy, blobs, dicts, trained

SUMMARY = {"learner": "OnlineNCA", "events": 9, "accuracy": 0.75, "baseline_accuracy": 0.5}


def keep(folder, *revisions):
    (folder / "lock").touch()
    history = History(folder)
    for revision in revisions:
        keep_revision(FolderStore(folder), revision, Metric([[revision]]).to_bytes(), SUMMARY, None)
    return history


def streamdml(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stdout


def test_old_revisions_are_thinned_and_a_pin_outlives_that(tmp_path):
    keep(tmp_path, 1, 2, 3).pin(3)
    kept = [entry.revision for entry in keep(tmp_path, *range(4, 301)).entries()]
    assert kept[-16:] == list(range(285, 301))
    assert kept[:4] == [64, 96, 128, 160]
    assert len(kept) < 34
    revisions = RevisionSelector(FolderStore(tmp_path), Checkpoint(OnlineITML()))
    assert revisions.review()
    assert revisions.metric() == Metric([[3]])


def test_the_commands(tmp_path):
    with pytest.raises(InputError, match="no state folder"):
        streamdml("history", tmp_path)
    keep(tmp_path)
    assert "No revision" in streamdml("history", tmp_path)
    history = keep(tmp_path, 1, 2)
    streamdml("pin", tmp_path, 1)
    assert streamdml("history", tmp_path).split("\n")[3].split()[-3:] == [
        "OnlineNCA",
        "75.0%",
        "50.0%",
    ]
    listed = json.loads(streamdml("history", tmp_path, "--json"))
    assert (listed["pinned"], listed["revisions"][1]["scores"]) == (1, SUMMARY)
    streamdml("unpin", tmp_path)
    assert history.pinned is None
    history.pin(1)
    streamdml("rollback", tmp_path, 2)
    assert (history.pinned, read_requests(FolderStore(tmp_path))[1].revision) == (None, 2)
    streamdml("history", tmp_path, "--revision", 2, "--out", tmp_path / "metric")
    assert Metric.load(tmp_path / "metric") == Metric([[2]])
    with pytest.raises(InputError, match="revision 7 is not kept; these are: 1, 2"):
        streamdml("pin", tmp_path, 7)
    with pytest.raises(InputError, match="no state folder"):
        streamdml("history", tmp_path / "absent")


@pytest.mark.parametrize("rank", [None, 3])
def test_a_learner_goes_back_to_an_earlier_metric_and_learns_on(learner, rank):
    model, (X, y) = trained(learner, rows=600, n_components=rank), blobs(1200, seed=1)
    earlier, points = model.metric, dicts(X)
    model.learn_many([x | {"a": x["f0"]} for x in points[:600]], X[:600, 0] > 0)
    model.roll_back_to(earlier)
    a, b = points[:2]
    assert model.metric.distance(a | {"a": 5}, b) == pytest.approx(earlier.distance(a, b))
    found = model.kneighbors(a, 1000)
    assert found.distances[found.ids.index(601)] == pytest.approx(earlier.distance(a, b))
    model.learn_many(dicts(blobs(1000)[0]), blobs(1000)[1])
    assert accuracy(model, points, y) > 0.9


def test_a_rollback_that_does_not_fit_is_reported_once_and_changes_nothing(tmp_path, caplog):
    keep(tmp_path, 1).roll_back(1)
    revisions = RevisionSelector(FolderStore(tmp_path), Checkpoint(model := trained(OnlineITML)))
    before = model.metric
    assert (revisions.review(), revisions.review()) == (True, False)
    assert revisions.metric() == before
    assert "cannot roll back to revision 1" in caplog.text


def test_a_damaged_pin_is_never_taken_for_none(tmp_path):
    keep(tmp_path, 1).pin(1)
    (tmp_path / "history" / "pinned.safetensors").write_bytes(b"")
    with pytest.raises(StreamError, match="pin again"):
        RevisionSelector(FolderStore(tmp_path), Checkpoint(OnlineITML())).review()


def test_other_damaged_files_are_reported_and_passed_over(tmp_path, caplog):
    keep(tmp_path, 1, 2).roll_back(1)
    for name in ("revision-000000001", "rollback"):
        (tmp_path / "history" / f"{name}.safetensors").write_bytes(b"")
    with pytest.warns(UserWarning, match="left out"):
        assert [entry.revision for entry in History(tmp_path).entries()] == [2]
    assert not RevisionSelector(FolderStore(tmp_path), Checkpoint(OnlineITML())).review()
    assert "ask for it again" in caplog.text


def test_revision_format_1_opens(tmp_path):
    """It was made by `keep(folder, 1)`."""
    (tmp_path / "history").mkdir()
    shutil.copy(
        Path(__file__).parents[1] / "formats" / "revision-1.safetensors",
        tmp_path / "history" / "revision-000000001.safetensors",
    )
    ((revision, time, scores, restores),) = History(tmp_path).entries()
    assert (revision, time.year, scores, restores) == (1, 2026, SUMMARY, None)
    assert History(tmp_path).metric(1) == Metric([[1]])
