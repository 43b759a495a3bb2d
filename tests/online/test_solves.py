"""Periodic batch solves, in their real process."""

import copy
import os
import signal
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

from benchmarks.auto import hits, swapping
from streamdml import AutoMetric, InputError, Metric, batch
from streamdml.batch.catalog import LINEAR, make_solver
from streamdml.online.learner import core_of
from streamdml.online.solves import job
from streamdml.online.solves.sample import Sample
from tests.helpers import blobs, dicts, mixed_events, state_of, taught
from tests.kafka.broker import eventually

X, Y = blobs(900, noise=60)


@dataclass(kw_only=True, eq=False, repr=False)
class Scripted(batch.LDA):
    does: str = "well"

    def _fit(self, evidence):
        width = evidence.points.shape[1]
        if self.does == "raise":
            raise RuntimeError("no luck")
        if self.does == "exit":
            os._exit(3)
        if self.does == "memorise":  # Perfect on the sample, as it has more features than rows.
            targets = np.eye(4)[evidence.labels]
            self.metric_ = Metric(
                np.linalg.lstsq(evidence.points[:, :-2], targets)[0].T @ np.eye(width - 2, width)
            )
            return self
        print("A solver may print.")
        time.sleep({"hang": 600, "dawdle": 0.5}.get(self.does, 0))
        self.metric_ = Metric(np.eye(width)[-2:])
        if self.does in ("nan", "zeros"):
            self.metric_._components = np.full((2, width), np.nan if self.does == "nan" else 0.0)
        return self


@pytest.fixture
def auto():
    models = []

    def make(solver, **options):
        models.append(AutoMetric(solver=solver, **{"solve_every": 100, "seed": 0} | options))
        return models[-1]

    yield make
    for model in models:
        model.close()


def times(model, kind):
    return [change.events for change in model.changes if change.kind == kind]


@pytest.mark.slow
def test_a_better_result_is_served_from_the_same_event_however_long_it_takes(auto):
    quick, slow = (
        auto(Scripted(does=does), solve_every=200, solve_delay=7) for does in ("well", "dawdle")
    )
    X, Y = blobs(900, noise=300)  # Among fewer features it needs no solver.
    right = hits(quick, X, Y)
    assert (hits(slow, X, Y) == right).all()
    assert times(slow, "solve") == [207, 407, 607, 807]
    assert (slow.leader, slow.metric) == ("solved", quick.metric)
    assert right.mean() > hits(auto(None), X, Y).mean() + 0.02


@pytest.mark.slow
def test_a_result_that_only_fits_its_sample_is_never_served(auto):
    model, plain = auto(Scripted(does="memorise"), sample_size=50), auto(None)
    assert (hits(model, X, Y) == hits(plain, X, Y)).all()
    assert model.counts["solves"] == 8


@pytest.mark.slow
@pytest.mark.parametrize(
    ("does", "reason"),
    [
        ("raise", "RuntimeError: no luck"),
        ("hang", "over solve_timeout=1 seconds"),
        ("nan", "not finite"),
        ("zeros", "all zeros"),
    ],
)
def test_a_failed_solve_is_logged_and_counted_and_changes_nothing(auto, caplog, does, reason):
    model, plain = auto(Scripted(does=does), solve_timeout=1 if does == "hang" else 600), auto(None)
    for each in (model, plain):
        each.learn_many(X[:260], Y[:260])
    assert (model.counts["failed_solves"], model.counts["solves"]) == (2, 0)
    assert (model.metric, model.scores) == (plain.metric, plain.scores)
    assert [record.levelname for record in caplog.records if reason in record.message] == [
        "WARNING"
    ] * 2


@pytest.mark.slow
def test_a_solver_whose_process_dies_has_failed(auto):
    model = auto(Scripted(does="exit"))
    model.learn_many(X[:160], Y[:160])
    assert any("its process failed" in change.detail for change in model.changes)


def test_a_sample_with_one_class_or_the_wrong_evidence_is_skipped(auto):
    model = auto("lmnn", sample_size=50)
    model.learn_pairs(X[:100], X[1:101], True)
    model.learn_many(X[:100], [0] * 100)
    model.learn_many(X[:160], Y[:160])
    assert (times(model, "skipped solve"), times(model, "solve")) == ([150, 250], [350])
    assert any("has no labels" in change.detail for change in model.changes)


@pytest.mark.slow
def test_a_solve_in_flight_is_part_of_a_save_and_of_a_copy(auto, tmp_path):
    points, model = dicts(X), auto(batch.NCA(max_iter=20), solve_every=200)
    points[250]["late"] = 1.0
    model.learn_many(points[:430], Y[:430])
    model.save(tmp_path / "model")
    copies = [AutoMetric.load(tmp_path / "model"), copy.deepcopy(model)]
    for each in (model, *copies):
        each.learn_many(points[430:], Y[430:])
        each.close()
        assert (each.scores, each.metric) == (model.scores, model.metric)
        assert times(each, "solve") == [300, 500, 700]


