"""`learn --predictions` and `predict`."""

import csv
import json

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from streamdml import AutoMetric, InputError, MetricRegressor
from streamdml.cli import app
from tests.helpers import answered, as_csv, blobs, late_events


def run(command):
    return CliRunner().invoke(app, command.split(), catch_exceptions=False).stdout


def lines(path):
    return list(map(json.loads, path.read_text().splitlines()))


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_a_log_that_grows_gets_each_answer_once(tmp_path):
    events = late_events(300)
    for count in (200, len(events)):
        (tmp_path / "log").write_text("".join(json.dumps(e) + "\n" for e in events[:count]))
        summary = json.loads(run("learn log --state state --predictions out --json"))
        with (tmp_path / "out").open("a") as file:
            file.write('{"id": "cut off' * (count == 200))
    answers, expected = answered(events, AutoMetric(seed=0))
    assert lines(tmp_path / "out") == answers
    assert summary["accuracy"] == expected.summary().totals.accuracy
    assert summary["delay"] == expected.summary().totals.delay > 0
    assert len(run("predict state log").splitlines()) == 1 + len(answers)


@pytest.mark.parametrize("flags", ["", "--delay 20"])
def test_a_tables_predictions_give_its_accuracy(tmp_path, flags):
    (tmp_path / "a.csv").write_text(as_csv(*blobs(200)))
    summary = json.loads(run(f"learn a.csv --predictions out --json {flags}"))
    answers = lines(tmp_path / "out")
    assert np.mean([each["prediction"] == each["y"] for each in answers]) == summary["accuracy"]
    assert answers[-1]["id"] == 201


@pytest.mark.parametrize("model", ["saved", "state"])
@pytest.mark.parametrize(("name", "kind"), [("auto", AutoMetric), ("regressor", MetricRegressor)])
def test_predict_scores_a_table(tmp_path, model, name, kind):
    X, y = blobs(300)
    table = pd.DataFrame(X[:, :2], columns=["a", "b"]).assign(
        note=[f"this is a note on one of kind{each}" for each in y],
        plan=np.resize(["gold", "free"], 300),
        at=pd.date_range("2026-01-01", periods=300, freq="h").astype(str),
    )
    table[:250].assign(y=y[:250]).to_csv("old.csv", index=False)
    table[250:].assign(id=range(50)).to_csv("new.csv", index=False)
    run(f"learn old.csv --learner {name} --state state --save saved")
    run(f"predict {model} new.csv --keep id --out out.csv")
    found = pd.read_csv("out.csv")
    expected = kind.load(model).predict_many(table[250:]).astype(float)
    np.testing.assert_allclose(found.prediction, expected, atol=1e-6)
    assert found.id.tolist() == list(range(50)) and np.abs(found.prediction - y[250:]).mean() < 0.3


def test_a_bad_row_is_left_empty_and_a_wrong_model_is_refused(tmp_path):
    (tmp_path / "a.csv").write_text(text := as_csv(*blobs(50)))
    run("learn a.csv --save saved --out metric")
    (tmp_path / "b.csv").write_text(text + "tall" + text[text.rindex(",") - 200 :].splitlines()[-1])
    rows = list(csv.DictReader(run("predict saved b.csv").splitlines()))
    assert [bool(row["prediction"]) for row in rows] == [True] * 50 + [False]
    with pytest.raises(ValueError, match="not a saved learner"):
        run("predict metric a.csv")
    AutoMetric().save("new")
    with pytest.raises(InputError, match="no labelled row"):
        run("predict new a.csv")
