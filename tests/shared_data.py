"""Public data that lies beside the checkout. It is no part of the project, so a test that needs it skips without it."""

from pathlib import Path

import pytest


def shared_data(name):
    path = Path(__file__).parents[2] / "shared" / "data" / name
    if not path.exists():
        pytest.skip(f"needs the public data in {path}")
    return path
