"""The `ragen` command: one argparse tree, to which `runs`, `results` and `envs` each add their subcommands.

Nothing here imports torch, transformers or Ray, so that `--help` and a mistyped key are answered at once.
"""

import argparse
import importlib.metadata
import sys
from collections.abc import Sequence

from ragen.cli import envs, results, runs
from ragen.cli.parsing import Commands
from ragen.errors import RagenError, suggest
from ragen.exit_handling import short_errors


def main(arguments: Sequence[str] | None = None) -> None:
    with short_errors():
        run_command(sys.argv[1:] if arguments is None else arguments)


def train_main(train: runs.Train, arguments: Sequence[str] | None = None) -> None:
    """Like `@hydra.main`: compose a config from the command line, and call `train` with it.

    With -m, each job runs in a process of its own, which imports `train` by its name.
    """
    with short_errors():
        _, commands = build_parser()
        runs.run_training(train, commands.parse("train", sys.argv[1:] if arguments is None else arguments))


def run_command(arguments: Sequence[str]) -> None:
    """Like `main`, but a mistake is raised as a `RagenError`."""
    parser, commands = build_parser()
    name, *rest = arguments or ["--help"]
    if name in commands.parsers:
        options = commands.parse(name, rest)
        options.command(options)
    elif name in ("-h", "--help"):
        parser.print_help()
    elif name == "--version":
        print(f"ragen {importlib.metadata.version('ragen')}")
    else:
        raise RagenError(f"'{name}' is not a command. {suggest(name, commands.parsers)}")


def build_parser() -> tuple[argparse.ArgumentParser, Commands]:
    parser = argparse.ArgumentParser(
        prog="ragen",
        epilog="Start with `ragen train --config-name tiny`. `ragen COMMAND --help` lists a command's options.",
    )
    parser.add_argument("--version", action="store_true", help="print the version")
    commands = Commands(parser)
    for module in (runs, results, envs):
        module.add_commands(commands)
    return parser, commands
