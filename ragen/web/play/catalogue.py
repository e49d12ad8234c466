"""What can be played, and by whom: the configs, tags and checkpoints that a browser may name."""

import functools
import re
import threading
from pathlib import Path
from typing import Any

from hydra.core.config_store import ConfigStore

from ragen.env.multi_agent import BOT, bots_of, is_game
from ragen.env.registry import class_of, shipped_tags
from ragen.errors import ConfigError
from ragen.llm_agent.games.players import API
from ragen.runtime.preflight import game_of
from ragen.settings.loading import explained, load_config
from ragen.settings.presets import find_tag, preset_of
from ragen.settings.schema import Config
from ragen.settings.stored import kept_checkpoints, usable_config
from ragen.web.library import Library, NotFound, ServedRun

FILE, RUN, CHECKPOINT = "file", "run:", "checkpoint:"
DIPLOMACY = ("diplomacy", "diplomacy_press")
_CHECKPOINT = re.compile(rf"{CHECKPOINT}(.+?)/(global_step_\d+|best|league/\w[\w.-]*)")
_hydra = threading.Lock()  # its state is global


class Catalogue:
    """Turns the names that a page sends into configs and checkpoint folders, so that it never sends a path."""

    def __init__(self, library: Library, config_name: str | None) -> None:
        """A fault in `config_name` shows now, as the server starts."""
        self._library = library
        self._config_name = config_name
        self._own = None if config_name is None else compose(config_name)

    def prepare(self) -> None:
        """Compose the settings that the page opens with, which takes half a second."""
        if self._own is None:
            self.config("", next(iter(shipped_tags())))

    def choices(self) -> dict[str, Any]:
        runs = [run for run in self._library.runs() if (run.path / "config.yaml").is_file()]
        configs = {"": "Shipped presets"} | {RUN + run.name: run.name for run in runs}
        if self._config_name is not None:
            configs = {FILE: Path(self._config_name).name} | configs
        checkpoints = [
            {"player": f"{CHECKPOINT}{run.name}/{folder}", "config": RUN + run.name}
            for run in runs
            for folder in _checkpoints_of(run)
        ]
        return {
            "configs": [{"id": name, "label": label} for name, label in configs.items()],
            "checkpoints": checkpoints,
        }

    def tags(self, source: str) -> list[dict[str, Any]]:
        """`own` marks those that the config adds, trains on or validates on."""
        if not source:
            return [{"tag": tag, "type": entry["env_type"], "own": False} for tag, entry in shipped_tags().items()]
        config = self._named(source)
        used = {*config.es_manager.train_tags(), *config.es_manager.val.group_tags()}
        return [
            {"tag": tag, "type": entry.env_type, "own": tag in used or tag not in shipped_tags()}
            for tag, entry in config.custom_envs.items()
            if not config.is_task(tag)  # a row has no moves to play
        ]

    def details(self, source: str, tag: str) -> dict[str, Any]:
        """What there is to choose before a game of `tag`."""
        config = self.config(source, tag)
        entry, api_players = config.custom_envs[tag], [API + name for name in config.agent_proxy.api_players]
        details = {"instruction": entry.env_instruction, "api_players": api_players, "seats": [], "bots": []}
        if not is_game(class_of(entry.env_type)):
            return details
        with game_of(tag, config) as game:
            horizon = game.config.horizon if entry.env_type in DIPLOMACY else None
            bots = [BOT + name for name in bots_of(game)]
            return details | {"seats": game.seats, "bots": bots, "bot": default_bot(config, tag), "horizon": horizon}

    def config(self, source: str, tag: str) -> Config:
        """The API players of --config-name can sit in any game."""
        if not source:
            find_tag(tag, shipped_tags())
        config = self._named(source) if source else _preset(preset_of(tag, shipped_tags()))
        find_tag(tag, config.custom_envs)
        players = self._own.agent_proxy.api_players if self._own else {}
        return config.with_changes({"agent_proxy": {"api_players": players}})

    def config_name(self, source: str, tag: str) -> str:
        """What `--config-name` takes to give the settings of `config`."""
        if source.startswith(RUN):
            return str(self._library.run(source.removeprefix(RUN)).file("config.yaml"))
        return self._config_name if source and self._config_name else preset_of(tag, shipped_tags())

    def checkpoint(self, player: str) -> Path:
        """The folder of a `checkpoint:` player's weights."""
        if not (named := _CHECKPOINT.fullmatch(player)):
            raise NotFound("A checkpoint is named by its run and its folder, as in checkpoint:RUN/global_step_20.")
        run = self._library.run(named[1])
        run.file("config.yaml")
        if named[2] not in _checkpoints_of(run):
            raise NotFound(f"{run.name} has no {named[2]}. A run removes its older checkpoints as it goes on.")
        folder = run.path / named[2]
        return self._library.inside(folder if folder.parent.name == "league" else folder / "actor")

    def _named(self, source: str) -> Config:
        if source.startswith(RUN):
            file = self._library.run(source.removeprefix(RUN)).file("config.yaml")
            return _stored(file, file.stat().st_mtime_ns)
        if source != FILE:
            raise NotFound(f"There is no config '{source}' here. Choose one of those that the page lists.")
        if self._own is None:
            raise ConfigError("This game has the settings of a YAML file. Start `ragen ui` with its --config-name.")
        return self._own


def default_bot(config: Config, tag: str) -> str:
    return next((player for player in config.custom_envs[tag].opponents if player.startswith(BOT)), f"{BOT}random")


def compose(config_name: str) -> Config:
    with _hydra:
        return load_config(config_name)


_preset = functools.cache(compose)


@functools.lru_cache(16)
def _stored(file: Path, modified: int) -> Config:
    """The run's own config. Unlike a checkpoint's, it still loads after the weights have been deleted."""
    with _hydra, explained():
        ConfigStore.instance().store("played_run", usable_config(file.parent))
        return load_config("played_run")


def _checkpoints_of(run: ServedRun) -> list[str]:
    """The best and the latest first, and then the members of its league."""
    saved = [folder for folder in reversed(kept_checkpoints(run.path)) if (folder / "actor").is_dir()]
    members = sorted(run.path.glob("league/[!.]*/"), key=lambda folder: (len(folder.name), folder.name), reverse=True)
    return [folder.relative_to(run.path).as_posix() for folder in (*saved, *members) if folder.is_dir()]
