"""WebShop: search a shop, and buy what a customer asks for."""

from ragen.env.registry import export_lazily

__getattr__ = export_lazily(__name__, "WebShopEnv")
