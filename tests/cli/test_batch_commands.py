"""`streamdml fit` and `streamdml compare`."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from streamdml import InputError, Metric, batch
from streamdml.batch.catalog import SUPERVISED
from streamdml.batch.sampling import drawn_by_weight
from streamdml.cli import app
from streamdml.neighbors import MetricKNN
from streamdml.neighbors.catalog import NAMES
from tests.helpers import as_csv, blobs, dicts, mixed_events

X, Y = blobs(240, noise=8)
FRAME = pd.DataFrame(dicts(X))
POINTS = X.tolist()


@pytest.fixture
def streamdml(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("data.csv").write_text(as_csv(X, Y).replace("kind", "label"))

    def run(command, events=()):
        Path("events").write_text("".join(json.dumps(event) + "\n" for event in events))
        result = CliRunner().invoke(app, command.split(), catch_exceptions=False)
        return json.loads(result.stdout) if "--json" in command else result.stdout, result.stderr

    return run


@pytest.mark.parametrize("name", SUPERVISED)
def test_fit_saves_what_the_solver_learns_from_the_same_table(streamdml, name):
    summary, _ = streamdml(f"fit data.csv --solver {name} --seed 3 --out m --json")
    solver = getattr(batch, name)()
    solver.set_params(**{"random_state": 3} if "random_state" in solver.get_params() else {})
    assert Path("m").read_bytes() == solver.fit(FRAME, Y).metric_.to_bytes()
    assert summary["learner"] == type(solver).__name__
    assert (summary["events"], summary["rejected"]) == (240, 0)


def test_the_accuracy_is_of_rows_that_were_held_out(streamdml):
    random = np.random.default_rng(0)
    Path("noise.csv").write_text(as_csv(random.normal(size=(200, 150)), np.arange(200) % 2))
    command = "--solver lda --set shrinkage=0 --out m --json"
    assert streamdml(f"fit noise.csv --label kind {command}")[0]["accuracy"] < 0.7
    summary, _ = streamdml(f"fit data.csv {command}")
    assert summary["accuracy"] > summary["baseline_accuracy"] + 0.05
    assert "accuracy" not in streamdml(f"fit data.csv {command} --no-score")[0]


SAME = Y[:-1] == Y[1:]
TRIOS = [(i, i + 1, i + 2) for i in range(238) if SAME[i] and not SAME[i + 1]]
KINDS = {
    "mmc": (
        [
            {"type": "pair", "a": a, "b": b, "similar": bool(same)}
            for a, b, same in zip(POINTS, POINTS[1:], SAME, strict=False)
        ],
        lambda: batch.MMC().fit_pairs(X[:-1], X[1:], SAME),
    ),
    "itml": (
        [
            {"type": "pair", "a": POINTS[i], "b": POINTS[i + 1], "distance": 1 + i % 3}
            for i in range(90)
        ],
        lambda: batch.ITML().fit_pairs(X[:90], X[1:91], distance=1 + np.arange(90) % 3),
    ),
    "relative": (
        [
            {"type": "triplet", "anchor": POINTS[i], "near": POINTS[j], "far": POINTS[k]}
            for i, j, k in TRIOS
        ],
        lambda: batch.RelativeMetric().fit_triplets(*X[np.transpose(TRIOS)]),
    ),
    "dca": (
        [
            {"type": "chunklet", "points": [x], "group": y, "differs_from": [y + 1] * (y < 3)}
            for x, y in zip(POINTS, Y.tolist(), strict=True)
        ],
        lambda: batch.DCA().fit_chunklets(X, Y, [(0, 1), (1, 2), (2, 3)]),
    ),
}


@pytest.mark.parametrize("name", KINDS)
def test_events_teach_what_the_same_arrays_do(streamdml, name):
    events, fitted = KINDS[name]
    summary, _ = streamdml(f"fit events --solver {name} --out m --json", events)
    assert summary["events"] == len(events)
    np.testing.assert_allclose(Metric.load("m").matrix, fitted().metric_.matrix, 1e-3, 1e-6)


@pytest.mark.parametrize(("name", "refused"), [("itml", 0), ("kissme", 200)])
def test_mixed_events_are_used_or_refused_by_name(streamdml, name, refused):
    events = list(map(json.loads, mixed_events(700)))
    events[0]["x"] = {"f4": None, "f5": 4.0, "late": 1.0, "lone": 1.0}
    events[7]["x"]["late"] = 1.0
    summary, notes = streamdml(f"fit events --solver {name} --out m --json", events)
    assert (summary["events"], summary["rejected"]) == (700 - refused, refused)
    assert ("line 2: KISSME cannot use triplets" in notes) == bool(refused)
    assert ("with --solver itml" in notes) == bool(refused)
    metric = Metric.load("m")
    assert metric.feature_names == ["f4", "f5", "late", "f0", "f1", "f2", "f3"]
    rows, labels = blobs(600, seed=5)
    Z = metric.transform(dicts(rows))
    assert MetricKNN().fit(Z[:300], labels[:300]).score(Z[300:], labels[300:]) > 0.9


@pytest.mark.parametrize("command", ["fit --solver nca", "learn", "learn --learner sparse"])
def test_a_tables_lone_category_is_not_in_the_metric(streamdml, command):
    colours = [["red", "blue"][label % 2] for label in Y]
    colours[7] = "secret"
    pd.DataFrame({"size": X[:, -1], "colour": colours, "label": Y}).to_csv("a.csv", index=False)
    streamdml(f"{command} a.csv --out start")
    streamdml(f"{command} a.csv --init start --out m")
    for name in ("start", "m"):
        assert sorted(Metric.load(name).categories["colour"]) == ["blue", "red"]


def weighted_events(kind, light, heavy=1.0):
    """The heavy third of the events go by the first feature, and the light ones by the second."""
    events = []
    for row, (a, b) in enumerate(np.random.default_rng(0).normal(size=(600, 2, 2)).tolist()):
        j = int(row >= 200)
        fields = {
            "classes": {"type": "labeled", "x": a, "y": int(a[j] > 0)},
            "numbers": {"type": "labeled", "x": a, "y": a[j]},
            "pairs": {"type": "pair", "a": a, "b": b, "similar": abs(a[j] - b[j]) < 0.7},
            "chunklets": {
                "type": "chunklet",
                "points": [a, [a[0], b[1]] if not j else [b[0], a[1]]],
            }
            | {"group": row, "differs_from": [(row + 1) % 600]},
        }[kind]
        events.append(fields | {"weight": light if j else heavy})
    return events


@pytest.mark.parametrize(
    ("kind", "name"),
    [
        *[("classes", name) for name in ("lda", "lmnn", "mmc")],
        *[("numbers", "mlkr"), ("pairs", "kissme"), ("chunklets", "dca")],
    ],
)
def test_fit_follows_the_heavy_events(streamdml, kind, name):
    events = weighted_events(kind, 0.001)
    summary, _ = streamdml(f"fit events --solver {name} --out m --mapped z --json", events)
    weights = np.diag(Metric.load("m").matrix)
    assert weights[0] > 0.8 * weights.sum() and summary.get("accuracy", 1) > 0.9
    assert len(np.loadtxt("z", delimiter=",", skiprows=1)) in (600, 1200)


def test_compare_follows_the_heavy_events(streamdml):
    summary, _ = streamdml("compare events --solver lda --json", weighted_events("classes", 0.001))
    assert summary["accuracy"] > 0.9


def test_equal_weights_and_one_huge_weight_change_nothing(streamdml):
    results = []
    for weight, first in [(1, 1), (0.3, 0.3), (1, 1e9)]:
        events = weighted_events("classes", weight, weight)
        events[0]["weight"] = first
        summary, _ = streamdml("fit events --solver lda --out m --json", events)
        results.append((summary, Metric.load("m")))
    assert results[0] == results[1] == results[2]


def test_each_class_is_drawn_in_proportion_to_its_weight():
    labels = np.repeat([0, 1, 2], [50, 300, 1000])
    is_drawn = drawn_by_weight(np.array([10, 2, 0.5])[labels], labels, 0)
    assert np.bincount(labels[is_drawn]).tolist() == [50, 60, 50]


def test_fit_starts_from_a_metric_and_reports_a_spent_budget(streamdml):
    streamdml("fit data.csv --solver lfda --out start")
    with pytest.warns(UserWarning, match="did not converge"):
        summary, _ = streamdml("fit data.csv --init start --set max_iter=1 --out m --json")
    assert (summary["converged"], summary["iterations"]) == (False, 1)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("fit data.csv --out m --solver svm", "choose from dca"),
        ("fit data.csv --out m --set depth=3", "LMNN has no option 'depth'"),
        ("fit data.csv --out data.csv", "it is the input"),
        ("fit events --out m --solver nca", "rows of events were refused"),
        ("compare events", "rows of events were refused"),
        ("compare data.csv --solver lda --set gamma=1", "none of these solvers"),
    ],
)
def test_refusals(streamdml, command, message):
    with pytest.raises(InputError, match=message):
        streamdml(command, KINDS["mmc"][0])
    assert not Path("m").exists()


def test_compare_ranks_methods_beside_euclidean_distance(streamdml, caplog):
    summary, _ = streamdml("compare data.csv --solver lda,nca --solver lfda --folds 3 --json")
    results = {result["method"]: result for result in summary["results"]}
    assert set(list(results)[:4]) == {"LDA", "NCA", "LFDA", "Euclidean"}
    assert summary["accuracy"] == results[summary["best"]]["accuracy"] > 0.9
    assert summary["baseline_accuracy"] == results["Euclidean, standardised"]["accuracy"] < 0.85
    table, _ = streamdml("compare data.csv --solver lda,rca --set n_components=4")
    assert "LDA is left out" in caplog.text
    assert "RCA" in table


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("isomap", "Isomap is a non-linear map, not a Metric"),
        ("kernel-itml", r"Kernelized\(ITML\) is a non-linear map, not a Metric"),
        ("dann", "DANN is a classifier"),
    ],
)
def test_what_is_no_metric_is_scored_but_never_saved_in_part(streamdml, name, message):
    with pytest.raises(InputError, match=message):
        streamdml(f"fit data.csv --solver {name} --out m")
    assert not Path("m").exists()
    summary, _ = streamdml(f"fit data.csv --solver {name} --json")
    assert min(summary["accuracy"], summary["baseline_accuracy"]) > 0.4


def test_fit_writes_where_a_kernel_form_puts_each_line(streamdml):
    Path("data.csv").write_text(Path("data.csv").read_text().replace("\n", "\nbroken\n", 1))
    options = "--set n_landmarks=50 --set gamma=0.1 --set solver__gamma=3 --set n_components=2"
    streamdml(f"fit data.csv --solver kernel-itml {options} --skip-ragged --mapped z.csv")
    solver = batch.ITML(gamma=3, n_components=2, random_state=0)
    kernel = batch.Kernelized(solver, n_landmarks=50, gamma=0.1, random_state=0)
    table = pd.read_csv("z.csv")
    np.testing.assert_allclose(table[["z0", "z1"]], kernel.fit_transform(X, Y), atol=1e-9)
    assert table["line"].tolist() == list(range(3, 243))


def test_an_unsupervised_method_takes_no_column_for_a_label_unless_it_is_one(streamdml, caplog):
    expected = batch.PCA().fit(FRAME).metric_
    assert "accuracy" in streamdml("fit data.csv --solver pca --out m --json")[0]
    assert Metric.load("m") == expected
    FRAME.to_csv("bare.csv", index=False)
    assert "accuracy" not in streamdml("fit bare.csv --solver pca --out m --json")[0]
    assert "no column is taken for a label" in caplog.text
    assert Metric.load("m") == expected


@pytest.mark.parametrize("blank", ["", "-1"])
def test_self_learns_from_rows_that_have_no_label(streamdml, blank, caplog):
    caplog.set_level("INFO", "streamdml")
    partly = np.where(np.arange(240) < 60, Y, -1)
    FRAME.assign(label=np.where(partly < 0, blank, partly.astype(str))).to_csv("few", index=False)
    summary, _ = streamdml("fit few --solver self --out m --json")
    assert (summary["events"], summary["rejected"]) == (240, 0)
    assert Metric.load("m") == batch.SELF(random_state=0).fit(FRAME, partly).metric_
    streamdml("compare few --solver self --folds 2")
    assert caplog.text.count("60 of the 240 points have a label") == 2


@pytest.mark.parametrize(
    "command", ["fit none --solver self", "fit none --solver rca", "compare none"]
)
def test_a_label_column_that_is_empty_is_refused(streamdml, command):
    FRAME.assign(label="").to_csv("none", index=False)
    with pytest.raises(InputError, match=r"unlabeled|no labelled row"):
        streamdml(command)


def test_compare_takes_every_method_and_gives_unlabelled_rows_to_those_that_use_them(streamdml):
    labels = np.where(np.arange(240) < 120, Y.astype(str), "")
    FRAME.assign(label=labels).to_csv("few", index=False)
    FRAME.assign(label=labels)[:120].to_csv("known", index=False)
    few, known = (
        {row["method"]: row["accuracy"] for row in streamdml(command)[0]["results"]}
        for command in (
            "compare few --solver all --folds 2 --set n_landmarks=40 --json",
            "compare known --solver lda,dann,pca --folds 2 --json",
        )
    )
    assert len(few) == len(set(NAMES) - {"mlkr"}) + 2  # These labels are classes.
    assert {"Kernelized(LFDA)", "Isomap", "SemiSupervisedLFDA", "SVMWeightedKNN"} < few.keys()
    assert (few["LDA"], few["DANN"]) == (known["LDA"], known["DANN"])
