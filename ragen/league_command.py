"""`ragen league`: prints a run's league, or plays a tournament."""

import argparse
import os
import re
from pathlib import Path

from ragen.api import league_table, tournament
from ragen.errors import ConfigError
from ragen.settings.stored import run_of
from ragen.tracking.atomic_writes import write_atomically
from ragen.tracking.console import aligned

_OWN_FILES = ("registry.json", "run.json", "trainer.json")


def league_main(arguments: list[str]) -> None:
    overrides = [argument for argument in arguments if _is_override(argument)]
    options = _parser().parse_args([argument for argument in arguments if argument not in overrides])
    if options.json:
        _check_output(options.json)
    if options.tournament is not None:
        choices = {"tag": options.tag, "players": options.players, "config_name": options.config_name}
        registry = tournament(options.tournament, options.run, **choices, overrides=overrides)
        title = f"{registry.tag}, {options.tournament} games for each pair"
    elif options.run is None or options.tag or options.players or options.config_name or overrides:
        raise ConfigError("To print a league, give its run folder alone. To play games, add --tournament GAMES.")
    else:
        registry = league_table(options.run)
        title = f"{registry.tag}, after step {registry.step}"
    from ragen.league.registry import table_rows  # only now, so that --help need not wait for it

    print(f"{title}. The rating is mu - 3 sigma.\n\n{aligned(table_rows(registry))}")
    if options.json:
        write_atomically(options.json, registry.to_json())


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="ragen league",
        description="Print a run's league, or play a tournament. A tournament leaves the run's ratings as they are.",
        epilog="A tournament also takes key=value overrides of the config.",
    )
    add = parser.add_argument
    add("run", nargs="?", help="a run folder; without one, a tournament needs --tag and --players")
    add("--tournament", type=int, metavar="GAMES", help="play this many games between each pair of players")
    add("--players", nargs="+", metavar="PLAYER", help="bot:NAME, api:NAME, base, a model, or a member such as step_40")
    add("--tag", help="the game; by default, that of the run's league")
    add("--config-name", help="without a run, the preset or YAML file to use; by default, the tag's own preset")
    add("--json", type=Path, metavar="FILE", help="also write the table and the head-to-head results here")
    return parser


def _is_override(argument: str) -> bool:
    """The folders of a sweep have an equals sign in their names."""
    return bool(re.match(r"[+~]*[\w.-]+=", argument)) and not argument.startswith("-") and not os.path.lexists(argument)


def _check_output(file: Path) -> None:
    """Before any game is played."""
    folder = next(path for path in file.absolute().parents if path.exists())
    if file.is_dir() or not folder.is_dir() or not os.access(folder, os.W_OK):
        raise ConfigError(f"--json cannot write {file}. Name a file in a writable folder.")
    if file.suffix != ".json":
        raise ConfigError(f"--json is {file}. Give a name that ends in .json.")
    if file.exists() and file.name in _OWN_FILES and run_of(file.resolve().parent):
        raise ConfigError(f"--json would overwrite a run's own {file.name}. Name another file.")
