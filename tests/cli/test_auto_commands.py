"""AutoMetric on the command line, and the picture of its course."""

import json
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

from benchmarks.auto import hits, swapping
from streamdml import AutoMetric, InputError, Metric, batch
from streamdml.cli import app
from streamdml.online.guard import guard, timeline
from streamdml.online.learner import core_of
from streamdml.stream.folder import StateFolder
from tests.helpers import as_csv, dicts

X, Y = swapping(3000, 4, 4, 0)
LINES = as_csv(X, Y).splitlines(keepends=True)


@pytest.fixture
def learn(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(flags, rows=3000):
        Path("data.csv").write_text("".join(LINES[: rows + 1]))
        command = ["learn", "data.csv", "--label", "kind", "--json", *flags.split()]
        return json.loads(CliRunner().invoke(app, command, catch_exceptions=False).stdout)

    return run


def test_the_default_learner_reports_its_candidates_and_draws_it(learn):
    summary = learn("--plot course.svg --out metric")
    model = AutoMetric(seed=0)
    assert summary["accuracy"] == hits(model, dicts(X), Y).mean()
    assert Metric.load("metric") == model.metric
    assert (summary["leader"], summary["scores"]) == (model.leader, model.scores)
    assert summary["drifts"] == model.counts["drifts"] > 0
    for label in ("served", "standardized", "lmnn", "drift", "switch"):
        assert f"<!-- {label} -->" in Path("course.svg").read_text()


@pytest.mark.slow
def test_a_run_that_stops_during_a_solve_resumes_to_the_same_metric(learn):
    flags = "--solver nca --solve-every 400 --set solver__max_iter=15 --state state --out metric"
    learn(flags, rows=900)
    summary = learn(flags)
    model = AutoMetric(solver=batch.NCA(max_iter=15), solve_every=400, seed=0)
    model.learn_many(dicts(X), Y)
    model.close()
    assert (summary["scores"], Metric.load("metric")) == (model.scores, model.metric)
    assert summary["solves"] == model.counts["solves"] > 4
    with pytest.raises(InputError, match="made with solver__max_iter=15, not 16"):
        learn(flags.replace("=15", "=16"))
    with pytest.raises(InputError, match="made with solver='nca', not 'lmnn'"):
        learn(flags.replace("nca", "lmnn"))


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--learner nca --plot p.png", "--learner auto"),
        ("--learner nca --solver lmnn", "--learner auto"),
        ("--plot p.txt", "cannot plot"),
        ("--plot absent/p.png", "no folder"),
        ("--solve-every 5", "needs a --solver"),
        ("--solver isomap", "no solver 'isomap'"),
        ("--set solver__max_iter=1", "there is no solver"),
        ("--solver nca --set solver__max_iter=-1", "max_iter"),
        ("--set drift_detector__delta=abc", "drift_detector__delta must be a number"),
        ("--set drift_detector__clock=0", "drift_detector__clock must be a whole"),
        ("--set drift_detector__clock=1.5", "adwin: "),
        ("--set drift_detector=kswin --set drift_detector__alpha=5", "between 0 and 1"),
        ("--set drift_detector__speed=1", "no option 'speed'"),
    ],
)
def test_bad_flags_are_refused_before_any_learning(learn, flags, message):
    with pytest.raises(InputError, match=message):
        learn(f"{flags} --out metric")
    assert not Path("metric").exists()


def test_the_plotted_accuracy_is_what_was_served_in_bounded_memory(monkeypatch):
    monkeypatch.setattr(timeline, "_MOST_SAMPLES", 32)
    course = timeline.Timeline(core_of(model := AutoMetric(5, seed=0)).guard, 0, Path("unused.png"))
    monkeypatch.setattr(guard, "sampled_rows", lambda events: 1)
    right = hits(model, X, Y)
    events, lines, _ = course.rolling()
    assert 8 < len(events) <= 32
    spans = zip((start for start, _ in course._samples), events, strict=False)
    expected = [right[start:end].mean() for start, end in spans]
    np.testing.assert_allclose(lines["served"][1:], expected[1:])  # The first row has no test.
    assert course.marks == model.changes


def test_a_state_keeps_each_option_that_no_flag_gives(learn):
    learn("--state state --seed 3 --set n_neighbors=5 --set window_size=50 --set solve_delay=7", 50)
    for flags, rows, neighbors in [("", 60, 5), ("--set n_neighbors=3", 70, 3), ("", 80, 3)]:
        learn(f"--state state {flags}", rows)
        settings = StateFolder("state").load().model.settings()
        assert (settings["n_neighbors"], settings["solve_delay"]) == (neighbors, 7)
        assert (settings["seed"], settings["window_size"]) == (3, 50)
    for flags in ("--seed 0", "--set window_size=1000", "--set n_neighbors=auto", "--shuffle"):
        with pytest.raises(InputError, match="was made with"):
            learn(f"--state state {flags}")
