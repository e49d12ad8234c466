"""Input past a limit is refused by a process that has too little memory and processor time to read it."""

import json
import os
import subprocess
import sys
import tracemalloc

import pyarrow
import pyarrow.compute
import pyarrow.parquet
import pytest

from ragen.env.data import Dataset, limits
from ragen.env.math.data import load_problems
from ragen.errors import DataError
from ragen.trainer.sft.chats import read_chats

CAPPED = """
import json, pathlib, resource, sys
import psutil, pyarrow.parquet
from ragen.env.code_exec.problems import load_problems as code
from ragen.env.countdown.puzzles import load_puzzles
from ragen.env.data import Dataset, read_json
from ragen.env.lean.tasks import read_dataset
from ragen.env.math.checker import grade
from ragen.env.math.data import load_problems
from ragen.env.sokoban.boxoban import load_levels
from ragen.env.webshop.catalogue import read_products
from ragen.errors import DataError
from ragen.trainer.sft.chats import read_chats
from ragen.trainer.sft.rejection_sampling import holds_groups

READERS = {
    "math": lambda path: load_problems(Dataset(path), None),
    "countdown": lambda path: load_puzzles(Dataset(path)),
    "code": lambda path: code(Dataset(path)),
    "shop": lambda path: read_products(Dataset(path), None),
    "side": read_json,
    "lean": lambda path: read_dataset(Dataset(path)),
    "levels": load_levels,
    "chats": lambda path: read_chats(pathlib.Path(path)),
    "groups": lambda path: holds_groups(pathlib.Path(path)),
    "answer": lambda path: grade(pathlib.Path(path).read_text(), "east"),
}
resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 700 * 2**20,) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (90, 90))
for reader, path in json.loads(sys.argv[1]):
    try:
        print(repr(READERS[reader](path))[:200])
    except DataError as error:
        print(ascii(str(error)))
"""
TABLES = ["math", "countdown", "code", "shop", "lean", "chats"]


def repeated(start, piece, length):
    def write(path):
        with path.open("w") as file:
            file.write(start)
            file.writelines([piece * (2**20 // len(piece) + 1)] * (length // 2**20 + 1))

    return write


def text(content):
    return lambda path: path.write_text(content())


def sparse(size):
    def write(path):
        path.write_text("#" * 100_000)
        os.truncate(path, size)

    return write


def parquet_bomb(path):
    long = pyarrow.compute.binary_repeat(pyarrow.array(["a"]), limits.MAX_ROW_LENGTH + 1)
    table = pyarrow.table({"question": long, "answer": ["1"]})
    pyarrow.parquet.write_table(table, path, compression="zstd", use_dictionary=False, write_statistics=False)


PAST_A_LIMIT = {
    "huge.jsonl": (sparse(limits.MAX_BYTES + 1), [*TABLES, "side", "groups", "levels"], "the limit is 8 GiB"),
    "deep.json": (text(lambda: '{"a":' * 10**6), [*TABLES, "side", "groups"], "too deeply nested"),
    "deep.csv": (
        text(lambda: "question,input_output,messages\nQ" + f",{'[' * 10**6}" * 2),
        ["code", "chats"],
        "as JSON",
    ),
    "long.jsonl": (
        repeated('{"a": [', '[], "abcdefghijklmnopq",', limits.MAX_ROW_LENGTH + 2**21),
        ["side"],
        "longer than 268",
    ),
    "wide.csv": (repeated("question,answer\n", ",", limits.MAX_CSV_ROW_LENGTH), ["math"], "longer than 33,554,432"),
    "unclosed.csv": (
        repeated('question,answer\n"', "a" * 99 + "\n", limits.MAX_CSV_ROW_LENGTH),
        ["math"],
        "line 2: this row is longer than 33,554,432",
    ),
    "bomb.parquet": (parquet_bomb, ["math"], "row 1 or later: this row is longer"),
    "long.lean": (sparse(limits.MAX_ROW_LENGTH + 1), ["lean", "levels"], "larger than 256 MiB"),
    "tall.txt": (repeated("", "#\n", 2**24), ["levels"], "line 257: this level has more than 256 rows"),
    "wide.txt": (repeated("", "#", 2**24), ["levels"], "line 1: this level has more than 256 rows or columns"),
    "long.md": (repeated("", r"\boxed{", 10**6), ["answer"], "None"),
    **{
        f"loop{number}.md": (text(lambda piece=piece: piece * (10**6 // len(piece))), ["answer"], "None")
        for number, piece in enumerate([r"\boxed{", r"\boxed{ }", " ", "<", r"answer is \[ " + "x" * 600])
    },
}


@pytest.mark.large
@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the cap on memory")
def test_input_past_a_limit_is_refused_within_a_cap_on_memory_and_time(tmp_path):
    for name, (write, _, _) in PAST_A_LIMIT.items():
        write(tmp_path / name)
    cases = [(reader, name, message) for name, (_, readers, message) in PAST_A_LIMIT.items() for reader in readers]
    jobs = json.dumps([(reader, str(tmp_path / name)) for reader, name, _ in cases])
    lines = subprocess.check_output([sys.executable, "-c", CAPPED, jobs], text=True).splitlines()
    for name in PAST_A_LIMIT:
        (tmp_path / name).unlink()
    assert [(case, line) for case, line in zip(cases, lines, strict=True) if case[2] not in line] == []


def test_chats_past_the_limit_on_rows_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_ROWS", 2)
    chat = [{"role": "user", "content": "Well?"}, {"role": "assistant", "content": "Yes."}]
    (tmp_path / "a.json").write_text(json.dumps([{"messages": chat}] * 3))
    with pytest.raises(DataError, match="more than 2 rows"):
        read_chats(tmp_path / "a.json")


def test_chats_read_the_same_from_csv_and_with_roles_in_capitals(tmp_path):
    chat = [{"role": "User ", "content": "cafe\u0301?"}, {"role": "ASSISTANT", "content": "Yes."}]
    (tmp_path / "a.csv").write_text('messages\n"' + json.dumps(chat).replace('"', '""') + '"')
    [read] = read_chats(tmp_path / "a.csv")
    assert [message[:2] for message in read.messages] == [("user", "caf\xe9?"), ("assistant", "Yes.")]


def test_memory_goes_to_the_tasks_and_not_to_the_solutions_that_they_came_with(tmp_path):
    def peak(rows):
        lines = (json.dumps({"question": f"Q{n}", "answer": f"{'So. ' * 10_000}#### {n}"}) for n in range(rows))
        (path := tmp_path / f"{rows}.jsonl").write_text("\n".join(lines))
        tracemalloc.start()
        try:
            load_problems(Dataset(str(path)), None)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(1000) < 1.5 * peak(100)
