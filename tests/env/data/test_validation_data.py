import json
import tracemalloc
from dataclasses import dataclass

import pytest

from ragen.env import make
from ragen.env.data import Column, DatasetConfig, Row, TaskPool, once_per_process
from ragen.env.lean.config import LeanEnvConfig
from ragen.env.lean.tasks import read_dataset
from ragen.errors import ConfigError, DataError


def level(number):
    return f"{'#' * (number + 5)}\n#@$.{' ' * number}#\n{'#' * (number + 5)}"


ROWS = {
    "GSM8K": lambda n: {"question": f"What is {n} + 1?", "answer": n + 1},
    "Countdown": lambda n: {"nums": [n, 1], "target": n + 1},
    "CodeExec": lambda n: {"question": f"Print {n}.", "input_output": {"inputs": [""], "outputs": [str(n)]}},
    "WebShop": lambda n: {"asin": f"a{n}", "name": f"Mug m{n}", "instruction": f"I want mug m{n}"},
}


def write(path, tag, numbers):
    path.parent.mkdir(exist_ok=True)
    rows = (level(n) + "\n" if tag == "SimpleSokoban" else json.dumps(ROWS[tag](n)) for n in numbers)
    path.write_text("\n".join(rows))
    return str(path)


def tasks(env, mode):
    return {(env.reset(seed, mode), env.task_key().partition(":")[0])[1] for seed in range(40)}


@pytest.mark.parametrize("tag", [*ROWS, "SimpleSokoban"])
def test_validation_has_its_whole_file_and_training_all_the_rest(tmp_path, tag):
    more = {"sandbox": "unsafe_none"} if tag == "CodeExec" else {}
    training, held_out = write(tmp_path / "a.jsonl", tag, range(20)), write(tmp_path / "b.jsonl", tag, range(17, 27))
    in_a, in_b = (tasks(make(tag, data_path=path, **more), None) for path in (training, held_out))
    both, alone = (
        make(tag, data_path=training, val_data_path=held_out, **more),
        make(tag, val_data_path=held_out, **more),
    )
    assert (len(in_a), len(in_b), len(in_a & in_b)) == (20, 10, 3)
    assert (tasks(both, "train"), tasks(both, "val")) == (in_a - in_b, in_b)
    assert tasks(alone, "val") == in_b
    assert tasks(alone, "train") == tasks(make(tag, **more), "train")


def test_a_folder_gives_its_split_for_validation(tmp_path):
    write(tmp_path / "train.jsonl", "GSM8K", range(5))
    write(tmp_path / "test.jsonl", "GSM8K", range(5, 8))
    expected = {f"What is {n} + 1?" for n in range(5, 8)}
    assert tasks(make("GSM8K", data_path=tmp_path, val_split="test", max_instances=2), "val") == expected
    assert tasks(make("GSM8K", val_data_path=tmp_path), "val") == expected
    write(tmp_path / "dev.jsonl", "GSM8K", [9])
    with pytest.raises(DataError, match=r"Set env_config\.val_split to one of: test, dev"):
        DatasetConfig(val_data_path=tmp_path).datasets()[0].files()
    assert tasks(make("GSM8K", val_data_path=tmp_path, split="test"), "val") == expected


def test_the_validation_file_may_name_its_columns_differently(tmp_path):
    training = write(tmp_path / "a.jsonl", "GSM8K", range(5))
    (other := tmp_path / "b.csv").write_text("Frage,answer\nWie viel?,3\n")
    with pytest.raises(DataError, match=r"set env_config\.val_columns\.question"):
        make("GSM8K", data_path=training, val_data_path=other)
    env = make("GSM8K", data_path=training, val_data_path=other, val_columns={"question": "Frage"})
    assert env.reset(0, "val") == "Wie viel?"


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"val_split": "test"}, "val_split applies to a dataset"),
        ({"data_path": "a.csv", "val_columns": {"question": "q"}}, "there is no val_data_path"),
        ({"val_data_path": "a.csv", "max_instances": 5}, "read whole"),
        ({"val_data_path": ""}, "a path, or null"),
    ],
)
def test_keys_that_would_have_no_effect_are_refused(settings, message):
    with pytest.raises(ConfigError, match=message):
        DatasetConfig(**settings)


def test_a_config_lists_its_datasets_with_their_files(tmp_path):
    (tmp_path / "proofs").mkdir()
    (source := tmp_path / "proofs/a.lean").touch()
    (table := tmp_path / "b.csv").touch()
    config = LeanEnvConfig(data_path=source.parent, val_data_path=table)
    assert [dataset.files() for dataset in config.datasets()] == [[source], [table]]
    assert DatasetConfig().datasets() == []


def test_a_loader_that_cannot_keep_the_two_files_apart_is_refused(tmp_path):
    @dataclass(kw_only=True)
    class QuizConfig(DatasetConfig):
        pass

    def load(dataset):
        return TaskPool([row.text("question") for row in dataset.rows(Column("question"))], str, str(dataset))

    files = write(tmp_path / "a.jsonl", "GSM8K", [1, 2]), write(tmp_path / "b.jsonl", "GSM8K", [3])
    dataset = QuizConfig(data_path=files[0], val_data_path=files[1]).source()
    assert once_per_process(load)(dataset=dataset).pick(0, "val") == "What is 3 + 1?"
    with pytest.raises(ConfigError, match="@once_per_process"):
        load(dataset)
    with pytest.raises(ConfigError, match="return a TaskPool"):
        once_per_process(lambda dataset: list(dataset.rows(Column("question"))))(dataset)


def test_a_lean_file_takes_memory_in_proportion_to_its_length(tmp_path):
    def peak(count):
        one = "import Mathlib\ndef d{0} : Nat := {0}\ntheorem t{0} : d{0} = {0} := by sorry\n"
        (file := tmp_path / f"{count}.lean").write_text("".join(map(one.format, range(count))))
        tracemalloc.start()
        try:
            theorems = [t.without_mathlib() for t in read_dataset(LeanEnvConfig(data_path=file).source())]
            assert str(theorems[1].preamble).split("\n") == ["def d0 : Nat := 0", "def d1 : Nat := 1"]
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(3000) < 15 * peak(300)


@pytest.mark.parametrize("cell", ["['a', __import__('os').getcwd()]", "['" + "\\'" * 49_000], ids=["call", "unclosed"])
def test_a_list_as_pandas_prints_it_is_only_ever_parsed(cell):
    with pytest.raises(DataError, match="Write it as JSON"):
        Row("here", {"list": cell}).structure("list")
