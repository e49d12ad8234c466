from types import SimpleNamespace

import numpy as np
import pytest

from ragen.env.base import BaseDiscreteActionEnv, BaseEnv


class Switch(BaseDiscreteActionEnv):
    def reset(self, seed=None):
        return self.render()

    def step(self, action):
        return self.render(), 0.0, True, {}

    def render(self):
        return "a switch"


@pytest.fixture
def switch():
    return Switch(SimpleNamespace(action_lookup={0: "Off", 5: "On"}, grid_vocab={"#": "wall", "_": "floor"}))


def test_an_environment_needs_reset_step_and_render():
    with pytest.raises(TypeError, match="render, reset, step"):
        BaseEnv()


def test_actions_come_from_the_config(switch):
    assert switch.get_all_actions() == [0, 5]
    assert switch.legal_actions() == ["Off", "On"]


@pytest.mark.parametrize(("action", "expected"), [(0, 0), (np.int64(5), 5), ("On", 5), (" oFF\n", 0)])
def test_an_action_is_found_by_id_or_by_name_in_any_case(switch, action, expected):
    assert switch.action_id(action) == expected


@pytest.mark.parametrize("action", [1, -1, "", "O", "On Off", None, [5]])
def test_an_unknown_action_has_no_id(switch, action):
    assert switch.action_id(action) is None


def test_actions_with_no_names_go_by_their_numbers():
    class Dial(Switch):
        def get_all_actions(self):
            return [1, 2]

    assert Dial().legal_actions() == ["1", "2"]
    assert Dial().action_id("2") == 2


def test_the_legend_explains_the_configs_symbols_if_it_has_any(switch):
    assert switch.legend() == "Symbols: # wall, _ floor"
    assert Switch().legend() == ""
