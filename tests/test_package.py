"""The examples, the docs' code, and what importing costs."""

import ast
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
    pages = ((ROOT / "docs" / name).read_text("utf-8") for name in ("auto.md", "choosing.md"))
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


def test_imports_point_one_way():
    page = (ROOT / "docs" / "architecture.md").read_text("utf-8")
    layers = ["", *re.findall(r"^\| `(\w+)/` \|", page, re.MULTILINE)]

    def layer(parts):
        return parts[0] if parts and (ROOT / "streamdml" / parts[0]).is_dir() else ""

    wrong = []
    for path in (ROOT / "streamdml").rglob("*.py"):
        own = layer(path.relative_to(ROOT / "streamdml").parts)
        if not own and path.name.startswith("__"):
            continue  # The exports, and the command.
        allowed = {own} if own == "compiled" else set(layers[: layers.index(own) + 1])
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                start = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                for package, *rest in ((start + each.name).split(".") for each in node.names):
                    if package == "streamdml" and layer(rest) not in allowed:
                        wrong.append(f"{path.name} in {own} imports {'.'.join(rest)}")
    assert not wrong
