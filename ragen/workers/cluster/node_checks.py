"""Checks, before any model loads, that each node has the driver's code and files, and shares its run folder."""

import contextlib
import hashlib
import importlib.metadata
import importlib.util
import os
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from pathlib import Path
from typing import Any, TypeVar

from ragen.engine.vllm.arguments import loads_as_it_is
from ragen.errors import ClusterError, ConfigError, RagenError, WorkerDied
from ragen.model.source import ModelSource, fetch, is_random, models_of
from ragen.settings.schema import Config
from ragen.settings.stored import checkpoints_in
from ragen.workers.cluster.placement import Node
from ragen.workers.hardware import has_cpu_torch

T = TypeVar("T")
SHARING_DELAY_S = 5
"""How long a network file system may take to show a new file."""
_WORKERS_CODE = ("algo", "engine", "model", "settings", "workers")
_SAMPLE_BYTES = 2**20


def on_each(nodes: Sequence[Node], loss: Future[RagenError], function: Callable[..., T], *arguments: Any) -> list[T]:
    """Call `function` on all nodes at once. An error names its node."""
    import ray
    from ray.exceptions import RayError, RayTaskError
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    task = ray.remote(num_cpus=0, max_retries=0)(function)
    places = [NodeAffinitySchedulingStrategy(node.id, soft=False) for node in nodes]
    calls = [task.options(scheduling_strategy=place).remote(*arguments).future() for place in places]
    for node, call in zip(nodes, calls, strict=True):
        wait([call, loss], return_when=FIRST_COMPLETED)
        if loss.done():
            raise loss.result()
        error = call.exception()
        if isinstance(error, RayTaskError) and isinstance(error.cause, RagenError):
            raise ConfigError(f"On the node {node.ip}: {error.cause}")
        if isinstance(error, RayError):
            cause = str(error).strip().splitlines()[-1]
            raise WorkerDied(f"RAGEN did not start on the node {node.ip} ({cause}) Is it installed there?")
    return [call.result() for call in calls]


def check_nodes(config: Config, training: bool, on_gpus: bool, nodes: Sequence[Node], loss: Future[RagenError]) -> None:
    """Each node also downloads the models that it lacks."""
    for key, folder in _shared_folders(config, training):
        with _note_in(folder) as note:
            on_each(nodes, loss, _find_note, note, key)
    ours = _contents(config, training, on_gpus=False)
    for node, theirs in zip(nodes, on_each(nodes, loss, _contents, config, training, on_gpus), strict=True):
        if changed := [name for name in ours if theirs.get(name) != ours[name]]:
            raise ClusterError(
                f"The node {node.ip} has another version of {' and of '.join(changed)} than this machine. "
                "Give every node the same, or keep one copy on a disk that they share."
            )


def _shared_folders(config: Config, training: bool) -> Iterator[tuple[str, Path]]:
    trainer, rollout = config.trainer, config.actor_rollout_ref.rollout
    if training:
        yield "trainer.local_log_dir", Path(trainer.local_log_dir).expanduser().absolute()
    if rollout.weights_dir and rollout.name.startswith("vllm"):
        yield "actor_rollout_ref.rollout.weights_dir", Path(rollout.weights_dir).expanduser().absolute()
    elif rollout.name == "vllm" and not training and not loads_as_it_is(config.actor_rollout_ref.model):
        yield "output.dir", Path(config.output.dir).expanduser().absolute()  # for the model that vLLM is given


@contextlib.contextmanager
def _note_in(folder: Path) -> Iterator[Path]:
    note = folder / f".shared.{os.urandom(4).hex()}.partial"
    try:
        note.mkdir(parents=True)
    except OSError as error:
        raise ConfigError(f"Cannot write in {folder}: {error.strerror}.") from None
    try:
        yield note
    finally:
        note.rmdir()


def _find_note(note: Path, key: str) -> None:
    deadline = time.monotonic() + SHARING_DELAY_S
    while not note.exists():
        if time.monotonic() > deadline:
            raise ConfigError(
                f"{note.parent} is not the folder that the driver sees. Set {key} to a folder that every node "
                "mounts at the same path, as with NFS."
            )
        time.sleep(0.2)
        with contextlib.suppress(OSError):  # NFS remembers that a name was missing until its folder is read again
            next(note.parent.iterdir(), None)
    if not os.access(note, os.W_OK):
        raise ConfigError(f"Ray may not write in {note.parent}. Run it as the same user on every node.")


def _contents(config: Config, training: bool, on_gpus: bool) -> dict[str, str]:
    """For each thing that a worker loads by itself, what tells one version of it from another."""
    if on_gpus and has_cpu_torch():
        raise ConfigError("PyTorch is a CPU build. Install one for CUDA, or set trainer.device=cpu.")
    package = Path(__file__).parents[2]
    found = {"RAGEN": _digest(file for part in _WORKERS_CODE for file in (package / part).rglob("*.py"))}
    found |= {name: importlib.metadata.version(name).partition("+")[0] for name in ("torch", "transformers")}
    found |= {str(name): _digest([_must_exist(file)]) for name, file in _own_files(config, training)}
    for path in _models(config, training):
        folder = Path(fetch(path))
        found[path] = _digest([*folder.glob("*.safetensors"), *folder.glob("config.json")])
    return found


def _own_files(config: Config, training: bool) -> Iterator[tuple[str, Path]]:
    template, trainer = config.actor_rollout_ref.model.custom_chat_template, config.trainer
    if template and "{" not in template:
        yield template, Path(template)
    if training and (source := config.algorithm.policy_loss.rpartition(":")[0]):
        yield source, Path(source) if source.endswith(".py") else _file_of_module(source)
    if training and (branch := trainer.resume_from_path):
        run = Path(trainer.local_log_dir).expanduser() / trainer.experiment_name
        if not checkpoints_in(run):
            yield branch, Path(branch) / "state" / "trainer.json"


def _models(config: Config, training: bool) -> Iterator[str]:
    paths = (source.model.source for model in models_of(config, training) for source in ModelSource(model).lineage())
    return (path for path in dict.fromkeys(paths) if not is_random(path))


def _file_of_module(name: str) -> Path:
    with contextlib.suppress(ImportError):
        if (spec := importlib.util.find_spec(name)) and spec.origin:
            return Path(spec.origin)
    return Path(*name.split(".")).with_suffix(".py")


def _must_exist(file: Path) -> Path:
    if not file.expanduser().is_file():
        raise ConfigError(
            f"There is no file {file}. Every node needs it at the same path as the driver: put it on a disk that "
            "they share, or send it with `ray job submit --working-dir`."
        )
    return file.expanduser()


def _digest(files: Iterable[Path]) -> str:
    """Of each file's size and its two ends, which is all of a source file and enough of a model's weights."""
    digest = hashlib.sha256()
    for path in sorted(files):
        size = path.stat().st_size
        with path.open("rb") as file:
            digest.update(b"%d " % size + file.read(_SAMPLE_BYTES))
            file.seek(max(file.tell(), size - _SAMPLE_BYTES))
            digest.update(file.read())
    return digest.hexdigest()
