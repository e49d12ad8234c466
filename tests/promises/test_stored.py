"""What users stored opens whole. The folders in `stored/` are never written again: a new format gets its own."""

import json
import shutil

import pytest
from fastapi.testclient import TestClient

import ragen
from ragen.tracking.manifest import FORMAT_VERSION
from ragen.web.app import create_app
from ragen.web.library import Library
from tests.manual.commands import ragen as run_command
from tests.promises.store import RUNS, STORED
from tests.support import read_lines

each_run = pytest.mark.parametrize("name", RUNS)


@pytest.fixture(params=range(1, FORMAT_VERSION + 1), ids="format_{}".format)
def folder(request, tmp_path, monkeypatch):
    monkeypatch.chdir(copy := shutil.copytree(STORED / f"format_{request.param}", tmp_path / "moved"))
    return copy


@pytest.fixture
def get(folder):
    with TestClient(create_app(Library(folder)), "http://localhost") as client:
        yield lambda route, **query: client.get(f"/api/{route}", params=query).raise_for_status().json()


def replies(file):
    return [[turn["reply"] for turn in episode["turns"]] for episode in read_lines(file)]


@each_run
def test_the_viewer_shows_a_stored_run(folder, get, name):
    first = read_lines(folder / name / "episodes/train_step_2.jsonl")[0]["turns"][0]
    assert name in [run["name"] for run in get("runs")["runs"]]
    assert first["observation"] in get("prompt", run=name, mode="train", step=2, line=0, turn=0)["text"]
    assert get("episode", run=name, mode="train", step=2, line=0)["turns"][0]["reply"] == first["reply"]
    assert ragen.report(name).stat().st_size > 0


@pytest.mark.large
@each_run
def test_a_stored_checkpoint_plays_as_it_did(folder, name):
    ragen.evaluate(name, ["output.dir=again", "trainer.launcher=inline"])
    [played] = folder.glob("again/**/*.jsonl")
    assert replies(played) == replies(folder / name / "episodes/val_step_2.jsonl")


@pytest.mark.large
@each_run
def test_a_stored_run_resumes_with_its_own_command(folder, name):
    before = read_lines(folder / name / "metrics.jsonl")
    run_command(*json.loads((folder / name / "run.json").read_text())["command"][1:], "trainer.total_training_steps=3")
    *kept, new = read_lines(folder / name / "metrics.jsonl")
    assert (kept, new["step"]) == (before, 3)
    assert new["rollout/logprob_gap_max"] < 1e-4
    trained = [e for e in read_lines(folder / name / "episodes/train_step_3.jsonl") if e["kept"]]
    assert {turn["policy_version"] for episode in trained for turn in episode["turns"]} == {2}


def test_a_stored_league_keeps_its_members(folder):
    printed = run_command("league", "league")
    assert all(member in printed for member in ("bot:random", "step_1", "step_2"))


def test_a_saved_game_goes_on(folder, get):
    [saved] = folder.glob("play/*.json")
    game = get(f"play/games/{saved.stem}")
    assert [turn["actions"] for turn in game["turns"]] == [["Up"]] and not game["is_over"]
    assert get(f"play/games/{saved.stem}/hint")
