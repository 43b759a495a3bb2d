"""One column of texts from a CSV file.

streamdml's own tables choose the delimiter by the rows, which in one column of prose may be the
space. Here the header alone decides.
"""

import csv
from pathlib import Path

from streamdml.errors import InputError, brief
from streamdml.tables.source import open_input


def read_texts(path: Path, column: str) -> list[str]:
    """Return the distinct texts in order. Blank ones are passed over."""
    try:
        with open_input(path) as file:
            lines = [line for _, line in file.lines()]
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    start = next((n for n, line in enumerate(lines) if line.strip(",;| \t\r\n")), None)
    if start is None:
        raise InputError(f"{path} is empty")

    texts, line = [], start + 1
    try:
        delimiter, width, position = _layout(lines[start], column)
        reader = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True, strict=True)
        for cells in reader:
            if any(map(str.strip, cells)):
                if len(cells) <= position or any(map(str.strip, cells[width:])):
                    raise InputError(
                        f"{len(cells)} cells, where the header has {width}; "
                        f"a text with {delimiter!r} in it needs double quotes around it"
                    )
                texts.append(" ".join(cells[position].split()))
            line = start + reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{path}, line {line}: check the double quotes: {error}") from None
    except InputError as error:
        raise InputError(f"{path}, line {line}: {error}") from None

    distinct = list(dict.fromkeys(filter(None, texts[1:])))
    if len(distinct) < 2:
        raise InputError(f"{path} needs at least 2 different texts in column {brief(column)}")
    return distinct


def _layout(header: str, column: str) -> tuple[str, int, int]:
    """Return the delimiter, the number of columns, and the position of `column`."""
    wanted = column.strip().casefold()
    splits = {
        delimiter: next(csv.reader([header], delimiter=delimiter, skipinitialspace=True))
        for delimiter in ",;\t|"
    }
    for delimiter, names in splits.items():
        found = [n for n, name in enumerate(names) if wanted and name.strip().casefold() == wanted]
        if len(found) > 1:
            raise InputError(f"{len(found)} columns are called {brief(column)}")
        if found:
            return delimiter, max(n for n, name in enumerate(names, 1) if name.strip()), found[0]
    raise InputError(
        f"no column {brief(column)} in {brief(max(splits.values(), key=len))}; "
        "the first line must name the columns, and --column chooses one"
    )
