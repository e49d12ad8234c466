"""Synchronous against asynchronous training, where steps wait: `python -m benchmarks.async_speed [--json FILE]`.

Both runs train `tiny` on Ray, on the same tasks, and each episode waits the same times in both.
"""

import argparse
import json
import random
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

from ragen.env.base import BaseEnv

TURNS, GROUPS, GROUP_SIZE = 4, 8, 8
TARGET = 1.5


@dataclass
class WaitingConfig:
    mean_wait_s: float = 0.2


class Waiting(BaseEnv):
    """Pays for naming the side that it shows. A step takes an exponential time, as a call to a service might."""

    def __init__(self, config: WaitingConfig) -> None:
        super().__init__(config)

    def reset(self, seed: int | None = None) -> str:
        self._sides, self._answers = random.Random(seed).choices(self.legal_actions(), k=TURNS), []
        return self.render()

    def seed_episode(self, seed: int) -> None:
        self._waits = random.Random(seed)

    def legal_actions(self) -> list[str]:
        return ["left", "right"]

    def render(self) -> str:
        return self._sides[len(self._answers) % TURNS]

    def step(self, action: str) -> tuple[str, float, bool, dict[str, bool]]:
        time.sleep(self._waits.expovariate(1 / self.config.mean_wait_s))
        reward = float(action == self.render())
        self._answers.append(action)
        return self.render(), reward, len(self._answers) == TURNS, {"success": self._answers == self._sides}


def run(lag: int, options: argparse.Namespace) -> dict[str, float]:
    """Timed from the first rollout to the last update: filling the pipeline counts, and loading does not."""
    threads = (options.max_lag + 1) * GROUPS * GROUP_SIZE  # so that neither run ever waits for a thread
    with tempfile.TemporaryDirectory() as folder:
        settings = [
            f"custom_envs.Waiting={{env_type: '{__file__}:Waiting', parallel_friendly: true, max_workers: {threads}}}",
            f"custom_envs.Waiting.env_config={{mean_wait_s: {options.mean_wait}}}",
            f"es_manager.train={{env_groups: {GROUPS}, group_size: {GROUP_SIZE}, env_configs: {{tags: [Waiting]}}}}",
            "es_manager.val={env_groups: 1, env_configs: {tags: [Bandit]}}",
            f"ppo_mini_batch_size={GROUPS * GROUP_SIZE}",
            # A deterministic engine would make each turn wait for the slowest step, and flatter the other run.
            "trainer={deterministic: false, val_before_train: false, test_freq: 0, save_freq: 0, experiment_name: run}",
            f"trainer={{max_lag: {lag}, total_training_steps: {options.steps}, local_log_dir: '{folder}'}}",
        ]
        command = [sys.executable, "-m", "ragen.cli", "train", "--config-name", "tiny"]
        finished = subprocess.run([*command, *settings, *options.overrides], capture_output=True, text=True)
        if finished.returncode:
            raise RuntimeError(f"The run with max_lag={lag} failed:\n{finished.stderr}")
        lines = [json.loads(line) for line in (Path(folder) / "run" / "metrics.jsonl").read_text().splitlines()]
    return {
        "seconds": lines[-1]["timing_s/total"],
        "waited_s": sum(line["timing_s/gen"] for line in lines),
        "episodes": sum(line["train/batch_size"] for line in lines),
        "lag_mean": fmean(line.get("rollout/lag_mean", 0) for line in lines),
        "last_score": lines[-1]["train/episode_score"],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=20)
    parser.add_argument("--max-lag", type=int, default=2)
    parser.add_argument("--mean-wait", type=float, default=WaitingConfig.mean_wait_s, help="seconds, for each step")
    parser.add_argument("--json", type=Path, help="also write every figure to this file")
    parser.add_argument("overrides", nargs="*", metavar="key=value")
    options = parser.parse_args()
    if options.max_lag < 1 or options.mean_wait <= 0:
        parser.error("--max-lag and --mean-wait must be above 0")
    results = {"sync": run(0, options), "async": run(options.max_lag, options)}
    for name, result in results.items():
        print(
            "{name:<5}  {seconds:6.1f} s, {waited_s:.1f} s of it waiting for rollouts; {episodes:.0f} episodes, "
            "mean lag {lag_mean:.2f}, last score {last_score:.2f}".format(name=name, **result)
        )
    speedup = results["sync"]["seconds"] / results["async"]["seconds"]
    print(f"Asynchronous training is {speedup:.2f}x as fast. The target is {TARGET}x.")
    if options.json:
        options.json.write_text(json.dumps(results | {"speedup": speedup}))


if __name__ == "__main__":
    main()
