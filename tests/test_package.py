"""The examples, the docs' code, and what importing costs."""

import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
HELP = "from streamdml.cli import app; app(['--help'], standalone_mode=False)"
PAGES = [
    path
    for path in [ROOT / "README.md", *ROOT.glob("docs/**/*.md")]
    if "```python" in path.read_text("utf-8") and path.name != "kafka.md"  # That needs a broker.
]


@pytest.mark.parametrize("path", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.name)
def test_an_example_ends_with_a_gain(path, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(path), run_name="__main__")
    before, after = map(float, re.findall(r"([\d.]+)%", capsys.readouterr().out)[-2:])
    assert after > before


@pytest.mark.parametrize("path", sorted(PAGES), ids=lambda path: path.name)
def test_the_docs_code_runs(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    blocks = re.findall(r"```python\n(.*?)```", path.read_text("utf-8"), re.DOTALL)
    assert blocks
    exec("\n".join(blocks), {})


def test_the_docs_pictures_can_be_drawn_again(tmp_path):
    script = runpy.run_path(str(ROOT / "scripts" / "draw_methods.py"))
    script["draw_all"](tmp_path)
    drawn = {path.name for path in tmp_path.iterdir()}
    pages = (
        (ROOT / name).read_text("utf-8")
        for name in ("README.md", "docs/learners.md", "docs/batch.md")
    )
    assert drawn == set(re.findall(r"\w+\.png", "".join(pages)))


@pytest.mark.parametrize(
    ("statement", "unwanted"),
    [
        ("from streamdml import *", {"kafka", "matplotlib", "sklearn"}),
        ("from streamdml import Metric; Metric([[1]]).distance([1], [2])", {"numba", "river"}),
        ("from streamdml.kafka import MetricSubscriber, produce", {"numba", "river"}),
        (HELP, {"numba", "numpy", "river", "sklearn"}),
    ],
)
def test_imports_stay_light(statement, unwanted):
    code = f"{statement}; import sys; print(*sys.modules)"
    assert unwanted.isdisjoint(
        subprocess.check_output([sys.executable, "-c", code], text=True).split()
    )
