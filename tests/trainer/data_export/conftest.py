import pytest

import ragen
from tests.support import SMALL_RUN


@pytest.fixture
def process(tmp_path):
    def run(*overrides, name="tiny"):
        settings = f"process.file={tmp_path}/groups.jsonl", "process.total_groups=4"
        return ragen.process(name, [*SMALL_RUN, *settings, *overrides])

    return run
