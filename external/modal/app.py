"""Trains on Modal, in one container with up to eight GPUs. From the repository's root:

    modal run external/modal/app.py::smoke
    modal run --detach external/modal/app.py::train --name sokoban --gpu H100:4 --arguments "--config-name _2_sokoban"

A volume shows one container's writes to another only after a commit, so a run cannot span containers.
"""

import shlex
import subprocess
from pathlib import Path

import modal

RUNS, MODELS = "/runs", "/models"
DAY_S = 24 * 3600  # Modal's limit on one call
HERE = Path(__file__).parent

runs = modal.Volume.from_name("ragen-runs", create_if_missing=True)
models = modal.Volume.from_name("ragen-models", create_if_missing=True)
image = modal.Image.from_dockerfile(HERE.parent / "Dockerfile", context_dir=HERE.parent.parent).env({"HF_HOME": MODELS})
app = modal.App("ragen", image=image)


@app.function(
    volumes={RUNS: runs, MODELS: models},
    cpu=8,
    memory=32 * 1024,
    timeout=DAY_S,
    retries=modal.Retries(max_retries=10, initial_delay=0.0),
    single_use_containers=True,
)
def run_ragen(arguments: list[str]) -> int:
    """The exit status. A time-out or a lost container is retried, and resumes; a mistake in the config is not."""
    process = subprocess.Popen(["ragen", *arguments])
    try:
        return process.wait()
    finally:
        process.terminate()  # if Modal is taking the container back, RAGEN saves its last step
        process.wait()
        runs.commit()


@app.local_entrypoint()
def train(name: str, arguments: str = "", gpu: str = "H100", secret: str = "") -> None:
    """Start the run `name`, or resume it. `secret` names a Modal secret, for HF_TOKEN and other keys."""
    place = [f"trainer.local_log_dir={RUNS}", f"trainer.experiment_name={name}", "trainer.device=cuda"]
    workers = f"trainer.n_gpus_per_node={gpu.partition(':')[2] or 1}"
    function = run_ragen.with_options(gpu=gpu, secrets=[modal.Secret.from_name(secret)] if secret else [])
    # `spawn`, unlike `remote`, goes on after a detached client has left.
    _check(function.spawn(["train", *place, workers, *shlex.split(arguments)]).get())
    print(f"To fetch the run: modal volume get ragen-runs {name}")


@app.local_entrypoint()
def smoke(gpu: str = "") -> None:
    """Two steps of `tiny`: a test of the image and the volume, and with `gpu` of CUDA."""
    settings = [f"trainer.local_log_dir={RUNS}/smoke", f"trainer.device={'cuda' if gpu else 'cpu'}"]
    function = run_ragen.with_options(gpu=gpu or None, timeout=1800, retries=0)
    _check(function.remote(["train", "--config-name", "tiny", "trainer.total_training_steps=2", *settings]))


def _check(status: int) -> None:
    if status:
        raise SystemExit(f"ragen ended with status {status}. Its message is above.")
