"""The `ragen` command, which `train.py` and `python -m ragen.llm_agent.agent_proxy` also run."""

import argparse
import json
import os
import shlex
import shutil
import sys
from collections.abc import Callable
from pathlib import Path

import hydra
from omegaconf import DictConfig

from ragen.api import evaluate_checkpoints, evaluate_config, export, plan, process_config, serve_config, train_config
from ragen.endings import report_error, short_errors
from ragen.env_commands import check_env_main, envs_main, play_main
from ragen.errors import ConfigError, RagenError, suggest
from ragen.league_command import league_main
from ragen.settings.loading import add_or_override, explained, locate
from ragen.settings.paths import CONFIG_DIR
from ragen.settings.schema import Config
from ragen.settings.stored import register_checkpoint_config, run_of
from ragen.settings.sweeps import in_own_folder, is_launched_here, is_multirun, swept_values
from ragen.settings.validation import validate
from ragen.sweep_commands import add_sweep_options, compare_main, sweep_main
from ragen.sweeps.multirun import Multirun
from ragen.web.commands import report_main, ui_main

Job = Callable[[Config], object]

_ALL_CHECKPOINTS = "--all-checkpoints"
USAGE = """\
usage: ragen COMMAND ...

  ragen train [--config-name NAME] [key=value ...]    train
  ragen train -m key=a,b ... [--parallel N]           train with each combination, and compare
  ragen plan [--config-name NAME] [key=value ...]     show a run's memory, here or with --gpu-gb N
  ragen sweep FILE [--parallel N] [--dry-run]         run an ablation's unfinished jobs, and compare
  ragen compare FOLDER ...                            the mean and interval over seeds, as a table and a plot
  ragen eval CHECKPOINT [key=value ...]               evaluate a run's checkpoint, as the run validated it
  ragen eval RUN --all-checkpoints [key=value ...]    the same for each checkpoint of a run
  ragen eval [--config-name NAME] [key=value ...]     evaluate any model
  ragen export CHECKPOINT FOLDER                      write a whole model, with a LoRA adapter merged in
  ragen process [CHECKPOINT] [key=value ...]          write scored groups to a file, for fine-tuning or Atropos
  ragen serve [CHECKPOINT] [key=value ...]            send scored groups to an Atropos hub
  ragen league [RUN] [--tournament GAMES] ...         print a run's league, or play a tournament
  ragen ui [FOLDER]                                   read runs and episodes, and play, in a browser
  ragen report RUN                                    write a run's curves and sample replays as one HTML file
  ragen envs                                          list the tags of environments
  ragen play TAG [--seed N]                           play an environment by hand
  ragen check-env TAG [--config-name NAME]            test an environment, and show what a random policy scores

Start with `ragen train --config-name tiny`. `ragen COMMAND --help` lists a command's options."""


def main() -> None:
    commands = {"train": train_main, "eval": eval_main, "export": export_main, "plan": plan_main}
    commands |= {"process": process_main, "serve": serve_main, "league": league_main}
    commands |= {"sweep": sweep_main, "compare": compare_main}
    commands |= {"ui": ui_main, "report": report_main}
    commands |= {"envs": envs_main, "play": play_main, "check-env": check_env_main}
    name, *arguments = sys.argv[1:] or ["--help"]
    with short_errors():
        if name in ("-h", "--help"):
            print(USAGE)
        elif name in commands:
            commands[name](arguments)
        else:
            raise RagenError(f"'{name}' is not a command. {suggest(name, commands)}")


def train_main(arguments: list[str] | None = None) -> None:
    with short_errors():
        _run_hydra(_train, "base", sys.argv[1:] if arguments is None else arguments)


def eval_main(arguments: list[str] | None = None) -> None:
    arguments = sys.argv[1:] if arguments is None else arguments
    if _ALL_CHECKPOINTS in arguments:
        _evaluate_all([argument for argument in arguments if argument != _ALL_CHECKPOINTS])
    else:
        _run_on_model(evaluate_config, _evaluate_model, arguments)


def process_main(arguments: list[str]) -> None:
    _run_on_model(_process, _process, arguments)


def serve_main(arguments: list[str]) -> None:
    _run_on_model(serve_config, serve_config, arguments)


def export_main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(
        prog="ragen export", description="Write a whole model, with any adapter merged in."
    )
    parser.add_argument("checkpoint", help="a run folder for its last checkpoint, or a global_step_N in one")
    parser.add_argument("folder", help="a new folder for the model and its tokenizer")
    options = parser.parse_args(arguments)
    export(options.checkpoint, options.folder)
    print(f"Wrote {options.folder}")


