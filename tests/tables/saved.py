"""One table, as many programs would save it."""

import bz2
import datetime
import gzip
import io
import json
import lzma

import numpy as np
import openpyxl
import pandas as pd

from tests.helpers import as_csv, blobs, dicts

X, Y = blobs(120, noise=1)
X = (X * [1000, 1, 1]).round(4)
X[::7, 1] = 0
LABELS = [f"c{label}" for label in Y]
FRAME = pd.DataFrame(dicts(X)).assign(kind=LABELS)
CLEAN = as_csv(X, Y)
HEADER, *ROWS = CLEAN.splitlines()


def written(write, *arguments, **options):
    write(file := io.BytesIO(), *arguments, **options)
    return file.getvalue()


def workbook(**sheets):
    book = openpyxl.Workbook()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    return written(book.save)


def numbers_as(spell, separator):
    rows = ([*map(spell, x), label] for x, label in zip(X.tolist(), LABELS, strict=True))
    return "\n".join(map(separator.join, [HEADER.split(","), *rows]))


def sparse_rows(layout, entry, separator):
    return "".join(
        layout.format(separator.join(entry(j, v) for j, v in enumerate(x) if v), label)
        for x, label in zip(X.tolist(), Y, strict=True)
    )


_CELLS = [list(FRAME), *FRAME.to_numpy().tolist()]
_DATES = pd.date_range("2024-01-01", periods=len(X))
_ARFF = (
    "% A comment\n@RELATION 'a b'\n\n@attribute f0 numeric\n@ATTRIBUTE 'f1'\tREAL\n"
    "@attribute f2 real\n@attribute kind{c0, c1, c2, 'c3'}\n@data\n% Another\n"
)
_EVENTS = "".join(
    json.dumps({"type": "labeled", "x": x, "y": y}) + "\n"
    for x, y in zip(dicts(X), LABELS, strict=True)
)
_SWAPPED = str.maketrans(",.", ".,")

