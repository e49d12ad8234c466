import contextlib
import itertools

from ragen.engine.vllm.engine import LiveWeights
from ragen.engine.vllm.spans import Adapter
from ragen.model.players import Player
from ragen.model.source import ModelSource
from tests.support import model_config

A, B, C = (Player(number, ModelSource(model_config()), name, 4) for number, name in enumerate("abc", 1))


def live_weights(max_opponents):
    def load(folder):
        loaded.append(folder)
        return Adapter(folder, next(numbers), folder)

    loaded, numbers = [], itertools.count(1)
    return LiveWeights(load, lambda adapter: loaded.remove(adapter.path), max_opponents), loaded


def reply(weights, player):
    with weights.holding(player) as held:
        return held


def test_adapters_load_when_asked_for_and_the_least_recently_used_goes():
    weights, loaded = live_weights(max_opponents=2)
    held = [reply(weights, player) for player in (A, B, A, C, None, Player(0, A.source))]
    assert loaded == ["a", "c"] and held[0] == held[2] and len({own.cache_salt for own in held}) == 5
    weights.close()
    assert not loaded


def test_no_adapter_goes_in_mid_reply():
    weights, loaded = live_weights(max_opponents=1)
    with contextlib.ExitStack() as replies:
        for player in (A, B, C):
            replies.enter_context(weights.holding(player))
        weights.publish(1)
        assert loaded == ["a", "b", "c"]
    weights.publish(2)
    assert loaded == ["c"]


def test_the_learners_first_adapter_stays_as_the_base_model():
    weights, loaded = live_weights(max_opponents=1)
    for version, path in enumerate("xyz"):
        loaded.append(path)
        weights.publish(version, Adapter(path, 100 + version, path))
    assert loaded == ["x", "z"]
    assert [reply(weights, player).adapter.path for player in (Player(0, A.source), None)] == ["x", "z"]
