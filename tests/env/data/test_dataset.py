import json
import os
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import pyarrow
import pyarrow.parquet
import pytest

from ragen.env.data import Column, DatasetConfig, Row, limits, once_per_process
from ragen.errors import ConfigError, DataError

COLUMNS = Column("question", ("query",)), Column("level", optional=True)


@dataclass(kw_only=True)
class Aliased(DatasetConfig):
    dataset_path: str | None = None

    def __post_init__(self):
        self.adopt("dataset_path", hub_name=True)
        super().__post_init__()


def write(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(json.dumps({"question": name}))


def cells(path, **settings):
    return [row.cells for row in DatasetConfig(data_path=path, **settings).source().rows(*COLUMNS)]


def questions(path, **settings):
    return [row["question"] for row in cells(path, **settings)]


def test_columns_are_found_by_name_by_alias_or_by_the_users_mapping(tmp_path):
    (file := tmp_path / "a.csv").write_text("Query;Meine Frage;Level\na;b;1\n")
    assert cells(file) == [{"question": "a", "level": "1"}]
    assert cells(file, columns={"question": "meine_frage"}) == [{"question": "b", "level": "1"}]
    with pytest.raises(DataError, match=r"line 1: there is no column 'stufe'.*set env_config.columns.level"):
        cells(file, columns={"level": "Stufe"})
    with pytest.raises(ConfigError, match=r"columns\.Meine Frage is not a column.*as the key"):
        cells(file, columns={"Meine Frage": "question"})


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.jsonl", '{"Info": {"Texts": ["a", "b"]}, "id": 1}'),
        ("a.csv", 'info\n"{""texts"": [""a"", ""b""]}"'),
        ("numpy.csv", "info.texts\n['a' 'b']"),
        ("flat.csv", "info,info.texts.1\nx,b"),
    ],
)
def test_a_column_may_be_a_path_into_objects_and_lists(tmp_path, name, content):
    (tmp_path / name).write_text(content)
    assert questions(tmp_path / name, columns={"question": "info.texts.1"}) == ["b"]


def test_a_path_that_leads_nowhere_is_refused_with_the_keys_that_are_there(tmp_path):
    (file := tmp_path / "a.jsonl").write_text('{"info": {"text": "a"}, "id": 1}')
    with pytest.raises(DataError, match=r"line 1: there is no 'txt' on the way to question, only \['text'\]"):
        questions(file, columns={"question": "info.txt"})


@pytest.mark.parametrize(
    ("value", "text"),
    [(72.0, "72"), (1e21, "1" + "0" * 21), (1e-7, "0.0000001"), (0, "0"), ("e\u0301", "\xe9"), (" a\r\nb ", "a\nb")],
)
def test_a_cell_is_the_same_text_whatever_type_stored_it(value, text):
    assert Row("here", {"a": value}).text("a") == text


def test_an_empty_or_misshapen_cell_is_refused():
    row = Row("here", {"gap": float("nan"), "list": [1], "json": "[1,"})
    assert row.text("gap", required=False) == row.text("absent", required=False) == ""
    for read, column, message in [
        (row.text, "gap", "empty"),
        (row.text, "list", "text"),
        (row.structure, "json", "JSON"),
    ]:
        with pytest.raises(DataError, match=f"here: {column} is .*{message}|here: gap is empty"):
            read(column)


def test_a_folder_gives_the_files_of_one_split_and_a_pattern_all_that_match(tmp_path):
    write(
        tmp_path, "data/train-01.json", "data/train-00.json", "data/test-00.json", "dataset_infos.json", ".a/train.json"
    )
    assert questions(tmp_path) == ["data/train-00.json", "data/train-01.json"]
    assert questions(tmp_path, split="test") == ["data/test-00.json"]
    assert questions(tmp_path, max_instances=1) == ["data/train-00.json"]
    assert questions(tmp_path / "data" / "*-00.json") == ["data/test-00.json", "data/train-00.json"]


