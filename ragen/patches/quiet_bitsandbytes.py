"""Imports bitsandbytes without letting it contact the Hugging Face hub.

On some processors, where the `kernels` package is installed, the import downloads and runs a kernel that RAGEN has no
use for. PEFT imports bitsandbytes whenever it is installed, so this has to come first.
"""

import functools
import importlib
import importlib.util
import logging
import sys
from typing import Any


@functools.cache
def import_bitsandbytes() -> bool:
    """Returns whether it is installed."""
    if importlib.util.find_spec("bitsandbytes") is None:
        return False
    # Or it would tell the user to install the package that is kept from it.
    logging.getLogger("bitsandbytes.backends.cpu.ops").addFilter(
        lambda record: "kernels-community" not in str(record.msg)
    )
    modules: dict[str, Any] = sys.modules
    kernels, modules["kernels"] = modules.get("kernels"), None  # None makes importing it fail
    try:
        importlib.import_module("bitsandbytes")
    finally:
        del modules["kernels"]
        if kernels is not None:
            modules["kernels"] = kernels
    return True
