import functools

import pytest

from ragen.api import process_config
from tests.support import small_config

composed = functools.cache(small_config)  # composing takes longer than a small batch


@pytest.fixture
def process(tmp_path):
    def run(*overrides, changes=None, **own):
        """`own` are keys of `process`."""
        own = {"file": f"{tmp_path}/groups.jsonl", "total_groups": 4} | own
        config = composed("es_manager.val.env_groups=1", *overrides)
        return process_config(config.with_changes({"process": own} | (changes or {})))

    return run
