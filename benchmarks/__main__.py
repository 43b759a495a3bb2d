"""Rerun the benchmarks, and write docs/benchmarks.md and its plots."""

import argparse
import os
import subprocess
import sys
from pathlib import Path

from benchmarks.catalog import CHAPTERS
from benchmarks.page import Page
from benchmarks.runner import run

PAGE = Path(__file__).parent.parent / "docs" / "benchmarks.md"


def main() -> None:
    page = Page(PAGE, CHAPTERS)
    names = [benchmark.name for benchmark in page.benchmarks]
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that docs/benchmarks.md describes")
    parser.add_argument(
        "--only", action="extend", nargs="+", choices=names, metavar="NAME", help=", ".join(names)
    )
    arguments = parser.parse_args()
    if not (arguments.data / "letter.npz").is_file():
        parser.error(f"{arguments.data} has no letter.npz")
    chosen = [each for each in page.benchmarks if each.name in (arguments.only or names)]
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", MKL_NUM_THREADS="1")
    subprocess.run([sys.executable, "-m", "streamdml", "compile"], check=True)
    if failed := run(chosen, arguments.data.resolve(), page):
        sys.exit(f"These failed, and keep their old sections: {' '.join(failed)}")


if __name__ == "__main__":
    main()
