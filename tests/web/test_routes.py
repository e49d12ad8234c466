import json
import os
import shutil
import time

import pytest
from fastapi.testclient import TestClient
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from ragen import load_config
from ragen.tracking.episodes import read_episodes
from ragen.tracking.manifest import write_config
from ragen.web import search
from ragen.web.app import create_app
from ragen.web.episodes import StepEpisodes
from ragen.web.library import Library, ServedRun
from ragen.web.report import write_report
from tests.llm_agent.scripted import TOKENIZER
from tests.support import read_lines
from tests.web.stored import (
    HOSTILE,
    add_step,
    add_task_run,
    add_validation,
    append_metrics,
    evaluate,
    rewrite_episodes,
    train_mixed,
)

AT = {"mode": "train", "step": 2}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    return train_mixed(tmp_path_factory.mktemp("runs"))


@pytest.fixture
def run(trained, tmp_path):
    return shutil.copytree(trained, tmp_path / "sweep" / "mixed")


@pytest.fixture(scope="module")
def evaluated(trained, tmp_path_factory):
    secret = "custom_envs.Unplayed={env_type: sokoban, env_config: {api_key: a-secret-of-some-length}}"
    return evaluate(trained, tmp_path_factory.mktemp("evaluated"), "last", "es_manager.val.env_groups=2", secret).parent


@pytest.fixture
def evaluation(evaluated, tmp_path):
    """Moved away from where it was made, and from its model."""
    return shutil.copytree(evaluated, tmp_path / "eval")


@pytest.fixture
def client(tmp_path):
    return TestClient(create_app(Library(tmp_path)), "http://localhost")


@pytest.fixture
def get(run, client):
    def answer(route, **params):
        response = client.get(f"/api/{route}", params={"run": "sweep/mixed", **params})
        assert response.status_code == 200, response.text
        return response.json()

    return answer


def search_all(get, **query):
    rows, onward = [], {}
    while onward is not None:
        part = get("episodes", **query, **onward)
        rows, onward = rows + part["rows"], part["next"]
    return [(row["step"], row["line"]) for row in rows]


def test_the_list_gives_a_runs_last_validation_beside_chance(run, get):
    last = read_lines(run / "metrics.jsonl")[-1]
    (row,) = get("runs")["runs"]
    assert (row["name"], row["status"], row["step"], row["problems"]) == ("sweep/mixed", "finished", 2, [])
    names = ("success", "random_success")
    assert row["validation"]["FrozenLake"] == {name: last[f"val-env/FrozenLake/{name}"] for name in names}
    details = get("run")
    assert details["tags"] == ["FrozenLake", "SimpleSokoban"]
    assert {key.split(".")[1] for key in details["config"] if key.startswith("custom_envs.")} == set(details["tags"])


def test_an_unfinished_run_is_running_until_it_falls_silent(run, get):
    file = run / "metrics.jsonl"
    file.write_text("".join(file.read_text().splitlines(keepends=True)[:2]))
    assert get("run")["status"] == "running"
    os.utime(file, (time.time() - 3600,) * 2)
    assert get("run")["status"] == "stopped"


def test_curves_follow_a_live_run_through_half_a_line_and_a_resume(run, get):
    def curve():
        return get("curves", metric=["x", "unknown"])

    file, saved = run / "metrics.jsonl", (run / "metrics.jsonl").read_text()
    append_metrics(run, {"step": 3, "x": 1.5}, {"step": 4, "x": None}, {"step": 5, "x": float("nan")})
    with file.open("a") as live:
        print('{"step": 6, "x"', end="", file=live, flush=True)
        assert curve() == {"x": {"steps": [3], "values": [1.5]}} and get("run")["step"] == 5
        print(": 2}", file=live, flush=True)
    assert curve() == {"x": {"steps": [3, 6], "values": [1.5, 2]}}
    file.write_text(saved)
    append_metrics(run, *({"step": step, "x": 7} for step in range(3, 12)))
    assert curve() == {"x": {"steps": list(range(3, 12)), "values": [7] * 9}}


