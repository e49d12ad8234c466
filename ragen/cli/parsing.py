"""What the subcommands share: how one is added to the tree, and how `key=value` is told from other arguments."""

import os
import re
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Sequence
from typing import Any

Parse = Callable[[ArgumentParser, list[str]], Namespace]


class Commands:
    """The subcommands of a parser.

    argparse cannot mix flags and positionals below a subcommand, so `parse` hands the arguments straight to its parser.
    """

    def __init__(self, parser: ArgumentParser) -> None:
        self._subparsers = parser.add_subparsers(title="commands", metavar="COMMAND")
        self.parsers: dict[str, ArgumentParser] = self._subparsers.choices

    def add(
        self,
        name: str,
        command: Callable[[Namespace], None],
        summary: str,
        parse: Parse = ArgumentParser.parse_intermixed_args,
        **settings: Any,
    ) -> Callable[..., object]:
        """Add a subcommand, and return its `add_argument`. `settings` are those of `ArgumentParser`."""
        settings.setdefault("description", f"{summary[0].upper()}{summary[1:]}.")
        parser = self._subparsers.add_parser(name, help=summary, **settings)
        parser.set_defaults(command=command, parse=parse)
        return parser.add_argument

    def parse(self, name: str, arguments: Sequence[str]) -> Namespace:
        parser = self.parsers[name]
        return parser.get_default("parse")(parser, list(arguments))


def parse_with_overrides(parser: ArgumentParser, arguments: list[str]) -> Namespace:
    """Set the `overrides` aside first, or a flag that takes a list would swallow them."""
    overrides = [argument for argument in arguments if is_override(argument)]
    others = [argument for argument in arguments if argument not in overrides]
    return parser.parse_args(others, Namespace(overrides=overrides))


def is_override(argument: str) -> bool:
    """A path that exists is none: the folders of a sweep can have an equals sign in their names."""
    return bool(re.match(r"[+~]*\w[\w.-]*=|~\w[\w-]*\.[\w.-]+$", argument)) and not os.path.lexists(argument)


def add_sweep_flags(add: Callable[..., object]) -> None:
    add("--parallel", type=int, default=1, metavar="N", help="run up to N jobs at a time")
    add("--dry-run", action="store_true", help="check the jobs and list what would run")
