import asyncio

import pytest

from ragen import load_config
from ragen.errors import ConfigError, RagenError
from ragen.llm_agent.scores import rollout_metrics
from tests.llm_agent.scripted import TOKENIZER, counter_config, play
from tests.support import small_config

NAMED = "custom_envs.Test.env_config={action_lookup: {1: Up, 2: Down}, rewards: [1, 2, 4, 8]}"


def one_episode(script, *overrides):
    return play(script, counter_config(*overrides))[0][0].episodes[0]


def test_extra_actions_are_dropped_but_all_their_tokens_are_trained():
    reply = "up || DOWN || up</answer>"
    turn = one_episode(reply, NAMED).turns[0]
    assert (turn.info["received"], turn.reward, turn.penalty) == ([1, 2], 3, 0)
    assert turn.num_sampled == len(TOKENIZER.encode(reply))


@pytest.mark.parametrize(
    ("reply", "received", "penalty"),
    [("Jump || Up</answer>", [1], -0.1), ("Jump</answer>", None, -0.1), ("Up", None, -0.1), ("Up</answer>", [1], 0)],
)
def test_the_format_penalty(reply, received, penalty):
    turn = one_episode(reply, NAMED).turns[0]
    assert (turn.info.get("received"), turn.penalty) == (received, penalty)


@pytest.mark.parametrize(
    ("reply", "override", "outcome", "turns", "actions"),
    [
        ("a || b</answer>", "trainer.seed=0", "success", 2, 3),
        ("a || b</answer>", "custom_envs.Test.max_actions_per_traj=1", "failure", 1, 1),
        ("a</answer>", "agent_proxy.max_turn=2", "max_turn", 2, 2),
        ("nothing", "trainer.seed=0", "max_turn", 3, 0),
    ],
)
def test_outcomes(reply, override, outcome, turns, actions):
    episode = one_episode(reply, override)
    assert (episode.outcome, len(episode.turns), episode.metrics["num_actions"]) == (outcome, turns, actions)


def test_numeric_info_is_averaged_over_turns():
    assert one_episode("a</answer>").metrics == pytest.approx({"success": 1, "depth": 2, "num_actions": 3})


@pytest.mark.parametrize(
    ("override", "shown"),
    [
        ("agent_proxy.max_context_window=2", [1, 2]),
        ("agent_proxy.without_history=true", [2]),
        ("trainer.seed=0", [0, 1, 2]),
    ],
)
def test_a_window_hides_turns_from_the_model_but_not_from_training(override, shown):
    episode = one_episode("a</answer>", override, "ctx_manager.prompts={task: Task, turn: 'turn {turn} {state}'}")
    context = TOKENIZER.decode(episode.turns[-1].context.ids())
    assert [count for count in range(3) if f"turn {count + 1} state {count}" in context] == shown
    assert context.startswith("<|user|>Task\nturn") and context.count("Reward") == len(shown) - 1
    assert (len(episode.turns), episode.reward, episode.score) == (3, 1, 1)


def test_an_episode_that_outgrows_the_context_ends_alone():
    [group], requests = play(lambda s: "flood</answer>" if s.episode.id else "a</answer>", counter_config(size=2))
    assert [(e.outcome, len(e.turns), e.reward) for e in group.episodes] == [("success", 3, 1), ("overflow", 1, 1)]
    assert max(len(request.context) for request in requests) < 100


def test_the_limit_counts_the_reply():
    first_context = len(one_episode("a</answer>").turns[0].context)
    limit = "actor_rollout_ref.rollout.max_model_len={}"
    assert len(one_episode("a</answer>", limit.format(first_context + 32)).turns) == 1
    with pytest.raises(RagenError, match="max_model_len"):
        one_episode("a</answer>", limit.format(first_context + 31))


