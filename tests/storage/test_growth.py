"""Formats can change without orphaning what was saved."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from streamdml import FormatError, OnlineITML
from streamdml.base.model.protocol import model_of
from streamdml.base.storage import Format, State
from streamdml.online.model import OnlineModel
from streamdml.stream.checkpoint import Checkpoint
from tests.helpers import trained

ROOT = Path(__file__).parents[2]


def renaming(old, new):
    return lambda state: State(state.values, {new: state.arrays[old]})


@pytest.mark.parametrize(("version", "name"), [(1, "a"), (2, "b"), (3, "b"), (4, "c")])
def test_each_older_version_is_taken_through_the_later_migrations(version, name):
    newest = Format("test", 4, "", migrations={1: renaming("a", "b"), 3: renaming("b", "c")})
    old, state = Format("test", version, ""), State({}, {name: np.ones(2)})
    with newest.unpack(old.pack(state)) as (values, arrays):
        assert (values["format_version"], list(arrays)) == (4, ["c"])
    assert list(newest.unpickled(old.pickled(state, {}))[0].arrays) == ["c"]


def test_the_model_in_a_checkpoint_is_migrated_by_its_own_format(monkeypatch):
    def with_more_events(state):
        return State(state.values | {"events": state.values["events"] + 1000}, state.arrays)

    kept = (ROOT / "tests" / "formats" / "checkpoint-1.safetensors").read_bytes()
    with monkeypatch.context() as patch:
        migrations = {**OnlineModel.traits.format.migrations, 1: with_more_events}
        newer = OnlineModel.traits.format._replace(version=99, migrations=migrations)
        patch.setattr(OnlineModel, "traits", OnlineModel.traits._replace(format=newer))
        checkpoint = Checkpoint.from_bytes(kept, "")
        assert checkpoint.model.metric.events == 1060
        assert Checkpoint.from_bytes(checkpoint.to_bytes(), "").model.metric.events == 1060
        data = Checkpoint(model_of(trained(OnlineITML))).to_bytes()
    with pytest.raises(FormatError, match=r"version 99.*upgrade"):
        Checkpoint.from_bytes(data, "")


PROGRAM = """
import base64, json, sys
from pathlib import Path

import streamdml
from streamdml.compiled.layout import Scalar
from streamdml.kafka.group.records import Entry
from streamdml.base.model.protocol import blank_like, model_of
from streamdml.stream.checkpoint import Checkpoint

print(hasattr(Scalar, "ADDED"))
for path in sorted(Path(sys.argv[1]).iterdir()):
    if (name := path.name.split("-")[0]) in streamdml.__all__:
        learner = getattr(streamdml, name).load(path)
        for row in range(20):
            point = [(row * column) % 7 for column in range(len(learner.metric.center))]
            if learner.metric.sparse:
                point = dict(zip(learner.metric.feature_names, point))
            learner.learn_one(point, row % 3)
            if name == "AutoMetric":
                learner.learn_pair(point, point[::-1], row % 2 == 0)
        model_of(learner).close()
        print(path.name, learner.metric.components.tobytes().hex())
    elif path.name.startswith("state-topic"):
        lines = map(json.loads, path.read_text().splitlines())
        records = {key.split("/")[0]: base64.b64decode(value) for key, *_, value in lines}
        merged = blank_like(Checkpoint.from_bytes(records["checkpoint"], "").model)
        summary = Entry.from_bytes(records["entry"], "").model_summary
        merged.merger().adopt_features(summary.features)
        merged.merger().merge([summary])
        print(path.name, merged.metric.components.tobytes().hex())
"""


def learned_from_the_kept_files(folder):
    environment = os.environ | {"NUMBA_DISABLE_JIT": "1"}
    command = [sys.executable, "-c", PROGRAM, ROOT / "tests" / "formats"]
    return subprocess.check_output(command, cwd=folder, env=environment, text=True).splitlines()


@pytest.mark.slow
def test_a_member_added_to_every_enum_changes_nothing_that_was_saved(tmp_path):
    shutil.copytree(
        ROOT / "streamdml", tmp_path / "streamdml", ignore=shutil.ignore_patterns("__pycache__")
    )
    enums = 0
    for path in (tmp_path / "streamdml").rglob("*.py"):

        def longer(enum):
            values = re.findall(r"^    (\w+) = (\d+)", enum[0], re.MULTILINE)
            last = int(values[-1][1])
            return f"{enum[0]}    ADDED = {last + 1}\n"

        members = r"\(IntEnum\):\n(?s:.*?)(?:    \w+ = \d+.*\n)+"
        text, count = re.subn(members, longer, path.read_text("utf-8"))
        path.write_text(text, "utf-8")
        enums += count
    before, after = map(learned_from_the_kept_files, (ROOT, tmp_path))
    assert enums >= 9
    assert (before[0], after[0]) == ("False", "True")
    assert after[1:] == before[1:] and len(after) > 11
