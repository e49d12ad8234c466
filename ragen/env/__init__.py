"""Environments: the base classes, the registries, and one folder for each that ships."""

from ragen.env.registry import REGISTERED_ENV_CONFIGS, REGISTERED_ENVS, make

__all__ = ["REGISTERED_ENVS", "REGISTERED_ENV_CONFIGS", "make"]