def test_format_1_opens_in_the_middle_of_a_solve():
    """It was made from `mixed_events(125)`, with window_size=20, sample_size=60 and seed=0."""
    model = AutoMetric.load(
        Path(__file__).parents[1] / "formats" / "AutoMetric-solving-1.safetensors"
    )
    assert (model.solver["name"], model.solve_every, times(model, "solve")) == ("itml", 60, [90])
    taught(mixed_events(160)[125:], model)
    model.close()
    assert times(model, "solve") == [90, 150]


def test_a_solver_of_ones_own_cannot_be_saved(auto, tmp_path):
    with pytest.raises(InputError, match="cannot save Scripted"):
        auto(Scripted()).save(tmp_path / "model")


def test_a_drift_brings_a_solve_on_new_evidence_alone(auto):
    model = auto("lda", solve_every=10**6, solve_delay=100)
    model.learn_many(*swapping(5000, 4, 28, 0))
    drifted = times(model, "drift")[0]
    assert times(model, "solve") == [drifted + 1100]
    assert core_of(model).solves.sample.added == 5000 - drifted


@pytest.mark.parametrize("rank", [3, 6])
@pytest.mark.parametrize("name", [name for name in LINEAR if name != "mlkr"])
def test_every_solver_takes_a_sample_of_mixed_evidence(name, rank):
    model = AutoMetric(solver=name, solve_every=10**6, sample_size=500, n_components=rank, seed=0)
    taught(mixed_events(400), model)
    sample = core_of(model).solves.sample.oldest_first()
    outcome = job.solve(make_solver(name, {}, 0), sample, model.metric.components)
    assert outcome.components.shape == (rank, 6)
    assert np.isfinite(outcome.components).all()
    assert outcome.components.any()


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_a_solve_starts_from_the_served_metric():
    sample = Sample(500, ["labels"], X.shape[1])
    for row, label in zip(X, Y, strict=True):
        sample.add("labels", row[None], label)
    start = np.diag([1e-3] * 60 + [1.0, 1.0])
    L = job.solve(batch.LMNN(max_iter=1), sample.oldest_first(), start).components
    cold = batch.LMNN(max_iter=1).fit(X[-500:], Y[-500:]).components_
    assert np.linalg.norm(L[:, -2:]) / np.linalg.norm(L) > 0.9
    assert np.linalg.norm(cold[:, -2:]) / np.linalg.norm(cold) < 0.6


def test_the_sample_keeps_the_latest_whole_events():
    sample = Sample(7, ["triplets", "similar pairs"], 1)
    for first in (0.0, 10.0):
        sample.add("triplets", first + np.arange(3)[:, None])
    sample.add("labels", np.array([[99.0]]))
    sample.add("similar pairs", np.array([[20.0], [21.0]]))
    evidence = job.as_evidence(sample.oldest_first())
    assert evidence.points[evidence.triplets, 0].tolist() == [[10, 11, 12]]
    assert evidence.points[evidence.similar, 0].tolist() == [[20, 21]]


@pytest.mark.slow
def test_memory_is_bounded_with_a_solver_and_ever_new_groups(auto, monkeypatch):
    monkeypatch.setattr("streamdml.online.embedding.chunklets.MOST_OPEN", 50)
    model, sizes = auto("rca", window_size=100, sample_size=200), []
    points, labels = blobs(6000)
    for lap in range(3):
        for row in range(0, 6000, 2):
            model.learn_one(points[row], labels[row])
            model.learn_chunklet(points[row : row + 2], group=f"{lap}-{row:04}")
        state = state_of(model)
        sizes.append(len(repr(state.values)) + sum(a.nbytes for a in state.arrays.values()))
    assert model.counts["solves"] > 150
    assert "solved" in model.scores
    assert sizes[2] < 1.2 * sizes[1]


def test_a_clone_has_the_solver_and_nothing_learned(auto):
    model = auto(batch.LDA(), solve_every=1000)
    model.learn_many(X[:50], Y[:50])
    clone = model.clone()
    assert (clone.settings(), clone.metric.events) == (model.settings(), 0)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_the_solvers_process_ends_when_its_parent_is_killed():
    code = """if True:
        from tests.online.test_solves import *
        model = AutoMetric(solver=Scripted(does="hang"), solve_every=50)
        model.learn_many(X[:60], Y[:60])
        solves = core_of(model).solves
        print(eventually(lambda: solves._process._running)[0].pid, flush=True)
        time.sleep(600)"""
    root = Path(__file__).parents[2]
    with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE, cwd=root) as parent:
        status = Path(f"/proc/{int(parent.stdout.readline())}/status")
        parent.send_signal(signal.SIGKILL)

    def has_ended():
        try:
            return "zombie" in status.read_text()
        except OSError:
            return True

    assert eventually(has_ended)
