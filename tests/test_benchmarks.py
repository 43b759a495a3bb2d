"""Writing the page of benchmarks, with made-up ones."""

import re

import pytest

from benchmarks import page as pages
from benchmarks import remarks
from benchmarks.__main__ import PAGE
from benchmarks.benchmark import Benchmark
from benchmarks.catalog import CHAPTERS
from benchmarks.measures import rows_of
from benchmarks.page import Page
from benchmarks.runner import run


def scores(folder):
    """Made-up scores.

    One is read from a file.
    """
    yield ["", "Euclidean", "ours"]
    yield ["first", "0.5", (folder / "score").read_text()]
    yield ["second", "0.5", "0.9 in 2 s"]


def sizes(folder):
    """Made-up sizes.

    They never change.
    """
    yield ["rows"]
    yield ["1,000"]


def bars(figures, axes):
    axes.bar(figures.index, figures["ours"])


SCORES = Benchmark(scores, 1, is_timed=True, remark=remarks.columns_under_euclidean, plot=bars)
SIZES = Benchmark(sizes, 1, is_timed=False)


@pytest.fixture
def page(tmp_path):
    return Page(tmp_path / "results.md", {"Invented": [SCORES, SIZES]})


def record(page, score):
    (page.path.parent / "score").write_text(score)
    page.record(SCORES, rows_of(scores, page.path.parent))


def test_a_section_has_its_method_table_remark_and_plot(page):
    record(page, "0.4")
    assert page.sections()["scores"].split("\n\n")[:-1] == [
        '<a id="scores"></a>',
        "### Made-up scores",
        "One is read from a file.",
        "|  | Euclidean | ours |\n|---|---|---|\n"
        "| first | 0.5 | 0.4 |\n| second | 0.5 | 0.9 in 2 s |",
        "Under Euclidean distance: ours on first.",
        "![Made-up scores](results/scores.svg)",
    ]
    assert f"The figures are from {pages.machine()}." in page.path.read_text("utf-8")


def test_a_rerun_changes_its_own_section_and_plot_only_if_the_figures_change(page):
    page.record(SIZES, rows_of(sizes, None))
    record(page, "0.4")
    files = page.path, page.path.parent / "results" / "scores.svg"
    before, other = [file.read_bytes() for file in files], page.sections()["sizes"]
    record(page, "0.4")
    assert [file.read_bytes() for file in files] == before
    record(page, "0.6")
    assert files[1].read_bytes() != before[1]
    assert "Under Euclidean distance: none." in page.sections()["scores"]
    assert page.sections()["sizes"] == other


def test_figures_from_another_machine_are_named(page, monkeypatch):
    record(page, "0.4")
    monkeypatch.setattr(pages, "machine", lambda: "an abacus")
    page.record(SIZES, rows_of(sizes, None))
    assert "Those of [sizes](#sizes) are from an abacus." in page.path.read_text("utf-8")


@pytest.mark.slow
def test_a_failure_keeps_its_old_section_and_the_rest_still_run(page, tmp_path, capsys):
    record(page, "0.4")
    before = page.sections()["scores"]
    (tmp_path / "score").unlink()
    assert run(page.benchmarks, tmp_path, page) == ["scores"]
    assert page.sections()["scores"] == before
    assert "| 1,000 |" in page.sections()["sizes"]
    assert "scores FAILED" in capsys.readouterr().out


def test_the_committed_page_has_every_benchmark_and_plot():
    page = Page(PAGE, CHAPTERS)
    assert list(page.sections()) == [each.name for each in page.benchmarks]
    assert all(each.title and each.method for each in page.benchmarks)
    shown = re.findall(r"!\[.*\]\((.+)\)", PAGE.read_text("utf-8"))
    assert {PAGE.parent / link for link in shown} == set(PAGE.with_suffix("").iterdir())