def plan_main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(
        prog="ragen plan", description="Show the memory of each phase of a step, and the settings that a run would get."
    )
    parser.add_argument("--config-name", "-cn", default="base", metavar="NAME", help="a preset or a YAML file")
    parser.add_argument("--gpu-gb", type=float, metavar="N", help="plan for GPUs of N GB, instead of this machine")
    parser.add_argument("--eval", action="store_true", help="plan an evaluation instead of training")
    parser.add_argument("--json", action="store_true", help="print JSON instead of tables")
    parser.add_argument("overrides", nargs="*", metavar="key=value")
    options = parser.parse_intermixed_args(arguments)
    if options.overrides and "=" not in options.overrides[0]:  # a run or checkpoint, as `ragen eval` takes one
        with explained():
            options.config_name, options.eval = register_checkpoint_config(Path(options.overrides.pop(0))), True
    planned = plan(options.config_name, options.overrides, options.gpu_gb, training=not options.eval)
    print(json.dumps(planned.as_json(), indent=2) if options.json else planned)


def _train(config: Config) -> None:
    checkpoint = train_config(config).checkpoint
    if checkpoint is not None:
        if config.sft.source:
            print(f"\nTo start RL from this model, train with:\n\n  model_path={shlex.quote(str(checkpoint))}")
        print(f"\nTo evaluate the checkpoint, run:\n\n  {_own_command()} eval {shlex.quote(str(checkpoint))}\n")


def _evaluate_model(config: Config) -> None:
    evaluate_config(config)
    path = config.actor_rollout_ref.model.path
    if Path(path).is_dir() and run_of(Path(path)):
        print(f"To use the prompts and tasks of this checkpoint's own run: {_own_command()} eval {shlex.quote(path)}")


def _evaluate_all(arguments: list[str]) -> None:
    with short_errors():
        if not arguments or any(argument.startswith("-") for argument in arguments):
            raise ConfigError(f"Write `ragen eval RUN {_ALL_CHECKPOINTS} [key=value ...]`, with no other flag.")
        evaluate_checkpoints(arguments[0], arguments[1:])


def _process(config: Config) -> None:
    file = process_config(config).file
    print(f"\nTo fine-tune on its best episodes, train with:\n\n  sft.source={shlex.quote(str(file))}\n")


def _run_on_model(on_checkpoint: Job, on_any_model: Job, arguments: list[str]) -> None:
    """A first argument that is a checkpoint brings its run's config."""
    with short_errors(), explained():
        if arguments and not arguments[0].startswith("-") and (Path(arguments[0]).exists() or "=" not in arguments[0]):
            _run_hydra(on_checkpoint, register_checkpoint_config(Path(arguments[0])), arguments[1:])
        else:
            _run_hydra(on_any_model, "eval", arguments)


def _run_hydra(job: Job, default_config: str, arguments: list[str]) -> None:
    """Run `job`, or with -m, a sweep of it."""
    parser = argparse.ArgumentParser(prog="ragen", add_help=False, allow_abbrev=False)
    add_sweep_options(parser)
    options, arguments = parser.parse_known_args(arguments)
    arguments, typed = _for_hydra(arguments), sys.argv
    multirun, errors = Multirun(arguments), []

    @hydra.main(version_base="1.3", config_path=str(CONFIG_DIR), config_name=default_config)
    def run(composed: DictConfig) -> None:
        sys.argv = typed  # Hydra has read its version; the run folder records what the user wrote
        try:
            if is_multirun() and is_launched_here():
                multirun.add(composed)
            elif options.parallel != 1 or options.dry_run:
                raise ConfigError("--parallel and --dry-run are for sweeps. Add -m, and leave hydra/launcher as it is.")
            else:
                job(in_own_folder(validate(composed), swept_values(arguments)))
        except RagenError as error:  # Hydra would add words of its own
            report_error(error)
            errors.append(error)

    os.environ["HYDRA_FULL_ERROR"] = "1"  # Hydra then raises its errors, and we word them
    sys.argv = [typed[0], *arguments]
    with explained():
        run()
    trains = job is _train
    if errors or (multirun.jobs and multirun.run(train_config if trains else job, trains, **vars(options)).failed):
        sys.exit(1)


def _for_hydra(arguments: list[str]) -> list[str]:
    """Flags first, as Hydra needs overrides in one run; config paths made absolute; unknown keys let through."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--config-name", "-cn")
    parser.add_argument("--config-path", "-cp")
    options, rest = parser.parse_known_args(arguments)
    flags = [argument for argument in rest if argument.startswith("-") or "=" not in argument]
    overrides = [add_or_override(argument) for argument in rest if argument not in flags]
    if options.config_path:
        flags += ["--config-path", str(Path(options.config_path).resolve())]
        flags += ["--config-name", options.config_name] if options.config_name else []
    elif options.config_name:
        folder, name = locate(options.config_name)
        flags += ["--config-name", name, "--config-path", str(folder)]
    return flags + overrides


def _own_command() -> str:
    """How to call this installation's `ragen` from the user's shell, where its venv may not be active."""
    script = shutil.which("ragen", path=Path(sys.executable).parent)
    if script is None or script == shutil.which("ragen"):
        return "ragen"
    return shlex.quote(str(Path(script).relative_to(Path.cwd()) if Path(script).is_relative_to(Path.cwd()) else script))
