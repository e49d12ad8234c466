"""The commands that run a model: train, eval, process and serve, whose configs Hydra composes, and plan and export."""

import functools
import json
import os
import shlex
import shutil
import sys
from argparse import SUPPRESS, ArgumentParser, Namespace
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import hydra
from omegaconf import DictConfig

from ragen.api import evaluate_checkpoints, evaluate_config, export, plan, process_config, serve_config
from ragen.cli.parsing import Commands, add_sweep_flags
from ragen.errors import ConfigError, RagenError
from ragen.settings.loading import explained, for_hydra, locate, own_file
from ragen.settings.presets import CONFIG_DIR
from ragen.settings.schema import Config
from ragen.settings.stored import register_checkpoint_config, register_run_config, run_of
from ragen.settings.sweeps import check_grid_size, has_plug_in, is_multirun, is_search
from ragen.settings.task_tag import UserInput
from ragen.settings.validation import validate
from ragen.sweeps.multirun import DEFAULT_METRIC, Multirun, PrivateRecords, objective_of, show_plug_ins_logs
from ragen.sweeps.overrides import for_shell

if TYPE_CHECKING:
    from ragen.trainer.agent_trainer import TrainResult

Job = Callable[[Config], object]
Train = Callable[[Config], "TrainResult"]


def add_commands(commands: Commands) -> None:
    _add_hydra_command(
        commands,
        "train",
        _train_command,
        "train, resume a run, or with -m train a grid and compare",
        "Train an agent, or resume the run in the folder RUN.",
    )
    _add_hydra_command(
        commands,
        "eval",
        _eval_command,
        "evaluate a checkpoint, all of a run's, or any model",
        "Evaluate a run's checkpoint as the run validated it, or any model, given as model_path=PATH.",
    )
    _add_hydra_command(
        commands,
        "process",
        functools.partial(_run_on_model, _process, _process),
        "write scored groups to a file, for fine-tuning or Atropos",
        "Play the training tasks, and write the scored groups to a file. Its own keys are under process.",
    )
    _add_hydra_command(
        commands,
        "serve",
        functools.partial(_run_on_model, serve_config, serve_config),
        "send scored groups to an Atropos hub",
        "Play the training tasks, and send the scored groups to an Atropos hub. Its own keys are under serve.",
    )

    add = commands.add(
        "plan",
        _plan_command,
        "show a run's memory, here or with --gpu-gb N",
        description="Show the memory of each phase of a step, and the settings that a run would get.",
    )
    add("--config-name", "-cn", default="base", metavar="NAME", help="a preset or a YAML file")
    add("--gpu-gb", type=float, metavar="N", help="plan for GPUs of N GB, instead of this machine")
    add("--eval", action="store_true", help="plan an evaluation instead of training")
    add("--json", action="store_true", help="print JSON instead of tables")
    add("overrides", nargs="*", metavar="key=value")

    add = commands.add("export", _export_command, "write a whole model, with any adapter merged in")
    add("checkpoint", help="a run folder for its last checkpoint, or a global_step_N in one")
    add("folder", help="a new folder for the model and its tokenizer")


def _add_hydra_command(
    commands: Commands, name: str, command: Callable[[Namespace], None], summary: str, description: str
) -> None:
    add = commands.add(
        name,
        command,
        summary,
        _parse_for_hydra,
        usage=f"%(prog)s [{'RUN' if name == 'train' else 'CHECKPOINT'}] [options] [key=value ...]",
        description=description,
        epilog="key=value sets any key of the config. algorithm=NAME adds a preset such as grpo or dapo, and "
        "GROUP=NAME chooses from a config group of your own. --hydra-help lists Hydra's other flags.",
        allow_abbrev=False,
    )
    add("--config-name", "-cn", metavar="NAME", help="a YAML file, or a preset such as tiny or quickstart")
    add("--config-dir", "-cd", metavar="DIR", help="also look for configs and config groups here")
    add("--config-path", "-cp", help=SUPPRESS)
    add("--cfg", "-c", metavar="job", help="print every key with its value, and run nothing")
    if name == "eval":
        add("--all-checkpoints", action="store_true", help="evaluate each checkpoint of the run")
    add("-m", "--multirun", action="store_true", help="run a job for each combination of key=a,b")
    add_sweep_flags(add)
    objective = f"for a search; {DEFAULT_METRIC} by default"
    add("--objective", action="append", default=[], metavar="METRIC", help=objective)


def run_training(train: Train, options: Namespace) -> None:
    with explained():
        default_config = "base" if options.folder is None else register_run_config(options.folder)
        _run_hydra(functools.partial(_train_and_advise, train), default_config, options, train)


def _train_command(options: Namespace) -> None:
    from ragen.trainer.agent_trainer import train

    run_training(train, options)


def _eval_command(options: Namespace) -> None:
    if not options.all_checkpoints:
        _run_on_model(evaluate_config, _evaluate_model, options)
    elif options.folder is None or options.flags or options.parallel != 1 or options.dry_run or options.objective:
        raise ConfigError("Write `ragen eval RUN --all-checkpoints [key=value ...]`, with no other flag.")
    else:
        evaluate_checkpoints(options.folder, options.overrides)


def _export_command(options: Namespace) -> None:
    export(options.checkpoint, options.folder)
    print(f"Wrote {options.folder}")


