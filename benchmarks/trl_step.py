"""Time steps of TRL's GRPOTrainer: `python -m benchmarks.trl_step --workload W1 --steps 2`.

The defaults are the fastest settings found for W1 on two CPU cores. The last line of output is JSON.
"""

import argparse
import json
import os
import random
import tempfile
import time
from dataclasses import asdict, dataclass, fields
from typing import Any

# The Hugging Face libraries read this when they are imported.
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"

from datasets import Dataset
from transformers import AutoTokenizer, TrainerCallback
from trl import GRPOConfig, GRPOTrainer

from benchmarks.workloads import MODEL, WORKLOADS, Workload, prompts
from ragen.patches.allocator import keep_freed_memory


@dataclass(frozen=True)
class Settings:
    """The options that change TRL's speed but not what a step computes. Each is also a flag."""

    micro_batch: int = 4
    attention: str = "sdpa"
    optimizer: str = "adamw_torch_fused"
    activation_checkpointing: bool = False
    torch_compile: bool = False
    cache: str = "dynamic"  # of plain generation
    continuous_batching: bool = False
    page_size: int = 83  # three pages hold all but the last token of a W1 prompt
    max_batch_tokens: int = 256
    max_batch_requests: int = 32
    keep_freed_memory: bool = True  # an option of glibc that RAGEN's workers set, so TRL gets it too


class StepTimer(TrainerCallback):
    """TRL generates inside a step's first micro-batch, so these two events enclose generation and update."""

    def __init__(self) -> None:
        self.seconds: list[float] = []
        self._started = 0.0

    def on_step_begin(self, *_: Any, **__: Any) -> None:
        self._started = time.perf_counter()

    def on_step_end(self, *_: Any, **__: Any) -> None:
        self.seconds.append(time.perf_counter() - self._started)


def generation_options(workload: Workload, settings: Settings) -> dict[str, Any]:
    """The `GRPOConfig` arguments that pick the generator and keep replies from ending early."""
    if not settings.continuous_batching:
        return {"cache_implementation": settings.cache, "generation_kwargs": {"min_new_tokens": workload.reply_tokens}}
    pages_per_reply = (workload.prompt_tokens + workload.reply_tokens) // settings.page_size + 1
    return {
        "use_transformers_continuous_batching": True,
        "generation_kwargs": {"eos_token_id": -1},  # continuous batching has no minimum length
        "transformers_continuous_batching_config": {
            "page_size": settings.page_size,
            "max_batch_tokens": settings.max_batch_tokens,
            "max_requests_per_batch": settings.max_batch_requests,
            # Left unset, the cache takes half of the machine's free memory.
            "num_blocks": 2 * settings.max_batch_requests * pages_per_reply,
        },
    }


def grpo_config(workload: Workload, steps: int, settings: Settings, output_dir: str) -> GRPOConfig:
    replies = workload.num_prompts * workload.replies_per_prompt
    if settings.micro_batch < 1 or replies % settings.micro_batch:
        raise ValueError(f"--micro-batch is {settings.micro_batch}: pick a divisor of the {replies} replies.")
    return GRPOConfig(
        output_dir=output_dir,
        max_steps=steps,
        use_cpu=True,
        bf16=False,
        model_init_kwargs={"dtype": "float32", "attn_implementation": settings.attention},
        num_generations=workload.replies_per_prompt,
        max_completion_length=workload.reply_tokens,
        temperature=1.0,
        top_k=0,
        top_p=1.0,
        beta=0.0,
        # With one optimiser step per generation, TRL skips its pass for the old log-probs.
        per_device_train_batch_size=settings.micro_batch,
        gradient_accumulation_steps=replies // settings.micro_batch,
        optim=settings.optimizer,
        activation_checkpointing=settings.activation_checkpointing,
        torch_compile=settings.torch_compile,
        shuffle_dataset=False,
        report_to="none",
        logging_strategy="no",
        save_strategy="no",
        disable_tqdm=True,
        **generation_options(workload, settings),
    )


def time_steps(workload: Workload, steps: int, settings: Settings) -> list[float]:
    """Train for `steps` steps and return the seconds that each took."""
    if settings.keep_freed_memory:
        keep_freed_memory()
    rng = random.Random(0)

    def random_reward(completion_ids: list[list[int]], **_: Any) -> list[float]:
        lengths = [len(reply) for reply in completion_ids]
        if lengths != [workload.reply_tokens] * (workload.num_prompts * workload.replies_per_prompt):
            raise RuntimeError(f"TRL sampled replies of {lengths} tokens, which is not {workload}.")
        return [rng.random() for _ in lengths]

    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    texts = [text for step in range(steps) for text in prompts(workload, tokenizer, step)]
    timer = StepTimer()
    with tempfile.TemporaryDirectory() as output_dir:
        GRPOTrainer(
            model=MODEL,
            args=grpo_config(workload, steps, settings, output_dir),
            reward_funcs=random_reward,
            train_dataset=Dataset.from_dict({"prompt": texts}),
            processing_class=tokenizer,
            callbacks=[timer],
        ).train()
    return timer.seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("--workload", choices=WORKLOADS, default="W1")
    parser.add_argument("--steps", type=int, default=1)
    for field in fields(Settings):
        kind = {"action": argparse.BooleanOptionalAction} if field.type is bool else {"type": field.type}
        parser.add_argument(f"--{field.name.replace('_', '-')}", default=field.default, help="%(default)s", **kind)
    flags = vars(parser.parse_args())
    workload, steps = WORKLOADS[flags.pop("workload")], flags.pop("steps")
    if steps < 1:
        parser.error("--steps must be at least 1")
    settings = Settings(**flags)
    print(json.dumps({"step_seconds": time_steps(workload, steps, settings), "settings": asdict(settings)}))


if __name__ == "__main__":
    main()
