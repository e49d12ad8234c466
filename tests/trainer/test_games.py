"""Training on games, from the config to the run folder."""

import contextlib
import math

import pytest
from safetensors.numpy import load_file

import ragen
from ragen.errors import ConfigError, RagenError
from ragen.runtime.preflight import preflight
from ragen.tracking.episodes import read_episodes
from ragen.trainer.sft.rejection_sampling import best_episodes
from tests.engine.api.mock_api import MockApi, chat, error
from tests.llm_agent.games import game_config, game_overrides
from tests.support import read_lines

SELF_PLAY = "custom_envs.Game.opponents=[learner]"
ONE_STEP = "trainer.total_training_steps=1", "trainer.val_before_train=false", "trainer.test_freq=0"


def test_a_form_with_free_text_and_notes_trains_on_the_distribution_that_was_sampled(train):
    memory = "agent_proxy.memory={enable: true, note_tokens: 3}", 'ctx_manager.prompts.turn="{state} {notes}"'
    self_play = "custom_envs.Game.opponents=[learner]", "agent_proxy.enable_think=true"
    room = "actor_rollout_ref.rollout.response_length=48"
    result, [line] = train(*game_overrides("SealedBids", groups=2, size=3), *ONE_STEP, *memory, *self_play, room)
    assert line["rollout/logprob_gap_max"] < 1e-4 and line["actor/grad_norm"] > 0
    assert (line["rollout/kept_groups"], line["train/batch_size"], line["train/Game/action_is_valid"]) == (6, 18, 1)
    episodes = read_lines(result.run_dir / "episodes/train_step_1.jsonl")
    assert all(len(turn["notes"]) == 1 for episode in episodes for turn in episode["turns"])
    games = read_lines(result.run_dir / "games/train_step_1.jsonl")
    assert [game["game"] for game in games] == list(range(6))
    assert all(games[e["game"]]["totals"][e["seat"]] == e["standing"] == e["reward"] for e in episodes)


def test_a_checkpoint_the_base_model_and_an_api_model_sit_beside_the_learner(train, tmp_path):
    earlier, _ = train(*ONE_STEP)
    with contextlib.ExitStack() as stack:
        server = stack.enter_context(MockApi(chat("<answer>3</answer>")))
        stack.callback(server.shutdown)
        others = f'custom_envs.Game.opponents=[base, "api:mock", "{earlier.checkpoint.parent}"]'
        api = f"agent_proxy.api_players.mock={{model: served, base_url: '{server.url}'}}"
        result, [line] = train(*game_overrides(groups=6, size=2), *ONE_STEP, others, api)
    file = result.run_dir / "episodes/train_step_1.jsonl"
    episodes = read_lines(file)
    assert {e["policy"] for e in episodes} == {"learner", "base", "api:mock", str(earlier.checkpoint.parent)}
    assert all(e["kept"] == (e["policy"] == "learner") for e in episodes) and len(episodes) == 36
    assert line["train/batch_size"] == 12 and line["rollout/logprob_gap_max"] < 1e-4
    assert {t["actions"][0] for e in episodes if e["policy"] == "api:mock" for t in e["turns"]} == {"3"}
    assert {call.body["model"] for call in server.calls} == {"served"}
    assert [episode.is_opponent for episode in read_episodes(file)] == [not e["kept"] for e in episodes]
    sft = ragen.load_config("tiny", ["sft.min_score=-9"]).sft
    assert {episode.policy for episode in best_episodes(result.run_dir, sft)} == {"learner"}


@pytest.mark.large
def test_self_play_repeats_exactly(train):
    settings = (
        *game_overrides("tic_tac_toe_duel", groups=3, size=3),
        'custom_envs.Game.opponents=[learner,base,"bot:random"]',
    )
    first, second = (train(*settings, "agent_proxy.best_of_n.n=2")[0].run_dir for _ in range(2))
    name = "episodes/train_step_2.safetensors"
    assert (first / name).read_bytes() == (second / name).read_bytes()


