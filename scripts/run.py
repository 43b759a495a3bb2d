"""Set up a virtual environment in .venv, and run the demo, the tests or the docs' build in it.

python3 scripts/run.py demo
python3 scripts/run.py test [pytest's arguments]
python3 scripts/run.py test -m slow
python3 scripts/run.py docs
"""

import hashlib
import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
VENV = ROOT / ".venv"
PYTHON = VENV / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
CONSTRAINTS = ROOT / "scripts" / "constraints.txt"

TASKS = {
    "demo": (".", ["streamdml", "demo"]),
    "docs": (".[docs]", ["scripts.docs"]),
    # Three processes keep two cores busy, as the one with the Kafka tests mostly waits.
    "test": (".[dev]", ["pytest", "--numprocesses=3", "--dist=loadgroup", "-m", "not slow"]),
}


def install(requirement: str) -> None:
    inputs = (ROOT / "pyproject.toml").read_bytes() + CONSTRAINTS.read_bytes()
    digest = hashlib.sha256(inputs + f"{ROOT}{requirement}".encode()).hexdigest()
    done = VENV / f"installed-{digest[:12]}"
    if done.exists():
        return
    print(f"Installing into {VENV}. This takes a minute or so, once.", file=sys.stderr)
    run([sys.executable, "-m", "venv", VENV])
    # Most modules are never imported, so leave bytecode to Python, where it may write that.
    flags = ["--quiet"] if sys.dont_write_bytecode else ["--quiet", "--no-compile"]
    pip = [PYTHON, "-m", "pip", "install", *flags, "-c", CONSTRAINTS]
    run([*pip, "pip"])  # The one that comes with Python 3.11 takes much longer.
    run([*pip, "-e", requirement])
    done.touch()


def run(command: list) -> None:
    status = subprocess.run(command, cwd=ROOT, check=False).returncode
    if status:
        sys.exit(status)


def main() -> None:
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit("streamdml needs Python 3.11 or later")
    if len(sys.argv) < 2 or sys.argv[1] not in TASKS:
        sys.exit(__doc__)
    requirement, module = TASKS[sys.argv[1]]
    install(requirement)
    if sys.argv[1] == "test":  # Or each of the tests' processes would compile for itself.
        run([PYTHON, "-m", "streamdml", "compile"])
    run([PYTHON, "-m", *module, *sys.argv[2:]])


if __name__ == "__main__":
    main()
