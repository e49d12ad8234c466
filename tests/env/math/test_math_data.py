"""Users' tables of questions and answers."""

import csv
import json

import pytest

from ragen.env import make
from ragen.errors import ConfigError, DataError


def table(folder, answers, header=("question", "answer")):
    path = folder / "problems.csv"
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([header, *([f"Question {n}?", answer] for n, answer in enumerate(answers))])
    return path


def tasks(path, count, tag="GSM8K", **settings):
    env = make(tag, data_path=path, **settings)
    return [(env.reset(seed), env.task_key(), *env.solve()) for seed in range(count)]


def labels(path, count, **settings):
    return [label for _, _, label in tasks(path, count, **settings)]


@pytest.mark.parametrize("tag", ["GSM8K", "MetamathQA"])
@pytest.mark.parametrize(
    "written",
    [
        *["1,000", "1000.0", "1000.00", "$1,000", "1000 €", "1 000", "1\xa0000", "1'000", "1.00E+03", "1000 dollars"],
        "\uff11\uff10\uff10\uff10",
        *["2 * 500 = <<2*500=1000>>1000\n#### 1,000", "It is 5.\nThe answer is: 1000", r"So $\boxed{1{,}000}$."],
    ],
)
def test_a_spelling_gives_the_task_of_the_clean_file(tmp_path, tag, written):
    assert tasks(table(tmp_path, [written, "7"]), 1, tag) == [("Question 0?", "Question 0?", "1000")]


@pytest.mark.parametrize("header", [("query", "response"), ("Problem", "Solution"), ("prompt", "label")])
def test_columns_have_their_usual_names(tmp_path, header):
    written = ["\u22123", "0.50", r"\frac{2}{6}", r"25\%", r"2\sqrt{3}", "1, 5", "3.141", "3 million"]
    expected = ["-3", "0.5", "1/3", "25%", r"2\sqrt{3}", "1, 5", "3.141", "3 million"]
    assert labels(table(tmp_path, written, header), 8) == expected


@pytest.mark.parametrize("written", ["1,5", "1.000", "12.500", "1.000.000", "1.234,5", "0,125", "Half.\n#### 1,5 €"])
def test_an_ambiguous_label_is_refused_with_its_place_and_the_fix(tmp_path, written):
    with pytest.raises(DataError, match=r"problems\.csv, line 3: .* Set env_config\.decimal_mark"):
        make("GSM8K", data_path=table(tmp_path, ["7", written]))


@pytest.mark.parametrize(("mark", "expected"), [(",", ["1.5", "1000", "1"]), (".", ["1,5", "1", "1000"])])
def test_the_decimal_mark_settles_it(tmp_path, mark, expected):
    assert labels(table(tmp_path, ["1,5", "1.000", "1,000"]), 3, decimal_mark=mark) == expected


def test_a_decimal_point_is_refused_in_a_file_of_commas(tmp_path):
    with pytest.raises(DataError, match=r"line 2: .*1\.5 is no number"):
        make("GSM8K", data_path=table(tmp_path, ["1.5"]), decimal_mark=",")


def test_cells_stored_as_numbers_ignore_the_decimal_mark(tmp_path):
    path = tmp_path / "problems.json"
    path.write_text(json.dumps([{"question": str(value), "answer": value} for value in (72.0, 1.125, 0)]))
    assert labels(path, 3, decimal_mark=",") == ["72", "1.125", "0"]


@pytest.mark.parametrize("written", ["She sold 48 + 24 = 72 clips.", "48 / 2 = 24\n48 + 24 = 72"])
def test_a_solution_with_no_marked_result_is_refused(tmp_path, written):
    with pytest.raises(DataError, match=r"line 2: .*#### RESULT"):
        make("GSM8K", data_path=table(tmp_path, [written]))


@pytest.mark.parametrize("written", ["(7)", "7-"])
def test_an_accountants_negative_is_refused(tmp_path, written):
    with pytest.raises(DataError, match=r"line 2: .*as -7"):
        make("GSM8K", data_path=table(tmp_path, [written]))


@pytest.mark.parametrize("written", ["02-Jan", "1/2/2026", "2026-01-02"])
def test_a_fraction_that_became_a_date_is_refused(tmp_path, written):
    with pytest.raises(DataError, match=r"line 2: .*column as text"):
        make("GSM8K", data_path=table(tmp_path, [written]))


def test_rows_with_no_label_are_left_out_with_a_warning(tmp_path, caplog):
    assert labels(table(tmp_path, ["1", "So.\nThe answer is: ", "", "#N/A", "2"]), 3) == ["1", "2", "1"]
    assert "Left out 3 rows" in caplog.text
    assert "problems.csv, line 3" in caplog.text


def test_a_file_with_no_label_at_all_is_refused(tmp_path):
    with pytest.raises(DataError, match=r"line 2: .* empty"):
        make("GSM8K", data_path=table(tmp_path, ["", "####"]))


def test_a_decimal_mark_needs_a_file():
    with pytest.raises(ConfigError, match="decimal_mark applies to a dataset"):
        make("GSM8K", decimal_mark=",")
