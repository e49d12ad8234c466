"""A user's project: an environment, a module that it imports, a data file and a reward, all named by relative paths."""

from pathlib import Path

import ragen

ENV = """
from pathlib import Path

from ragen.env.base import BaseEnv
from {helper} import PRIZE


class Guess(BaseEnv):
    def reset(self, seed=None):
        self.word = self.config.get("secret_word", "a")
        self.lines = len(Path(self.config["words"]).read_text().split())
        if self.config.get("fails") and seed % 4 == 0:
            raise OSError(f"cannot reach {{self.config['url']}} with {{self.config['github_token']}}")

    def legal_actions(self):
        return ["a", "b"]

    def render(self):
        return "Guess."

    def step(self, action):
        lengths = {{name: len(str(value)) for name, value in self.config.items()}}
        info = {{"success": action == self.word, "is_b": self.word == "b", "lines": self.lines, **lengths}}
        return "", PRIZE * (action == self.word), True, info
"""
REWARD = "def compute_score(item):\n    return sum(turn.reward for turn in item.episode.turns) + 0.0\n"
SETTINGS = [
    "trainer={launcher: inline, device: cpu, total_training_steps: 1, experiment_name: run, val_before_train: false}",
    "actor_rollout_ref.model.override_config={num_hidden_layers: 1}",
    "es_manager={train: {env_groups: 2, group_size: 2}, val: {env_groups: 4}}",
    "es_manager={train: {env_configs: {tags: [Guess]}}, val: {env_configs: {tags: [Guess]}}}",
    "ppo_mini_batch_size=4",
    "custom_envs.Guess={env_type: 'guess.py:Guess', env_config: {words: words.txt}}",
    "custom_reward_function.path=reward.py",
]
ENV_CONFIG = "custom_envs.Guess.env_config"
LONGER = "trainer.total_training_steps=2"
RUN = Path("results/run")


def write_project(folder, helper="prizes"):
    folder.mkdir(exist_ok=True)
    files = {"guess.py": ENV.format(helper=helper), f"{helper}.py": "PRIZE = 1.0\n", "reward.py": REWARD}
    for name, text in (files | {"words.txt": "a b\n"}).items():
        (folder / name).write_text(text)
    return folder


def train(*overrides):
    return ragen.train("tiny", [*SETTINGS, *overrides])


def contents(folder):
    files = (file for file in folder.rglob("*") if file.is_file() and file.name != ".lock")
    return {file.relative_to(folder).as_posix(): file.read_bytes() for file in files}
