"""Games through the real agent proxy, with scripted replies."""

import contextlib

import pytest

from ragen.errors import RagenError
from ragen.llm_agent.agent_proxy import LLMAgentProxy
from ragen.llm_agent.es_manager import EnvStateManager
from ragen.llm_agent.scores import random_success, rollout_metrics
from tests.llm_agent.games import game_config
from tests.llm_agent.scripted import TOKENIZER, play

SELF_PLAY = "custom_envs.Game.opponents=[learner]"


def by_seat(**answers):
    """Each seat's answers, one for each of its turns."""
    return lambda seat: f"{answers[seat.name][len(seat.episode.turns)]}</answer>"


def rewards(groups):
    return {e.seating.seat: [turn.reward for turn in e.turns] for g in groups for e in (*g.episodes, *g.opponents)}


def test_seats_that_move_at_once_each_get_an_episode_and_a_baseline_of_their_own():
    groups, _ = play(by_seat(a="33", b="12", c="11"), game_config(SELF_PLAY, groups=2, size=2))
    assert rewards(groups) == {"a": [2, 1.5], "b": [-1, 0], "c": [-1, -1.5]}
    assert [[(e.seating.seat, e.seating.game) for e in group.episodes] for group in groups] == [
        [(seat, game), (seat, game + 1)] for seat in "abc" for game in (0, 2)
    ]
    episodes = [episode for group in groups for episode in group.episodes]
    assert sorted(episode.id for episode in episodes) == list(range(12)) and [g.id for g in groups] == list(range(6))
    assert {(e.seating.seat, e.outcome, e.seating.standing, e.metrics["win"]) for e in episodes} == {
        *(("a", "success", 3.5, 1), ("b", "failure", -1, 0), ("c", "failure", -2.5, 0)),
    }
    assert episodes[0].turns[0].reward_parts == {"bid": 3} and "rewards" not in episodes[0].turns[0].info


def test_a_seat_sees_only_its_own_observations_and_replies():
    groups, _ = play(lambda seat: f"1</answer> from {seat.name}", game_config(SELF_PLAY))
    for group in groups:
        own, context = group.episodes[0].seating.seat, TOKENIZER.decode(group.episodes[0].turns[1].context.ids())
        assert [seat for seat in "abc" if f"secret of {seat}" in context or f"from {seat}" in context] == [own]


def test_what_happens_while_another_seat_moves_is_paid_to_the_last_answer():
    config = game_config(SELF_PLAY, env="tic_tac_toe_duel")
    groups, _ = play(by_seat(X=["A1", "A2", "A3"], O=["B1", "B2"]), config)
    assert rewards(groups) == {"X": [0, 0, 1], "O": [0, -1]}
    loser = groups[1].episodes[0]
    assert (loser.outcome, loser.metrics["loss"], loser.turns[1].info["action_is_valid"]) == ("failure", 1, True)
    metrics = rollout_metrics(groups)
    assert (metrics["Game/seat/X/win"], metrics["Game/seat/O/loss"], metrics["Game/win"]) == (1, 1, 0.5)


def test_an_unreadable_answer_is_charged_and_reaches_the_game_as_empty():
    groups, _ = play("no tag", game_config(SELF_PLAY, env="tic_tac_toe_duel"))
    [first], [second] = (group.episodes for group in groups)
    assert (first.reward, first.penalty, second.turns, second.outcome) == (-1, -0.1, [], "success")


def test_the_learner_takes_the_seats_in_turn_and_only_its_episodes_are_grouped():
    config = game_config('custom_envs.Game.opponents=["bot:one"]', "seed.train=0", groups=3, size=2)
    groups, requests = play("3</answer>", config)
    assert [{e.seating.seat for e in group.episodes} for group in groups] == [{"a"}, {"b"}, {"c"}]
    assert len(requests) == 3 * 2 * 2 and all(e.reward == 4 for group in groups for e in group.episodes)
    assert all([(e.policy, e.reward) for e in group.opponents] == [("bot:one", -2)] * 4 for group in groups)


def test_any_seat_can_be_given_to_other_weights():
    config = game_config("custom_envs.Game.seats={a: base, c: some/checkpoint}")
    [group], requests = play("1</answer>", config)
    assert [request.adapter for request in requests[:3]] == ["base", None, "some/checkpoint"]
    assert [e.seating.seat for e in group.episodes] == ["b"] and group.episodes[0].metrics["draw"] == 1


def test_a_seat_that_is_done_leaves_while_the_others_play_on():
    groups, _ = play(by_seat(a="0", b="12", c="11"), game_config(SELF_PLAY))
    assert rewards(groups) == {"a": [-1], "b": [0.5, 1], "c": [0.5, -1]}
    assert groups[0].episodes[0].seating.standing == -1


def test_a_game_that_is_cut_short_is_not_ranked():
    groups, _ = play("1</answer>", game_config(SELF_PLAY, "agent_proxy.max_turn=1"))
    assert {(e.outcome, e.seating.standing, len(e.turns)) for g in groups for e in g.episodes} == {
        ("max_turn", None, 1)
    }