def test_collapse_warnings_are_stretches_of_steps_with_their_signs(run, get):
    assert (get("run")["warnings"], get("run")["has_warned"]) == ([], False)
    signs = {3: "sameness", 4: "template", 7: "crash"}
    for step in range(3, 9):
        sign = {f"collapse/warning/{signs[step]}": 1.0} if step in signs else {}
        append_metrics(run, {"step": step, "collapse/warning": float(step in signs), **sign})
    assert get("run")["has_warned"] and get("run")["warnings"] == [
        {"first": 3, "last": 4, "signs": ["sameness", "template"]},
        {"first": 7, "last": 7, "signs": ["crash"]},
    ]


def test_the_phases_add_up_to_the_runs_time(run, get):
    total = read_lines(run / "metrics.jsonl")[-1]["timing_s/total"]
    assert sum(phase["total"] for phase in get("run")["time"]["phases"].values()) == pytest.approx(total, rel=0.02)
    (run / "metrics.jsonl").unlink()
    for step in range(1, 201):  # a branch, whose clock starts late
        append_metrics(
            run, {"step": step, "timing_s/step": 5, "timing_s/gen": step % 2, "timing_s/total": 900 + 6 * step}
        )
    spent = get("run")["time"]
    assert spent["bars"][:2] == [[1, 2], [3, 4]] and spent["phases"]["gen"] == {"total": 100, "per_step": [0.5] * 100}
    assert spent["phases"]["other"]["total"] == 199 * 6 - 99


@pytest.mark.parametrize(
    ("query", "wanted"),
    [
        ({}, lambda step, e: True),
        ({"step": 1, "tag": "FrozenLake"}, lambda step, e: step == 1 and e["tag"] == "FrozenLake"),
        ({"outcome": "max_turn", "kept": False}, lambda step, e: e["outcome"] == "max_turn" and not e["kept"]),
        ({"min_reward": -0.1, "max_reward": 0}, lambda step, e: -0.1 <= e["reward"] <= 0),
        ({"seed": 10001}, lambda step, e: e["seed"] == 10001),
        ({"text": ">uP</"}, lambda step, e: any(turn["actions"] == ["Up"] for turn in e["turns"])),
    ],
)
def test_a_search_finds_each_match_once_however_it_is_cut(run, get, monkeypatch, query, wanted):
    stored = {step: read_lines(run / "episodes" / f"train_step_{step}.jsonl") for step in (2, 1)}
    expected = [(step, line) for step in stored for line, e in enumerate(stored[step]) if wanted(step, e)]
    assert expected and search_all(get, **query) == expected
    monkeypatch.setattr(search, "SECONDS", 0)
    assert search_all(get, **query, limit=3) == expected


def test_a_file_that_another_tool_wrote_again_gives_the_same_episodes(run, get):
    file = run / "episodes" / "train_step_2.jsonl"
    before = get("episodes", tag="FrozenLake"), get("group", **AT, group=1)
    lines = [json.dumps(e, separators=(",", ":"), sort_keys=True, ensure_ascii=False) for e in read_lines(file)]
    file.write_text("\r\n\r\n".join(lines), encoding="utf-8-sig")
    assert (get("episodes", tag="FrozenLake"), get("group", **AT, group=1)) == before


def test_a_replay_has_the_tokens_and_prompts_that_were_trained(run, get):
    stored = read_episodes(run / "episodes" / "train_step_2.jsonl")
    for line, episode in enumerate(stored):
        shown = get("episode", **AT, line=line)
        assert shown["in_group"] == [other.id for other in stored if other.group == episode.group]
        for number, (turn, mine) in enumerate(zip(shown["turns"], episode.turns, strict=True)):
            assert [token["text"] for token in turn["tokens"]] == TOKENIZER.batch_decode(
                [[t] for t in mine.reply.tokens]
            )
            chosen = [
                p if sampled else None for p, sampled in zip(mine.reply.logprobs, mine.reply.sampled, strict=True)
            ]
            assert [token["logprob"] for token in turn["tokens"]] == chosen
            assert get("prompt", **AT, line=line, turn=number)["text"] == TOKENIZER.decode(mine.context.ids())


