import csv
import json
import logging

import pyarrow
import pyarrow.parquet
import pytest

from ragen.env.code_exec.problems import load_problems
from ragen.env.data import Dataset
from ragen.errors import DataError

TESTS = {"inputs": ["1\n", "2\n"], "outputs": ["2\n", "4\n"]}


def load(tmp_path, *rows, difficulties=()):
    path = tmp_path / "problems.jsonl"
    path.write_text("\n".join(json.dumps({"question": f"Q{at}"} | row) for at, row in enumerate(rows)))
    return load_problems(Dataset(str(path)), difficulties)


@pytest.mark.parametrize(
    ("written", "text"),
    [
        ('" 1 2\\r\\n3"', " 1 2\n3"),
        ('["2", "a b", ""]', "2\na b\n\n"),
        ('["a\\n", "b\\n"]', "a\nb\n"),
        ("[2, [1.50, -3]]", "2\n1.50 -3\n"),
        ("9" * 5000, "9" * 5000),
    ],
    ids=["text", "lines", "ended lines", "numbers", "a huge integer"],
)
def test_a_test_is_read_as_the_text_that_it_stands_for(tmp_path, written, text):
    pool = load(tmp_path, {"input_output": f'{{"inputs": [{written}], "outputs": [{written}]}}'})
    assert pool.pick(0, None).cases == ((text, text),)


def test_objects_and_json_text_give_one_problem_in_every_kind_of_file(tmp_path):
    row = {"question": "Double\nit.", "input_output": TESTS, "solutions": ["a", "b"], "starter_code": "import sys"}
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist([row]), tmp_path / "a.parquet")
    with (tmp_path / "a.csv").open("w", newline="") as file:
        csv.writer(file).writerows(
            [row, [cell if isinstance(cell, str) else json.dumps(cell) for cell in row.values()]]
        )
    pools = [load(tmp_path, row), *(load_problems(Dataset(str(tmp_path / name))) for name in ("a.parquet", "a.csv"))]
    [problem] = {pool.pick(0, None) for pool in pools}
    assert (problem.cases, problem.solutions) == ((("1\n", "2\n"), ("2\n", "4\n")), ("a", "b"))
    assert problem.text() == "Double\nit.\n\nStart from this code:\nimport sys"


def test_rows_that_cannot_be_judged_are_skipped_and_counted_in_one_line(tmp_path, caplog):
    cells = ["", None, "{}", {"inputs": [], "outputs": []}, TESTS | {"fn_name": "f"}, TESTS | {"outputs": ["2"]}]
    cells += [TESTS | {"fn_name": None}, TESTS | {"outputs": ["2", "2\n"]}]
    with caplog.at_level(logging.INFO):
        pool = load(tmp_path, *({"input_output": cell, "solutions": ""} for cell in cells))
    assert {pool.pick(seed, None).question for seed in range(8)} == {"Q6", "Q7"}
    [line] = caplog.messages
    assert caplog.records[0].levelname == "WARNING" and "problems.jsonl, line 1 is the first row" in line
    assert line.endswith(
        "kept 2 problems, of which printing a constant solves 1; skipped 4 with no tests, 1 call-based (fn_name), "
        "1 with unequal numbers of inputs and outputs."
    )


def test_rows_are_chosen_by_difficulty(tmp_path):
    rows = [{"input_output": TESTS, "difficulty": name} for name in ("interview", "Introductory")]
    assert {load(tmp_path, *rows, difficulties=("introductory",)).pick(seed, None).question for seed in (0, 1)} == {
        "Q1"
    }
    with pytest.raises(DataError, match=r"no usable row.*1 of difficulty 'interview'"):
        load(tmp_path, *rows, difficulties=("easy",))


@pytest.mark.parametrize(
    "bad",
    [
        {"input_output": "{'inputs': []}"},
        {"input_output": [1]},
        {"input_output": {"input": ["1"], "output": ["1"]}},
        {"input_output": {"inputs": [None], "outputs": ["1"]}},
        {"solutions": {"a": "b"}},
        {"question": " "},
    ],
)
def test_a_bad_cell_is_named_with_its_line(tmp_path, bad):
    with pytest.raises(DataError, match=f"line 2: {next(iter(bad))} is"):
        load(tmp_path, {"input_output": TESTS}, {"input_output": TESTS} | bad)
