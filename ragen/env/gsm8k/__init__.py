"""GSM8K: word problems whose answer is a whole number."""

from ragen.env.registry import export_lazily

__getattr__ = export_lazily(__name__, "GSM8KEnv")