def test_a_group_shows_the_advantages_of_those_that_the_filter_kept(get):
    groups = [get("group", **AT, group=number)["episodes"] for number in range(4)]
    assert sorted(group[0]["kept"] for group in groups) == [False, False, True, True]
    for group in groups:
        mean = sum(episode["score"] for episode in group) / 4
        expected = [pytest.approx(e["score"] - mean, abs=1e-6) if e["kept"] else None for e in group]
        assert [episode["advantage"] for episode in group] == expected
    assert any(episode["advantage"] for group in groups for episode in group)


def test_a_won_episode_ends_on_the_solved_board_and_keeps_every_character(run, get):
    add_validation(run, 3, HOSTILE)
    shown = get("episode", mode="val", step=3, line=0)
    assert "box" in sum(shown["turns"][-1]["board"]["rows"], [])  # noqa: RUF017
    assert "box target" in sum(shown["last_board"]["rows"], [])  # noqa: RUF017
    assert "".join(token["text"] for token in shown["turns"][0]["tokens"]).startswith(f"{HOSTILE}</think>")
    assert len(search_all(get, mode="val", text="É 猫")) == 8


def test_a_tasks_episodes_are_listed_by_their_tools_and_answer_and_found_by_any_message(run, get):
    add_task_run(run.parent, run)
    rows = get("episodes", run="sweep/agent")["rows"]
    assert [(row["reward"], row["preview"]) for row in rows] == [
        (0, "The agent raised KeyError: 7"),
        (1.5, "search (2), give_up, add → About a million"),
        (None, "Which year?"),
        (-1, "search → Half a million."),
    ]
    found = {"agent.py": [0], "717,000": [1, 3], "about a": [1], "together": [1, 2, 3], "careful research": []}
    for text, lines in found.items():
        assert search_all(get, run="sweep/agent", text=text) == [(1, line) for line in lines]
    assert search_all(get, run="sweep/agent", min_reward=0) == [(1, 0), (1, 1)]


def test_a_turn_that_continues_itself_is_damage(run, get):
    file = add_task_run(run.parent, run) / "episodes" / "train_step_1.jsonl"
    file.write_text(file.read_text().replace('"parent": 5', '"parent": 6'))
    found = get("episodes", run="sweep/agent")
    assert ([row["line"] for row in found["rows"]], found["damaged"]) == ([0, 2, 3], 1)


def test_half_a_line_costs_that_episode_alone(run, get, client):
    file = run / "episodes" / "train_step_2.jsonl"
    file.write_bytes(file.read_bytes()[:-200])
    found = get("episodes", step=2)
    assert (len(found["rows"]), found["damaged"]) == (15, 1)
    assert len(get("group", **AT, group=3)["episodes"]) == 3
    refusal = client.get("/api/episode", params={"run": "sweep/mixed", **AT, "line": 15})
    assert refusal.json() == {"error": "Line 16 of episodes/train_step_2.jsonl is damaged. The others can be read."}


def test_a_replay_says_why_it_has_no_tokens(run, get):
    (run / "episodes" / "train_step_2.safetensors").write_bytes(b"junk")
    shown = get("episode", **AT, line=0)
    assert "train_step_2.safetensors is damaged" in shown["no_tokens"] and shown["turns"][0]["board"]


FILES = ["run.json", "config.yaml", "metrics.jsonl", "tokenizer.json", "league/registry.json"]
FILES += [f"episodes/{mode}_step_2.{kind}" for mode in ("train", "val") for kind in ("jsonl", "safetensors")]
JUNK = [b"", b"\xff\x00", b"[]\n", b"null\n", b"a: &a [*a]\n", b"[" * 5000, b'{"step": 1e999}\n', b"2020-13-45: x\n"]
JUNK += [b'{"step": %s, "timing_s/total": 1}\n' % (b"9" * 400), b'\n{"step": 9, "x": [], "x/success_low": {}}\n']


