import codecs
import json

import pytest

from ragen.errors import DataError
from ragen.league.registry import RECENT_GAMES, Results, read_registry


def test_results_are_counted_and_the_record_of_games_is_bounded(registry):
    registry.count([{"learner": own, "bot:random": 1} for own in [2] * 200 + [1] * 3 + [0]])
    assert registry.head_to_head["learner"]["bot:random"] == Results(wins=200, draws=3, losses=1)
    assert registry.results_of("bot:random") == Results(wins=1, draws=3, losses=200)
    assert registry.members["learner"].games == 204
    assert len(registry.recent_games) == RECENT_GAMES
    assert registry.recent_games[-1] == {"learner": 0, "bot:random": 1}


@pytest.mark.parametrize("mark", [b"", codecs.BOM_UTF8])
def test_a_registry_is_read_as_it_was_written(registry, tmp_path, mark):
    registry.members["learner"].mu = 100 / 3
    registry.count([{"learner": 1, "bot:random": 0}])
    (tmp_path / "registry.json").write_bytes(mark + registry.to_json())
    assert read_registry(tmp_path / "registry.json") == registry
    assert json.loads(registry.to_json())["best"] == "bot:random"


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"format_version": 1', '"format_version": 2', "newer RAGEN"),
        ('"format_version": 1,', "", "no format_version"),
        ('"tag"', "", "damaged"),
        ('"mu": 25.0', '"mu": NaN', "members.learner.mu"),
        ('"sigma": 0.0', '"sigma": -1', "members.bot:random.sigma"),
        ('"path": null', '"path": "../elsewhere"', "members.learner.path"),
        ('"kind": "bot"', '"kind": "checkpoint"', "has no step"),
    ],
)
def test_a_damaged_or_newer_registry_is_named(registry, tmp_path, old, new, message):
    (tmp_path / "registry.json").write_text(registry.to_json().decode().replace(old, new))
    with pytest.raises(DataError, match=message):
        read_registry(tmp_path / "registry.json")
