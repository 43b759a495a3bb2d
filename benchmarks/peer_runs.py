"""Running a peer's solver, in a process of its own."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.data import Split
from streamdml import Metric

_HERE = Path(__file__).resolve().parent
_VENV = _HERE.parent / ".venv-peers"


def fit(name: str, split: Split, limit: float) -> tuple[Metric | None, float]:
    """Return the metric and the seconds that it took, or None and the limit."""
    python = sys.executable if name.startswith("scikit") else _peers_python()
    with tempfile.TemporaryDirectory() as folder:
        rows, result = Path(folder, "rows.npz"), Path(folder, "result.npz")
        np.savez(rows, X=split.X, y=split.y)
        command = [python, "-W", "ignore", _HERE / "peer.py", name, rows, result]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
            process.stdout.readline()  # Its imports are done.
            try:
                process.communicate(timeout=limit)
            except subprocess.TimeoutExpired:
                process.kill()
                return None, limit
        if process.returncode:
            raise subprocess.CalledProcessError(process.returncode, command)
        with np.load(result) as found:
            return Metric(found["components"]), float(found["seconds"])


def _peers_python() -> Path:
    """metric-learn needs an older scikit-learn, so it and mlpack have their own environment."""
    if named := os.environ.get("STREAMDML_PEERS"):
        return Path(named)
    python, wanted, installed = _VENV / "bin" / "python", _HERE / "peers.txt", _VENV / "peers.txt"
    if not installed.exists() or installed.read_bytes() != wanted.read_bytes():
        subprocess.run([sys.executable, "-m", "venv", _VENV], check=True)
        pip = [python, "-m", "pip", "install", "--quiet", "--no-compile"]
        subprocess.run([*pip, "-r", wanted], check=True)
        installed.write_bytes(wanted.read_bytes())
    return python