@pytest.mark.large
@settings(max_examples=50, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.sampled_from(FILES), st.sampled_from([0, 0.001, 0.3, 0.99, 1]), st.sampled_from(JUNK), st.booleans())
def test_no_damage_to_a_file_fails_a_route_or_the_report(run, trained, client, get, name, share, junk, keeps_rest):
    whole = (trained / name).read_bytes() if (trained / name).exists() else b""
    cut = int(len(whole) * share)
    (run / name).parent.mkdir(exist_ok=True)
    (run / name).write_bytes(whole[:cut] + junk + whole[cut + len(junk) :] * keeps_rest)
    try:
        assert len(get("runs")["runs"]) == 1 and all(map(get, ("run", "saved", "episodes"))) and write_report(run)
        for route in ("curves", "league", "step", "group", "episode", "prompt"):
            answer = client.get(f"/api/{route}", params={"run": "sweep/mixed", **AT, "line": 5, "group": 1, "turn": 0})
            assert answer.status_code == 200 or answer.json()["error"]
        answer = client.get("/api/compare", params={"first": "sweep/mixed", "second": "sweep/mixed", "second_step": 2})
        assert answer.status_code == 200 or answer.json()["error"]
    finally:
        (run / name).write_bytes(whole)


def test_a_run_names_its_tags_and_the_steps_whose_episodes_it_saved(run, get):
    on_disk = {mode: sorted(run.glob(f"episodes/{mode}_step_*.jsonl")) for mode in ("train", "val")}
    steps = {mode: [int(file.stem.rpartition("_")[2]) for file in files] for mode, files in on_disk.items()}
    kind = {"has_games": False, "is_evaluation": False}
    assert steps["train"] and get("saved") == {"tags": get("run")["tags"], "steps": steps, **kind}


def test_a_long_search_lists_the_runs_files_a_fixed_number_of_times(run, get, monkeypatch):
    for step in range(3, 40):
        (run / "episodes" / f"train_step_{step}.jsonl").symlink_to("train_step_2.jsonl")
    listings, saved_steps = [], ServedRun.saved_steps
    monkeypatch.setattr(ServedRun, "saved_steps", lambda *where: listings.append(where) or saved_steps(*where))
    monkeypatch.setattr(search, "SECONDS", -1)  # each request reads one step
    assert {step for step, _ in search_all(get, tag="FrozenLake")} == set(range(1, 40))
    assert len(listings) == 2


def test_curves_that_are_read_in_many_pieces_are_whole(run, get, monkeypatch):
    monkeypatch.setattr("ragen.web.curves._CHUNK_BYTES", 100)
    append_metrics(run, *({"step": step, "own": step / 2} for step in range(3, 50)))
    assert get("curves", metric="own")["own"] == {"steps": [*range(3, 50)], "values": [n / 2 for n in range(3, 50)]}


def test_no_page_reads_more_than_a_few_steps_episodes_before_it_opens(run, get, monkeypatch):
    for step in range(3, 40):
        add_step(run, step)
    read, lines = set(), StepEpisodes.lines
    monkeypatch.setattr(StepEpisodes, "lines", lambda batch: read.add(batch.step) or lines(batch))
    for route in ("runs", "run", "saved", "episodes"):
        get(route)
    get("compare", first="sweep/mixed", second="sweep/mixed", second_step=39)
    assert read == {0, 35, 36, 37, 38, 39}


@pytest.mark.parametrize(
    ("preset", "shown"),
    [("grpo", "grpo"), ("dapo", "grpo + dynamic sampling"), ("gspo", "grpo + gspo loss")],
)
def test_presets_that_share_an_estimator_are_told_apart(run, get, preset, shown):
    write_config(run / "config.yaml", load_config("tiny", [f"algorithm={preset}"]))
    assert get("run")["algorithm"] == shown


def health(get, name):
    return next((check["state"], check["figure"]) for check in get("run")["health"] if check["name"] == name)


@pytest.mark.parametrize(
    ("name", "metrics", "expected"),
    [
        ("Errors", {}, ("good", "None found")),
        ("Errors", {"train/errors": 5, "val-env/errors": 2}, ("warn", "7 episodes")),
        ("Cut-off replies", {}, ("good", "None found")),
        ("Cut-off replies", {"train/FrozenLake/truncated": 0.04}, ("minor", "4%")),
        ("Cut-off replies", {"val-env/FrozenLake/truncated": 0.05}, ("warn", "5%")),
        ("Drift", {"rollout/logprob_gap_mean": 0.001}, ("good", "None found")),
        ("Drift", {"rollout/logprob_gap_mean": 0.002}, ("warn", "0.002 a token")),
        ("Collapse", {}, ("good", "None found")),
        ("Collapse", {"collapse/warning": 1}, ("warn", "1 warning")),
    ],
)
def test_a_health_check_warns_from_its_threshold(run, get, name, metrics, expected):
    append_metrics(run, {"step": 3, **metrics})
    assert health(get, name) == expected


