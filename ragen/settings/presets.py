"""Which shipped preset belongs to an environment."""

import functools
from collections.abc import Mapping
from typing import Any

import yaml

from ragen.settings.paths import CONFIG_DIR


def preset_of(tag: str, tags: Mapping[str, Mapping[str, Any]]) -> str:
    """The numbered preset that trains the kind of environment that `tag` is, or else `base`."""
    kind = tags.get(tag, {}).get("env_type")
    return next((name for name, trained in _trained_tags() if tags.get(trained, {}).get("env_type") == kind), "base")


@functools.cache
def _trained_tags() -> list[tuple[str, str]]:
    def first_tag(name: str) -> str:
        section = yaml.safe_load((CONFIG_DIR / f"{name}.yaml").read_text(encoding="utf-8"))
        for key in ("es_manager", "train", "env_configs", "tags"):
            section = section.get(key, {})
        return section[0] if section else first_tag("base")

    return [(file.stem, first_tag(file.stem)) for file in sorted(CONFIG_DIR.glob("_[0-9]*.yaml"))]
