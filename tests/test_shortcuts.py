import hydra
import pytest
from omegaconf import OmegaConf

from ragen.settings import loading
from ragen.settings.secrets import public_part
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


@pytest.mark.parametrize("preset", ["tiny", "diplomacy-press-cpu"])
def test_a_config_is_stored_as_omegaconf_would_write_it(preset):
    stored = public_part(loading.load_config(preset, ["algorithm.options={text: '1e3', number: 1e3, word: 'no'}"]))
    assert OmegaConf.to_yaml(stored) == OmegaConf.to_yaml(OmegaConf.create(stored))
