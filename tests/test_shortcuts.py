import hydra
import pytest

from ragen.settings import loading
from tests.support import SMALL_RUN

NAMED = "trainer={experiment_name: run, seed: 3}"


@pytest.mark.parametrize(
    ("preset", "overrides"),
    [
        ("tiny", [*SMALL_RUN, NAMED]),
        ("_2_sokoban", ["algorithm.options={a: [1]}", "algorithm=gspo", NAMED]),
    ],
)
def test_a_copied_preset_equals_one_that_hydra_composes_afresh(monkeypatch, preset, overrides):
    copied = [loading.load_config(preset, overrides) for _ in range(2)]
    monkeypatch.setattr(loading, "compose", hydra.compose)
    assert copied == [loading.load_config(preset, overrides)] * 2
