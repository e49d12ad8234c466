"""Exports a checkpoint as a model folder that needs nothing else: an adapter is merged into its base."""

from pathlib import Path

from ragen.errors import ConfigError
from ragen.model.source import fetch, quiet_libraries
from ragen.settings.schema import Config
from ragen.tracking.atomic_writes import atomic_folder, explain_disk_full


def export_model(config: Config, destination: Path) -> None:
    if destination.exists() and (destination.is_file() or any(destination.iterdir())):
        raise ConfigError(f"{destination} exists already. Export to a new folder.")
    quiet_libraries()
    model = config.actor_rollout_ref.model
    fetch(model.source)
    from ragen.model.loading import load_model  # after the checks, so that an error needs no torch
    from ragen.model.saving import save_model
    from ragen.model.tokenizer import load_tokenizer

    with explain_disk_full(destination, "Free some space, or export elsewhere."), atomic_folder(destination) as folder:
        save_model(load_model(model), folder)
        load_tokenizer(model).save_pretrained(folder)
