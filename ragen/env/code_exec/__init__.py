"""CodeExec: write a program that passes hidden tests on its standard input and output."""

from typing import TYPE_CHECKING

from ragen.env.code_exec.config import CodeExecEnvConfig
from ragen.env.lazy import export_lazily

if TYPE_CHECKING:
    from ragen.env.code_exec.env import CodeExecEnv

__all__ = ["CodeExecEnv", "CodeExecEnvConfig"]
__getattr__ = export_lazily(__name__, "CodeExecEnv")
