"""The commands that compare runs and players, and show the results: sweep, compare, league, ui and report."""

import os
import sys
from argparse import Namespace
from pathlib import Path

from ragen.api import compare, league_table, sweep, tournament
from ragen.cli.parsing import Commands, add_sweep_flags, is_override, parse_with_overrides
from ragen.errors import ConfigError
from ragen.settings.stored import run_of
from ragen.sweeps.text import file_stem
from ragen.tracking.atomic_writes import write_atomically
from ragen.tracking.console import aligned, show_logs

_OWN_FILES = ("registry.json", "run.json", "trainer.json")


def add_commands(commands: Commands) -> None:
    add = commands.add(
        "sweep",
        _sweep_command,
        "run an ablation's unfinished jobs, and compare",
        parse_with_overrides,
        description="Run an ablation's jobs and compare them. Started again, it skips those that have finished.",
        epilog="It also takes key=value overrides, which win over the file's in every run.",
    )
    add("file", help="a YAML file with a hypothesis, a base preset, seeds and named runs")
    add("--runs", nargs="+", metavar="NAME", help="run only these: grpo, seed-1 or grpo/seed-1")
    add_sweep_flags(add)

    add = commands.add(
        "compare",
        _compare_command,
        "compare runs over seeds, or checkpoints on the same tasks",
        description="Group runs that differ only in their seed, and give each group's mean. Given checkpoints or the "
        "files of `ragen eval`, give the difference of each from the first, on the same tasks.",
        epilog="Checkpoints are evaluated first, with any key=value overrides.",
    )
    add("runs", nargs="+", metavar="FOLDER", help="a run or a folder of runs; or a checkpoint or an evaluation")
    add("--metric", action="append", default=[], help="by default, each tag's success in validation; may be repeated")
    add("--step", type=int, help="compare at this step, unfinished runs too; by default, finished runs at their end")
    add("--plot", type=Path, metavar="FILE", help="a .png, .svg or .pdf; by default in the one FOLDER, or else here")
    add("--csv", type=Path, metavar="FILE", help="also write the table here")

    add = commands.add(
        "league",
        _league_command,
        "print a run's league, or play a tournament",
        parse_with_overrides,
        description="Print a run's league, or play a tournament. A tournament leaves the run's ratings as they are.",
        epilog="A tournament also takes key=value overrides of the config.",
    )
    add("run", nargs="?", help="a run folder; without one, a tournament needs --tag and --players")
    add("--tournament", type=int, metavar="GAMES", help="play this many games between each pair of players")
    add("--players", nargs="+", metavar="PLAYER", help="bot:NAME, api:NAME, base, a model, or a member such as step_40")
    add("--tag", help="the game; by default, that of the run's league")
    add("--config-name", help="without a run, the preset or YAML file to use; by default, the tag's own preset")
    add("--json", type=Path, metavar="FILE", help="also write the table and the head-to-head results here")

    add = commands.add(
        "ui",
        _ui_command,
        "read runs and evaluations, and play, in a browser",
        epilog="It prints a link with a new token, and answers nobody without it. RAGEN_UI_TOKEN sets your own.",
    )
    add("folder", nargs="?", help="a run, or a folder that holds runs or evaluations; results by default")
    add("--port", type=int, help="by default 8700, or the next that is free; 0 takes any")
    add("--host", default="127.0.0.1", help="the address to listen on; by default, this machine alone")
    add("--config-name", help="a YAML file with your own tags or API players, to play with")

    add = commands.add("report", _report_command, "write a run or evaluations, with replays, as one HTML file")
    add("run", help="a run's folder or a folder of evaluations, which gets report.html; or one evaluation's .jsonl")


def _sweep_command(options: Namespace) -> None:
    flags = {"runs": options.runs, "parallel": options.parallel, "dry_run": options.dry_run}
    if sweep(options.file, options.overrides, **flags).failed:
        sys.exit(1)


def _compare_command(options: Namespace) -> None:
    overrides = [word for word in options.runs if is_override(word)]
    if options.csv and options.csv.suffix.lower() != ".csv":
        raise ConfigError(f"--csv is {options.csv}. Give a name that ends in .csv.")
    from ragen.sweeps import evaluations  # after the arguments, so that --help is quick

    paths = [Path(word).expanduser() for word in options.runs if word not in overrides]
    if any(map(evaluations.is_evaluation, paths)):
        if options.metric or options.step is not None or options.plot:
            raise ConfigError("--metric, --step and --plot are for runs. Evaluations are compared by their success.")
        print(paired := evaluations.compare_evaluations(paths, overrides))
        if options.csv:
            evaluations.write_csv(paired, options.csv)
            print(f"\nWrote {options.csv}")
        return
    comparison = compare(options.runs, metrics=options.metric, step=options.step)
    print(f"{comparison}\n")
    if options.csv:
        comparison.write_csv(options.csv)
        print(f"Wrote {options.csv}")
    # A sweep's own compare.png belongs with its compare.txt, so another view gets another name.
    view = [*options.metric[:3], *([] if options.step is None else [f"step_{options.step}"])]
    name = file_stem("_".join(["compare", *view]))
    plot = options.plot or Path(options.runs[0] if len(options.runs) == 1 else ".", f"{name}.png")
    comparison.write_plot(plot)
    print(f"Wrote {plot}")


def _league_command(options: Namespace) -> None:
    if options.json:
        _check_output(options.json)
    if options.tournament is not None:
        choices = {"tag": options.tag, "players": options.players, "config_name": options.config_name}
        registry = tournament(options.tournament, options.run, **choices, overrides=options.overrides)
        title = f"{registry.tag}, {options.tournament} games for each pair"
    elif options.run is None or options.tag or options.players or options.config_name or options.overrides:
        raise ConfigError("To print a league, give its run folder alone. To play games, add --tournament GAMES.")
    else:
        registry = league_table(options.run)
        title = f"{registry.tag}, after step {registry.step}"
    from ragen.league.registry import table_rows  # only now, so that --help need not wait for it

    print(f"{title}. The rating is mu - 3 sigma.\n\n{aligned(table_rows(registry))}")
    if options.json:
        write_atomically(options.json, registry.to_json())


def _check_output(file: Path) -> None:
    """Refuse a --json that cannot be written, before any game is played."""
    folder = next(path for path in file.absolute().parents if path.exists())
    if file.is_dir() or not folder.is_dir() or not os.access(folder, os.W_OK):
        raise ConfigError(f"--json cannot write {file}. Name a file in a writable folder.")
    if file.suffix != ".json":
        raise ConfigError(f"--json is {file}. Give a name that ends in .json.")
    if file.exists() and file.name in _OWN_FILES and run_of(file.resolve().parent):
        raise ConfigError(f"--json would overwrite a run's own {file.name}. Name another file.")


def _ui_command(options: Namespace) -> None:
    from ragen.web.app import serve

    show_logs()
    serve(options.folder, options.host, options.port, options.config_name)


def _report_command(options: Namespace) -> None:
    from ragen.web.report import write_report

    print(f"Wrote {write_report(Path(options.run).expanduser())}")
