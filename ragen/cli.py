"""The `ragen` command, which `train.py` and `python -m ragen.llm_agent.agent_proxy` also run."""

import argparse
import importlib.metadata
import json
import os
import shlex
import shutil
import sys
from collections.abc import Callable, Mapping
from pathlib import Path

import hydra
from omegaconf import DictConfig

from ragen.api import evaluate_checkpoints, evaluate_config, export, plan, process_config, serve_config
from ragen.env_commands import check_env_main, envs_main, play_main
from ragen.errors import ConfigError, RagenError, suggest
from ragen.exit_handling import short_errors
from ragen.league_command import league_main
from ragen.settings.loading import explained, for_hydra, locate
from ragen.settings.own_run import register_run_config
from ragen.settings.paths import CONFIG_DIR
from ragen.settings.schema import Config
from ragen.settings.stored import register_checkpoint_config, run_of
from ragen.settings.sweeps import check_grid_size, has_plug_in, is_multirun, is_search
from ragen.settings.validation import validate
from ragen.sweep_commands import add_sweep_options, compare_main, sweep_main
from ragen.sweeps.multirun import DEFAULT_METRIC, Multirun, PrivateRecords, objective_of, show_plug_ins_logs
from ragen.sweeps.overrides import for_shell
from ragen.trainer.agent_trainer import train as train_config
from ragen.web.commands import report_main, ui_main

Job = Callable[[Config], object]

USAGE = """\
usage: ragen COMMAND ...

  ragen train [--config-name NAME] [key=value ...]    train
  ragen train RUN [key=value ...]                     resume a run, with its own settings
  ragen train -m key=a,b ... [--parallel N]           train with each combination, and compare
  ragen plan [--config-name NAME] [key=value ...]     show a run's memory, here or with --gpu-gb N
  ragen sweep FILE [--parallel N] [--dry-run]         run an ablation's unfinished jobs, and compare
  ragen compare FOLDER ...                            the mean and interval over seeds, as a table and a plot
  ragen compare A B [key=value ...]                   the paired difference of two checkpoints or evaluations
  ragen eval CHECKPOINT [key=value ...]               evaluate a run's checkpoint, as the run validated it
  ragen eval RUN --all-checkpoints [key=value ...]    the same for each checkpoint, paired with the first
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

Start with `ragen train --config-name tiny`. `ragen COMMAND --help` lists a command's options, and
`ragen --version` prints the version."""

_ABOUT = {
    "train": "Train an agent, or resume the run in the folder RUN.",
    "eval": "Evaluate a run's checkpoint as the run validated it, or any model, given as model_path=PATH.",
    "process": "Play the training tasks, and write the scored groups to a file. Its own keys are under process.",
    "serve": "Play the training tasks, and send the scored groups to an Atropos hub. Its own keys are under serve.",
}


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
        elif name == "--version":
            print(f"ragen {importlib.metadata.version('ragen')}")
        elif name in commands:
            commands[name](arguments)
        else:
            raise RagenError(f"'{name}' is not a command. {suggest(name, commands)}")


def train_main(arguments: list[str] | None = None) -> None:
    with short_errors(), explained():
        options = _parse("train", arguments)
        _run_hydra(_train, "base" if options.folder is None else register_run_config(options.folder), options)


def eval_main(arguments: list[str] | None = None) -> None:
    with short_errors():
        options = _parse("eval", arguments)
        if not options.all_checkpoints:
            _run_on_model(evaluate_config, _evaluate_model, options)
        elif options.folder is None or options.flags or options.parallel != 1 or options.dry_run or options.objective:
            raise ConfigError("Write `ragen eval RUN --all-checkpoints [key=value ...]`, with no other flag.")
        else:
            evaluate_checkpoints(options.folder, options.overrides)


def process_main(arguments: list[str]) -> None:
    _run_on_model(_process, _process, _parse("process", arguments))


