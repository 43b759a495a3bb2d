"""The solver's process, under a user's script."""

import os
import signal
import subprocess
import sys

import pytest

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")

# It has no `__main__` guard, and its solver is a class of its own.
SCRIPT = """
import multiprocessing, os, signal, sys, time
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_info

from streamdml import AutoMetric, batch

print("started", flush=True)


class Own(batch.LDA):
    def _fit(self, evidence):
        assert {pool["num_threads"] for pool in threadpool_info()} == {1}
        if sys.argv[1] == "killed" and not Path("killed").exists():
            Path("killed").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        if sys.argv[1] == "interrupted":
            os.killpg(0, signal.SIGINT)
            time.sleep(600)
        return super()._fit(evidence)


def learn(rows=90):
    model = AutoMetric(solver=Own(), solve_every=50, solve_delay=20, seed=0)
    model.learn_many(np.random.default_rng(0).normal(size=(rows, 3)), np.arange(rows) % 2)
    print("solves", model.counts["solves"], flush=True)
    return model


if sys.argv[1] == "daemon":
    (process := multiprocessing.get_context("fork").Process(target=learn, daemon=True)).start()
    process.join()
else:
    try:
        kept = learn()
    except KeyboardInterrupt:
        print("interrupted")
"""


@pytest.mark.slow
@pytest.mark.parametrize("case", ["plain", "killed", "daemon", "interrupted"])
def test_a_script_solves_and_exits_with_no_noise(case, tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    done = subprocess.run(
        [sys.executable, "script.py", case],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        timeout=300,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    last = "interrupted" if case == "interrupted" else "solves 1"
    assert (done.returncode, done.stdout.splitlines()) == (0, ["started", last])
    assert "Traceback" not in done.stderr and "leaked" not in done.stderr
