"""Rewards, metrics, the opponents' chance and the solver."""

import copy
import random
from collections import Counter

import numpy as np
import pytest

from ragen import load_config
from ragen.env import make
from ragen.env.tic_tac_toe import TicTacToeEnvConfig
from ragen.errors import ConfigError

TAGS = ["TicTacToe", "TicTacToeMinimax"]
NO_RESULT = dict.fromkeys(["win", "draw", "loss", "illegal", "parse_error", "unfinished"], 0.0)


class Scripted:
    """Stands in for the opponent's generator."""

    def __init__(self, *replies):
        self.replies = list(replies)

    def choice(self, moves):
        assert self.replies[0] in moves
        return self.replies.pop(0)


def play_out(moves):
    """The agent opens, and the two sides take `moves` in turn."""
    env = make("TicTacToe")
    env._rng = Scripted(*moves[1::2])
    return env, [env.step(move) for move in moves[::2]]


def replies_to_first_free_cell(env):
    return tuple(env.step(cells[0])[0] for cells in iter(env.legal_actions, []))


@pytest.mark.parametrize(
    ("moves", "result", "reward", "optimal"),
    [
        ("A1 B1 A2 B2 A3", "win", 1, 1),
        ("A1 B1 C3 A3 B2", "win", 1, 2 / 3),  # C3 lets a forced win go
        ("A1 B2 A2 A3 C1 B1 B3 C2 C3", "draw", 1, 1),
        ("B2 A1 C3 A3 A2 C2 B1 B3 C1", "draw", 1, 1),
        ("A1 B1 A2 B2 B3 A3 C1 C2 C3", "draw", 0.5, 4 / 5),  # B3 blocks where A3 wins
        ("A1 B2 A2 A3 B1 C1", "loss", 0, 2 / 3),
        ("A1 B2 A1", "illegal", -1, 1 / 2),
        ("A1 B2 B2", "illegal", -1, 1 / 2),
        ("A1 B2 D4", "parse_error", -1, 1 / 2),
    ],
)
def test_each_ending_has_its_reward_and_metrics_and_is_final(moves, result, reward, optimal):
    env, steps = play_out(moves.split())
    assert [(paid, done) for _, paid, done, _ in steps] == [(0, False)] * (len(steps) - 1) + [(reward, True)]
    observation, _, _, info = steps[-1]
    assert (info["result"], info["success"], info["action_is_valid"]) == (result, reward == 1, reward >= 0)
    assert [env.step(move)[:3] for move in ("C3", "A1", "?")] == [(observation, 0, True)] * 3
    assert env.episode_metrics() == pytest.approx(NO_RESULT | {result: 1, "optimal_move_rate": optimal})
    assert env.solve() == ([] if reward == 1 else None)


@pytest.mark.parametrize(
    "junk", ["", "\0\ud800", "A1" * 50_000, "A1 A2", "1A", "A\u0661", None, 4, b"A1", [1]], ids=type
)
def test_junk_is_a_parse_error_and_not_an_illegal_move(junk):
    env = make("TicTacToe")
    assert env.step(junk)[1:3] == (-1, True)
    assert env.episode_metrics() == NO_RESULT | {"parse_error": 1, "optimal_move_rate": 0}


def test_an_episode_with_no_move_is_unfinished():
    assert make("TicTacToe").episode_metrics() == NO_RESULT | {"unfinished": 1, "optimal_move_rate": 0}


def test_the_observation_shows_the_board_the_last_reply_and_the_free_cells():
    env, _ = play_out([" a3\n", "C2"])
    assert env.render().splitlines() == [
        *("You are X.", "  1 2 3", "A . . X", "B . . .", "C . O ."),
        *("Opponent's last move: C2", "Free cells: A1, A2, B1, B2, B3, C1, C3"),
    ]


def test_the_agent_opens_half_the_games_and_meets_every_opening_in_the_rest():
    env = make("TicTacToe")
    starts = Counter(env.reset(seed) for seed in range(-100, 100))
    assert len(starts) == 10
    assert starts[env.reset(0)] == 100
    assert env.reset(np.int64(7), "val") == env.reset(7, "train")
    assert env.reset(2**70 + 1).startswith("You are O.")


@pytest.mark.parametrize("tag", TAGS)
def test_a_group_shares_its_start_but_not_its_luck_and_both_repeat(tag):
    def group(env):
        games = []
        for member in range(16):
            start = env.reset(5)
            env.seed_episode(member)
            assert env.render() == start
            games.append(replies_to_first_free_cell(env))
        return games

    before, env = random.getstate(), make(tag)
    assert group(env) == group(env) == group(make(tag))
    assert len(set(group(env))) > 1
    assert random.getstate() == before


def test_the_solver_succeeds_against_every_line_of_play():
    """The random opponent's choices include all of minimax's."""

    def endings(env):
        (move,) = env.solve()
        for reply in [cell for cell in env.legal_actions() if cell != move] or [None]:
            branch = copy.copy(env)
            branch._was_optimal, branch._rng = [*env._was_optimal], Scripted(reply)
            _, reward, done, info = branch.step(move)
            yield from [(info["result"], reward, info["success"])] if done else endings(branch)

    env = make("TicTacToe")
    for seed in {env.reset(seed): seed for seed in range(200)}.values():
        env.reset(seed)
        assert set(endings(env)) == {("win", 1, True), ("draw", 1, True)}


def test_the_solver_after_a_mistake_needs_a_forced_win():
    assert play_out(["A1", "B1", "C3", "B2"])[0].solve() is None
    assert play_out(["A1", "B1", "C3", "A3"])[0].solve() == ["B2"]


def test_minimax_never_loses_and_the_random_opponent_does():
    def results(tag):
        env, rng, seen = make(tag), random.Random(0), set()
        for seed in range(300):
            env.reset(seed)
            _, reward, _, info = [env.step(rng.choice(cells)) for cells in iter(env.legal_actions, [])][-1]
            seen.add((info["result"], reward))
        return seen

    assert results("TicTacToeMinimax") == {("draw", 1), ("loss", 0)}
    assert results("TicTacToe") == {("win", 1), ("draw", 1), ("draw", 0.5), ("loss", 0)}


def test_an_unknown_opponent_is_refused():
    with pytest.raises(ConfigError, match="'random' or 'minimax'"):
        TicTacToeEnvConfig(opponent="human")


@pytest.mark.large
def test_the_solver_succeeds_through_the_proxy_with_replies_of_full_length():
    from transformers import AutoTokenizer

    from tests.llm_agent.scripted import play
    from tests.support import SMOLLM

    tokenizer = AutoTokenizer.from_pretrained(SMOLLM)
    config = load_config("_11_tic_tac_toe", ["es_manager.val.group_size=2"])

    def reply(state):
        answer = tokenizer.encode(f"</think><answer>{state.env.solve()[0]}</answer>")
        return tokenizer.encode(" so") * (config.actor_rollout_ref.rollout.response_length - len(answer)) + answer

    groups, _ = play(reply, config, tokenizer, val=True)
    episodes = [episode for group in groups for episode in group.episodes]
    assert {(e.tag, e.outcome, e.reward) for e in episodes} == {(tag, "success", 1) for tag in TAGS}
    assert {(e.metrics["win"] + e.metrics["draw"], e.metrics["optimal_move_rate"]) for e in episodes} == {(1, 1)}
