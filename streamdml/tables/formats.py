"""Detection of a file's format, from its content rather than its name."""

import re
import zipfile
from collections.abc import Sequence
from pathlib import PurePath

from streamdml.errors import InputError
from streamdml.tables import arff, arrays, delimited, excel, libsvm, parquet
from streamdml.tables.libraries import reporting_damage
from streamdml.tables.reading import Reading
from streamdml.tables.source import InputFile
from streamdml.tables.sparse import OnMostlyZeros, SparseTable
from streamdml.tables.table import Table

_ZIP, _PARQUET, _NPY = b"PK\x03\x04", rb"PAR1[\0-\x1f]", b"\x93NUMPY"
_UNSUPPORTED = {
    rb'(?s).{8}\{"__metadata__"': "a saved metric or model, not a table",
    b"\xd0\xcf\x11\xe0": "an old or encrypted Office file: save it as a plain .xlsx or .csv",
    rb"\x28\xb5\x2f\xfd": "compressed with zstd: unpack it, or pipe it in through zstdcat",
    b"ARROW1": "an Arrow or Feather file: save it as Parquet",
    b"%PDF-": "a PDF document, not a table",
}


def read_table(
    file: InputFile,
    reading: Reading,
    expected: Sequence[str] = (),
    on_mostly_zeros: OnMostlyZeros = None,
) -> Table | None:
    """Return the file's table, or None if it holds events. `expected` are columns to look for."""
    named = [*reading.named, *expected]
    if re.match(_ZIP, file.start):
        return _from_archive(file, reading, named)
    if reading.sheet is not None:
        raise InputError(f"--sheet is for xlsx and .npz files, and {file.name} is neither")
    if re.match(_PARQUET, file.start):
        return parquet.read_parquet(file, reading)
    if re.match(_NPY, file.start):
        return arrays.read_npy(file.name, file.stream(), reading)
    for signature, what in _UNSUPPORTED.items():
        if re.match(signature, file.start):
            raise InputError(f"{file.name} is {what}")
    if _holds_events(file):
        return None
    if arff.is_arff(file):
        return arff.read_arff(file, reading, on_mostly_zeros)
    if reading.separator is None and libsvm.is_libsvm(file):
        return libsvm.read_libsvm(file, reading, expected, on_mostly_zeros)
    return delimited.read_delimited(file, reading, named)


def read_sparse_table(file: InputFile, reading: Reading) -> SparseTable | None:
    """Return the rows of an ARFF or LIBSVM file as they are stated. Any other is left unread."""
    is_binary = any(re.match(each, file.start) for each in (_ZIP, _PARQUET, _NPY, *_UNSUPPORTED))
    if is_binary or reading.sheet is not None or _holds_events(file):
        return None
    if arff.is_arff(file):
        return arff.read_sparse_arff(file, reading)
    if reading.separator is None and libsvm.is_libsvm(file):
        return libsvm.read_sparse_libsvm(file, reading)
    return None


def _from_archive(file: InputFile, reading: Reading, named: Sequence[str]) -> Table:
    content = file.seekable()
    with reporting_damage(file.name, "a zip archive"):
        archive = zipfile.ZipFile(content)
    members = archive.namelist()
    if any(member.startswith("xl/") for member in members):
        return excel.read_excel(file.name, content, reading, named)
    if any(member.endswith(".npy") for member in members):
        return arrays.read_npz(file.name, archive, reading)
    raise InputError(f"{file.name} is a zip archive, but neither xlsx nor .npz: unpack it")


def _holds_events(file: InputFile) -> bool:
    start = file.peek(1)
    if not start:
        raise InputError(f"{file.name} is empty")
    first = start[0][1].strip()
    if re.fullmatch(r"\[\s*+({.*)?", first):
        raise InputError(
            f"{file.name} is one JSON array: write an event a line, as jq -c '.[]' does"
        )
    suffixes = {suffix.lower() for suffix in PurePath(file.name).suffixes[-2:]}
    by_name = suffixes & {".jsonl", ".ndjson", ".json"} and not suffixes & {".csv", ".tsv"}
    return bool(by_name) or first.startswith("{")
