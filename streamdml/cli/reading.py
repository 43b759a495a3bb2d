"""The flags that say how to read a file, which every command that reads one shares."""

import dataclasses
import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any

from typer import Option

from streamdml.tables.reading import Reading

Command = Callable[..., None]


def _flag(kind: Any, metavar: str, help: str, **more: Any) -> Any:
    return Annotated[
        kind | None, Option(metavar=metavar, help=help, rich_help_panel=_PANEL, **more)
    ]


_PANEL = "Reading the file"
_COLUMNS = {
    "label": _flag(str, "COL", "The label column. By default label, class, target or the last."),
    "feature": _flag(list[str], "COL", "A column to use, leaving out the rest. Repeatable."),
    "drop": _flag(list[str], "COL", "A column to leave out. Repeatable."),
    "category": _flag(list[str], "COL", "A column to read as categories. Repeatable."),
}
_LAYOUT = {
    "separator": _flag(str, "CHAR", "What is between cells: a character, tab, tabs or space."),
    "decimal": _flag(str, "MARK", "The decimal mark: a point or a comma."),
    "encoding": _flag(str, "NAME", "The text's encoding, such as cp1251."),
    "header": _flag(int, "LINE", "The line of the column names, or 0 for none.", min=0),
    "sheet": _flag(str, "NAME", "The worksheet of an xlsx file, or the array of an .npz."),
    "skip_ragged": Annotated[
        bool,
        Option(
            "--skip-ragged", help="Carry on past rows of the wrong length.", rich_help_panel=_PANEL
        ),
    ],
}


def _with_flags(flags: dict[str, Any], command: Command) -> Command:
    """Give `command` these flags, gathered in its parameter `reading`."""

    @functools.wraps(command)
    def run(**given: Any) -> None:
        chosen = {name: value for name in flags if (value := given.pop(name)) is not None}
        command(reading=Reading(**chosen), **given)

    defaults = {field.name: field.default for field in dataclasses.fields(Reading)}
    own = [
        each for each in inspect.signature(command).parameters.values() if each.name != "reading"
    ]
    added = [
        inspect.Parameter(
            name,
            inspect.Parameter.KEYWORD_ONLY,
            default=None if defaults[name] == () else defaults[name],
            annotation=annotation,
        )
        for name, annotation in flags.items()
    ]
    run.__signature__ = inspect.Signature(own + added)  # type: ignore[attr-defined]
    run.__annotations__ = {each.name: each.annotation for each in own + added}
    return run


with_layout_flags = functools.partial(_with_flags, _LAYOUT)
with_table_flags = functools.partial(_with_flags, _COLUMNS | _LAYOUT)
