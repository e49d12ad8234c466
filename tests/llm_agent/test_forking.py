"""Shared mid-game starts, and best-of-N with its credit."""

import contextlib
import itertools

import pytest

from ragen.llm_agent.es_manager import EnvStateManager
from ragen.research.best_of_n import BestOfNGroups
from tests.llm_agent.games import game_config
from tests.llm_agent.scripted import counter_config, play
from tests.support import small_config


class Ladder:
    """An action is the reward that it pays. `stop` ends the episode, as does a third step, which pays 10 more."""

    def __init__(self, config):
        self.steps = 0

    def reset(self, seed=None):
        self.steps = 0

    def render(self):
        return str(self.steps)

    def step(self, action):
        self.steps += 1
        reward = 0.0 if action == "stop" else float(action) + 10 * (self.steps == 3)
        return "", reward, action == "stop" or self.steps == 3, {"success": True, "move": action.lstrip("+")}


def best_of(n, answers, *overrides, size=1, val=False):
    """`answers[episode]` are handed out in order."""
    config = counter_config(
        f"custom_envs.Test.env_type={__name__}:Ladder", f"agent_proxy.best_of_n.n={n}", *overrides, size=size
    )
    queues = [iter(own.split()) for own in answers]
    groups, requests = play(lambda state: f"{next(queues[state.episode.id])}</answer>", config, val=val)
    return groups, requests, config


def scores(groups, config):
    decisions = BestOfNGroups(groups, config.agent_proxy.best_of_n)
    return [{e.turns[0].actions[0]: round(e.score, 9) for e in group.episodes} for group in decisions.groups]


def test_the_best_reply_is_played_and_its_future_reaches_those_with_the_same_move():
    groups, requests, config = best_of(3, ["1 2 +2   3 1 stop   0 1 +1"])
    [episode] = groups[0].episodes
    assert [(turn.actions, turn.reward) for turn in episode.turns] == [(["2"], 2), (["3"], 3), (["1"], 11)]
    assert len({request.seed for request in requests}) == 9
    # G(2) = 11; G(1) = 3 + 0.99 x 11 = 13.89; G(0) = 2 + 0.99 x 13.89 = 15.7511
    assert scores(groups, config) == [
        {"2": 15.7511, "+2": 15.7511, "1": 1},
        {"3": 13.89, "1": 1, "stop": 0},
        {"1": 11, "+1": 11, "0": 10},
    ]


@pytest.mark.parametrize(("future", "unplayed"), [("zero", (0, 1)), ("group_mean", (0 + 3.5, 1 + 3))])
def test_a_move_that_was_not_played_gets_the_future_of_the_other_episodes(future, unplayed):
    settings = f"agent_proxy.best_of_n={{gamma: 0.5, unplayed_future: {future}}}"
    groups, _, config = best_of(2, ["1 0   1 stop   0 0", "2 1   2 stop   0 0"], settings, size=2)
    # The futures of the first decision: 0.5 x (1 + 0.5 x 10) = 3, and 0.5 x (2 + 0.5 x 10) = 3.5
    first, second, _, peers_first, *_ = scores(groups, config)
    assert (first, peers_first) == ({"1": 1 + 3, "0": unplayed[0]}, {"2": 2 + 3.5, "1": unplayed[1]})
    assert second == {"1": 1 + 5, "stop": 0}  # a move that ends the episode has no future


def test_validation_samples_once_and_never_looks_ahead():
    groups, requests, _ = best_of(3, ["1 2 stop"], "es_manager.val={env_groups: 1, group_size: 1}", val=True)
    assert len(requests) == 3 and not any(turn.candidates for turn in groups[0].episodes[0].turns)


def test_in_a_game_a_loss_on_the_others_move_belongs_to_the_future_of_the_move_that_was_played():
    config = game_config(
        "custom_envs.Game={seats: {O: learner, X: base}}", "agent_proxy.best_of_n.n=3", env="tic_tac_toe_duel"
    )
    answers = {"X": iter(["A1", "A2", "A3"]), "O": iter(["A1", "B1", "b1", "B2", "A3", "b2"])}
    groups, _ = play(lambda seat: f"{next(answers[seat.name])}</answer>", config)
    assert scores(groups, config) == [{"B1": -0.99, "b1": -0.99, "A1": -1.1}, {"B2": -1, "b2": -1, "A3": 0}]


def test_seats_that_move_at_once_try_their_replies_against_the_others_first():
    config = game_config(
        "custom_envs.Game={opponents: [learner], env_config: {rounds: 1}}", "agent_proxy.best_of_n.n=2"
    )
    answers = {seat: itertools.cycle(bids) for seat, bids in {"a": "13", "b": "21", "c": "12"}.items()}
    groups, _ = play(lambda seat: f"{next(answers[seat.name])}</answer>", config)
    [turn] = groups[0].episodes[0].turns
    assert [candidate.turn.reward for candidate in turn.candidates] == [3 - 1.5, 1 - 1.5] and turn.reward == 3 - 2


@pytest.mark.parametrize("tag", ["TicTacToeSelfPlay", "SimpleSokoban"])
def test_a_group_shares_a_mid_game_start_and_plays_on_apart(tag):
    mixes = [f"es_manager.{split}.env_configs.tags=[{tag}]" for split in ("train", "val")]
    plain, warm = (small_config(*mixes, f"custom_envs.{tag}.warm_up={steps}") for steps in ([0, 0], [2, 30]))

    def starts(config, mode):
        with contextlib.closing(EnvStateManager(config, mode)) as envs:
            envs.reset()
            assert len({id(instance.env) for instance in envs.instances}) == len(envs.instances)
            return [instance.waiting()[0].views[0].observation for instance in envs.instances]

    seen = starts(warm, "train")
    assert [len(set(seen[first : first + 4])) for first in range(0, 16, 4)] == [1] * 4 and len(set(seen)) == 4
    assert seen == starts(warm, "train") != starts(plain, "train")
    assert starts(warm, "val") == starts(plain, "val")
