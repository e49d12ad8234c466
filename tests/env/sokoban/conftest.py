import itertools

import pytest

from ragen.env.sokoban import SokobanEnv, SokobanEnvConfig


@pytest.fixture
def start(tmp_path):
    """Starts an episode on a level given row by row, in standard notation."""
    numbers = itertools.count()

    def start(*rows, **settings):
        file = tmp_path / f"level{next(numbers)}.txt"
        file.write_text("\n".join(rows))
        env = SokobanEnv(SokobanEnvConfig(data_path=str(file), **settings))
        env.reset(seed=0)
        return env

    return start
