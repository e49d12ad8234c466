import itertools
import json

import pytest

from ragen.env.diplomacy import DiplomacyEnv, DiplomacyEnvConfig
from ragen.env.diplomacy.board import POWERS


@pytest.fixture
def game_at(tmp_path):
    """Makes a game that starts from a position, given as the units and the centres of some powers."""
    numbers = itertools.count()

    def make(phase, units, centres, **settings):
        state = {
            "units": {power: units[power].split(", ") if power in units else [] for power in POWERS},
            "centers": {power: centres.get(power, "").split() for power in POWERS},
        }
        path = tmp_path / f"position-{next(numbers)}.json"
        path.write_text(json.dumps({"phases": [{"name": phase, "state": state}]}))
        return DiplomacyEnv(DiplomacyEnvConfig(scenario="saved", data_path=str(path), **settings))

    return make


@pytest.fixture
def retreating(game_at):
    """Germany's A BUR has been dislodged from PAR, and a standoff has left GAS empty."""
    units = {"FRANCE": "A PAR, A PIC, A SPA", "GERMANY": "A BUR", "ENGLAND": "F MAO"}
    env = game_at("F1903M", units, {"FRANCE": "BRE PAR SPA", "GERMANY": "BER", "ENGLAND": "LON"})
    env.step(
        {"FRANCE": "A PAR - BUR; A PIC S A PAR - BUR; A SPA - GAS", "ENGLAND": "F MAO - GAS", "GERMANY": "A BUR H"}
    )
    return env
