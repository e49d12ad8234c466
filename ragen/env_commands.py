"""The commands about environments: `ragen envs`, `ragen play` and `ragen check-env`."""

import argparse
import sys

from ragen.env.registry import shipped_tags
from ragen.model.source import quiet_libraries
from ragen.settings.loading import load_config
from ragen.settings.presets import preset_of
from ragen.settings.schema import Config
from ragen.tracking.console import aligned, show_logs


def envs_main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="ragen envs", description="List the tags of environments.")
    parser.add_argument("--config-name", default="base", help="a preset or YAML file, whose own tags are listed too")
    rows = [["tag", "type", "actions", "preset"]]
    name = parser.parse_args(arguments).config_name
    for tag, entry in load_config(name).custom_envs.items():
        preset = preset_of(tag, shipped_tags()) if tag in shipped_tags() else name
        rows.append([tag, entry.env_type, str(entry.max_actions_per_traj), preset])
    print(aligned(rows))


def play_main(arguments: list[str]) -> None:
    from ragen.env.play import play

    parser = _tag_parser("play", "Play an environment by hand.")
    parser.add_argument("--seed", type=int, help="the task to play; a random one by default")
    options = parser.parse_intermixed_args(arguments)
    play(options.tag, options.seed, {tag: entry.model_dump() for tag, entry in _config(options).custom_envs.items()})


def check_env_main(arguments: list[str]) -> None:
    from ragen.check_env import check_env

    parser = _tag_parser("check-env", "Try an environment as training will, and say what would go wrong.")
    parser.add_argument("--tasks", type=_count, default=8, help="how many tasks to try; 8 by default")
    options = parser.parse_intermixed_args(arguments)
    config, failed = _config(options), []
    for name, finding in check_env(config, options.tag, options.tasks):
        print(f"{finding.status:<5} {name:<10} {finding.text}.", flush=True)
        failed += [name] * (finding.status == "FAIL")
    if failed:
        sys.exit(f"\nUnder {options.config_name}, {options.tag} fails: {', '.join(failed)}.")
    print(f"\nUnder {options.config_name}, {options.tag} passes.")


def _tag_parser(command: str, description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog=f"ragen {command}", description=description)
    parser.add_argument("tag", help="a tag of custom_envs; `ragen envs` lists them")
    parser.add_argument("overrides", nargs="*", metavar="key=value", help="config overrides")
    parser.add_argument("--config-name", help="the preset or YAML file to use; by default, the tag's own preset")
    return parser


def _config(options: argparse.Namespace) -> Config:
    quiet_libraries()
    show_logs()
    options.config_name = options.config_name or preset_of(options.tag, shipped_tags())
    return load_config(options.config_name, options.overrides)


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 2:
        raise argparse.ArgumentTypeError(f"'{text}' should be a whole number, 2 or more")
    return int(text)