def _plan_command(options: Namespace) -> None:
    if options.overrides and "=" not in options.overrides[0]:  # a run or checkpoint, as `ragen eval` takes one
        with explained():
            options.config_name, options.eval = register_checkpoint_config(Path(options.overrides.pop(0))), True
    planned = plan(options.config_name, options.overrides, options.gpu_gb, training=not options.eval)
    print(json.dumps(planned.as_json(), indent=2) if options.json else planned)


def _train_and_advise(train: Train, config: Config) -> Mapping[str, float]:
    result = train(config)
    if (checkpoint := result.best or result.checkpoint) is not None:
        if config.sft.source:
            print(f"\nTo start RL from this model, train with:\n\n  {for_shell('model_path', str(checkpoint))}")
        which = "best checkpoint" if result.best else "checkpoint"
        print(f"\nTo evaluate the {which}, run:\n\n  {_own_command()} eval {shlex.quote(str(checkpoint))}\n")
    return result.metrics


def _evaluate_model(config: Config) -> Mapping[str, float]:
    metrics = evaluate_config(config)
    path = config.actor_rollout_ref.model.path
    if Path(path).is_dir() and run_of(Path(path)):
        print(f"To use the prompts and tasks of this checkpoint's own run: {_own_command()} eval {shlex.quote(path)}")
    return metrics


def _process(config: Config) -> None:
    file = process_config(config).file
    print(f"\nTo fine-tune on its best episodes, train with:\n\n  {for_shell('sft.source', str(file))}\n")


def _run_on_model(on_checkpoint: Job, on_any_model: Job, options: Namespace) -> None:
    """Run a job on the checkpoint that was named, with its run's config, or else on any model, with `eval`'s."""
    with explained():
        if options.folder is None:
            _run_hydra(on_any_model, "eval", options)
        else:
            _run_hydra(on_checkpoint, register_checkpoint_config(options.folder), options)


def _parse_for_hydra(parser: ArgumentParser, arguments: list[str]) -> Namespace:
    """It adds `folder`, the run or checkpoint that may come first; the `overrides`; and the `flags` for Hydra."""
    options, rest = parser.parse_known_args(arguments)
    folder = None
    first = rest[0] if rest and rest[0] in arguments[: 1 + ("--all-checkpoints" in arguments)] else "-"
    if os.path.lexists(first) or not (first.startswith(("-", "~")) or "=" in first):
        folder, rest = Path(first), rest[1:]
    if folder and (options.config_name or options.config_path):
        raise ConfigError(f"{folder} brings its own config. Drop --config-name, and change keys with key=value.")
    options.folder = folder
    options.overrides = [word for word in rest if word.startswith("~") or ("=" in word and not word.startswith("-"))]
    options.flags = [word for word in rest if word not in options.overrides] + ["--multirun"] * options.multirun
    for flag, value in (("--config-dir", options.config_dir), ("--cfg", options.cfg)):
        options.flags += [flag, value] if value else []
    return options


def _run_hydra(job: Job, default_config: str, options: Namespace, train: Train | None = None) -> None:
    """Run `job`, or with -m, a sweep of it. A sweep of training runs `train` instead, which prints no advice."""
    if options.config_path:
        folder, name = Path(options.config_path).resolve(), options.config_name or default_config
    else:
        folder, name = locate(options.config_name) if options.config_name else (CONFIG_DIR, default_config)
    overrides = for_hydra(options.overrides, name, folder, options.config_dir)
    if options.multirun:
        check_grid_size(overrides)
    user = UserInput(options.overrides, own_file(options.config_name or "", options.config_path, options.config_dir))
    multirun, typed, trains = Multirun(overrides, user), sys.argv, train is not None
    work, mistakes = train or job, list[RagenError]()

    def run_one(composed: DictConfig) -> object:
        if options.objective and not is_search():
            raise ConfigError("--objective is for a sweeper that searches. Add -m hydra/sweeper=optuna, or drop it.")
        if is_multirun() and not has_plug_in():
            multirun.add(composed)
            return None
        if options.parallel != 1 or options.dry_run:
            raise ConfigError("--parallel and --dry-run are for a grid. Add -m, with no launcher or sweeper plug-in.")
        result = multirun.run_now(composed, work, trains) if is_multirun() else job(validate(composed, user))
        metrics = result if isinstance(result, Mapping) else {}
        return objective_of(metrics, options.objective) if is_search() else metrics.get(DEFAULT_METRIC)

    @hydra.main(version_base="1.3", config_path=str(folder), config_name=name)
    def run(composed: DictConfig) -> object:
        sys.argv = typed  # Hydra has read its version; the run folder records what the user wrote
        try:
            return run_one(composed)
        except RagenError as error:
            if has_plug_in():  # which decides what a failure does
                raise
            mistakes.append(error)  # Hydra would add words of its own
            return None

    os.environ["HYDRA_FULL_ERROR"] = "1"  # Hydra then raises its errors, and we word them
    sys.argv = [typed[0], *options.flags, *overrides, PrivateRecords.OVERRIDE]  # Hydra needs overrides together
    show_plug_ins_logs()
    run()
    if mistakes:
        raise mistakes[0]
    if multirun.jobs and multirun.run(work, trains, options.parallel, options.dry_run).failed:
        sys.exit(1)


def _own_command() -> str:
    """How to call this installation's `ragen` from the user's shell, where its venv may not be active."""
    script = shutil.which("ragen", path=Path(sys.executable).parent)
    if script is None or script == shutil.which("ragen"):
        return "ragen"
    return shlex.quote(str(Path(script).relative_to(Path.cwd()) if Path(script).is_relative_to(Path.cwd()) else script))
