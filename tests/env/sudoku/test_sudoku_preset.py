"""Every Sudoku tag can be won within the preset's turns, actions and tokens."""

import pytest

from ragen import load_config
from ragen.env import make

each_tag = pytest.mark.parametrize("tag", ["SmallSudoku", "SimpleSudoku", "MediumSudoku", "LargeSudoku"])


@each_tag
def test_the_budgets_cover_the_blanks(tag):
    config, env = load_config("_8_sudoku"), make(tag)
    budget, proxy = config.custom_envs[tag].max_actions_per_traj, config.agent_proxy
    assert len(env.solve()) < budget <= min(proxy.max_turn * proxy.max_actions_per_turn, env.config.step_limit)


@pytest.mark.large
@each_tag
def test_the_solver_wins_through_the_proxy_with_replies_of_full_length(tag):
    from transformers import AutoTokenizer

    from tests.llm_agent.scripted import play
    from tests.support import SMOLLM

    tokenizer = AutoTokenizer.from_pretrained(SMOLLM)
    train = "es_manager.train"
    config = load_config(
        "_8_sudoku", [f"{train}.env_configs.tags=[{tag}]", f"{train}.env_groups=4", f"{train}.group_size=1"]
    )

    def reply(state):
        moves = " || ".join(state.env.solve()[: config.agent_proxy.max_actions_per_turn])
        answer = tokenizer.encode(f"</think><answer>{moves}</answer>")
        assert len(answer) < state.tag.max_tokens
        return tokenizer.encode(" so") * (config.actor_rollout_ref.rollout.response_length - len(answer)) + answer

    groups, _ = play(reply, config, tokenizer)
    results = [(episode.outcome, episode.reward) for group in groups for episode in group.episodes]
    assert results == [("success", make(tag).config.blanks + 10)] * 4