def test_best_of_n_trains_on_every_candidate_against_the_others_of_its_decision(train):
    settings = 'custom_envs.Game.opponents=["bot:one"]', "agent_proxy.best_of_n.n=4"
    result, [line] = train(*game_overrides(groups=3, size=1), *ONE_STEP, *settings)
    assert (line["rollout/kept_groups"], line["train/batch_size"]) == (3 * 2, 3 * 2 * 4)
    file = result.run_dir / "episodes/train_step_1.jsonl"
    expected = []
    for first, second in (e["turns"] for e in read_lines(file) if e["kept"]):
        for turn, future in (first, 0.99 * second["reward"]), (second, 0):
            bids = [int(candidate["actions"][0]) for candidate in turn["candidates"]]
            credits = [bid - 1 + future * (bid == max(bids)) for bid in bids]
            assert [candidate["credit"] for candidate in turn["candidates"]] == pytest.approx(credits)
            expected.append(credits[0] - sum(credits) / 4)
    advantages = [value for value in load_file(file.with_suffix(".safetensors"))["advantages"] if not math.isnan(value)]
    assert advantages == pytest.approx(expected, abs=1e-5) and any(expected)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (['custom_envs.Game.opponents=["bot:on"]'], "no such bot. Did you mean 'one'"),
        (["custom_envs.Game.opponents=[one]"], "write bot:one"),
        (["custom_envs.Game.opponents=[lerner]"], "Did you mean 'learner'"),
        (["custom_envs.Game.opponents=[step_10]"], "RUN/league/step_10"),
        (
            [
                'custom_envs.Game.opponents=["api:big"]',
                "agent_proxy.api_players.big={model: m, api_key_env: UNSET_KEY}",
            ],
            "agent_proxy.api_players.big.api_key_env",
        ),
        (["custom_envs.Game.opponents=[./nowhere]"], "a player is learner, base, bot:NAME, api:NAME or a model"),
        (['custom_envs.Game.opponents=["api:big"]'], "Set agent_proxy.api_players.big.model"),
        (["custom_envs.Game.seats={d: base}"], "'d', which is no seat"),
        (["custom_envs.Game.seats={a: base, b: base, c: base}"], "none with learner"),
        (["custom_envs.Game.warm_up=[3,1]"], "fewest steps, then the most"),
        (["custom_envs.Game={env_type: frozen_lake, opponents: [base]}"], "has one seat"),
        (["agent_proxy.best_of_n.n=2", "agent_proxy.tools=[calculator]"], "neither tools nor"),
        (["agent_proxy.memory.enable=true"], r"Add \{notes\}"),
        (["custom_envs.Game.env_type=tests.llm_agent.games:SealedBids", "agent_proxy.parsers=[xml]"], "parsers=\\[\\]"),
    ],
)
def test_what_cannot_be_played_is_refused_before_a_model_loads(overrides, message, tmp_path):
    with pytest.raises(ConfigError, match=message):
        preflight(game_config(f"trainer.local_log_dir={tmp_path}", *overrides, size=2), training=True)


def test_an_api_players_mistake_names_its_own_key(train):
    with MockApi(error(404, "The model does not exist", code="model_not_found")) as server:
        api = f"agent_proxy.api_players.mock={{model: wrong, base_url: '{server.url}'}}"
        with pytest.raises(RagenError, match=r"Correct agent_proxy\.api_players\.mock\.model"):
            train(*game_overrides(size=2), *ONE_STEP, 'custom_envs.Game.opponents=["api:mock"]', api)
        server.shutdown()


def test_a_run_warns_once_of_games_that_are_cut_short(train, capsys):
    train(*game_overrides(size=2), "agent_proxy.max_turn=1")
    assert "".join(capsys.readouterr()).count("games did not reach their end") == 1


def test_a_batch_in_which_the_learner_never_moves_trains_nothing(train):
    forfeits = "custom_envs.Game.seats={X: base}", "agent_proxy.constrain_actions=false"
    _, [line] = train(*game_overrides("tic_tac_toe_duel", size=2), *ONE_STEP, *forfeits)
    assert (line["train/Game/win"], line["rollout/kept_groups"]) == (1, 0)


def test_a_games_task_retires_from_any_seat(train):
    settings = "custom_envs.Game.seats={c: learner}", "es_manager.curriculum.retire_at=0.01"
    bots = 'custom_envs.Game.opponents=["bot:one"]'
    _, [line] = train(*game_overrides("KeyedBids", groups=2, size=8), *ONE_STEP, *settings, bots)
    assert line["curriculum/retired_tasks"] == 2


@pytest.mark.large
@pytest.mark.parametrize("rank", [0, 4])
def test_a_checkpoint_is_evaluated_against_the_model_that_its_run_started_from(train, tmp_path, rank):
    settings = "custom_envs.Game.opponents=[base]", "actor_rollout_ref.actor.optim.lr=0.05", f"lora.rank={rank}"
    result, _ = train(*game_overrides(groups=6, size=4), *settings, "trainer.seed=3")

    def replies(file):
        return [[turn["reply"] for turn in episode["turns"]] for episode in read_lines(file)]

    def evaluated(*overrides):
        ragen.evaluate(str(result.run_dir), [f"output={{dir: {tmp_path}, append_timestamp: false}}", *overrides])
        return replies(tmp_path / ragen.load_config("eval").output.filename)

    assert evaluated() == replies(result.run_dir / "episodes/val_step_2.jsonl")
    assert evaluated() != evaluated("custom_envs.Game.opponents=[learner]")


@pytest.mark.parametrize("setting", ["agent_proxy.best_of_n.n=2", SELF_PLAY])
def test_data_is_not_exported_from_play_that_its_format_cannot_tell(setting):
    with pytest.raises(ConfigError, match=r"best_of_n|seats the learner once"):
        ragen.process("tiny", [*game_overrides(size=2), setting])


def test_settings_that_a_game_ignores_are_warned_of(tmp_path, capsys):
    ignored = "agent_proxy.end_on_no_action=true", "rewards.weights.env=2", "custom_envs.Game.reward_weights={bid: 1}"
    preflight(game_config(f"trainer.local_log_dir={tmp_path}", *ignored, size=2), training=True)
    said = "".join(capsys.readouterr())
    assert "end_on_no_action has no effect on Game" in said and "rewards.weights has no effect on Game" in said
