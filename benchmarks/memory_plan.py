"""The memory plan beside measured peaks, on a CPU: `python -m benchmarks.memory_plan [RUN ...]`. Needs Linux.

Each run takes three steps on Ray with the plan's own choices, validates and saves. Its peak is the PSS of all its
processes, so nothing else that loads PyTorch may run meanwhile.
"""

import argparse
import json
import random
import sys
import tempfile
from typing import Any

import ragen
from benchmarks.measure import run_measured
from ragen.env.base import BaseLanguageBasedEnv

WORDS = ("red", "green", "blue", "stone", "river", "tree", "house", "light", "water", "north")
"""Each is one token."""
REPLY = 32


def _episodes(context: int, groups: int, group_size: int) -> list[str]:
    """One turn that all but fills `context`, with a reward that varies."""
    split = "env_configs: {tags: [Words]}"
    return [
        "model_path=HuggingFaceTB/SmolLM2-135M-Instruct",
        "custom_envs.Words.env_type=benchmarks.memory_plan:Words",
        f"custom_envs.Words.env_config={{length: {context - REPLY - 8}}}",
        f"es_manager.train={{env_groups: {groups}, group_size: {group_size}, {split}}}",
        f"es_manager.val={{env_groups: 1, group_size: 1, {split}}}",
        f"actor_rollout_ref.rollout={{max_model_len: {context}, response_length: {REPLY}, ignore_eos: true}}",
        "actor_rollout_ref.rollout.rollout_filter_ratio=1",
        "actor_rollout_ref.model.custom_chat_template='{{ messages[-1].content }}'",
        "agent_proxy={max_turn: 1, enable_think: false}",
        "ctx_manager.prompts={system: '', task: '', turn: '{state}'}",
        "custom_reward_function={path: benchmarks.speed.workloads, name: random_reward}",
        "collapse_detection.compute_freq=0",
    ]


SHORT, LONG = _episodes(160, groups=4, group_size=4), _episodes(2048, groups=1, group_size=4)
NO_CRITIC, LORA, NF4 = "algorithm.adv_estimator=grpo", "lora.rank=16", "lora={rank: 16, base_dtype: nf4}"
RUNS = {
    "full-critic-short": ("base", SHORT),
    "full-long": ("base", [*LONG, NO_CRITIC]),
    "lora-short": ("base", [*SHORT, LORA, NO_CRITIC]),
    "lora-critic-long": ("base", [*LONG, LORA]),
    "nf4-critic-short": ("base", [*SHORT, NF4]),
    "nf4-long": ("base", [*LONG, NF4, NO_CRITIC]),
    "tiny": ("tiny", []),
    "quickstart": ("quickstart", []),
}


class Words(BaseLanguageBasedEnv):
    def reset(self, seed: int | None = None) -> str:
        self._prompt = " ".join(random.Random(seed).choices(WORDS, k=self.config.length))
        return self._prompt

    def step(self, action: Any) -> tuple[str, float, bool, dict[str, Any]]:
        return "", 0.0, True, {}

    def render(self) -> str:
        return self._prompt


def train(name: str) -> None:
    preset, overrides = RUNS[name]
    with tempfile.TemporaryDirectory() as folder:
        overrides = [*overrides, f"trainer={{device: cpu, total_training_steps: 3, local_log_dir: '{folder}'}}"]
        ragen.train(preset, overrides)
        print(json.dumps(ragen.plan(preset, overrides).as_json()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="*", metavar="RUN", help=f"from {', '.join(RUNS)}; by default all")
    names = parser.parse_args().runs or list(RUNS)
    if unknown := set(names) - RUNS.keys():
        parser.error(f"there is no run {min(unknown)}")
    print(f"{'run':20}{'planned GB':>12}{'measured GB':>13}{'ratio':>8}")
    for name in names:
        measured = run_measured(
            [sys.executable, "-c", f"from benchmarks.memory_plan import train; train('{name}')"], {}
        )
        planned, peak = measured.result["peak_gb"], measured.peak_bytes / 1e9
        print(f"{name:20}{planned:12.2f}{peak:13.2f}{planned / peak:8.2f}", flush=True)


if __name__ == "__main__":
    main()
