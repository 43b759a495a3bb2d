import datetime
import json
import os
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given
from hypothesis import strategies as st

from streamdml import FormatError, InputError, Metric, OnlineITML, OnlineNCA
from streamdml.base.storage import Format, Rows, State
from streamdml.online.format import FORMAT
from tests.helpers import (
    LEARNERS,
    blobs,
    dicts,
    predictions,
    state_of,
    trained,
    wide_pairs,
)

FORMATS = Path(__file__).parents[1] / "formats"
METRIC = Metric([[1, 2], [3, 4]], [5, 6], ["a", "b"])


def test_every_cut_is_refused():
    data = METRIC.to_bytes()
    for length in range(len(data)):
        with pytest.raises(FormatError, match="cut off"):
            Metric.from_bytes(data[:length])


def test_every_altered_byte_is_refused():
    data = METRIC.to_bytes()
    for place in range(len(data)):
        for bit in (1, 32, 128):
            altered = bytearray(data)
            altered[place] ^= bit
            with pytest.raises(FormatError):
                Metric.from_bytes(altered)


@pytest.mark.parametrize(
    ("kind", "version", "message"),
    [
        ("mahalanobis", 4, "version 4.*upgrade"),
        ("kernel", 1, "'kernel'"),
        ("mahalanobis", 1, "not a valid"),
    ],
)
def test_other_formats_are_refused(kind, version, message):
    with pytest.raises(FormatError, match=message):
        Metric.from_bytes(Format(kind, version, "").pack(State({}, {})))


def test_a_file_opens_only_as_what_it_is(tmp_path):
    trained(OnlineITML).save(tmp_path / "learner")
    METRIC.save(tmp_path / "metric")
    with pytest.raises(FormatError, match="holds a saved 'OnlineITML'"):
        OnlineNCA.load(tmp_path / "learner")
    with pytest.raises(FormatError, match="not a metric file"):
        Metric.load(tmp_path / "learner")
    with pytest.raises(FormatError, match="not a saved learner"):
        OnlineITML.load(tmp_path / "metric")


def test_arrays_of_the_wrong_shape_never_reach_compiled_code(learner, tmp_path):
    state = state_of(trained(learner))
    for name, array in state.arrays.items():
        wrong = State(state.values, state.arrays | {name: np.zeros((*array.shape[:-1], 999))})
        if wrong.arrays[name].size:
            (tmp_path / "wrong").write_bytes(FORMAT.pack(wrong))
            with pytest.raises(FormatError):
                learner.load(tmp_path / "wrong")


def test_a_failed_save_keeps_the_old_file(tmp_path, monkeypatch):
    def disk_is_full(descriptor):
        raise OSError(28, "No space left on device")

    path = tmp_path / "metric"
    METRIC.save(path)
    with pytest.raises(InputError, match="cannot save"):
        Metric([[1]], None, [datetime.date.min]).save(path)
    monkeypatch.setattr(os, "fsync", disk_is_full)
    with pytest.raises(OSError, match="No space"):
        Metric([[1]]).save(path)
    assert Metric.load(path) == METRIC
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions and links")
def test_saving_keeps_links_and_permissions(tmp_path):
    path, link = tmp_path / "metric", tmp_path / "latest"
    path.touch(mode=0o600)
    link.symlink_to(path)
    METRIC.save(link)
    assert Metric.load(path) == METRIC
    assert path.stat().st_mode & 0o777 == 0o600


@given(cut=st.integers(0, 150), rank=st.none() | st.integers(1, 7), seed=st.none() | st.just(1))
@pytest.mark.parametrize("kind", LEARNERS)
def test_a_loaded_learner_carries_on_exactly(tmp_path_factory, kind, cut, rank, seed):
    X, y = blobs(200)
    points, path = dicts(X), tmp_path_factory.getbasetemp() / "learner"
    model = kind(window_size=70, n_components=rank, seed=seed)
    predictions(model, points[:cut], y[:cut])
    model.save(path)
    loaded = type(model).load(path)
    assert predictions(loaded, points[cut:], y[cut:]) == predictions(model, points[cut:], y[cut:])
    assert loaded.metric.to_bytes() == model.metric.to_bytes()


