import importlib.util
import logging
import re
import signal

import pytest
from hypothesis import settings

import ragen
from ragen.model.source import quiet_libraries
from tests.shortcuts import forget_stored_configs, take_shortcuts
from tests.support import SMALL_RUN, read_lines

quiet_libraries()
take_shortcuts()
settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=50)
settings.load_profile("seeded")
LONGEST = re.compile(
    r"test_(two_ranks|cli|commands|tutorials|faults|resuming|every_tag|gpu_check|sweep_runs|vllm_replicas).py"
)


@pytest.fixture(autouse=True, scope="session")
def ctrl_c_as_in_a_terminal():
    """A shell's background job ignores SIGINT, and the processes that tests start would inherit that."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous)


@pytest.fixture(autouse=True)
def unconfigured_logging():
    """A run takes over RAGEN's logger, which would hide its messages from the tests that follow."""
    yield
    logger = logging.getLogger("ragen")
    logger.setLevel(logging.NOTSET)
    logger.handlers.clear()
    logger.propagate = True


@pytest.fixture(autouse=True)
def empty_config_store():
    yield
    forget_stored_configs()


@pytest.fixture
def train(tmp_path):
    """Trains a small run, and gives its result and its lines of metrics."""

    def run(*overrides, name="tiny"):
        result = ragen.train(name, [*SMALL_RUN, f"trainer.local_log_dir={tmp_path}", *overrides])
        return result, read_lines(result.run_dir / "metrics.jsonl")

    return run


def pytest_addoption(parser):
    parser.addoption("--all", action="store_true", help="also run the tests marked large")


def pytest_collection_modifyitems(config, items):
    left_out = set() if config.getoption("--all") else {"large", "vllm"}
    if not importlib.util.find_spec("vllm"):  # test.sh runs these in a virtual environment of their own
        left_out.add("vllm")
    unwanted = {item for item in items if any(map(item.get_closest_marker, left_out))}
    config.hook.pytest_deselected(items=list(unwanted))
    items[:] = [item for item in items if item not in unwanted]
    items.sort(key=lambda item: not LONGEST.match(item.path.name))  # or one core would work on at the end, alone


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("needs a CUDA device")
