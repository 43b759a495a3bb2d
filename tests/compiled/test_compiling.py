"""Loops compile once and say so, wherever the package is installed."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PROGRAM = """
from streamdml.compiled.jit import entry, kernel

@kernel
def doubled(x):
    return 2 * x

@entry
def answer(x):
    return doubled(x)

print(answer(21))
"""
READ_ONLY_CACHE = """
import os, sys

def refuse(event, arguments):
    if event == "open" and str(arguments[0]).startswith(os.environ["NUMBA_CACHE_DIR"]):
        if arguments[2] & (os.O_WRONLY | os.O_RDWR):
            raise PermissionError(arguments[0])

sys.addaudithook(refuse)
"""

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it knows Linux's cache folder")


def notices(folder, **settings):
    """Run the program as if it were installed read-only. Count the notices that it compiles."""
    program = folder / "program.py"
    if not program.exists():
        program.write_text(PROGRAM)
        # Permissions do not stop root, but a file in the folder's place does.
        (folder / "__pycache__").touch()
    usual = {k: v for k, v in os.environ.items() if not k.startswith(("NUMBA_", "XDG_"))}
    environment = usual | {"PYTHONPATH": str(ROOT)} | {k: str(v) for k, v in settings.items()}
    run = subprocess.run([sys.executable, program], env=environment, capture_output=True, text=True)
    assert (run.returncode, run.stdout) == (0, "42\n"), run.stderr
    return run.stderr.count("compiling")


def test_a_read_only_install_compiles_once_into_the_users_cache(tmp_path):
    home = tmp_path / "home"
    assert [notices(tmp_path, HOME=home) for _ in range(2)] == [1, 0]
    assert any((home / ".cache" / "numba").rglob("*.nbc"))


@pytest.mark.parametrize("home", ["home", "program.py"])
def test_what_root_compiled_serves_a_user_who_cannot_write_there(tmp_path, home):
    cache = tmp_path / "cache"
    assert notices(tmp_path, NUMBA_CACHE_DIR=cache) == 1
    (tmp_path / "sitecustomize.py").write_text(READ_ONLY_CACHE)  # Permissions do not stop root.
    path = f"{ROOT}{os.pathsep}{tmp_path}"
    assert notices(tmp_path, NUMBA_CACHE_DIR=cache, HOME=tmp_path / home, PYTHONPATH=path) == 0


def test_with_nowhere_to_write_it_still_runs(tmp_path):
    assert notices(tmp_path, HOME=tmp_path / "program.py") == 1
    assert not any(tmp_path.rglob("*.nbc"))


def test_two_processes_compile_a_loop_once_between_them(tmp_path):
    program = tmp_path / "program.py"
    program.write_text(PROGRAM + "print(len(doubled.signatures))")
    environment = os.environ | {"PYTHONPATH": str(ROOT), "NUMBA_CACHE_DIR": str(tmp_path)}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "text": True}
    runs = [subprocess.Popen([sys.executable, program], env=environment, **pipes) for _ in range(2)]
    assert sorted(run.communicate()[0].split()[-1] for run in runs) == ["0", "1"]


def test_a_loop_that_compiles_within_another_leaves_the_collectors_thresholds(tmp_path):
    before, after = "import gc; usual = gc.get_threshold()", "assert gc.get_threshold() == usual"
    (tmp_path / "program.py").write_text(before + PROGRAM + after)
    assert notices(tmp_path, NUMBA_CACHE_DIR=tmp_path / "cache") == 1
