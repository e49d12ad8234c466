"""MetaMathQA: math problems whose answer is a number or a formula."""

from ragen.env.registry import export_lazily

__getattr__ = export_lazily(__name__, "MetaMathQAEnv")