NAMED = {
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "utf-16 with no mark": CLEAN.encode("utf-16-be"),
    "utf-32": CLEAN.encode("utf-32"),
    "windows-1252": CLEAN.replace("c1", "é").encode("cp1252"),
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "tabs, and spaces in labels": CLEAN.replace(",c", ",class ").replace(",", "\t"),
    "spaces": CLEAN.replace(",", "  "),
    "spaces and tabs": CLEAN.replace(",", " ", 150).replace(",", "\t\t"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "decimal commas and spaces": CLEAN.replace(",", " ").replace(".", ","),
    "decimal commas in quotes": FRAME.to_csv(index=False, decimal=","),
    "thousands commas": numbers_as('"{:,}"'.format, ","),
    "thousands points": numbers_as(lambda value: f"{value:,}".translate(_SWAPPED), ";"),
    "thousands spaces": numbers_as(lambda value: f"{value:,}".replace(",", "\u202f"), ";"),
    "minus signs": CLEAN.replace("-", "\N{MINUS SIGN}"),
    "sep line": "sep=:\n" + CLEAN.replace(",", ":"),
    "padding": CLEAN.replace(",", " , "),
    "empty rows": "\n" + CLEAN.replace("\n", '\n,,,\n\n"",""\n'),
    "title": "Measurements,,,\n,,,\n" + CLEAN,
    "title with a comma": "Exported by the lab, 2024\nRows,120\n" + CLEAN,
    "names of groups": "size,size,size,class\n" + CLEAN,
    "NumPy's header": "# Made in May\n# " + CLEAN.replace(",", " "),
    "separators in labels": CLEAN.replace(",c", ",k;p|c"),
    "quotes": '"' + CLEAN.replace(",", '","').replace("\n", '"\n"')[:-1],
    "line break in a label": CLEAN.replace("c1", '"c\n\n1"'),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "trailing separator in the rows": HEADER + "\n" + ",\n".join(ROWS),
    "label in capitals": CLEAN.replace("kind", "KIND"),
    "pandas' index": FRAME.to_csv(),
    "pandas' index, twice": FRAME.reset_index(names="Unnamed: 0").to_csv(),
    "R's row names": FRAME.to_csv(sep=" ", index_label=False, quoting=2),
    "identifiers, dates and free text": pd.concat(
        [
            pd.DataFrame(
                {
                    "PatientID": np.arange(len(X)) * 7 % 127,
                    "no": np.arange(len(X)),
                    "code": [f"S-{row}" for row in range(len(X))],
                    "seen": _DATES.strftime("%d.%m.%Y"),
                    "at": ["2024-01-01 10:00:00"] * len(X),
                    "remark": [f'Row {row}, as "they" said;\nno more' for row in range(len(X))],
                }
            ),
            FRAME,
        ],
        axis=1,
    ).to_csv(index=False),
    "gzip": gzip.compress(CLEAN.encode("utf-16")),
    "bzip2": bz2.compress(CLEAN.encode()),
    "xz": lzma.compress(CLEAN.encode()),
    "Parquet": written(FRAME.to_parquet, row_group_size=50),
    "Parquet with an index and times": written(
        FRAME.assign(at=_DATES + pd.Timedelta(1), kind=FRAME["kind"].astype("category"))
        .set_axis([f"r{row}" for row in range(len(X))])[["at", "f0", "f1", "f2", "kind"]]
        .to_parquet
    ),
    "xlsx": workbook(data=_CELLS),
    "xlsx with a cover": workbook(cover=[["Exported in May"], ["By", "the lab"]], data=_CELLS),
    "xlsx with a title and dates": workbook(
        data=[
            ["Measurements"],
            [],
            [None, "day", *_CELLS[0]],
            *([None, datetime.date(2024, 1, 5), *row] for row in _CELLS[1:]),
        ],
        notes=[["none"]],
    ),
    "ARFF": _ARFF + "\n".join(ROWS).replace("c3", " 'c3'"),
    "sparse ARFF": _ARFF
    + sparse_rows("{{{}, 3 c{}}}\n", "{} {}".format, ", ").replace(", 3 c0", ""),
    "npz": written(np.savez_compressed, X=X, kind=LABELS, feature_names=["f0", "f1", "f2"]),
    "npy with fields": written(
        np.save, np.rec.fromarrays([*X.T, np.array(LABELS)], names=["f0", "f1", "f2", "kind"])
    ),
    "JSON lines": _EVENTS.replace("\n", "\r\n\n").encode("utf-8-sig"),
    "JSON lines in gzip": gzip.compress(_EVENTS.encode()),
}

UNNAMED = {
    "no header": "\n".join(ROWS),
    "no header, a title and a trailing separator": "Measurements\n" + ",\n".join([*ROWS, ""]),
    "no header, and the class first": "\n".join(f"{row[-2:]},{row[:-3]}" for row in ROWS),
    "pandas' numbered columns": pd.DataFrame(np.c_[X, Y]).to_csv(),
    "wavelengths": "\n".join(["400,402.5,405,variety", *ROWS]),
    "LIBSVM": sparse_rows("{1} {0} # a comment\n", lambda j, v: f"{j + 1}:{v}", " "),
    "LIBSVM from 0": sparse_rows("+{1} qid:7 {0}\n", "{}:{}".format, " "),
    "npy": written(np.save, np.c_[X, Y]),
    "npy by column": written(np.save, np.asfortranarray(np.c_[X, Y])),
    "npz of a training set": written(np.savez, x_train=X[:, None], y_train=Y, y_test=Y[::-1]),
    "npz with no names": written(np.savez, X, Y),
    "Parquet of lists": written(pd.DataFrame({"v": X.tolist(), "label": Y}).to_parquet),
    "xlsx with no header": workbook(data=_CELLS[1:]),
}
