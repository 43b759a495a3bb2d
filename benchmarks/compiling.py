"""The wait for numba on a new install."""

import functools
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.measures import Table, seconds

_README = Path(__file__).resolve().parent.parent / "README.md"


def first_run(folder: Path) -> Table:
    """The first run.

    The seconds of a whole process, on both cores: first with nothing compiled, and then again.
    """
    example = re.search(r"```python\n(.*?)```", _README.read_text("utf-8"), re.DOTALL)[1]
    yield ["", "the first time", "after that"]
    for name, arguments in (
        ("The README's first example", ["-c", example]),
        ("`streamdml compile`", ["-m", "streamdml", "compile"]),
    ):
        with tempfile.TemporaryDirectory() as scratch:
            run = functools.partial(
                subprocess.run,
                [sys.executable, *arguments],
                env=os.environ | {"NUMBA_CACHE_DIR": scratch},
                cwd=scratch,
                capture_output=True,
                check=True,
            )
            yield [name, *(f"{seconds(run):.0f}" for _ in range(2))]
