"""Stores what users would, in the present format: `python -m tests.promises.store`. Run it once for each format."""

import contextlib
import shutil
import sys
import tempfile
from pathlib import Path

from fastapi.testclient import TestClient

import ragen
from ragen.tracking.manifest import FORMAT_VERSION
from ragen.web.app import create_app
from ragen.web.library import Library

STORED = Path(__file__).parent / "stored"
SMALLEST = [
    "actor_rollout_ref.model.override_config={num_hidden_layers: 1, hidden_size: 8, intermediate_size: 8}",
    "actor_rollout_ref.model.override_config={num_attention_heads: 1, num_key_value_heads: 1}",
    "trainer={launcher: inline, device: cpu, total_training_steps: 2, local_log_dir: .}",
    "es_manager={train: {env_groups: 2, group_size: 2}, val: {env_groups: 4}}",
    "ppo_mini_batch_size=4",
]
RUNS = {
    "ppo": ("tiny", ["algorithm=starpo", "agent_proxy.max_turn=3", "trainer={launcher: ray, n_gpus_per_node: 2}"]),
    "league": ("tic-tac-toe-league", ["lora.rank=2", "lora.base_dtype=nf4"]),
}


def main():
    """The runs are made elsewhere, so the tests also show that a folder can be moved."""
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for name, (preset, own) in RUNS.items():
            overrides = [*SMALLEST, *own, f"trainer.experiment_name={name}"]
            sys.argv = ["ragen", "train", "--config-name", preset, *overrides]
            (ragen.train(preset, overrides).run_dir / ".lock").unlink(missing_ok=True)
        with TestClient(create_app(Library(Path())), "http://localhost") as client:
            game = client.post("/api/play/games", json={"tag": "SimpleSokoban", "seed": 7}).json()
            move = {"revision": game["revision"], "actions": ["Up"]}
            client.post(f"/api/play/games/{game['id']}/moves", json=move).raise_for_status()
        shutil.copytree(folder, STORED / f"format_{FORMAT_VERSION}")


if __name__ == "__main__":
    main()
