import pytest

from ragen import load_config
from ragen.league.matchmaking import enrol
from ragen.league.registry import Registry, set_anchor


@pytest.fixture(scope="session")
def config():
    return load_config("tiny")


@pytest.fixture
def registry():
    registry = Registry(tag="TicTacToeDuel", members={})
    enrol(registry, ["learner", "bot:random"])
    set_anchor(registry, ["bot:random"])
    return registry
