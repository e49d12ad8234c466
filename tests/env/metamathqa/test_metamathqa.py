"""MetaMathQA's rewards, and its file."""

import json

import pytest

from ragen.env import make
from ragen.env.metamathqa import MetaMathQAEnvConfig
from tests.llm_agent.scripted import play
from tests.support import small_config


def write(folder, rows):
    path = folder / "MetaMathQA-395K.json"
    keys = ("query", "original_question", "response")
    path.write_text(json.dumps([dict(zip(keys, row, strict=True)) | {"type": "MATH_Rephrased"} for row in rows]))
    return path


def test_a_half_scores_as_a_decimal_and_nothing_is_printed(tmp_path, capfd):
    env = make(
        "MetamathQA", dataset_path=write(tmp_path, [("Halve 1.", "", r"\boxed{1/2} The answer is: \frac{1}{2}")])
    )
    assert env.reset(0) == "Halve 1."
    assert env.step("0.5")[1:3] == (1, True)
    assert capfd.readouterr().out == ""


def test_labels_with_commas_load_from_the_public_format(tmp_path):
    env = make("MetamathQA", data_path=write(tmp_path, [(a, a, f"The answer is: {a}") for a in ("-2,1", "1.250")]))
    assert [(env.reset(seed), *env.solve()) for seed in (0, 1)] == [("-2,1", "-2,1"), ("1.250", "1.25")]


def test_rephrasings_are_held_out_with_their_original(tmp_path):
    rows = [(f"{n} in wording {way}", f"Problem {n}", f"The answer is: {n}") for n in range(40) for way in range(5)]
    env, seen = make("MetamathQA", data_path=write(tmp_path, rows)), {"train": set(), "val": set()}
    for mode, questions in seen.items():
        questions.update(env.reset(seed, mode) for seed in range(200))
    train, val = ({question.split()[0] for question in questions} for questions in seen.values())
    assert val
    assert train.isdisjoint(val)
    assert len(seen["train"] | seen["val"]) == 200


def test_the_originals_key_names_a_dataset_on_the_hub():
    config = MetaMathQAEnvConfig(dataset_path="meta-math/MetaMathQA", cache_dir="./data", split="train")
    assert config.data_path == "hf://datasets/meta-math/MetaMathQA"


def test_each_miss_halves_the_reward_and_a_win_pays_once():
    env = make("MetamathQA")
    question, [right] = env.reset(5), env.solve()
    assert env.step("99999")[:3] == (f"{question}\nAttempt 1 was wrong.", 0, False)
    assert env.step(None)[1:] == (0, False, {"success": False, "action_is_valid": False, "action_is_effective": False})
    assert [env.step(right)[1:3] for _ in range(2)] == [(0.25, True), (0, True)]
    assert env.solve() == []


@pytest.mark.parametrize(("budget", "outcome", "reward"), [(1, "failure", 0), (3, "success", 0.25)])
def test_retries_are_reached_when_the_budget_allows_them(budget, outcome, reward):
    config = small_config(
        *[f"es_manager.{side}.env_configs.tags=[MetamathQA]" for side in ("train", "val")],
        f"custom_envs.MetamathQA.max_actions_per_traj={budget}",
        *["agent_proxy.enable_think=false", "agent_proxy.constrain_actions=false"],
        "actor_rollout_ref.rollout.max_model_len=2000",
    )
    groups, _ = play(lambda state: f"{state.env.solve()[0] if state.actions_taken == 2 else 99999}</answer>", config)
    assert {(episode.outcome, episode.reward) for group in groups for episode in group.episodes} == {(outcome, reward)}
