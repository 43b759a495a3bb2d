"""Compiling ahead reaches every loop, and a first use shares its work with other processes."""

import os
import subprocess
import sys

import joblib
import pytest

from streamdml import AutoMetric, OnlineNCA
from streamdml.search import HybridRanker
from streamdml.stream.warm_up import ahead
from streamdml.stream.warm_up.ahead import warm_ups_of
from streamdml.stream.warm_up.runs import WARM_UPS

# An entry that has not been called is still the Python function that wraps it.
UNREACHED = """
import importlib, inspect, pkgutil
from streamdml import compiled
from streamdml.stream.warm_up.ahead import compiling
from streamdml.stream.warm_up.runs import WARM_UPS

assert sorted(compiling(list(WARM_UPS))) == sorted(WARM_UPS)
for found in pkgutil.iter_modules(compiled.__path__):
    module = importlib.import_module(f"streamdml.compiled.{found.name}")
    for name, loop in inspect.getmembers(module, inspect.isfunction):
        if loop.__module__ == module.__name__ and loop.__code__.co_name == "call":
            print(f"{found.name}.{name}")
"""
FIRST_USE = """
import subprocess
from streamdml import MetricRegressor

started, Popen = [], subprocess.Popen
subprocess.Popen = lambda *given, **more: started.append(Popen(*given, **more)) or started[-1]
model = MetricRegressor(seed=0)
for row in range(0, 50 * 19, 19):
    model.learn_one({"a": row % 50}, row % 50)
assert 15 < model.predict_one({"a": 20}) < 25
print(*(each.wait() for each in started if "streamdml.stream.warm_up" in each.args))
"""


def run(*arguments, **settings):
    command, environment = [sys.executable, *arguments], os.environ | settings
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done


def test_the_warm_ups_reach_every_loop():
    assert run("-c", UNREACHED).stdout.split() == []


def test_a_model_has_only_its_own_warm_ups():
    class Mine(OnlineNCA):
        pass

    assert warm_ups_of(HybridRanker()) == []
    for learner, name in ((Mine(), "OnlineNCA"), (AutoMetric(), "AutoMetric")):
        assert {each.partition(":")[2] for each in warm_ups_of(learner)} == {name}


def test_a_warm_up_logs_no_switch_of_its_own(caplog, monkeypatch):
    monkeypatch.setattr(ahead, "_done", set())
    with caplog.at_level("INFO", "streamdml"):
        assert list(ahead.compiling(["wide:AutoMetric"])) == ["wide:AutoMetric"]
        assert not caplog.messages
        WARM_UPS["wide:AutoMetric"]()
    assert "switch" in caplog.text


@pytest.mark.slow
def test_nothing_compiles_after_the_command():
    assert "Everything is compiled" in run("-m", "streamdml", "compile").stderr
    done = run("-c", FIRST_USE)
    assert (done.stdout, done.stderr) == ("\n", "")


@pytest.mark.slow
@pytest.mark.skipif(joblib.cpu_count() < 2, reason="it needs a second core")
def test_a_first_use_says_so_and_compiles_only_its_own_loops_on_other_cores(tmp_path):
    done = run("-c", FIRST_USE, NUMBA_CACHE_DIR=str(tmp_path))
    assert done.stdout.split() == ["0"] and "is compiling" in done.stderr
    modules = {path.name.partition(".")[0] for path in tmp_path.rglob("*.nbc")}
    assert "mlkr" in modules and modules.isdisjoint({"candidates", "itml", "sparse", "losses"})
