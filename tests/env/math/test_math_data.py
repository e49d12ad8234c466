"""Users' tables of questions and answers."""

import csv
import json

import pyarrow
import pyarrow.parquet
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


def saved(folder, rows, form):
    """In a CSV file, a list or an object is JSON text, or with "pandas", what Python prints."""
    path = folder / ("problems.csv" if form == "pandas" else f"problems.{form}")
    if form == "parquet":
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), path)
    elif form == "jsonl":
        path.write_text("\n".join(map(json.dumps, rows)))
    else:
        written = json.dumps if form == "csv" else lambda cell: repr(cell).replace("}, {", "}\n {")
        cells = ([cell if isinstance(cell, str) else written(cell) for cell in row.values()] for row in rows)
        with path.open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows([rows[0], *cells])
    return path


def rewards(path, answers, **settings):
    env = make("GSM8K", data_path=path, **settings)
    return [(env.reset(seed), env.step(answer))[1][1] for seed, answer in enumerate(answers)]


each_form = pytest.mark.parametrize("form", ["parquet", "jsonl", "csv", "pandas"])


@each_form
@pytest.mark.parametrize("count", [1, 2])
@pytest.mark.parametrize("columns", [{}, {"answer": "reward_model.ground_truth"}])
def test_verls_files_load_and_score(tmp_path, form, count, columns):
    chat = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "What's 6 * 12?"}]
    rows = [{"prompt": chat, "reward_model": {"style": "rule", "ground_truth": label}} for label in ("72", "-2,1")]
    path = saved(tmp_path, rows[:count], form)
    assert make("GSM8K", data_path=path, columns=columns).reset(0) == "Be brief.\n\nWhat's 6 * 12?"
    assert rewards(path, ["72", "1, -2"][:count], columns=columns) == [1] * count
    assert rewards(path, ["73"], columns=columns) == [0]


def test_a_chat_keeps_its_examples_and_not_its_last_reply(tmp_path):
    texts = [("user", "1 + 1?"), ("assistant", "2"), ("user", [{"type": "text", "text": "2 + 2?"}]), ("assistant", "4")]
    row = {"prompt": [{"role": role, "content": content} for role, content in texts], "answer": 4}
    assert tasks(saved(tmp_path, [row], "jsonl"), 1)[0][0] == "User: 1 + 1?\n\nAssistant: 2\n\nUser: 2 + 2?"
    row["prompt"][0]["content"] = [{"type": "image", "image": "a.png"}]
    with pytest.raises(DataError, match=r"line 1: .*only text"):
        make("GSM8K", data_path=saved(tmp_path, [row], "jsonl"), max_instances=1)


@each_form
def test_a_list_holds_the_parts_of_one_answer(tmp_path, form):
    answers = [["4"], [r"$\frac{32}{9}$,$\frac{1}{2}$"], ["2", "3"], ["$2 m$"], ["1,3"]]
    rows = [{"question": f"Q{n}", "solution": ["So."], "final_answer": answer} for n, answer in enumerate(answers)]
    path = saved(tmp_path, rows, form)
    assert rewards(path, ["4", "1/2, 32/9", "3, 2", "2m", "3, 1"]) == [1] * 5
    assert rewards(path, ["5", "1/2", "2", "2", "1.3"]) == [0] * 5


def test_answers_of_several_words_load_and_score(tmp_path):
    long = "The series converges, since " + " and ".join(["each term is less than half of the one before"] * 12)
    path = table(tmp_path, ["no real solutions", "The series converges absolutely.", "$x=2$\n$y=3$", long, "5 m"])
    assert rewards(path, ["No real solutions.", "series converges absolutely", "x=2 y=3", long, "500 cm"]) == [1] * 5
    assert rewards(path, ["two real solutions", "The series diverges.", "x=3 y=2", "It converges", "5 km"]) == [0] * 5


def test_the_solutions_of_math_load_and_score_against_themselves(tmp_path):
    solutions = {
        r"So it is $\boxed{31}$. It leaves 1 on division by 2, 3 or 5.": "31",
        r"Fill in $\boxed{\phantom{2}}$ with $\boxed 2$.": "2",
        r"The roots are $\boxed{-2}$ and $\boxed{1}$.": "-2, 1",
        r"They are $\boxed{1,5}$.": "1,5",
        r"It costs $\boxed{\$32,\!348}$.": "32348",
        r"She leaves at $\boxed{4\!:\!30 \text{ p.m.}}$": r"4\!:\!30 \text{ p.m.}",
    }
    path = table(tmp_path, solutions, ("problem", "solution"))
    assert labels(path, 6) == list(solutions.values())
    assert rewards(path, solutions) == [1] * 6


def test_commas_part_a_list_where_they_cannot_be_decimal_marks(tmp_path):
    assert labels(table(tmp_path, ["3,5,7"]), 1) == ["3,5,7"]
    assert labels(table(tmp_path, ["-2,1", r"\sqrt{2}", "0.35"]), 3, max_instances=3) == ["-2,1", r"\sqrt{2}", "0.35"]
    with pytest.raises(DataError, match="decimal_mark"):
        labels(table(tmp_path, ["1,5", r"\sqrt{2}", r"\frac{1}{2}"]), 3, max_instances=4)


def test_an_unmarked_solution_among_marked_ones_is_refused(tmp_path):
    with pytest.raises(DataError, match=r"line 3: .*#### RESULT"):
        make("GSM8K", data_path=table(tmp_path, ["So. #### 1", "She sold 48 + 24 = 72 clips.", "So. #### 2"]))


def test_a_date_loads_where_the_question_asks_for_one(tmp_path):
    path = saved(tmp_path, [{"question": "On what date does it end?", "answer": "2026-01-02"}], "csv")
    assert rewards(path, ["January 2, 2026", "2026-02-01"]) == [1, 0]


def test_a_stored_number_is_read_without_its_rounding_error(tmp_path):
    path = saved(tmp_path, [{"question": str(value), "answer": value} for value in (0.1 + 0.2, 1 / 3, 1e-300)], "jsonl")
    assert rewards(path, ["0.3", "1/3", "1e-300"]) == [1, 1, 1]
    narrow = pyarrow.table({"question": ["Q"], "answer": pyarrow.array([0.1], pyarrow.float32())})
    pyarrow.parquet.write_table(narrow, tmp_path / "narrow.parquet")
    assert labels(tmp_path / "narrow.parquet", 1) == ["0.1"]


@pytest.mark.parametrize("form", ["parquet", "jsonl", "csv"])
def test_a_closing_total_is_no_task(tmp_path, form, caplog):
    rows = [{"question": question, "answer": n} for question, n in [("1 + 2?", 3), ("2 + 2?", 4), ("Total", 7)]]
    assert labels(saved(tmp_path, rows, form), 3) == ["3", "4", "3"]
    assert "Left out" not in caplog.text
