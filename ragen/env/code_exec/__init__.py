"""CodeExec: write a program that passes hidden tests on its standard input and output."""

from ragen.env.registry import export_lazily

__getattr__ = export_lazily(__name__, "CodeExecEnv")
