"""Holds a run to the models and the date that it began with, through every resume and branch."""

import json
from collections.abc import Iterator
from datetime import date
from pathlib import Path

from ragen.llm_agent.games.players import has_own_weights, players_of, weights_of
from ragen.model.origin import ModelSource, models_of
from ragen.model.source import base_of_adapter, commit_of, is_on_hub, is_random
from ragen.settings.pins import Pins, pins_of
from ragen.settings.schema import Config
from ragen.settings.schema.models import at_revision, laid_over
from ragen.settings.stored import checkpoints_in, run_of
from ragen.tracking.atomic_writes import write_atomically
from ragen.tracking.manifest import read_config, read_manifest
from ragen.tracking.run_folder import RunFolder


def pinned(config: Config, folder: RunFolder, with_players: bool = True) -> Config:
    """`config` with a date, and a commit for each hub name: the user's, or else the run's, or else the present one."""
    model, start = config.actor_rollout_ref.model, folder.starting_point()
    earlier = run_of(start) if start else folder.path if (folder.path / "run.json").is_file() else None
    pins = pins_of(earlier) if earlier else Pins(None, {})
    revisions = _revision_under(start, config) | pins.revisions | config.critic.model.revisions | model.revisions
    for name in _hub_names(config, revisions):
        revisions[name] = commit_of(at_revision(name, revisions))
    for name in _players_on_hub(config) if with_players else ():
        revisions[name] = commit_of(at_revision(name, revisions))
    pins = Pins(model.template_date or pins.template_date or date.today().isoformat(), revisions)
    return config.with_changes(pins.as_settings(config.agent_proxy.memory.encoder))


def record_pins(config: Config, run: Path) -> None:
    """Add those of a `pinned` config to the run's manifest."""
    model = config.actor_rollout_ref.model
    pins = {"template_date": model.template_date, "revisions": model.revisions}
    write_atomically(run / "run.json", json.dumps(read_manifest(run) | pins, indent=2).encode())


def with_stored_shape(config: Config) -> Config:
    """A run that was stored with its preset's shape laid over a saved model goes on as the model that it trained."""
    model, run = config.actor_rollout_ref.model, RunFolder(config).path
    if not model.random_shape or is_random(model.path) or not checkpoints_in(run):
        return config
    shape = laid_over(model.random_shape, model.override_config)
    if read_config(run).get("actor_rollout_ref", {}).get("model", {}).get("override_config") != shape:
        return config
    changes = {"model": {"override_config": shape}}
    has_same_critic = config.critic.model.override_config == model.override_config
    return config.with_changes({"actor_rollout_ref": changes, "critic": changes if has_same_critic else {}})


def _revision_under(checkpoint: Path | None, config: Config) -> dict[str, str]:
    """An adapter knows the commit of its base, even where its run recorded none or it has left its run."""
    model = config.actor_rollout_ref.model
    if checkpoint is None or not is_on_hub(model.path):
        return {}
    base = ModelSource(model).at(str(checkpoint / "actor")).base()
    name, _, revision = base.model.path.partition("@") if base else ("", "", "")
    return {model.path: revision} if revision and name == model.path.partition("@")[0] else {}


def _hub_names(config: Config, revisions: dict[str, str]) -> Iterator[str]:
    """Each name is given before anything is read under it, so that the caller can first add it to `revisions`."""
    memory = config.agent_proxy.memory
    for path in [model.path for model in models_of(config, training=True)]:
        name: str | None = path
        while name is not None:  # an adapter, and then its base
            if is_on_hub(name):
                yield name
            name = base_of_adapter(at_revision(name, revisions))
    if memory.enable and is_on_hub(memory.encoder):
        yield memory.encoder


def _players_on_hub(config: Config) -> list[str]:
    league, players = config.league, players_of(config, config.es_manager.played_tags(training=True))
    players += [*league.players, *(league.matches.opponents or ())] * league.enable
    sources = (weights_of(player) for player in players if has_own_weights(player))
    return [source for source in sources if source and is_on_hub(source)]
