"""Regression from files and topics."""

import json
import urllib.request

import numpy as np
import pandas as pd
import pytest
from prometheus_client.parser import text_string_to_metric_families
from typer.testing import CliRunner

from streamdml import Metric, MetricRegressor
from streamdml.cli import app
from tests.helpers import dicts, predictions, waves
from tests.kafka.broker import free_port
from tests.kafka.runs import finished

X, Y = waves(3000)
POINTS = dicts(X)
EVENTS = [
    json.dumps({"type": "labeled", "x": x, "y": y}).encode() for x, y in zip(POINTS, Y, strict=True)
]


@pytest.fixture
def table(tmp_path):
    pd.DataFrame(POINTS[:600]).assign(price=Y[:600]).to_csv(tmp_path / "homes.csv", index=False)
    return tmp_path / "homes.csv"


def run(command, status=0):
    result = CliRunner().invoke(app, f"{command} --json")
    assert result.exit_code == status, result.output
    return result.exception if status else json.loads(result.stdout)


def test_learn_reports_the_errors_of_the_same_rows_in_python(table, tmp_path):
    with table.open("a") as file:
        file.writelines(f"{'0,' * X.shape[1]}{y}\n" for y in ("", "inf", "cheap"))
    summary, model = (
        run(f"learn {table} --learner regressor --out {tmp_path}/m"),
        MetricRegressor(seed=0),
    )
    errors = (predictions(model, POINTS[:600], Y[:600]) - Y[:600])[1:]
    assert (summary["events"], summary["rejected"], "accuracy" in summary) == (600, 3, False)
    assert summary["rmse"] == pytest.approx(np.sqrt(np.mean(errors**2)))
    assert summary["mae"] == pytest.approx(np.abs(errors).mean())
    assert summary["rmse"] < summary["euclidean_vote_rmse"] < summary["baseline_rmse"]
    assert Metric.load(tmp_path / "m") == model.metric


def test_other_evidence_and_text_are_refused(tmp_path):
    point = {"f0": 1}
    others = [{"type": "pair", "a": point, "b": point, "similar": True}]
    others += [{"type": "triplet", "anchor": point, "near": point, "far": point}]
    others += [{"type": "chunklet", "points": [point]}, {"type": "labeled", "x": point, "y": "2"}]
    lines = [*map(bytes.decode, EVENTS[:9]), *map(json.dumps, others)]
    (tmp_path / "events.jsonl").write_text("\n".join(lines))
    assert run(f"learn {tmp_path}/events.jsonl --learner regressor")["rejected"] == 4


def test_fit_and_compare_score_by_rmse(table):
    fitted, compared = run(f"fit {table} --solver mlkr"), run(f"compare {table} --solver mlkr,pca")
    assert fitted["rmse"] < 0.5 * fitted["baseline_rmse"]
    assert compared["best"] == "MLKR" and compared["rmse"] < 0.5 * compared["baseline_rmse"]
    assert "for regression" in str(run(f"compare {table} --solver mlkr,lmnn", 1))


def test_a_command_for_classes_names_the_cure(table, recwarn):
    for flags in ("", "--label price"):
        assert "--learner regressor" in str(run(f"learn {table} {flags}", 1))
    run(f"fit --solver pca {table} --label price")
    assert sum("like regression" in str(each.message) for each in recwarn) == 1


@pytest.mark.slow
@pytest.mark.parametrize("flags", ["", "--regression"])
def test_a_table_gives_the_same_through_a_topic_and_to_prometheus(job, table, flags):
    run(f"produce {table} {flags} --label price --brokers {job.broker.address} --topic {job.topic}")
    direct, port = run(f"learn {table} --learner regressor"), free_port()
    with job.running(model=MetricRegressor(seed=0), monitor=port) as result:
        job.await_saved(600)
        with urllib.request.urlopen(f"http://127.0.0.1:{port}/metrics") as answer:
            families = text_string_to_metric_families(answer.read().decode())
        served = {family.name: family.samples[0].value for family in families if family.samples}
    assert result.result() == direct
    assert all(
        served[f"streamdml_{name}"] == direct[name] for name in ("rmse", "mae", "baseline_rmse")
    )


@pytest.mark.slow
def test_a_run_that_is_killed_resumes_bit_for_bit(job):
    job.create(EVENTS[:1500])
    process = job.start("--checkpoint-every", 0.01, learner="regressor")
    job.await_saved(1)
    job.send(EVENTS[1500:])
    process.kill()
    process.wait()
    summary, _ = finished(
        job.start("--until-idle", 0, "--out", job.folder / "a", learner="regressor")
    )
    (job.folder / "events.jsonl").write_bytes(b"\n".join(EVENTS))
    assert summary == run(
        f"learn {job.folder}/events.jsonl --learner regressor --out {job.folder}/b"
    )
    assert (job.folder / "a").read_bytes() == (job.folder / "b").read_bytes()


@pytest.mark.slow
def test_a_group_ends_with_one_useful_regressor(team):
    team.create(partitions=2)
    team.send(EVENTS[:2500], partitions=[0, 1])
    models = [MetricRegressor(seed=0) for _ in range(2)]
    first, second = team.run_together(models)
    assert first == second and first["rmse"] < 0.6 * first["baseline_rmse"]
    assert models[0].metric == models[1].metric == team.revisions()[-1][1]
    assert np.abs(models[0].predict_many(POINTS[2500:]) - Y[2500:]).mean() < 0.25
