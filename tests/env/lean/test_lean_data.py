"""Reading theorems out of source files and tables."""

# ruff: noqa: RUF001 - Lean's symbols

import json
import re
import sys

import pytest

from ragen.env import make
from ragen.env.data import Dataset
from ragen.env.lean.tasks import read_dataset
from ragen.env.lean.theorem import Theorem, read_theorems
from ragen.errors import ConfigError, DataError
from tests.shared_data import shared_data

MINI = """import Mathlib

set_option maxHeartbeats 0

open Real Nat

theorem sum (n : ℕ) :
    n + 0 = n := by sorry"""


def test_a_file_is_split_into_its_parts():
    assert read_theorems(MINI) == [Theorem("sum", " (n : ℕ) :\n    n + 0 = n", ("Mathlib",), "open Real Nat")]


@pytest.mark.parametrize("ending", ["", " :=", " := by", " := by\n", ":= sorry", " := by\nsorry", " := by\n  simp"])
def test_any_proof_is_dropped(ending):
    assert read_theorems(f"lemma t : 1 = 1{ending}") == [Theorem("t", " : 1 = 1")]


@pytest.mark.parametrize(
    "signature",
    [" (n : Nat := 2) : n = n", " : let x := 1; x = 1", ' : "-- := /-" ≠ ""', ".{u} (α : Type u) : α = α", ": True"],
)
def test_a_signature_is_kept_whole(signature):
    source = f"/- theorem old /- nested -/ : False := sorry -/\n-- lemma no\ntheorem t{signature} := by sorry -- why"
    assert read_theorems(source) == [Theorem("t", signature)]


def test_each_unproved_theorem_of_a_file_is_a_task_that_may_use_the_proved_ones():
    source = (
        "theorem a : 1 = 1 := rfl\nopen Nat in\ntheorem b : 2 = 2 := by\n  sorry\ndef d := 3\nexample : d = 3 := sorry"
    )
    assert [(theorem.name, theorem.preamble) for theorem in read_theorems(source)] == [
        ("b", "theorem a : 1 = 1 := rfl\nopen Nat in"),
        ("example", "theorem a : 1 = 1 := rfl\ndef d := 3"),
    ]


def test_spaces_from_a_web_page_or_at_the_ends_of_lines_change_nothing(tmp_path):
    (file := tmp_path / "a.lean").write_text(MINI.replace(" ", "\xa0").replace("\n", " \n"), encoding="utf-8")
    assert read_dataset(Dataset(str(file))) == read_theorems(MINI)


def test_all_of_minif2f_is_read():
    folder = shared_data("minif2f/Valid")
    theorems = read_dataset(Dataset(str(folder)))
    assert [theorem.name for theorem in theorems] == [path.stem for path in sorted(folder.iterdir(), key=str)]
    assert len(theorems) == 244
    for theorem in theorems:
        assert theorem.preamble == "open BigOperators Real Nat Topology Rat"
        source = re.sub("--.*", "", (folder / f"{theorem.name}.lean").read_text(encoding="utf-8"))
        assert source.partition(theorem.signature)[2].split() == [":=", "by", "sorry"]


def test_a_table_has_the_originals_columns(tmp_path):
    rows = [
        {"id": "first", "formal_statement": "theorem a : 1 = 1 := by", "natural_language_statement": "One is one."},
        {"id": None, "formal_statement": "import Std\ntheorem b : 2 = 2 :=", "natural_language_statement": None},
    ]
    (path := tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    assert read_dataset(Dataset(str(path))) == [
        Theorem("first", " : 1 = 1", ("Mathlib", "Aesop"), informal="One is one."),
        Theorem("b", " : 2 = 2", ("Std",)),
    ]


def test_without_mathlib_a_theorem_keeps_its_key_and_its_definitions():
    [theorem] = read_theorems(MINI.replace("open Real Nat", "open Real\nset_option autoImplicit true\ndef z : ℤ := 0"))
    core = theorem.without_mathlib()
    assert (core.imports, core.preamble, core.key()) == ((), "def z : Int := 0", theorem.key())


@pytest.mark.usefixtures("pretend_lean")
def test_theorems_that_need_mathlib_are_named_with_the_fix(env_for, caplog):
    real = "import Mathlib\ntheorem real (x : Real) : x = x := sorry\n"
    env = env_for(f"{real}theorem whole (n : ℕ) : n = n := sorry")
    assert {env.reset(seed).splitlines()[1] for seed in range(4)} == {"theorem whole (n : Nat) : n = n"}
    assert "1 of 2 theorems need Mathlib, which is not here (real)" in caplog.text
    with pytest.raises(DataError, match=r"1 of 1 theorems need Mathlib.*lean_project"):
        env_for(real)


@pytest.mark.usefixtures("pretend_lean")
@pytest.mark.parametrize(
    ("source", "settings", "advice"),
    [
        ("def one := 1", {}, "0.lean: there is no theorem"),
        ("import Mine\ntheorem t : True := sorry", {}, "t imports Mine, which Lean cannot find"),
        (MINI, {"columns": {"name": "title"}}, "applies to a table"),
    ],
)
def test_an_unusable_file_says_why(env_for, source, settings, advice):
    with pytest.raises((DataError, ConfigError), match=advice):
        env_for(source, **settings)


def test_a_missing_lean_gives_the_command_that_installs_it(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "prefix", str(tmp_path))
    monkeypatch.setenv("PATH", str(tmp_path))
    for settings in ({"processes": 7}, {"lean_path": tmp_path / "lean"}):
        with pytest.raises(ConfigError, match=r"bash scripts/setup_ragen\.sh lean"):
            make("Lean", **settings)
    with pytest.raises(ConfigError, match="has no lakefile"):
        make("Lean", lean_project=tmp_path)
