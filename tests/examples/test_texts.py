import pytest
from serve import PRODUCTS, built_server
from texts import read_texts

from streamdml.errors import InputError


@pytest.mark.parametrize(
    "data",
    [
        'id,text\n1,"Café, 2 cups"\n2,Tea\n'.encode(),
        '\ufefftext\r\n"Café, 2 cups"\r\n\r\nTea\r\nTea'.encode(),
        "id;Text;\n1;Café, 2 cups;\n;;\n2;;\n3;Tea\n".encode("cp1252"),
        '\nid\ttext\n1\t"Café,\n2 cups"\n2\t Tea \n'.encode("utf-16"),
    ],
)
def test_the_ways_of_saving_a_table_give_the_same_texts(data, tmp_path):
    (tmp_path / "t.csv").write_bytes(data)
    assert read_texts(tmp_path / "t.csv", "text") == ["Café, 2 cups", "Tea"]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"\n", "is empty"),
        (b"PK\x03\x04", "binary"),
        (b"id,name\n1,a\n", r"no column 'text' in \['id', 'name'\].*--column"),
        (b"text,Text\na,b\n", "2 columns are called 'text'"),
        (b"text\na\na\n", "at least 2 different texts"),
        (b"text\na\nb, c\n", "line 3: 2 cells, where the header has 1.*quotes"),
        (b'\nid,text\n1,"a\nb"\n2\n', "line 5: 1 cells, where the header has 2"),
        (b'text\na\n"b\nc\n', "line 3: check the double quotes"),
    ],
)
def test_a_bad_table_gets_a_message(data, message, tmp_path):
    (tmp_path / "t.csv").write_bytes(data)
    with pytest.raises(InputError, match=message):
        read_texts(tmp_path / "t.csv", "text")


def test_a_missing_file_ends_the_command_before_the_model_is_loaded(tmp_path):
    with pytest.raises(SystemExit, match=r"cannot read .*absent\.csv"):
        built_server([str(tmp_path / "absent.csv")], load=None).__enter__()


def test_the_default_table_is_read_whole():
    assert len(read_texts(PRODUCTS, "text")) == 100
