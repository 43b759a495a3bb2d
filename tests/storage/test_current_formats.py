"""Files in the formats that hold raw rows and waiting rows. `answers-4.json` has what they gave."""

import json
import shutil
from pathlib import Path

import pytest

from streamdml import AutoMetric, Metric, MetricRegressor, OnlineITML, OnlineRCA, SparseMetric
from streamdml.stream.folder import StateFolder
from tests.helpers import as_source

FORMATS = Path(__file__).parents[1] / "formats"
ANSWERS = json.loads((FORMATS / "answers-4.json").read_text())


@pytest.mark.parametrize("kind", [AutoMetric, MetricRegressor, SparseMetric, OnlineITML, OnlineRCA])
def test_a_saved_learner_holds_its_rows_and_predicts_as_it_did(kind):
    model, given = kind.load(FORMATS / f"{kind.__name__}-4.safetensors"), ANSWERS[kind.__name__]
    assert model.kneighbors(given["x"], 99).ids == given["ids"]
    assert model.predict_one(given["x"]) == pytest.approx(given["prediction"], rel=1e-4)
    model.learn_one(given["x"], given["prediction"])


def test_a_metric_file_measures_words_times_and_categories_as_it_did():
    metric, given = Metric.load(FORMATS / "metric-3.safetensors"), ANSWERS["metric"]
    assert metric.distance(given["a"], given["b"]) == pytest.approx(given["distance"], rel=1e-5)


def test_a_states_waiting_rows_still_take_their_labels(tmp_path):
    with StateFolder(shutil.copytree(FORMATS / "state-3", tmp_path / "state")) as folder:
        checkpoint = folder.load()
    assert list(folder.path.glob("waiting-*"))
    labels = [{"type": "label", "id": f"r{n}", "y": "late"} for n in range(20, 40)]
    checkpoint.engine().run(as_source(labels))
    totals = checkpoint.summary().totals
    assert (totals.answered, totals.joined, totals.waiting, totals.rejected) == (40, 40, 0, 0)
