import json

import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ragen.env.data import json_rows, limits
from ragen.env.data.tables import read_table
from ragen.errors import DataError

COLUMNS = ("name", "size")
ROWS = '{"name": "a,b", "size": 1}', '{"size": 2, "Name": "é", "other": null}'

SAME_TABLE = {
    "plain.csv": 'name,size\n"a,b",1\né,2\n',
    "excel.CSV": "\ufeffsep=;\r\nName ;SIZE;\r\na,b;1;\r\né;2;\r\n;;\r\n",
    "titled.csv": 'Sizes, "by name\n\n,size,name\n0,1,"a,b" \n\n1,2,é',
    "total.csv": 'name,size\n"a,b",1\né,2\nTotal,3\n',
    "summaries.csv": 'id,name,size\n1,"a,b",1\n,Subtotal:,1\n2,é,2\nGRAND TOTAL,,"3,00"\n9,Average,#DIV/0!\n',
    "noted.csv": 'name,size,note\n"a,b",1\nAlgebra Total,1\né,2\nTotal,3,checked twice\n',
    "summe.csv": "size;name\n1;a,b\n2;é\n=SUM(A2:A3);Summe\n",
    "total.jsonl": f'{ROWS[0]}\n{ROWS[1]}\n{{"name": "Total (2 rows)", "size": 3}}',
    "units.csv": 'name,size\n,-\n"a,b",1\né,2\n',
    "fenced.csv": '```csv\nname,size\n"a,b",1\né,2\n```\n',
    "fenced.json": f"```json\n// sizes\n[{ROWS[0]},\n // more\n{ROWS[1]}]\n```",
    "spaced.csv": 'size, name\n1, "a,b"\n2, é\n',
    "joined.csv": '\ufeffname,size\n"a,b",1\n\ufeffname,size\né,2\n',
    "notes.csv": 'name,size,note\n"a,b",1,"two\nlines"\né,2\n',
    "long.csv": f'name,size,note\n"a,b",1,{"x" * 200_000}\né,2\n',
    "blanks.jsonl": f'{ROWS[0]}\n{{}}\n{{"name": null, "size": ""}}\n{ROWS[1]}',
    "excel.txt": "name\tsize\na,b\t1\né\t2\n",
    "split.json": '{"columns": ["size", "name"], "index": [0, 1], "data": [[1, "a,b"], [2, "é"]]}',
    "by_id.json": f'{{"0": {ROWS[0]}, "1": {ROWS[1]}}}',
    "tabs.tsv": "name\tsize\na,b\t1\né\t2\n",
    "lines.jsonl": f"{ROWS[0]}\n\n{ROWS[1]}\n",
    "lines.json": f"{ROWS[0]}\n{ROWS[1]}",
    "list.json": f"[\n {ROWS[0]} ,\n {ROWS[1]}\n]",
    "wrapped.json": f'{{"version": 1, "data": [{ROWS[0]}, {ROWS[1]}]}}',
    "pandas.json": '{"name": {"0": "a,b", "1": "é"}, "size": {"1": 2, "0": 1}}',
    "columns.json": '{"name": ["a,b", "é"], "size": [1, 2]}',
}

BROKEN = {
    "sheet.xlsx": ("", " is not a known kind of table"),
    "empty.csv": ("\n", " has no rows"),
    "header.csv": ("name,size\n", " has no rows"),
    "empty.json": ("[]", " has no rows"),
    "misnamed.csv": ("title\nname;sise\na;1\n", ", line 2: there is no column 'size', only ['name', 'sise']"),
    "twice.csv": ("name,size,Size\na,1,2\n", ", line 1: more than one column is named 'size'"),
    "unquoted.csv": ('name,size\n"x\ny",1\na,b,1\n', ", line 4: there are 3 cells, but the header has 2"),
    "unclosed.csv": ('name,size,note\na,1,"oops\nb,2,fine\n', ", line 2: this row cannot be read"),
    "commaless.json": (f"[{ROWS[0]}\n  {ROWS[1]}]", ", line 2, column 3: this is not JSON"),
    "unended.json": (f"[{ROWS[0]},\n", ", line 2, column 1: this is not JSON"),
    "cut.jsonl": (f'{ROWS[0]}\n{{"name": "b', ", line 2, column 10: this is not JSON"),
    "missing.json": (f'[\n{ROWS[0]},\n\n{{"name": "b"}}]', ", line 4: there is no column 'size'"),
    "scalar.jsonl": (f"{ROWS[0]}\n7\n", ", line 2: 7 is not a row"),
    "deep.json": ("[" * 100_000, ", line 1 or later: a value is too long or too deeply nested"),
    "pointer.parquet": ("version 1\noid sha256:0\n", " is not a whole Parquet file"),
}


