"""Training, evaluation, sweeps, leagues and data export from a script or a notebook. The commands call these too.

Each imports what it needs once its config has loaded, so that `--help` and a mistyped key are answered at once.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ragen.errors import ConfigError
from ragen.plugins import forgetting_given
from ragen.settings.loading import explained, load_config, load_with_task
from ragen.settings.presets import CONFIG_DIR
from ragen.settings.schema import Config
from ragen.settings.stored import checkpoints_in, register_checkpoint_config, register_run_config, run_of

if TYPE_CHECKING:
    from ragen.data_export.process import ProcessResult
    from ragen.data_export.serve import ServeResult
    from ragen.league.registry import Registry
    from ragen.runtime.paired import PairedComparison
    from ragen.sweeps.comparison import RunComparison
    from ragen.sweeps.sweep import SweepResult
    from ragen.trainer.agent_trainer import TrainResult
    from ragen.workers.plan.search import Plan


@forgetting_given()
def train(
    config_name: str | None = None,
    overrides: Sequence[str] = (),
    *,
    data: Any = None,
    val_data: Any = None,
    reward: Any = None,
    agent: Any = None,
) -> "TrainResult":
    """Train a model, as `ragen train` does, and return when the run has ended.

    `config_name` is a preset's name, the path of a YAML file, or a run's folder, which resumes that run. By default it
    is `base`, or `task` if `data` is given. `overrides` are written as on the command line, such as
    `["trainer.seed=1"]`.

    `data`, `val_data`, `reward` and `agent` set the `task` keys of the same names. Besides what those keys take, rows
    may be a list of dicts, a data frame or a `datasets.Dataset`, and a reward or an agent may be a function.
    """
    config_name = config_name or ("base" if data is None else "task")
    path = Path(config_name).expanduser()
    is_preset = (CONFIG_DIR / f"{path}.yaml").is_file()
    if not is_preset and path.is_dir() and run_of(path) == path.resolve():
        with explained():
            config_name = register_run_config(path)
    config = load_with_task(config_name, overrides, data=data, val_data=val_data, reward=reward, agent=agent)
    from ragen.trainer.agent_trainer import RayAgentTrainer

    return RayAgentTrainer(config).fit()


@forgetting_given()
def evaluate(
    config_name: str = "eval",
    overrides: Sequence[str] = (),
    *,
    data: Any = None,
    val_data: Any = None,
    reward: Any = None,
    agent: Any = None,
) -> dict[str, float]:
    """Play the validation tasks once, as `ragen eval` does, and return the metrics, such as `val-env/success`.

    `config_name` is a preset's name, the path of a YAML file, or the folder of a run or a checkpoint. A folder brings
    its run's own prompts and tasks. The episodes are saved under `output.dir`. The other arguments are as for `train`.
    """
    given = {"data": data, "val_data": val_data, "reward": reward, "agent": agent}
    return evaluate_config(load_with_task(config_name, overrides, **given))


def plan(
    config_name: str = "base", overrides: Sequence[str] = (), gpu_gb: float | None = None, *, training: bool = True
) -> "Plan":
    """Work out the memory that a run would take, as `ragen plan` does, without starting it.

    `gpu_gb` plans for cards of that size in place of this machine, and `training=False` plans an evaluation. A run that
    does not fit raises no error, so look at the result's `fits`.
    """
    from ragen.runtime.preflight import plan_only

    return plan_only(load_config(config_name, overrides), training, gpu_gb)


@forgetting_given()
def evaluate_checkpoints(
    run: str | Path, overrides: Sequence[str] = (), *, val_data: Any = None, reward: Any = None, agent: Any = None
) -> dict[int, dict[str, float]]:
    """Evaluate every checkpoint in a run's folder, as `ragen eval RUN --all-checkpoints` does.

    It returns each checkpoint's metrics, by step. The other arguments are as for `train`.
    """
    from ragen.model.source import check_weights
    from ragen.runtime.preflight import preflight
    from ragen.tracking.digests import check_digests

    run = Path(run).expanduser()
    if run_of(run) != run.resolve():
        raise ConfigError(f"{run} is not a run folder. Give the folder that holds the global_step_N checkpoints.")
    with explained():
        name = register_checkpoint_config(run)
    config = load_with_task(name, overrides, val_data=val_data, reward=reward, agent=agent)
    checkpoints = checkpoints_in(run)
    if run_of(Path(config.actor_rollout_ref.model.path)) != run.resolve() or not config.loads_model(training=False):
        raise ConfigError("The overrides name another model than the run's. Drop them, or drop --all-checkpoints.")
    for checkpoint in checkpoints:
        check_weights(checkpoint / "actor")
        check_digests(checkpoint / "actor", config.trainer.accept_changes)
    hardware = preflight(config, training=False)
    from ragen.runtime.evaluation import run_evaluations

    return run_evaluations(config, hardware, checkpoints)


def sweep(
    ablation: str | Path | Mapping[str, Any],
    overrides: Sequence[str] = (),
    *,
    runs: Sequence[str] | None = None,
    parallel: int = 1,
    dry_run: bool = False,
) -> "SweepResult":
    """Train the runs of an ablation with each of its seeds and compare them, as `ragen sweep` does.

    `ablation` is a YAML file, or a dict with the same keys. `overrides` apply to every job. `runs` chooses some of the
    jobs by name, `parallel` is how many run at a time, and `dry_run` only checks them. A job that fails raises no
    error, so look at the result's `failed`.
    """
    from ragen.sweeps.ablation import select, sweep_of
    from ragen.sweeps.sweep import run_sweep
    from ragen.trainer import agent_trainer

    if isinstance(overrides, str | Mapping):
        raise ConfigError('Give the overrides as a list of strings, such as ["trainer.test_freq=5"].')
    planned = sweep_of(ablation, overrides, agent_trainer.train)
    return run_sweep(planned, parallel, dry_run, only=None if runs is None else select(planned.jobs, _listed(runs)))


def compare(
    runs: str | Path | Sequence[str | Path], *, metrics: Sequence[str] = (), step: int | None = None
) -> "RunComparison":
    """Compare the runs found in some folders, as `ragen compare` does, but write no file.

    Runs that differ only in their seed form a group, which gets a mean and a 95% interval. `metrics` names what to
    compare, by default each tag's success in validation. `step` compares at that step in place of each run's last.
    """
    from ragen.sweeps.comparison import compare_runs

    return compare_runs([Path(run).expanduser() for run in _listed(runs)], _listed(metrics), step)


def compare_evaluations(evaluations: Sequence[str | Path], overrides: Sequence[str] = ()) -> "PairedComparison":
    """Compare models task by task, as `ragen compare` does when it is given checkpoints.

    Each path is a checkpoint, which is evaluated with `overrides`, or the episodes file of an earlier evaluation. Each
    one after the first is compared with the first.
    """
    from ragen.sweeps import evaluations as paired

    return paired.compare_evaluations([Path(path).expanduser() for path in _listed(evaluations)], overrides)


def export(checkpoint: str | Path, destination: str | Path) -> None:
    """Write a run's checkpoint as a whole Hugging Face model, with any adapter merged in, as `ragen export` does.

    `checkpoint` may be the run's folder, which stands for its last checkpoint. `destination` must be new or empty.
    """
    from ragen.runtime.model_export import export_model
    from ragen.tracking.digests import check_digests

    with explained():
        name = register_checkpoint_config(Path(checkpoint).expanduser(), plays=False)
    config = load_config(name)
    check_digests(Path(config.actor_rollout_ref.model.path))
    export_model(config, Path(destination).expanduser())


def process(config_name: str = "eval", overrides: Sequence[str] = ()) -> "ProcessResult":
    """Play and score groups of episodes, and write them to a file without training, as `ragen process` does.

    `config_name` is as for `evaluate`. The result has the `file`, the number of `groups` in it, and how many of those
    are `new_groups`.
    """
    return process_config(load_config(config_name, overrides))


def serve(config_name: str = "eval", overrides: Sequence[str] = ()) -> "ServeResult":
    """Play and score groups of episodes, and send them to an Atropos hub, as `ragen serve` does.

    `config_name` is as for `evaluate`. The result counts the tasks that were `sent`, and by reason those `dropped`.
    """
    return serve_config(load_config(config_name, overrides))


def league_table(run: str | Path) -> "Registry":
    """Read the league of the run in this folder, as `ragen league RUN` does.

    The result has the `members` with their ratings, their results `head_to_head`, and the name of the `best`.
    """
    from ragen.league.folder import LeagueFolder

    return LeagueFolder(Path(run).expanduser()).read()


def tournament(
    games: int,
    run: str | Path | None = None,
    *,
    tag: str | None = None,
    players: Sequence[str] | None = None,
    config_name: str | None = None,
    overrides: Sequence[str] = (),
) -> "Registry":
    """Play `games` between each pair of players and rate them by those alone, as `ragen league --tournament` does.

    With `run`, the players are by default the members of that run's league. Without it, give the game's `tag` and the
    `players`, such as `["bot:random", "base"]`, and `config_name` chooses the preset. The result is as for
    `league_table`.
    """
    from ragen.env.registry import shipped_tags
    from ragen.league.tournament import play_tournament, tournament_of_run
    from ragen.settings.presets import preset_of

    if isinstance(players, str):
        raise ConfigError('Give the players as a list of strings, such as ["bot:random", "base"].')
    if run is not None:
        if config_name is not None:
            raise ConfigError("A run brings its own config. Drop --config-name, and change keys with key=value.")
        return tournament_of_run(Path(run).expanduser(), games, players, tag, overrides)
    if tag is None or players is None:
        raise ConfigError("A tournament needs a run folder, or else --tag and --players.")
    return play_tournament(load_config(config_name or preset_of(tag, shipped_tags()), overrides), tag, players, games)


def evaluate_config(config: Config) -> dict[str, float]:
    from ragen.runtime.preflight import preflight

    hardware = preflight(config, training=False)
    from ragen.runtime.evaluation import run_evaluation

    return run_evaluation(config, hardware)


def process_config(config: Config) -> "ProcessResult":
    from ragen.data_export.process import run_process

    return run_process(config)


def serve_config(config: Config) -> "ServeResult":
    from ragen.data_export.serve import run_serve

    return run_serve(config)


def _listed(one_or_more: Any) -> list[Any]:
    return [one_or_more] if isinstance(one_or_more, str | Path) else list(one_or_more)
