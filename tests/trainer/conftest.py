import pytest

import ragen
from tests.support import SMALL_RUN, read_lines


@pytest.fixture
def train(tmp_path):
    def run(*overrides, name="tiny"):
        result = ragen.train(name, [*SMALL_RUN, f"trainer.local_log_dir={tmp_path}", *overrides])
        return result, read_lines(result.run_dir / "metrics.jsonl")

    return run