@pytest.mark.parametrize("name", SAME_TABLE)
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, name):
    (tmp_path / name).write_bytes(SAME_TABLE[name].encode())
    rows = [(row.cells["name"], int(row.cells["size"])) for row in read_table(tmp_path / name, COLUMNS)]
    assert rows == [("a,b", 1), ("é", 2)]


@pytest.mark.parametrize("name", BROKEN)
def test_a_broken_table_is_refused_with_file_line_and_cause(tmp_path, name):
    content, message = BROKEN[name]
    (tmp_path / name).write_bytes(content.encode())
    with pytest.raises(DataError) as caught:
        list(read_table(tmp_path / name, COLUMNS))
    assert name + message in str(caught.value)


def test_a_task_that_only_mentions_a_total_is_kept(tmp_path):
    (tmp_path / "a.csv").write_text("topic,name,size\nTotal,a,1\n,Total of 3 and 4?,7\n,5,mean\n,Total,large\n")
    assert len(list(read_table(tmp_path / "a.csv", COLUMNS))) == 4


def test_one_json_object_is_one_row(tmp_path):
    (tmp_path / "a.jsonl").write_text('{"name": ["a", "b"], "size": 2}')
    assert [row.cells for row in read_table(tmp_path / "a.jsonl", COLUMNS)] == [{"name": ["a", "b"], "size": 2}]


def test_parquet_gives_the_wanted_columns_and_counts_rows(tmp_path):
    path = tmp_path / "a.parquet"
    pyarrow.parquet.write_table(pyarrow.table({"Size": [1, None], "other": [0, 0], "name": ["a", "b"]}), path)
    first, second = read_table(path, COLUMNS)
    assert first.cells == {"name": "a", "size": 1}
    assert str(second.error("size", "Fill it in.")) == f"{path}, row 2: size is empty. Fill it in."
    with pytest.raises(DataError, match="no column 'weight'"):
        read_table(path, ["weight"])


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=5,
)


@given(st.lists(VALUES, min_size=1, max_size=5), st.integers(1, 40), st.sampled_from([None, 2]))
def test_json_reads_the_same_wherever_its_chunks_are_cut(tmp_path_factory, values, chunk, indent):
    rows, path = [{"name": "a", "size": value} for value in values], tmp_path_factory.getbasetemp() / "chunks.json"
    path.write_text(json.dumps(rows, indent=indent))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(json_rows, "CHUNK", chunk)
        found = list(read_table(path, COLUMNS))
    assert [row.cells for row in found] == rows
    starts = [number for number, line in enumerate(path.read_text().split("\n"), 1) if line == "  {"]
    assert [row.where for row in found] == [f"{path}, line {line}" for line in starts or [1] * len(rows)]


@pytest.mark.parametrize("name", ["a.csv", "a.jsonl"])
def test_a_row_past_the_limit_is_refused(tmp_path, monkeypatch, name):
    monkeypatch.setattr(limits, "MAX_ROW_LENGTH", 1000)
    monkeypatch.setattr(json_rows, "CHUNK", 100)
    (tmp_path / name).write_text(("name,size" if name == "a.csv" else ROWS[0]) + '\n{"name": "' + "x" * 5000)
    with pytest.raises(DataError, match="line 2: this row is longer than 1,000 characters"):
        list(read_table(tmp_path / name, COLUMNS))
