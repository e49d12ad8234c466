"""MetaMathQA: math problems whose answer is a number or a formula."""

from typing import TYPE_CHECKING

from ragen.env.lazy import export_lazily
from ragen.env.metamathqa.config import MetaMathQAEnvConfig

if TYPE_CHECKING:
    from ragen.env.metamathqa.env import MetaMathQAEnv

__all__ = ["MetaMathQAEnv", "MetaMathQAEnvConfig"]
__getattr__ = export_lazily(__name__, "MetaMathQAEnv")
