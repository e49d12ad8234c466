import sys
from pathlib import Path

import pytest

from ragen.env.registry import env_factory
from ragen.errors import ConfigError

EXAMPLE = Path(__file__).parents[2] / "examples" / "guess_number.py"
BARE = """
class Bare:
    def __init__(self, config{annotation}):
        self.config = config
    def reset(self, seed=None): ...
    def step(self, action): ...
    def render(self): ...
"""


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))


def test_a_class_in_a_file_needs_no_base_class_and_no_dataclass():
    Path("mine.py").write_text(BARE.format(annotation=""))
    config = env_factory("mine.py:Bare", {"size": 3})().config
    assert config.size == config["size"] == 3
    assert not hasattr(config, "color")


def test_a_class_can_be_named_by_its_module():
    assert env_factory("ragen.env.bandit:BanditEnv", {"split": "test"})().config.split == "test"


def test_the_dataclass_that_annotates_the_constructor_checks_the_settings():
    settings = "from dataclasses import dataclass\n@dataclass\nclass Settings:\n    size: int\n"
    Path("mine.py").write_text(settings + BARE.format(annotation=": Settings | None = None"))
    assert env_factory("mine.py:Bare", {"size": "3"})().config.size == 3
    with pytest.raises(ConfigError, match=r"env_config\.size is missing"):
        env_factory("mine.py:Bare", None)


@pytest.mark.parametrize(
    ("source", "reference", "message"),
    [
        ("", "absent.py:Bare", r"no file .*absent\.py"),
        ("class Bare: ...", "mine.py:Bar", "Did you mean 'Bare'"),
        ("class Bare:\n    def reset(self): ...", "mine.py:Bare", "give it these methods: step, render"),
        ("1 / 0", "mine.py:Bare", "ZeroDivisionError"),
    ],
)
def test_a_broken_plug_in_is_refused_with_the_cause(source, reference, message):
    Path("mine.py").write_text(source)
    with pytest.raises(ConfigError, match=message):
        env_factory(reference, {})


def test_the_example_is_under_40_lines():
    assert len(EXAMPLE.read_text().splitlines()) < 40


def test_bisection_wins_the_example_in_three_guesses_of_seven_numbers():
    env = env_factory(f"{EXAMPLE}:GuessNumberEnv", {"highest": 7})()
    for seed in range(30):
        env.reset(seed)
        assert env.step("eight")[1:] == (0.0, False, {"success": False, "action_is_valid": False})
        for _ in range(3):
            guess = env.legal_actions()[len(env.legal_actions()) // 2]
            _, reward, done, info = env.step(guess)
            if done:
                break
        assert (reward, info["success"]) == (1.0, True)
        assert env.solve() == [guess] and env.task_key() == guess
