"""Runs for the viewer's tests: a real one, to which a test can add what a model might have written."""

import json

import ragen
from ragen.tracking.episodes import write_episodes, write_tokens
from tests.llm_agent.scripted import play
from tests.support import SMALL_RUN, small_config

TAGS = "[SimpleSokoban,FrozenLake]"
MIXED = [f"es_manager.train.env_configs.tags={TAGS}", f"es_manager.val.env_configs.tags={TAGS}"]
HOSTILE = "</script><img src=x onerror=alert(1)><script>alert(2)</script><!-- é 猫 🙂"


def train(folder, name, *overrides, preset="tiny"):
    place = [f"trainer.local_log_dir={folder}", f"trainer.experiment_name={name}", "trainer.test_freq=1"]
    return ragen.train(preset, [*SMALL_RUN, *place, *overrides]).run_dir


def train_mixed(folder, name="mixed", *overrides):
    """Two steps of Sokoban and FrozenLake, in which the filter keeps half of the groups."""
    return train(folder, name, *MIXED, "actor_rollout_ref.rollout.rollout_filter_ratio=0.5", *overrides)


def add_validation(run, step, thinking, *overrides):
    """The solver's moves, after `thinking`, through the real agent proxy."""
    free = ["agent_proxy.constrain_actions=false", "agent_proxy.enable_think=true", "agent_proxy.max_turn=10"]
    config = small_config(*MIXED, *free, "actor_rollout_ref.rollout.response_length=200", *overrides)
    groups, _ = play(lambda state: f"{thinking}</think><answer>{state.env.solve()[0]}</answer>", config, val=True)
    file = run / "episodes" / f"val_step_{step}.jsonl"
    write_tokens(file.with_suffix(".safetensors"), groups, {})
    write_episodes(file, groups)
    return groups


def append_metrics(run, *lines):
    with (run / "metrics.jsonl").open("a") as file:
        file.writelines(json.dumps(line) + "\n" for line in lines)