def test_a_fault_costs_every_seat_of_its_game_and_no_other_game():
    def script(seat):
        has_left = seat.name == "a"
        breaks = seat.seating.game == 1 and seat.episode.turns
        return f"{0 if has_left else 'raise' if breaks else 1}</answer>"

    groups, _ = play(script, game_config(SELF_PLAY, size=3))
    assert all([episode.outcome == "error" for episode in group.episodes] == [False, True, False] for group in groups)
    assert "the game broke" in groups[0].episodes[1].error
    with pytest.raises(RagenError, match=r"3 of 3 episodes failed.*the game broke"):
        play("raise</answer>", game_config(SELF_PLAY))


def test_a_seat_may_call_tools_while_the_others_wait():
    call = '<tool_call>{"name": "calculator", "arguments": {"expression": "1+2"}}</tool_call>'

    def script(seat):
        calls = seat.name == "a" and not seat.replies[-1]
        return (
            call if calls else f"<answer>{seat.replies[-1][0].tool_calls[0].result if seat.name == 'a' else 1}</answer>"
        )

    groups, _ = play(script, game_config(SELF_PLAY, "agent_proxy.tools=[calculator]"))
    assert rewards(groups) == {"a": [0, 2, 0, 2], "b": [-1, -1], "c": [-1, -1]}


def test_a_game_with_a_form_of_its_own_gets_the_reply_whole_but_for_the_thinking():
    config = game_config(
        SELF_PLAY, "agent_proxy.enable_think=true", 'ctx_manager.prompts.turn="{format}"', env="SealedBids"
    )
    groups, requests = play("hm</think><say>a || b</say><bid>2</bid>", config)
    assert groups[0].episodes[0].turns[0].actions == ["<say>a || b</say><bid>2</bid>"]
    assert requests[0].sampling.stop_strings == ("</bid>",)
    assert "<think>your reasoning</think><bid>N</bid>" in TOKENIZER.decode(requests[0].context)


@pytest.mark.large
def test_the_random_baseline_of_tic_tac_toe_is_the_known_one():
    """Random play wins 58.5% of games as X and 28.8% as O."""
    with contextlib.closing(EnvStateManager(game_config(env="tic_tac_toe_duel", groups=1024), "val")) as envs:
        assert random_success(envs)["Game"] == pytest.approx((0.585 + 0.288) / 2, abs=0.04)
    with contextlib.closing(EnvStateManager(game_config("custom_envs.Game.opponents=[base]"), "val")) as envs:
        assert random_success(envs) == {}


@pytest.mark.parametrize("threads", [False, True])
def test_bots_play_each_other_with_no_engine_calls(threads):
    class Idle:
        join = leave = lambda *_: None

    config = game_config(f"custom_envs.Game.parallel_friendly={threads}", env="tic_tac_toe_duel")
    with contextlib.closing(LLMAgentProxy(config, Idle(), None)) as proxy:
        games = proxy.play_games("Game", 20, lambda match: {"X": "bot:random", "O": "bot:minimax"}, first_seed=0)
    assert {(x.seating.standing, o.seating.standing) for x, o in games} == {(0, 1), (0.5, 0.5)}


def test_the_learner_takes_every_seat_where_its_tag_gets_only_every_third_seed():
    mix = "es_manager.train.env_configs={tags: [Bandit, Game], n_groups: [2, 1]}"
    with contextlib.closing(EnvStateManager(game_config(mix, groups=3), "train")) as envs:
        states = [state for _ in range(6) for state in envs.reset() if state.episode.tag == "Game"]
    seats = [state.name for state in states if state.player == "learner"]
    assert sorted(seats[:3]) == ["a", "b", "c"] and seats[3:] == seats[:3]


def test_a_win_is_the_success_of_a_game_that_names_none():
    groups, _ = play(by_seat(a="11", b="33", c="22"), game_config(SELF_PLAY, env="QuietBids"))
    outcomes = [(episode.outcome, episode.metrics["success"]) for group in groups for episode in group.episodes]
    assert outcomes == [("failure", 0), ("success", 1), ("failure", 0)]


def test_for_vr_cli_what_followed_a_move_is_by_default_what_its_seat_saw_next():
    config = game_config(SELF_PLAY, "rewards.weights.vr_cli=1", env="tic_tac_toe_duel")
    loser = play(by_seat(X=["A1", "A2", "A3"], O=["B1", "B2"]), config)[0][1].episodes[0]
    assert [turn.followed for turn in loser.turns] == [loser.turns[1].observation, loser.last_observation]


def test_what_followed_a_move_may_be_told_while_another_seat_moves():
    groups, _ = play(by_seat(a="1", b="2", c="3"), game_config(SELF_PLAY, env="TurnBids"))
    assert [group.episodes[0].turns[0].followed for group in groups[:2]] == ["then 2", "then 3"]


def test_another_players_overflow_is_not_trained_on_as_the_learners():
    config = game_config("custom_envs.Game.seats={a: base, b: learner}", "actor_rollout_ref.rollout.max_model_len=70")
    with pytest.raises(RagenError, match=r"The context of base grew too long.*max_model_len"):
        play("1</answer>", config)
