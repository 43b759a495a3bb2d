"""Formats can change without orphaning what was saved."""

from pathlib import Path

import numpy as np
import pytest

from streamdml import FormatError, OnlineITML
from streamdml.base.storage import Format, State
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
        migrations = {**OnlineITML.traits.format.migrations, 1: with_more_events}
        newer = OnlineITML.traits.format._replace(version=99, migrations=migrations)
        patch.setattr(OnlineITML, "traits", OnlineITML.traits._replace(format=newer))
        checkpoint = Checkpoint.from_bytes(kept, "")
        assert checkpoint.model.metric.events == 1060
        assert Checkpoint.from_bytes(checkpoint.to_bytes(), "").model.metric.events == 1060
        data = Checkpoint(trained(OnlineITML)).to_bytes()
    with pytest.raises(FormatError, match=r"version 99.*upgrade"):
        Checkpoint.from_bytes(data, "")