def test_names_labels_and_ids_keep_their_types(learner, tmp_path):
    keys = ["1", 2, 2.5, False, ("a", (1, True))]
    model = learner(init=Metric(np.eye(5), None, keys))
    for place, key in enumerate(keys):
        model.learn_one(dict.fromkeys(keys, place), key, id=key)
    model.save(tmp_path / "learner")
    loaded = learner.load(tmp_path / "learner")
    found = loaded.kneighbors(dict.fromkeys(keys, -1))
    assert repr(found.ids) == repr(found.labels) == repr(loaded.metric.feature_names) == repr(keys)
    assert loaded.init == model.init


def test_metric_format_1_opens():
    metric = Metric.load(FORMATS / "metric-1.safetensors")
    assert metric.feature_names == ["rooms", ("area", 2)]
    assert metric.transform([3, 150]).tolist() == [3, 4]
    assert (metric.learner, metric.events, metric.feature_scales.tolist()) == (
        "OnlineNCA",
        7,
        [1, 25],
    )


@pytest.mark.parametrize("version", [1, 2])
def test_each_learner_format_opens(learner, version):
    """Each was made by `trained(learner, rows=60, window_size=40)`."""
    model = learner.load(FORMATS / f"{learner.__name__}-{version}.safetensors")
    X, y = blobs(60)
    assert (model.window_size, model.metric.events) == (40, 60)
    assert model.kneighbors(X[55], 1) == ([55], [y[55]], [0])
    X, y = blobs(300, seed=1)
    assert np.mean(predictions(model, X, y) == y) > 0.85


def assert_writes_back(model, name, key, new_key):
    arrays = safetensors.numpy.load_file(FORMATS / name)
    np.testing.assert_array_equal(state_of(model).arrays[new_key], arrays[key])
    return arrays


def test_a_learner_saved_with_gathered_steps_opens():
    """It was made by `OnlineNCA(window_size=256, seed=0).learn_many(*blobs(400, noise=0))`."""
    model = OnlineNCA.load(FORMATS / "OnlineNCA-gathered-1.safetensors")
    assert_writes_back(
        model, "OnlineNCA-gathered-1.safetensors", "components", "embedding.components"
    )
    X, y = blobs(400, noise=0)
    assert model.kneighbors(X[395], 1) == ([395], [y[395]], [0])
    X, y = blobs(300, noise=0, seed=1)
    assert np.mean(predictions(model, X, y) == y) > 0.85


def test_a_learner_saved_within_a_block_of_pairs_opens():
    """It was made by `OnlineITML(seed=0).learn_pairs(*wide_pairs(170, 64))`."""
    model = OnlineITML.load(FORMATS / "OnlineITML-steps-1.safetensors")
    arrays = assert_writes_back(
        model, "OnlineITML-steps-1.safetensors", "steps", "embedding.block.terms"
    )
    (left, right), L = arrays["steps"], arrays["components"]
    np.testing.assert_allclose(model.metric.components, L + left.T @ right @ L, atol=1e-12)
    model.learn_pairs(*wide_pairs(2000, 64, seed=1))
    spreads = np.diag(model.metric.matrix) * model.metric.feature_scales**2
    assert np.argsort(spreads)[-2:].min() == 62


def test_files_are_byte_for_byte_what_safetensors_writes():
    kinds = "bool", "u1", "i1", "f2", "u2", "i2", "i4", "u4", "f4", "f8", "i8", "u8"
    arrays = {kind: np.arange(6).reshape(2, 3).astype(kind) for kind in kinds} | {
        "a": np.empty((0, 2))
    }
    rows = Rows([np.ones(3, np.float32), np.zeros(3)], 3)
    data = Format("test", 1, "").pack(State({"name": 'é"\\'}, arrays | {"rows": rows}))
    metadata = json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])["__metadata__"]
    assert data == safetensors.numpy.save(arrays | {"rows": np.asarray(rows)}, metadata)
