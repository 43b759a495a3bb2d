"""The page of results. It is also their only store: a section stays until it is measured again."""

import os
import platform
import re
from collections import defaultdict
from importlib.metadata import version
from pathlib import Path

import matplotlib
import pandas as pd
from matplotlib.figure import Figure

from benchmarks.benchmark import Benchmark

_TEMPLATE = Path(__file__).with_name("page.md")
_SECTION = re.compile(r'^<a id="(\w+)"></a>\n.*?(?=^<a id=|^## |\Z)', re.MULTILINE | re.DOTALL)
_MACHINE = re.compile(r"<!-- Measured on (.+) -->")
_LIBRARIES = ["NumPy", "numba", "River", "scikit-learn", "kafka-python"]
_PLOT_STYLE = {
    "svg.hashsalt": "streamdml",  # The same figures then give the same file.
    "svg.fonttype": "none",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "grid.color": "0.9",
    "legend.frameon": False,
}


class Page:
    def __init__(self, path: Path, chapters: dict[str, list[Benchmark]]) -> None:
        self.path, self.chapters = path, chapters
        self.benchmarks = [each for chapter in chapters.values() for each in chapter]

    def sections(self) -> dict[str, str]:
        text = self.path.read_text("utf-8") if self.path.exists() else ""
        return {found[1]: found[0].strip() for found in _SECTION.finditer(text)}

    def record(self, benchmark: Benchmark, table: list[list[str]]) -> None:
        """Replace one section, and its plot."""
        parts = [_markdown(table)]
        if benchmark.remark:
            parts.append(benchmark.remark(figures(table)))
        if benchmark.plot:
            parts.append(f"![{benchmark.title}]({self._draw(benchmark, figures(table))})")
        section = _section(benchmark, *parts, f"<!-- Measured on {machine()} -->")
        self.write(self.sections() | {benchmark.name: section})

    def write(self, known: dict[str, str]) -> None:
        sections = {
            each.name: known.get(each.name) or _section(each, "Not measured yet.")
            for each in self.benchmarks
        }
        contents, body = [], []
        for title, chapter in self.chapters.items():
            contents.append(f"| {title} | {_links([each.name for each in chapter])} |")
            body += [f"## {title}", *(sections[each.name] for each in chapter)]
        text = _TEMPLATE.read_text("utf-8").format(
            machines=_machines(sections), contents="\n".join(contents), chapters="\n\n".join(body)
        )
        draft = self.path.with_suffix(".draft")
        draft.write_text(text, "utf-8")
        draft.replace(self.path)

    def _draw(self, benchmark: Benchmark, figures: pd.DataFrame) -> str:
        link = f"{self.path.stem}/{benchmark.name}.svg"
        (path := self.path.parent / link).parent.mkdir(exist_ok=True)
        with matplotlib.rc_context(_PLOT_STYLE):
            figure = Figure(figsize=(8, 4), layout="constrained")
            benchmark.plot(figures, figure.subplots())
            figure.savefig(path, metadata={"Date": None, "Creator": None})
        return link


def figures(table: list[list[str]]) -> pd.DataFrame:
    """Read the first number of each cell. The leading columns with no heading name the row."""
    header, *rows = table
    start = next(place for place, heading in enumerate(header) if heading)
    return pd.DataFrame(
        [[_number(cell) for cell in row[start:]] for row in rows],
        index=[", ".join(row[:start]) for row in rows],
        columns=header[start:],
    )


def machine() -> str:
    found = re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text())
    processor = found[1] if found else platform.machine()
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    libraries = ", ".join(f"{name} {version(name)}" for name in _LIBRARIES)
    return (
        f"{os.cpu_count()} cores of {processor} with {memory:.0f} GiB, "
        f"under Python {platform.python_version()}, {libraries}"
    )


def _machines(sections: dict[str, str]) -> str:
    """Name the machine of most sections, and then the exceptions."""
    measured = defaultdict(list)
    for name, section in sections.items():
        if found := _MACHINE.search(section):
            measured[found[1]].append(name)
    return "\n".join(
        f"{f'Those of {_links(measured[each])}' if place else 'The figures'} are from {each}."
        for place, each in enumerate(sorted(measured, key=lambda each: -len(measured[each])))
    )


def _section(benchmark: Benchmark, *results: str) -> str:
    head = [f'<a id="{benchmark.name}"></a>', f"### {benchmark.title}", benchmark.method]
    return "\n\n".join(filter(None, [*head, *results]))


def _markdown(table: list[list[str]]) -> str:
    header, *rows = (f"| {' | '.join(row)} |" for row in table)
    return "\n".join([header, "|---" * len(table[0]) + "|", *rows])


def _links(names: list[str]) -> str:
    return ", ".join(f"[{name}](#{name})" for name in names)


def _number(cell: str) -> float:
    found = re.search(r"-?\d+(\.\d+)?(e[-+]\d+)?", cell.replace(",", ""))
    return float(found[0] if found else "nan")
