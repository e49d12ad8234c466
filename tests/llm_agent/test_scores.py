import pytest

from ragen import load_config
from ragen.llm_agent.es_manager import EnvStateManager
from ragen.llm_agent.scores import pass_at_k, random_success, rollout_metrics, success_interval
from tests.llm_agent.scripted import counter_config
from tests.support import made_up_group


def won(*tasks):
    groups = [made_up_group(*wins, number=number) for number, wins in enumerate(tasks)]
    for episode in (episode for group in groups for episode in group.episodes):
        episode.outcome = "success" if episode.reward else "failure"
        episode.metrics = {"success": episode.reward}
    return groups


def test_success_and_pass_at_k():
    metrics = rollout_metrics(won([0, 1, 0, 0], [0, 0, 0, 0]))
    names = ["success", "non-zero/success", "pass@1", "pass@2", "pass@4"]
    assert [metrics[f"Tag/{name}"] for name in names] == [0.125, 1, 0.125, 0.25, 0.5]
    assert pass_at_k(episodes=5, wins=2, k=2) == pytest.approx(1 - 3 / 5 * 2 / 4)


@pytest.mark.parametrize(
    ("tasks", "expected"),
    [
        ([[1]] * 8 + [[0]] * 2, (0.4902, 0.9433)),  # Wilson's interval for 8 of 10
        ([[1] * 16] * 8 + [[0] * 16] * 2, (0.4902, 0.9433)),  # repeating a foregone result adds nothing
        ([[1, 1, 1, 1, 0]] * 20, (0.7112, 0.8666)),  # tasks that are all alike: 80 of 100
        ([[0]] * 10, (0, 0.2775)),
    ],
)
def test_the_interval_counts_independent_evidence(tasks, expected):
    assert success_interval(won(*tasks)) == pytest.approx(expected, abs=1e-4)


def test_random_play_scores_chance():
    split = "es_manager.val={env_groups: 256, group_size: 1, env_configs: {tags: [FrozenLake, Bandit, Countdown]}}"
    scores = random_success(EnvStateManager(load_config("base", [split]), "val"))
    assert scores == pytest.approx({"FrozenLake": 0.25, "Bandit": 0.5, "Countdown": 0.03}, abs=0.06)


def test_there_is_no_baseline_without_legal_actions():
    assert random_success(EnvStateManager(counter_config(), "val")) == {}
