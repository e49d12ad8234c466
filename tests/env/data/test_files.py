import pytest

from ragen.env.data.files import read_text
from ragen.errors import DataError


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("mark", ["", "\ufeff"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
def test_text_reads_the_same_however_it_was_saved(tmp_path, encoding, mark, newline):
    (tmp_path / "a").write_bytes(f"{mark}café{newline}√{newline}".encode(encoding))
    assert read_text(tmp_path / "a") == "café\n√\n"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("one\r\ncafé\r\n".encode("cp1252"), "line 2: this is not UTF-8 text"),
        ("one".encode("utf-16")[:-1], "line 1: this is not UTF-16 text"),
        (b"PK\x03\x04\x00\x00", "binary data"),
    ],
)
def test_a_file_that_is_not_text_is_refused(tmp_path, content, message):
    (tmp_path / "a.txt").write_bytes(content)
    with pytest.raises(DataError, match=rf"a\.txt.*{message}"):
        read_text(tmp_path / "a.txt")


def test_a_wrong_path_is_named(tmp_path):
    with pytest.raises(DataError, match=r"no file .*absent\.txt"):
        read_text(tmp_path / "absent.txt")
    with pytest.raises(DataError, match="is a folder"):
        read_text(tmp_path)
