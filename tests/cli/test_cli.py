"""The command line, run as users run it."""

import io
import json
import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from streamdml import Metric, OnlineNCA
from tests.helpers import accuracy, as_csv, blobs, dicts

X, Y = blobs(800)


@pytest.fixture
def streamdml(tmp_path):
    (tmp_path / "data.csv").write_text(as_csv(X, Y))
    Metric([[1, 0], [1, 1]], [0, 1], ["b", "a"]).save(tmp_path / "small")

    def run(command, status=0, **options):
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
        arguments = [sys.executable, "-m", "streamdml", *command.split()]
        result = subprocess.run(arguments, cwd=tmp_path, text=True, check=False, **options)
        assert result.returncode == status, result.stderr
        assert "Traceback" not in (result.stderr or "")
        return result

    return run


def test_the_demo_beats_its_baselines(streamdml):
    result = json.loads(streamdml("demo --json").stdout)
    assert (result["events"], result["rejected"]) == (2310, 0)
    assert result["accuracy"] > max(result["baseline_accuracy"], result["river_accuracy"]) + 0.01
    errors, clicks = result["regression_rmse"], result["clicks_per_search"]
    assert min(errors, key=errors.get) == "MetricRegressor"
    assert max(clicks, key=clicks.get) == "HybridRanker"


def test_learn_transform_and_inspect(streamdml, tmp_path):
    command = (
        "learn data.csv --label kind --learner nca --seed 3 --set n_components=2 --out m --json"
    )
    result = json.loads(streamdml(command).stdout)
    model = OnlineNCA(n_components=2, seed=3)
    assert result["accuracy"] == accuracy(model, dicts(X), Y) > result["baseline_accuracy"]
    assert (tmp_path / "m").read_bytes() == model.metric.to_bytes()

    mapped = pd.read_csv(io.StringIO(streamdml("transform m data.csv --keep kind").stdout))
    np.testing.assert_allclose(mapped[["z0", "z1"]], model.metric.transform(X))
    assert mapped["kind"].tolist() == [f"c{label}" for label in Y]

    features = json.loads(streamdml("inspect m --json --plot m.png").stdout)["features"]
    assert {feature["name"] for feature in features[:2]} == {"f4", "f5"}
    assert sum(feature["share"] for feature in features) == pytest.approx(1)
    assert (tmp_path / "m.png").read_bytes().startswith(b"\x89PNG")


def test_inspect_allows_for_units_and_shows_names_as_text(streamdml, tmp_path):
    names = ["[bold]$\\oops$", "\x1b[2Jgrams"]
    Metric(np.diag([1, 0.003]), None, names, feature_scales=[1, 1000]).save(tmp_path / "m")
    shown = streamdml("inspect m --plot m.svg").stdout.split()
    assert shown[-6:] == ["\\x1b[2Jgrams", "90.0%", "0.003", names[0], "10.0%", "1"]


def test_learn_from_standard_input_and_an_init_carries_on_past_bad_rows(streamdml, tmp_path):
    result = streamdml(
        "learn - --init small --learner itml --set learning_rate=0 --out m --json",
        input="a,b,y\n1,2,p\nx,2,q\n3,4,q\n",
    )
    assert json.loads(result.stdout).items() >= {"events": 2, "rejected": 1}.items()
    assert "line 3: feature 'a' is 'x', not a number" in result.stderr
    assert Metric.load(tmp_path / "m").components.tolist() == [[1, 0], [1, 1]]


@pytest.mark.parametrize(
    "content",
    [
        "A,note,b\n2,x,3\nbad,y,1\n,z,5\n",
        "".join(
            json.dumps({"type": "unlabeled", "x": x}) + "\n"
            for x in ({"a": 2, "b": 3}, {"a": "bad"}, {"b": 5})
        ),
    ],
    ids=["table", "events"],
)
def test_transform_keeps_its_rows_in_step(streamdml, tmp_path, content):
    assert (
        ": feature 'a' is 'bad'" in streamdml("transform small - --out z.csv", input=content).stderr
    )
    assert (tmp_path / "z.csv").read_text() == "z0,z1\n3.0,4.0\n,\n5.0,5.0\n"


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("learn none.csv", "none.csv: No such file"),
        ("learn data.csv --learner svm", "choose from auto, itml"),
        ("learn data.csv --set depth=3", "no option 'depth'"),
        ("learn data.csv --set n_neighbors=many", "n_neighbors must be"),
        ("learn data.csv --out none/m", "there is no folder none"),
        ("learn data.csv --out data.csv", "it is the input"),
        ("learn data.csv --label kinds --out small", "did you mean 'kind'?"),
        ("learn pairs.jsonl --learner nca --out small", "1 of the 1 rows"),
        ("transform small data.csv --out kept", "lacks 2 of the metric's features: 'b', 'a'"),
        ("transform small data.csv --out small", "it is the input"),
        ("learn wide.csv", "set n_components"),
        ("inspect data.csv", "not a streamdml metric file"),
        ("inspect small --plot m.txt", "cannot plot to a .txt"),
    ],
)
def test_a_failure_ends_in_one_sentence_and_damages_nothing(streamdml, tmp_path, command, message):
    (tmp_path / "pairs.jsonl").write_text('{"type": "pair", "a": [1], "b": [2], "similar": true}')
    (tmp_path / "wide.csv").write_text(as_csv(*blobs(2, noise=3000)))
    (tmp_path / "kept").write_text("earlier output")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert message in streamdml(command, status=1).stderr.splitlines()[-1]
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


@pytest.mark.skipif(os.name != "posix", reason="needs a pseudo-terminal")
def test_a_terminal_gets_a_progress_bar(streamdml):
    screen, terminal = os.openpty()
    environment = os.environ | {"TERM": "xterm"}
    result = streamdml("learn data.csv --label kind --json", stderr=terminal, env=environment)
    os.close(terminal)
    assert b"%" in os.read(screen, 65536)
    os.close(screen)
    assert json.loads(result.stdout)["events"] == len(X)