def serve_main(arguments: list[str]) -> None:
    _run_on_model(serve_config, serve_config, _parse("serve", arguments))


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


def _train(config: Config) -> Mapping[str, float]:
    result = train_config(config)
    if (checkpoint := result.checkpoint) is not None:
        if config.sft.source:
            print(f"\nTo start RL from this model, train with:\n\n  {for_shell('model_path', str(checkpoint))}")
        print(f"\nTo evaluate the checkpoint, run:\n\n  {_own_command()} eval {shlex.quote(str(checkpoint))}\n")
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


def _run_on_model(on_checkpoint: Job, on_any_model: Job, options: argparse.Namespace) -> None:
    """A checkpoint brings its run's config."""
    with short_errors(), explained():
        if options.folder is None:
            _run_hydra(on_any_model, "eval", options)
        else:
            _run_hydra(on_checkpoint, register_checkpoint_config(options.folder), options)


def _parser(command: str) -> argparse.ArgumentParser:
    """For the commands that Hydra composes. Its own help would print the whole config."""
    parser = argparse.ArgumentParser(
        prog=f"ragen {command}",
        usage=f"%(prog)s [{'RUN' if command == 'train' else 'CHECKPOINT'}] [options] [key=value ...]",
        description=_ABOUT[command],
        epilog="key=value sets any key of the config. algorithm=NAME adds a preset such as grpo or dapo, and "
        "GROUP=NAME chooses from a config group of your own. --hydra-help lists Hydra's other flags.",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("--config-name", "-cn", metavar="NAME", help="a YAML file, or a preset such as tiny or quickstart")
    add("--config-dir", "-cd", metavar="DIR", help="also look for configs and config groups here")
    add("--config-path", "-cp", help=argparse.SUPPRESS)
    add("--cfg", "-c", metavar="job", help="print every key with its value, and run nothing")
    if command == "eval":
        add("--all-checkpoints", action="store_true", help="evaluate each checkpoint of the run")
    add("-m", "--multirun", action="store_true", help="run a job for each combination of key=a,b")
    add_sweep_options(parser)
    add("--objective", action="append", default=[], metavar="METRIC", help=f"for a search; {DEFAULT_METRIC} by default")
    return parser


def _parse(command: str, arguments: list[str] | None) -> argparse.Namespace:
    """It adds `folder`, the run or checkpoint that may come first; the `overrides`; and the `flags` for Hydra."""
    arguments, folder = sys.argv[1:] if arguments is None else arguments, None
    options, rest = _parser(command).parse_known_args(arguments)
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


def _run_hydra(job: Job, default_config: str, options: argparse.Namespace) -> None:
    """Run `job`, or with -m, a sweep of it."""
    if options.config_path:
        folder, name = Path(options.config_path).resolve(), options.config_name or default_config
    else:
        folder, name = locate(options.config_name) if options.config_name else (CONFIG_DIR, default_config)
    overrides = for_hydra(options.overrides, name, folder, options.config_dir)
    if options.multirun:
        check_grid_size(overrides)
    multirun, typed, trains = Multirun(overrides), sys.argv, job is _train
    work, mistakes = train_config if trains else job, list[RagenError]()

    def run_one(composed: DictConfig) -> object:
        if options.objective and not is_search():
            raise ConfigError("--objective is for a sweeper that searches. Add -m hydra/sweeper=optuna, or drop it.")
        if is_multirun() and not has_plug_in():
            multirun.add(composed)
            return None
        if options.parallel != 1 or options.dry_run:
            raise ConfigError("--parallel and --dry-run are for a grid. Add -m, with no launcher or sweeper plug-in.")
        result = multirun.run_now(composed, work, trains) if is_multirun() else job(validate(composed))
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
    sys.argv = [typed[0], *options.flags, *overrides, PrivateRecords.OVERRIDE]  # Hydra needs overrides in one run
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


if __name__ == "__main__":
    main()