@pytest.mark.parametrize(
    ("names", "settings", "message"),
    [
        (["main/train.json", "socratic/train.json"], {}, r"several datasets: main/\*.json, socratic/\*.json"),
        (["a.json", "a.csv"], {}, "several datasets"),
        (["valid.json", "test.json"], {}, "Set env_config.split to one of: test, valid"),
        (["all.json"], {"split": "test"}, "Remove env_config.split"),
        (["notes.txt"], {}, "has no file that ends in"),
    ],
)
def test_an_ambiguous_folder_is_refused(tmp_path, names, settings, message):
    write(tmp_path, *names)
    with pytest.raises(DataError, match=message):
        questions(tmp_path, **settings)


def test_a_file_past_the_size_limit_is_refused_unread(tmp_path):
    (file := tmp_path / "a.jsonl").touch()
    os.truncate(file, limits.MAX_BYTES + 2**30)  # sparse
    with pytest.raises(DataError, match=r"holds 9\.0 GiB, and the limit is 8 GiB"):
        questions(file)


def test_rows_past_the_limit_are_refused_unless_fewer_are_asked_for(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_ROWS", 3)
    pyarrow.parquet.write_table(pyarrow.table({"question": ["a"] * 4}), tmp_path / "a.parquet")
    with pytest.raises(DataError, match=r"more than 3 rows.*max_instances"):
        questions(tmp_path / "a.parquet")
    assert questions(tmp_path / "a.parquet", max_instances=2) == ["a", "a"]


@pytest.mark.parametrize(
    ("name", "head", "row"),
    [("a.csv", "question\n", '"two\n""lines"""\n\n,\n'), ("a.jsonl", "\n", '{\n "question": 1}\n')],
)
def test_the_limit_counts_rows_and_not_lines(tmp_path, monkeypatch, name, head, row):
    monkeypatch.setattr(limits, "MAX_ROWS", 3)
    (tmp_path / name).write_text(head + row * 3)
    assert len(questions(tmp_path / name)) == 3
    (tmp_path / name).write_text(head + row * 4)
    with pytest.raises(DataError, match="more than 3 rows"):
        questions(tmp_path / name)


def test_only_the_originals_key_takes_a_bare_name_for_the_hub():
    assert Aliased(dataset_path="owner/name").source().location == "hf://datasets/owner/name"
    assert Aliased(dataset_path="folder/a.json").source().location.endswith("/folder/a.json")
    with pytest.raises(DataError, match=r"There is no file .*hf://datasets/OWNER/NAME"):
        questions("owner/name")


def test_threads_that_ask_together_share_one_load():
    loads, start = [], threading.Barrier(4)

    @once_per_process
    def load(name):
        loads.append(name)
        time.sleep(0.05)
        return object()

    with ThreadPoolExecutor(4) as threads:
        assert len(set(threads.map(lambda _: (start.wait(), load("a"))[1], range(4)))) == len(loads) == 1


@pytest.fixture(params=["offline mode", "refused"])
def no_hub(request, monkeypatch):
    """A refused connection raises an error of httpx or of httpx2, by the release of the hub's client."""
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setattr("huggingface_hub.hf_api.api.endpoint", f"http://127.0.0.1:{closed.getsockname()[1]}")
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", request.param == "offline mode")
        monkeypatch.setattr("time.sleep", lambda seconds: None)  # the client waits between its retries
        yield


def test_a_dataset_that_was_downloaded_loads_with_no_connection(tmp_path, no_hub):
    repository, commit = tmp_path / "datasets--owner--name", "a" * 40
    write(repository / "snapshots" / commit, "main/train-00.json", "main/test-00.json")
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text(commit)
    assert questions("hf://datasets/owner/name/main", cache_dir=tmp_path, split="test") == ["main/test-00.json"]
    with pytest.raises(DataError, match="hub did not give hf://datasets/owner/other"):
        questions("hf://datasets/owner/other", cache_dir=tmp_path)


@pytest.mark.large
def test_a_table_downloads_from_the_real_hub(tmp_path):
    """A model's config is a table of one row, in a repository that the other tests need anyway."""
    path = "hf://HuggingFaceTB/SmolLM2-135M-Instruct/config.*"
    assert questions(path, columns={"question": "model_type"}, cache_dir=tmp_path) == ["llama"]
    assert [file.name for file in tmp_path.glob("*/snapshots/*/*")] == ["config.json"]
