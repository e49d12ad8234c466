"""FrozenLake: cross slippery ice to a goal without falling into a hole."""

from ragen.env.registry import export_lazily

__getattr__ = export_lazily(__name__, "FrozenLakeEnv")
