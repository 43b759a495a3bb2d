"""What the service acknowledged is kept, whoever opens its folder. What it forgot is not."""

import json
import shutil
from pathlib import Path

import pytest
from typer.testing import CliRunner

from streamdml import InputError
from streamdml.cli import app
from streamdml.search import HybridRanker
from streamdml.stream.folder import StateFolder
from tests.helpers import holders
from tests.kafka.broker import eventually
from tests.service.running import Served

pytestmark = pytest.mark.slow

ITEMS = [{"type": "item", "id": n, "x": [n, 1]} for n in range(50)]


def page(user):
    return {"type": "impression", "results": [1, 2], "user": user}


def learn(tmp_path, *flags):
    (tmp_path / "more").write_text(json.dumps(ITEMS[0] | {"id": "new"}))
    command = ["learn", tmp_path / "more", "--learner=hybrid", *flags]
    CliRunner().invoke(app, list(map(str, command)), catch_exceptions=False)


def test_a_crashed_services_events_reach_learn_a_backup_and_its_own_restart(tmp_path):
    state, flags = tmp_path / "state", ["--map=event"]
    with Served(state, *flags) as served:
        assert served.ask("/events", [{"event": each} for each in ITEMS])[0] == 200
        shutil.copytree(state, tmp_path / "backup")
    assert len(StateFolder(tmp_path / "backup").load().model.item_store) == 50
    learn(tmp_path, "--state", state, "--save", tmp_path / "ranker")
    assert HybridRanker.load(tmp_path / "ranker").counts["items"] == 51
    with Served(state, *flags) as served:
        assert served.counter("events") == 51


def test_the_folder_of_a_crashed_release_opens(tmp_path):
    """Its checkpoint has 50 items, and its log 3 more and an impression."""
    shutil.copytree(Path(__file__).parents[1] / "formats" / "service-1", tmp_path / "state")
    learn(tmp_path, "--state", tmp_path / "state", "--set=max_waiting=10000")
    counts = StateFolder(tmp_path / "state").load().model.counts
    assert (counts["items"], counts["users"], counts["waiting_impressions"]) == (54, 1, 1)


def test_a_forgotten_user_leaves_the_folder_at_a_checkpoint_after_a_crash_and_at_the_end(tmp_path):
    def forget(served, user):
        served.ask("/events", [page(user), page(user) | {"results": 7}, page("stays")])
        assert served.ask("/events", {"type": "forget", "user": user})[0] == 200

    with Served(tmp_path) as served:
        forget(served, "ann@example.org")
    assert holders(tmp_path, "ann@")
    with Served(tmp_path) as served:
        assert holders(tmp_path, "ann@") == []
        forget(served, "bob@example.org")
        served.stop()
    assert holders(tmp_path, "bob@") == []
    with Served(tmp_path, "--checkpoint-every=0.1") as served:
        forget(served, "cat@example.org")
        eventually(lambda: not holders(tmp_path, "cat@"))
    assert StateFolder(tmp_path).load().model.counts["users"] == 1


def test_out_alone_is_refused_for_a_hybrid_ranker(tmp_path):
    with pytest.raises(InputError, match="give --save"):
        learn(tmp_path, "--out", tmp_path / "out")
    assert not (tmp_path / "out").exists()