@pytest.mark.parametrize(
    ("flat", "outcome", "expected"),
    [
        (0, "failure", ("good", "None found")),
        (1, "failure", ("minor", "25%")),
        (2, "failure", ("warn", "50%")),
        (4, "success", ("minor", "100%")),
    ],
)
def test_flat_groups_are_a_warning_only_if_many_are_unsolved(run, get, flat, outcome, expected):
    for file in run.glob("episodes/train_*.jsonl"):
        rewrite_episodes(file, lambda line, e: e.update(outcome=outcome, score=0 if e["group"] < flat else line))
    assert health(get, "Flat groups") == expected


def test_a_run_with_no_steps_claims_no_health(run, get):
    (run / "metrics.jsonl").unlink()
    shutil.rmtree(run / "episodes")
    assert {check["state"] for check in get("run")["health"]} == {"unknown"}


EVALUATED = {"run": "eval/last.jsonl", "mode": "val", "step": 0}


def test_an_evaluation_names_its_model_and_decodes_its_tokens_wherever_it_is_moved(evaluation, trained, get):
    (row,) = get("runs")["evaluations"]
    assert (row["name"], row["model"], row["problems"]) == ("eval/last.jsonl", f"{trained}/global_step_2/actor", [])
    first = read_episodes(evaluation / "last.jsonl")[0].turns[0]
    assert get("prompt", **EVALUATED, line=0, turn=0)["text"] == TOKENIZER.decode(first.context.ids())
    assert get("evaluation", run=row["name"])["config"]["es_manager.val.group_size"] == 4
    assert "a-secret" not in (evaluation / "last.config.yaml").read_text()


def test_an_evaluation_with_no_config_or_tokenizer_still_has_its_scores_and_boards(evaluation, get):
    scores = get("runs")["evaluations"][0]["validation"]
    for name in ("last.config.yaml", "last.tokenizer.json"):
        (evaluation / name).unlink()
    details, shown = get("evaluation", run="eval/last.jsonl"), get("episode", **EVALUATED, line=0)
    assert scores and (details["validation"], details["model"], details["problems"]) == (scores, None, [])
    assert shown["turns"][0]["board"] and "has no last.tokenizer.json" in shown["no_tokens"]


@pytest.mark.parametrize(
    "ending", ["jsonl", "metrics.json", "tasks.json", "config.yaml", "tokenizer.json", "safetensors"]
)
def test_a_damaged_file_of_an_evaluation_is_named_and_fails_no_report(evaluation, get, client, ending):
    file = evaluation / f"last.{ending}"
    file.write_bytes(file.read_bytes()[:100] + b"\n[")
    query = EVALUATED | {"line": 0, "first": "eval/last.jsonl", "second": "eval/last.jsonl"}
    answers = [client.get(f"/api/{route}", params=query) for route in ("evaluation", "episode", "compare")]
    assert any(f"{ending} is damaged" in each.text or f"{ending} file of" in each.text for each in answers)
    assert len(get("runs")["evaluations"]) == 1 and write_report(evaluation).is_file()


def test_two_runs_are_not_compared_on_a_seed_that_gave_them_different_tasks(run, get):
    def another_first_task(line, episode):
        episode["outcome"] = "success"
        episode["turns"][0]["observation"] += "?" * (episode["group"] == 0)

    other = shutil.copytree(run, run.parent / "other") / "episodes/val_step_0.jsonl"
    rewrite_episodes(other, another_first_task)
    tasks = {(episode["tag"], episode["seed"]) for episode in read_lines(other)}
    found = get("compare", first="sweep/mixed", second="sweep/other")
    assert sum(row["tasks"] for row in found["rows"]) == len(tasks) - 1 and "in both count" in found["notes"][0]
