import pytest

from tests.workers.samplers.contract import Contract, opened


class TestBuiltIn(Contract):
    @pytest.fixture(scope="class")
    @classmethod
    def session(cls, tmp_path_factory):
        # With lag, the decoder has a copy of the weights, and so one that an update can be withheld from.
        with opened(tmp_path_factory.mktemp("run"), "actor_rollout_ref.rollout.name=torch", "trainer.max_lag=1") as own:
            yield own
