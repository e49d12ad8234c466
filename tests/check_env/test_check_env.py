import pytest

from ragen.check_env import behaviour, check_env
from ragen.errors import ConfigError
from tests.llm_agent.games import game_config
from tests.shortcuts import run_forked
from tests.support import ROOT, small_config


@pytest.fixture(autouse=True)
def replay_in_this_process(request, monkeypatch):
    """A new process takes most of a check's time, so only `Hashes` and the sound environment get one."""
    if not any(word in request.node.name for word in ("Hashes", "a_sound_environment")):
        monkeypatch.setattr(behaviour, "_in_another_process", lambda subject: subject.traces)


def findings_of(env, *overrides):
    tag = f"custom_envs.Test={{env_type: 'tests.check_env.walks:{env}', timeout_s: 2}}"
    shown, played = "ctx_manager.prompts.task='{legend}'", "es_manager.train.env_configs.tags=[Test]"
    return dict(check_env(small_config(tag, shown, played, "agent_proxy.max_turn=5", *overrides), "Test", tasks=4))


def test_a_sound_environment_passes_and_its_random_score_is_right():
    findings = findings_of("Forks")
    assert {finding.status for finding in findings.values()} == {"ok"}
    share = float(findings["random"].text.split("win ")[1].split("%")[0])
    assert share == pytest.approx(100 * 6 / 32, abs=5)  # four or five heads in five tosses


@pytest.mark.large
@pytest.mark.parametrize(
    ("env", "overrides", "failing", "message"),
    [
        ("Unseeded", [], "seeds", "played twice"),
        ("Remembers", [], "seeds", "in a used instance"),
        ("Hashes", [], "seeds", "in another process"),
        ("RenderDraws", [], "rendering", "render() again"),
        ("Trusts", [], "junk", "'I give up' raises ValueError"),
        ("Hangs", [], "junk", "'nan' hangs (walks.py"),
        ("Gullible", [], "junk", "wins the task"),
        ("SeedsTheGlobal", [], "threads", "global random generator"),
        ("ForkSharesDice", [], "forks", "plays on otherwise"),
        ("Leaks", [], "held out", "in both modes"),
        ("Walk", ["agent_proxy.max_turn=3"], "solver", "runs out of turns"),
        ("NeverDone", [], "solver", "success, but not done"),
        ("SolvesInText", [], "interface", "must return a list"),
        ("Wordy", [], "context", "max_model_len from 3600"),
        ("Walk", ["actor_rollout_ref.rollout.response_length=2"], "context", "response_length from 2"),
        ("NeverSays", [], "interface", "no 'success'"),
        ("NamesNoAction", [], "interface", "lists no actions. Give it an action_names()"),
        ("ReturnsFive", [], "interface", "must return (observation, reward, done, info)"),
    ],
)
def test_each_fault_is_found_and_nothing_else_is_blamed(env, overrides, failing, message):
    findings = findings_of(env, *overrides)
    assert [name for name, finding in findings.items() if finding.status == "FAIL"] == [failing]
    assert message in findings[failing].text


@pytest.mark.parametrize(("env", "solver"), [("NoPlan", "note"), ("WantsMinusOne", "ok"), ("Numbered", "ok")])
def test_an_unusual_but_sound_environment_passes(env, solver):
    findings = findings_of(env)
    assert (findings.pop("solver").status, findings.pop("forks").status) == (solver, "note")
    assert {finding.status for finding in findings.values()} == {"ok"}


@pytest.mark.parametrize(
    ("override", "note"),
    [
        ("es_manager.train.env_configs.tags=[Bandit]", "no run would play this tag"),
        ("custom_envs.Test.env_instruction=Walk", "never sees env_instruction"),
    ],
)
def test_a_config_that_makes_no_use_of_the_tag_is_noted(override, note):
    status, text = findings_of("Forks", override)["config"]
    assert status == "note" and note in text


@pytest.mark.large
def test_the_commands_list_and_check_the_example():
    command, example = "ragen.cli", ("--config-name", "examples/guess_number.yaml")
    listed = run_forked(command, "envs", *example).stdout
    assert ["Lean", "lean", "30", "_7_lean"] in [
        line.split() for line in listed.splitlines()
    ] and "GuessNumber" in listed
    assert run_forked(command, "check-env", "GuessNumber", *example).stdout.endswith("GuessNumber passes.\n")
    failed = run_forked(command, "check-env", "GuessNumber", *example, "actor_rollout_ref.rollout.max_model_len=40")
    assert failed.returncode == 1 and "fails: context" in failed.stderr
    assert len((ROOT / "examples" / "guess_number.py").read_text().splitlines()) < 40


def game_findings(env, *overrides):
    return dict(check_env(game_config(*overrides, env=env), "Game", tasks=4))


def test_a_game_that_names_no_success_is_won_by_its_standings():
    findings = game_findings("QuietBids")
    assert findings["interface"].status == "ok" and " 0.0%" not in findings["random"].text


@pytest.mark.parametrize(
    ("env", "message"), [("BadBotBids", "'nothing' (games.py"), ("ListedBids", "standings() must")]
)
def test_a_games_bots_and_standings_are_tried(env, message):
    [finding] = game_findings(env).values()
    assert finding.status == "FAIL" and message in finding.text


@pytest.mark.parametrize("setting", ["seats={z: learner}", 'opponents=["bot:on"]'])
def test_a_mistyped_seat_or_bot_is_named(setting):
    with pytest.raises(ConfigError, match=r"custom_envs\.Game.* names .*(no seat|no such bot)"):
        game_findings("Bids", f"custom_envs.Game.{setting}")
