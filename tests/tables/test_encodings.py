"""Text is decoded rightly, or the run stops and names --encoding."""

import gzip
import io
import itertools

import pytest

from streamdml import InputError
from streamdml.tables import source
from streamdml.tables.source import InputFile

WESTERN = ["é", "café", "Größe", "€5", "°C", "“q”", "–", "Å", "½", "Ü", "?"]
LAYOUTS = ["a,y\n1,@\n", "a,y\n1,@", "@,y\n1,p\n3,qq\n", "a;b;y\n" + "1;@;p\n2;@;q\n" * 9]
UNICODE = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le"]
ROWS = "a,y\n" + "1.5,p\n" * 20_000


def opened(data, encoding=None, *, is_pipe=False):
    return InputFile(io.BytesIO(data), "data", None if is_pipe else len(data), encoding)


def text_of(file):
    return "".join(text for _, text in file.lines())


@pytest.mark.parametrize("encoding", [*UNICODE, "utf-32-be", "cp1252"])
def test_tiny_files(encoding):
    words = WESTERN if encoding == "cp1252" else [*WESTERN, "вес", "重量", "😀"]
    texts = [layout.replace("@", word) for layout, word in itertools.product(LAYOUTS, words)]
    assert [text_of(opened(text.encode(encoding))) for text in texts] == texts


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_the_first_accent_may_come_late(encoding, pack):
    assert text_of(opened(pack(f"{ROWS}2,café".encode(encoding)))) == f"{ROWS}2,café"


@pytest.mark.parametrize("is_pipe", [False, True])
def test_past_the_sample_only_utf_8_needs_no_flag(monkeypatch, is_pipe):
    monkeypatch.setattr(source, "_SAMPLE_BYTES", 1000)
    text = f"{ROWS}2,café\n"
    assert text_of(opened(text.encode(), is_pipe=is_pipe)) == text
    assert text_of(opened(text.encode("cp1252"), "cp1252", is_pipe=is_pipe)) == text
    with pytest.raises(InputError, match=r"line 20002: not utf-8 text.*--encoding"):
        text_of(opened(text.encode("cp1252"), is_pipe=is_pipe))


@pytest.mark.parametrize("encoding", UNICODE)
def test_the_sample_may_end_within_a_character(monkeypatch, encoding):
    text = "a,y\n" + "1.5,é重😀\n" * 20
    assert text_of(opened(text.encode(encoding))) == text
    for size in range(60, 100):
        monkeypatch.setattr(source, "_READ_BYTES", size)
        assert text_of(opened(text.encode(encoding), is_pipe=True)) == text


def test_a_pipe_that_pauses_gives_what_has_come():
    class Pausing:
        def __init__(self):
            self.parts = ["a,y\n1,café\n".encode("cp1252")]

        def read1(self, size):
            return self.parts.pop()

    lines = InputFile(Pausing(), "data", None).lines()
    assert [next(lines), next(lines)] == [(1, "a,y\n"), (2, "1,café\n")]


@pytest.mark.parametrize("mark", [b"", b"\xef\xbb\xbf"])
@pytest.mark.parametrize("label", ["é", "Á"])
def test_one_bad_json_line_changes_no_other(mark, label):
    good, bad = f'{{"y": "{label}"}}\n'.encode(), b'{"y": "\xff"}\n'
    assert list(opened(mark + good + bad + good).json_lines()) == [(1, good), (2, bad), (3, good)]
