"""Time steps of RAGEN's trainer on Ray: `python -m benchmarks.ragen_step --workload W1 --steps 2 [key=value ...]`.

This is an ordinary run, with the workload as its environment and reward function. The last line of output is JSON.
"""

import argparse
import functools
import json
import random
import tempfile
from typing import Any

from transformers import AutoTokenizer

import ragen
from benchmarks.workloads import MODEL, WORKLOADS, Workload, prompts
from ragen.env.base import BaseLanguageBasedEnv, StepResult
from ragen.llm_agent.custom_reward import RewardItem
from ragen.llm_agent.parsers import ANSWER
from ragen.model.source import fetch

SETTINGS = ["micro_token_budget=768", "actor_rollout_ref.model.enable_gradient_checkpointing=selective"]
"""The options that change our speed but not what a step computes."""


class Prompts(BaseLanguageBasedEnv):
    """Shows the workload's prompts in turn."""

    def reset(self, seed: int | None = None) -> str:
        workload = WORKLOADS[self.config.workload]
        step, index = divmod(seed or 0, workload.num_prompts)
        self._prompt = _shortened_prompts(workload, step)[index]
        return self._prompt

    def step(self, action: str) -> StepResult:
        return self._prompt, 0.0, True, {}

    def render(self) -> str:
        return self._prompt


def random_reward(item: RewardItem) -> float:
    return random.Random(f"{item.episode.seed}/{item.episode.id}").random()


@functools.cache
def _shortened_prompts(workload: Workload, step: int) -> list[str]:
    """RAGEN opens each reply with an answer tag, which takes the place of the prompt's last tokens."""
    tokenizer = _tokenizer()
    opening = len(tokenizer.encode(ANSWER))
    return [tokenizer.decode(tokenizer.encode(text)[:-opening]) for text in prompts(workload, tokenizer, step)]


@functools.cache
def _tokenizer() -> Any:
    return AutoTokenizer.from_pretrained(fetch(MODEL))


def overrides_for(workload: Workload, steps: int, folder: str) -> list[str]:
    split = "env_configs: {tags: [Workload]}"
    return [
        f"model_path={MODEL}",
        f"ppo_mini_batch_size={workload.num_prompts * workload.replies_per_prompt}",
        "algorithm.adv_estimator=grpo",
        "collapse_detection.compute_freq=0",
        "actor_rollout_ref.model.custom_chat_template='{{ messages[-1].content }}'",
        "actor_rollout_ref.actor.entropy_coeff=0",
        f"actor_rollout_ref.rollout={{response_length: {workload.reply_tokens}, ignore_eos: true, dtype: float32}}",
        "actor_rollout_ref.rollout.rollout_filter_ratio=1",
        "agent_proxy={max_turn: 1, enable_think: false}",
        "ctx_manager.prompts={system: '', task: '', turn: '{state}'}",
        "custom_envs.Workload.env_type=benchmarks.ragen_step:Prompts",
        f"custom_envs.Workload.env_config.workload={workload.name}",
        "custom_reward_function={path: benchmarks.ragen_step, name: random_reward}",
        f"es_manager.train={{env_groups: {workload.num_prompts}, group_size: {workload.replies_per_prompt}, {split}}}",
        f"es_manager.val={{env_groups: 1, group_size: 1, {split}}}",
        "seed={train: 0, val: 0}",
        f"trainer={{total_training_steps: {steps}, val_before_train: false, test_freq: 0, save_freq: 0, device: cpu}}",
        f"trainer.local_log_dir={folder}",
    ]


def time_steps(workload: Workload, steps: int, settings: list[str]) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        run = ragen.train("base", [*overrides_for(workload, steps, folder), *settings]).run_dir
        lines = [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]
    for line in lines:
        shape = [line[f"{name}_length/{end}"] for name in ("prompt", "response") for end in ("min", "max")]
        if shape != [workload.prompt_tokens] * 2 + [workload.reply_tokens] * 2:
            raise RuntimeError(f"Prompts and replies had between {shape} tokens, which is not {workload}.")
    keys = {
        "step_seconds": "timing_s/step",
        "generation_seconds": "timing_s/gen",
        "update_seconds": "timing_s/update_actor",
        "flat_tokens": "perf/total_num_tokens",
        "tree_tokens": "perf/tree_tokens",
        "logprob_gap": "rollout/logprob_gap_max",
    }
    return {name: [line[key] for line in lines] for name, key in keys.items()} | {"settings": settings}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workload", choices=WORKLOADS, default="W1")
    parser.add_argument("--steps", type=int, default=1)
    parser.add_argument("overrides", nargs="*", metavar="key=value")
    options = parser.parse_args()
    print(json.dumps(time_steps(WORKLOADS[options.workload], options.steps, [*SETTINGS, *options.overrides])))


if __name__ == "__main__":
    main()
