"""The keys that say where a run happens and what it keeps."""

from typing import Annotated, Any, Literal

from pydantic import Field, PlainValidator

from ragen.settings.schema.kinds import Count, Episodes, Natural, NoneOrSeveral, Positive, Section, Several, Text


def _how_many_to_keep(value: Any) -> Any:
    if value not in ("auto", None) and not (type(value) is int and value >= 1):
        raise ValueError("Write a number of at least 1, null to keep all, or auto.")
    return value


class SystemConfig(Section):
    CUDA_VISIBLE_DEVICES: Text | None
    """Exported before any worker starts. Null leaves the variable as it is."""


class SeedConfig(Section):
    train: Natural
    """Seed of the first training task; each new group takes the next. It also shuffles a dataset."""
    val: Natural
    """Seed of the first validation task. It also chooses the sample of a dataset."""


class GenerationsConfig(Section):
    val: Natural
    """Transcripts from each validation that go to wandb, swanlab and TensorBoard, as `val/generations`."""


class TrainerConfig(Section):
    project_name: Text
    """A label for related runs, kept in `run.json`, and the project in wandb and swanlab."""
    experiment_name: Text
    """The run's folder, under `local_log_dir`, and its name in trackers."""
    local_log_dir: Text
    """The folder that holds runs."""
    seed: Annotated[int, Field(ge=0, lt=2**32)]
    """The run's seed, which sets the initial weights, the sampling, the shuffling and the stream of training tasks."""
    launcher: Literal["ray", "inline"]
    """`inline` runs one worker in this process, without Ray, for debuggers and profilers."""
    device: Literal["auto", "cpu", "cuda"]
    """`auto` takes GPUs where there are any, and refuses models of a billion parameters where there are none."""
    memory_gb: Positive | None
    """The memory that the [plan](memory.md) counts on: of each GPU, or with no GPU, of a node. Null is all of it."""
    n_gpus_per_node: Several
    """Workers on each node: one per GPU, or with no GPU, CPU ranks."""
    nnodes: Several
    """Nodes that hold workers. More than one needs `ray_address`."""
    ray_address: Text | None
    """A running Ray cluster, as `HOST:PORT` or `auto`. Null starts a private one on loopback."""
    cluster_timeout_s: Positive
    """How long to wait for room on that cluster, at the start and after a node has died. Raise it for an autoscaler."""
    max_lag: NoneOrSeveral
    """[Asynchronous training](async.md): rollouts may be this many updates old when trained on. 0 is synchronous."""
    deterministic: bool | None
    """Form the engine's batches in a fixed order, so that timing changes nothing. Null means on a CPU, with no lag."""
    total_training_steps: Count
    """The run's length in steps. A step is one batch of rollouts and the update on it."""
    total_epochs: Positive | None
    """The run's length in passes over its dataset. It replaces `total_training_steps`."""
    best_metric: Text | None
    """A metric of validation, such as `success`. The checkpoint at which it was best is kept as `best`."""
    best_mode: Literal["max", "min"]
    """Whether a higher or a lower `best_metric` is better."""
    patience: Count | None
    """Stop after this many validations in a row that do not improve `best_metric`."""
    critic_warmup: Natural
    """The actor is first updated at this step."""
    save_freq: int
    """Save a checkpoint every so many steps and at the last; with 0 or less, only on SIGINT or SIGTERM."""
    max_actor_ckpt_to_keep: Annotated[int | Literal["auto"] | None, PlainValidator(_how_many_to_keep)]
    """How many checkpoints to keep. Null keeps all. `auto` is 1, or in a resumed run the number that it had."""
    resume_mode: Literal["auto", "disable", "resume_path"]
    """`auto` continues the run in the folder, `disable` refuses to, and `resume_path` needs `resume_from_path`."""
    resume_from_path: Text | None
    """A `global_step_N` of another run to go on from, until this run has a checkpoint of its own."""
    accept_changes: Literal[False, True, "all"]
    """Go on though the run's [code or data](resuming.md#changed-files) has changed; with `all`, even its checkpoint."""
    max_restarts: Natural
    """How many times dead workers are started again from the last checkpoint."""
    worker_timeout_s: Positive | None
    """A Ray worker that takes longer over one call counts as dead. Null waits for ever."""
    test_freq: int
    """Validate every so many steps and at the last; 0 or less never does."""
    validation_steps: Episodes
    """Batches in one validation, each on different tasks."""
    val_before_train: bool
    """Validate at step 0."""
    val_only: bool
    """Validate once and stop."""
    logger: list[Literal["console", "wandb", "swanlab", "tensorboard", "axiom"]]
    """Where progress goes: any of `console`, `wandb`, `swanlab`, `tensorboard` and `axiom`, besides the run folder."""
    logger_timeout_s: Positive
    """The longest wait for trackers once training has ended. A server gets two thirds of this to answer."""
    generations_to_log_to_wandb: GenerationsConfig
    save_episodes_freq: int
    """Write training episodes every so many steps; 0 or less never does."""
    rollout_data_dir: Text | None
    """Also write each step's training episodes here, as `STEP.jsonl`."""
    validation_data_dir: Text | None
    """Also write validation episodes here, as `STEP.jsonl`."""


class OutputConfig(Section):
    dir: Text
    """The folder for an evaluation's episodes and metrics."""
    filename: Text
    """The episodes file, ending in `.jsonl`."""
    append_timestamp: bool
    """Add the time to the file's name."""
