"""`ragen sweep` and `ragen compare`."""

import argparse
import os
import re
import sys
from pathlib import Path

from ragen.api import compare, sweep
from ragen.errors import ConfigError
from ragen.sweeps.text import file_stem


def sweep_main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(
        prog="ragen sweep",
        description="Run an ablation's jobs and compare them. Started again, it skips those that have finished.",
        epilog="It also takes key=value overrides, which win over the file's in every run.",
    )
    parser.add_argument("file", help="a YAML file with a hypothesis, a base preset, seeds and named runs")
    parser.add_argument("--runs", nargs="+", metavar="NAME", help="run only these: grpo, seed-1 or grpo/seed-1")
    add_sweep_options(parser)
    overrides = [argument for argument in arguments if _is_override(argument)]
    options = parser.parse_args([argument for argument in arguments if argument not in overrides])
    if sweep(options.file, overrides, runs=options.runs, parallel=options.parallel, dry_run=options.dry_run).failed:
        sys.exit(1)


def compare_main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(
        prog="ragen compare",
        description="Group runs that differ only in their seed, and give each group's mean. Given checkpoints or the "
        "files of `ragen eval`, give the difference of each from the first, on the same tasks.",
        epilog="Checkpoints are evaluated first, with any key=value overrides.",
    )
    add = parser.add_argument
    add("runs", nargs="+", metavar="FOLDER", help="a run or a folder of runs; or a checkpoint or an evaluation")
    add("--metric", action="append", default=[], help="by default, each tag's success in validation; may be repeated")
    add("--step", type=int, help="compare at this step, unfinished runs too; by default, finished runs at their end")
    add("--plot", type=Path, metavar="FILE", help="a .png, .svg or .pdf; by default in the one FOLDER, or else here")
    add("--csv", type=Path, metavar="FILE", help="also write the table here")
    options = parser.parse_intermixed_args(arguments)
    overrides = [word for word in options.runs if _is_override(word)]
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


def add_sweep_options(parser: argparse.ArgumentParser) -> None:
    """Those that an ablation and a multirun share."""
    parser.add_argument("--parallel", type=int, default=1, metavar="N", help="run up to N jobs at a time")
    parser.add_argument("--dry-run", action="store_true", help="check the jobs and list what would run")


def _is_override(argument: str) -> bool:
    return bool(re.match(r"[+~]*\w[\w.-]*=|~\w[\w-]*\.[\w.-]+$", argument)) and not os.path.lexists(argument)
