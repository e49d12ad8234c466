import logging

import pytest
from hypothesis import settings

from ragen.model.source import quiet_libraries

quiet_libraries()
settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=50)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def unconfigured_logging():
    """A run takes over RAGEN's logger, which would hide its messages from the tests that follow."""
    yield
    logger = logging.getLogger("ragen")
    logger.setLevel(logging.NOTSET)
    logger.handlers.clear()
    logger.propagate = True


def pytest_addoption(parser):
    parser.addoption("--all", action="store_true", help="also run the tests marked large")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--all"):
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("large")])
        items[:] = [item for item in items if not item.get_closest_marker("large")]


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("needs a CUDA device")
