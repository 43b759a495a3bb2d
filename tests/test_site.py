"""How the repository's pages are laid out for the site. CI builds the site itself."""

import pytest

from scripts.docs import pages

FILES = {
    "README.md": "[b](docs/b.md#top) [a](docs/a.md) [all](examples) [web](https://example.org/x)",
    "docs/a.md": "[home](../README.md) [one](../examples/one.py) `f[0](x)` ![plot](plots/p.png)",
    "docs/b.md": "```python\nf[0](x)\n```",
    "docs/_unlisted.md": "",
    "docs/plots/p.png": "pixels",
    "examples/one.py": "print(1)",
    "examples/__pycache__/one.pyc": "",
}


@pytest.fixture
def root(tmp_path):
    for name, text in FILES.items():
        (tmp_path / "root" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "root" / name).write_text(text)
    return tmp_path / "root"


def test_links_follow_their_targets_into_the_site(root, tmp_path):
    source = tmp_path / "source"
    pages.stage(root, source)
    staged = {p.relative_to(source).as_posix(): p.read_text() for p in source.rglob("*.*")}
    assert staged["index.md"] == (
        "[b](b.md#top) [a](a.md) [all](repository/examples.md) [web](https://example.org/x)"
    )
    assert staged["a.md"] == (
        "[home](index.md) [one](repository/examples/one.py.md) `f[0](x)` ![plot](plots/p.png)"
    )
    assert staged["b.md"] == FILES["docs/b.md"]
    assert staged["plots/p.png"] == "pixels"
    assert staged["repository/examples.md"].endswith("\n\n- [`one.py`](examples/one.py.md)\n")
    assert "print(1)" in staged["repository/examples/one.py.md"]


def test_a_link_to_nothing_stops_the_build(root, tmp_path):
    (root / "docs" / "plots" / "p.png").unlink()
    with pytest.raises(SystemExit, match=r"a\.md links to plots/p\.png"):
        pages.stage(root, tmp_path / "source")


def test_the_manual_has_every_page_in_the_order_of_the_readme(root):
    assert pages.manual(root) == ["b.md", "a.md", "_unlisted.md"]