@pytest.mark.parametrize(
    ("action", "cause"),
    [("raise", "OSError: the simulator broke (scripted.py"), ("nan", "finite"), ("short", "must return")],
)
def test_a_faulty_environment_costs_only_its_episode(action, cause):
    groups, _ = play(lambda s: f"{action if s.episode.id == 5 else 'a'}</answer>", counter_config(size=8))
    assert len(groups[0].valid_episodes) == 7 and cause in groups[0].episodes[5].error
    assert (rollout_metrics(groups)["errors"], rollout_metrics(groups)["Test/success"]) == (1, 7 / 8)


def test_a_batch_of_failures_stops_with_the_first_cause():
    with pytest.raises(RagenError, match=r"4 of 4 episodes failed.*seed 10000.*the simulator broke"):
        play("raise</answer>", counter_config(size=4))


def test_parallel_friendly_environments_step_at_the_same_time():
    [group], _ = play("a</answer>", counter_config("custom_envs.Test.parallel_friendly=true", env="Meeting", size=4))
    assert [episode.outcome for episode in group.episodes] == ["success"] * 4


def test_every_request_has_its_own_seed():
    seeds = [
        r.seed for n in (0, 1) for r in play("a</answer>", counter_config(f"trainer.seed={n}", groups=2, size=2))[1]
    ]
    assert len(set(seeds)) == len(seeds) == 24


def test_rollouts_work_inside_a_running_event_loop():
    async def notebook_cell():
        return one_episode("a</answer>")

    assert asyncio.run(notebook_cell()).outcome == "success"


def test_the_default_prompt_comes_from_the_live_environment():
    overrides = ["es_manager.train={env_groups: 1, group_size: 1, env_configs: {tags: [SokobanDifferentGridVocab]}}"]
    _, requests = play("no answer", load_config("base", overrides))
    first, second = (TOKENIZER.decode(request.context) for request in requests[:2])
    assert "W wall" in first and "# wall" not in first and "Actions: Up, Down, Left, Right" in first
    assert "no valid action" not in first and "no valid action" in second


def test_constraints_that_cannot_work_are_refused():
    with pytest.raises(ConfigError, match="longest legal answer takes 6 tokens"):
        play("", small_config("actor_rollout_ref.rollout.response_length=5"))
    with pytest.raises(ConfigError, match="'Left' would not be read back"):
        play("", small_config("agent_proxy.action_sep=ef"))


def test_a_constrained_answer_counts_whatever_the_thinking_holds():
    reply = "<answer>Left</answer></think><<answer>Down</answer>"
    groups, _ = play(reply, small_config("agent_proxy.enable_think=true"))
    assert groups[0].episodes[0].turns[0].actions == ["Down"]


@pytest.mark.parametrize("per_turn", [False, True])
def test_a_custom_reward_function_replaces_the_score(tmp_path, per_turn):
    (tmp_path / "mine.py").write_text(
        "def compute_score(item):\n"
        "    lines = item.non_tensor_batch['response'].count('<answer>a</answer>')\n"
        "    return [7, {'score': lines, 'turns': len(item.episode.turns)}, None][item.episode.id]\n"
    )
    overrides = f"custom_reward_function.path={tmp_path}/mine.py", f"agent_proxy.use_turn_scores={per_turn}"
    seven, counted, broken = play("a</answer>", counter_config(*overrides, size=3))[0][0].episodes
    assert (seven.score, len(seven.turns)) == (7, 3)
    assert (counted.score, counted.metrics["turns"]) == (3, 3)
    assert broken.outcome == "error" and "returned None" in broken.error


def test_a_reward_function_is_named_after_its_path_or_apart_but_never_alone(tmp_path):
    (tmp_path / "mine.py").write_text("seven = lambda item: 7\nold = lambda text, truth: 1\n")
    [episode] = play("a</answer>", counter_config(f"custom_reward_function.path={tmp_path}/mine.py:seven", size=1))[0][
        0
    ].episodes
    assert episode.score == 7
    for override, message in [
        ("name=seven", "Set custom_reward_function.path"),
        (f"path={tmp_path}/mine.py:old", r"\(item\)"),
    ]:
        with pytest.raises(ConfigError, match=message):
            play("a</answer>", counter_config(f"custom_reward_function.{override}"))
