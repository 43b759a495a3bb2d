"""The reference's pages: one for each name in the listing of the interface, and the commands."""

import json
import re
import subprocess
import sys
from pathlib import Path
from typing import Any

from scripts.docs.pages import ROOT

_NAME_AND_MEMBERS = re.compile(r"^(streamdml[\w.]*)\.(\w+).*\n((?:    .*\n)*)", re.MULTILINE)


def stage(source: Path) -> list[Any]:
    """Write the pages into `source`, link them from the index, and return their navigation."""
    folder, packages = source / "reference", dict[str, list[str]]()
    listing = (ROOT / "docs" / "reference" / "surface.txt").read_text("utf-8")
    for package, name, lines in _NAME_AND_MEMBERS.findall(listing):
        members = re.findall(r"^    (\w+)", lines, re.MULTILINE)
        # The attributes that `fit` sets are in the class's own table.
        shown = [member for member in members if not re.fullmatch(r"[a-z]\w*_", member)]
        options = json.dumps({"members": shown})
        page = f"::: {package}.{name}\n    options: {options}\n"
        (folder / f"{package}.{name}.md").write_text(f"---\ntitle: {name}\n---\n\n{page}", "utf-8")
        packages.setdefault(package, []).append(name)
    (folder / "commands.md").write_text(_commands(), "utf-8")

    index = ["## Every name\n"]
    navigation: list[Any] = ["reference/index.md"]
    for package, names in packages.items():
        links = ", ".join(f"[`{name}`]({package}.{name}.md)" for name in names)
        index.append(f"- `{package}`: {links}")
        navigation.append({package: [{name: f"reference/{package}.{name}.md"} for name in names]})
    index.append("- The [commands and their flags](commands.md)")
    with (folder / "index.md").open("a", encoding="utf-8") as file:
        print("", *index, sep="\n", file=file)
    return [*navigation, {"Commands": "reference/commands.md"}]


def _commands() -> str:
    typer = [sys.executable, "-X", "utf8", "-m", "typer", "streamdml.cli", "utils", "docs"]
    page = subprocess.check_output([*typer, "--name", "streamdml"], encoding="utf-8")
    # Typer's list of the commands cuts their descriptions short, and each has a section anyway.
    return "# Commands\n\n" + page[page.index("## `streamdml ") :]
