"""WebShop: search a shop, and buy what a customer asks for."""

from typing import TYPE_CHECKING

from ragen.env.lazy import export_lazily
from ragen.env.webshop.config import WebShopEnvConfig

if TYPE_CHECKING:
    from ragen.env.webshop.env import WebShopEnv

__all__ = ["WebShopEnv", "WebShopEnvConfig"]
__getattr__ = export_lazily(__name__, "WebShopEnv")
