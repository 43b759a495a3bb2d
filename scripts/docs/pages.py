"""The repository's pages, laid out for the site. Their links are written for a Git host."""

import posixpath
import re
import shutil
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]

# Code is matched too, so that what looks like a link inside it is passed over.
_CODE_OR_LINK = re.compile(r"```.*?```|`[^`]*`|\]\((?P<path>[^)#:\s]+)(?=[)#])", re.DOTALL)
_SERVED_AS_IS = {".json", ".png", ".safetensors", ".svg"}
_BUILT = {"__pycache__", "target"}


def stage(root: Path, source: Path) -> None:
    """Write the README, the pages of docs/, and whatever they link to, into `source`."""
    waiting, done = [root / "README.md", *(root / "docs").rglob("*.md")], set()
    while waiting:
        path = waiting.pop()
        if path in done:
            continue
        done.add(path)
        target = source / _place(root, path)
        target.parent.mkdir(parents=True, exist_ok=True)
        if path.suffix in _SERVED_AS_IS:
            shutil.copy(path, target)
        elif path.is_dir() or path.suffix == ".md":
            text = _folder_page(root, path) if path.is_dir() else path.read_text("utf-8")
            target.write_text(_relinked(text, root, path, waiting), "utf-8")
        else:
            target.write_text(_file_page(root, path), "utf-8")


def manual(root: Path) -> list[str]:
    """Return the pages of docs/, in the order of the README's table of them."""
    readme = (root / "README.md").read_text("utf-8")
    names = sorted(path.name for path in (root / "docs").glob("*.md"))
    # One that is not there comes last.
    return sorted(names, key=lambda name: readme.rfind(f"(docs/{name}") % len(readme))


def _place(root: Path, path: Path) -> str:
    if path == root / "README.md":
        return "index.md"
    inner = path.relative_to(root).as_posix()
    place = inner.removeprefix("docs/") if inner.startswith("docs/") else f"repository/{inner}"
    if path.suffix in {".md", *_SERVED_AS_IS}:
        return place
    return f"{place}.md"


def _relinked(text: str, root: Path, page: Path, linked: list[Path]) -> str:
    """Point each link at its target's place in the site, and add that target to `linked`."""
    folder, start = page if page.is_dir() else page.parent, posixpath.dirname(_place(root, page))

    def moved(match: re.Match[str]) -> str:
        if match["path"] is None:
            return match[0]
        target = (folder / match["path"]).resolve()
        if not (target.exists() and target.is_relative_to(root)):
            raise SystemExit(f"{page.relative_to(root)} links to {match['path']}, which is missing")
        linked.append(target)
        return f"]({posixpath.relpath(_place(root, target), start)}"

    return _CODE_OR_LINK.sub(moved, text)


def _folder_page(root: Path, folder: Path) -> str:
    inner = sorted(path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
    shown = [
        path.as_posix()
        for path in inner
        if not any(part in _BUILT or part.startswith(".") for part in path.parts)
    ]
    links = "".join(f"- [`{name}`]({name})\n" for name in shown)
    return _unsearched(root, folder) + links


def _file_page(root: Path, path: Path) -> str:
    text = path.read_text("utf-8", errors="replace").rstrip()
    return f"{_unsearched(root, path)}`````{path.suffix[1:] or 'text'}\n{text}\n`````\n"


def _unsearched(root: Path, path: Path) -> str:
    """Begin a page that the site's search leaves out."""
    return f"---\nsearch:\n  exclude: true\n---\n\n# `{path.relative_to(root).as_posix()}`\n\n"
